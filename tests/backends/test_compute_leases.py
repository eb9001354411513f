"""Tests on Compute Engine's TPUs, and on flex-start through the TPU API."""

import asyncio
from datetime import datetime

import pytest

from tests.backends.helpers import (
    NODE,
    ON_COMPUTE,
    QUEUED,
    SLICE,
    STUCK_ONCE,
    VM,
    bodies,
    files_named,
    left,
    make,
    place_of,
    seen_as,
)
from tests.support.leases import OTHER_ZONE, ZONE, until
from tpuflow.core.errors import BadInput
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import EXPIRES_LABEL
from tpuflow.results.timeline import holdings

both_shapes = pytest.mark.parametrize("tpu", ON_COMPUTE.values(), ids=ON_COMPUTE)
#: Machine type, and for a slice its topology and VMs.
TYPES = {
    "v5p-8": ("ct5p-hightpu-4t", None),
    "v5p-16": ("ct5p-hightpu-4t", ("2x2x2", 2)),
    "v6e-1": ("ct6e-standard-1t", None),
    "v6e-8": ("ct6e-standard-8t", None),
    "v6e-16": ("ct6e-standard-4t", ("4x4", 4)),
    "tpu7x-8": ("tpu7x-standard-4t", None),
    "tpu7x-16": ("tpu7x-standard-4t", ("2x2x2", 2)),
}
MODELS = {
    "on-demand": None,
    "spot": "SPOT",
    "flex-start": "FLEX_START",
    "reserved": "RESERVATION_BOUND",
}
THEIRS = {"existing": "tpu", "zones": ZONE}


def workers_in(tpu):
    return 2 if tpu["accelerator"] == "tpu7x-16" else 1


async def run_out_of_time(bench, tpu):
    """Let the wait for a TPU end once the cloud has said why there is none."""

    def knows_why(status):
        return status.phase == "queued" and (status.fault or status.detail == "PENDING")

    ask_once = {"backoff": 3600, "longest_backoff": 3600}
    async with bench.lease(tpu=tpu, run="true", budgets=ask_once) as lease:
        waiting = asyncio.create_task(lease.reach(Goal.READY))
        await until(lambda: lease.progress.refusals or knows_why(lease.observer.status))
        waiting.cancel()
        await asyncio.wait([waiting])
    budgets = lease.plan.budgets.model_copy(update={"queue": 0.001})
    lease.plan = lease.plan.model_copy(update={"budgets": budgets})
    return await bench.finish(bench.successor(lease))


async def stuck(bench, tpu, **fields):
    """Return a lease whose first attempt runs on every worker, and the task that drives it."""
    lease = bench.lease(tpu=tpu, run=STUCK_ONCE, **fields)
    running = bench.start(lease)
    await until(lambda: len(bench.lines("log")) == workers_in(tpu) or running.done())
    return lease, running


@pytest.mark.parametrize("accelerator", TYPES)
async def test_each_type_is_had_and_given_back_in_every_tier(bench, accelerator):
    async def hold(tier):
        tpu = {"accelerator": accelerator, "zones": ZONE, "provisioning": "compute", "tier": tier}
        tpu |= {"reservation": "ours"} if tier == "reserved" else {}
        async with bench.lease(tpu=tpu, run="true") as lease:
            await lease.reach(Goal.PROVISIONED)
            assert lease.progress.ended is None
            found = await bench.cloud.describe(bench.project, ZONE, lease.plan.name)
            assert (found.place.tpu.accelerator, found.place.tpu.tier) == (accelerator, tier)
            await lease.ask_release()
            await lease.reach(Goal.RELEASED)

    await asyncio.gather(*map(hold, MODELS))
    machine, shape = TYPES[accelerator]
    templates = [each["properties"] for each in bodies(bench.control, "InsertInstanceTemplate")]
    vms = templates if shape else bodies(bench.control, "InsertInstance")
    assert {vm["machineType"].rpartition("/")[2] for vm in vms} == {machine}
    assert {vm["scheduling"].get("provisioningModel") for vm in vms} == set(MODELS.values())
    policies = bodies(bench.control, "InsertResourcePolicy")
    topologies = [each["workloadPolicy"]["acceleratorTopology"] for each in policies]
    sizes = [each["targetSize"] for each in bodies(bench.control, "InsertInstanceGroupManager")]
    assert list(zip(topologies, sizes, strict=True)) == ([shape] * 4 if shape else [])
    assert bench.left() == []


async def test_a_workers_number_is_its_rank_in_the_slice(bench):
    tpu = {**SLICE, "accelerator": "tpu7x-32"}
    async with bench.lease(tpu=tpu, run='echo "$TPUFLOW_WORKER" > ~/rank') as lease:
        await lease.reach(Goal.FINISHED)
        for vm in bench.control.state()["instances"]:
            (told,) = files_named("rank", vm)
            assert told.read_text().strip() == vm["metadata"]["agent-worker-number"]
    result = await bench.finish(bench.successor(lease))
    assert (result.outcome, len(bench.control.history()), bench.left()) == ("passed", 4, [])


async def test_cost_counts_chips_and_not_cores_or_devices(bench):
    lease = bench.lease(tpu=SLICE, run="true")
    result = await bench.finish(lease)
    (held,) = holdings(lease.plan, lease.journal)
    chip_hours = 8 * (held.end - held.start) / 3600
    assert (held.chip_hours, held.cost({})) == pytest.approx((chip_hours, 12 * chip_hours))
    assert result.cost == pytest.approx(12 * chip_hours, abs=0.01)


@both_shapes
async def test_a_preempted_test_runs_again_on_a_new_tpu(bench, tpu):
    lease, running = await stuck(bench, {**tpu, "tier": "spot"})
    bench.control.preempt(lease.plan.name)
    result = await running
    assert (result.outcome, result.attempts, result.preemptions) == ("passed", 2, 1)
    lives, count = bench.control.history(), workers_in(tpu)
    assert max(vm["deleted"] for vm in lives[:count]) <= min(vm["created"] for vm in lives[count:])
    assert bench.left() == []


@both_shapes
async def test_a_job_that_a_repair_killed_starts_again_on_the_same_tpu(bench, tpu):
    lease, running = await stuck(bench, tpu)
    bench.control.maintenance(lease.plan.name)
    result = await running
    assert (result.outcome, result.attempts) == ("passed", 2)
    assert bench.lines("log").count("2") == len(bench.control.history()) == workers_in(tpu)
    assert bench.left() == []


async def test_a_failed_slice_is_replaced_although_its_vms_run(bench):
    lease, running = await stuck(bench, SLICE)
    bench.control.fail_slice(lease.plan.name)
    result = await running
    assert (result.outcome, result.preemptions, bench.left()) == ("passed", 1, [])
    assert any("lost the TPU (FAILED)" in line for line in bench.said)


@pytest.mark.parametrize("tpu", [VM, SLICE, QUEUED], ids=["vm", "slice", "queued"])
async def test_flex_start_lasts_until_the_expiry_and_its_end_is_a_loss(bench, tpu):
    lease, running = await stuck(bench, {**tpu, "tier": "flex-start"})
    (row,) = (await bench.cloud.list(bench.project)).rows
    assert row.tier == "flex-start"
    bench.control.fast_forward(row.lease.expires_at - lease.services.now() - 600)
    assert [row.state for row in (await bench.cloud.list(bench.project)).rows] == ["READY"]
    bench.control.fast_forward(1200)
    result = await running
    assert (result.outcome, result.preemptions, bench.left()) == ("passed", 1, [])


async def test_flex_start_through_the_tpu_api_takes_slices_and_the_most_labels(bench):
    labels = {f"label-{number}": "x" for number in range(56)}
    tpu = {**QUEUED, "tier": "flex-start", "slices": 2, "labels": labels}
    assert (await bench.run(tpu=tpu, run="true")).outcome == "passed"
    (body,) = bodies(bench.control, "CreateQueuedResource")
    assert (body["provisioningModel"], bench.left()) == ("FLEX_START", [])


@pytest.mark.parametrize("tpu", [VM, {**VM, "tier": "spot"}, SLICE], ids=["vm", "spot", "slice"])
async def test_the_cloud_deletes_the_vms_of_a_dead_controller_at_their_expiry(bench, tpu):
    async with bench.lease(tpu=tpu, run="true") as lease:
        await lease.reach(Goal.PROVISIONED)
    vm = bench.control.state()["instances"][0]
    (body,) = bodies(bench.control, "InsertInstanceTemplate") or bodies(bench.control, "Insert*")
    end = datetime.fromisoformat(body.get("properties", body)["scheduling"]["terminationTime"])
    assert end.timestamp() == int(vm["labels"][EXPIRES_LABEL])
    bench.control.fast_forward(end.timestamp() - lease.services.now() + 60)
    await until(lambda: not {"instances", "disks"} & left(bench.control).keys())


@pytest.mark.parametrize("tier", ["spot", "flex-start"])
@both_shapes
async def test_a_stockout_is_no_capacity_and_leaves_nothing_waiting(bench, tpu, tier):
    bench.control.stockout(ZONE, "wait")
    result = await run_out_of_time(bench, {**tpu, "tier": tier})
    assert (result.outcome, bench.left(), bench.control.history()) == ("no_capacity", [], [])


@pytest.mark.parametrize("limit", [0, 2])
@both_shapes
async def test_a_quota_that_is_too_small_ends_the_test_at_once(bench, tpu, limit):
    bench.control.quota(ZONE, cores=limit)
    result = await bench.run(tpu=tpu, run="true")
    assert (result.outcome, bench.left()) == ("no_quota", [])
    assert "TPUS_PER_TPU_FAMILY" in result.reason


@both_shapes
async def test_a_missing_reservation_is_named_and_not_waited_for(bench, tpu):
    bench.control.stockout(ZONE, "reservation")
    result = await bench.run(tpu={**tpu, "tier": "reserved", "reservation": "typo"}, run="true")
    assert (result.outcome, bench.left()) == ("error", [])
    assert "reservation does not exist" in result.reason


async def test_a_slice_that_waits_for_quota_in_use_is_no_quota(bench, stranger):
    bench.control.quota(ZONE, cores=16)
    stranger.vm()
    result = await run_out_of_time(bench, SLICE)
    assert (result.outcome, bench.left()) == ("no_quota", ["vm"])


@pytest.mark.parametrize(
    ("api", "places"),
    [
        ("compute", [VM, QUEUED]),
        ("compute", [{**SLICE, "wait": "1s"}, NODE]),
        ("tpu", [QUEUED, SLICE]),
    ],
    ids=["from-vm", "from-slice", "to-slice"],
)
async def test_a_stockout_in_one_backend_leads_to_the_other(bench, api, places):
    bench.control.stockout(ZONE, api=api)
    result = await bench.run(tpu=places, run="true")
    assert (result.outcome, result.accelerator) == ("passed", places[1]["accelerator"])
    assert bench.left() == []


async def test_a_waiting_slice_gives_way_to_a_vm_of_the_same_name(bench):
    bench.control.quota(ZONE, cores=8)
    result = await bench.run(tpu=[{**SLICE, "wait": "1s"}, VM], run="true")
    assert (result.outcome, result.accelerator, bench.left()) == ("passed", "tpu7x-8", [])


@pytest.mark.parametrize(("api", "places"), [("compute", [SLICE, NODE]), ("tpu", [NODE, VM])])
async def test_an_api_that_is_switched_off_leads_to_the_other_also_on_a_rerun(bench, api, places):
    bench.control.disable_api(api)
    result = await bench.run(tpu=places, run="true", plan={"rerun": True})
    assert (result.outcome, result.accelerator) == ("passed", places[1]["accelerator"])


@pytest.mark.parametrize("step", ["InsertResourcePolicy", "InsertInstanceGroupManager"])
async def test_a_slice_that_is_refused_half_way_leaves_nothing(bench, step):
    bench.control.fail(step, 403)
    assert ((await bench.run(tpu=SLICE, run="true")).outcome, bench.left()) == ("error", [])


async def test_a_template_whose_operation_cannot_be_read_is_not_forgotten(bench):
    bench.control.fail("GetComputeOperation", 403, times=1)
    await bench.run(tpu=SLICE, run="true")
    assert bench.left() == []


async def test_an_old_listing_of_a_namesakes_vms_is_not_a_loss(bench):
    place = place_of(bench, SLICE, tier="spot")
    await make(bench, place)
    bench.control.preempt("x")
    await until(
        lambda: {vm["state"] for vm in bench.control.state()["instances"]} == {"TERMINATED"}
    )
    bench.control.stale()
    await bench.delete(place, "x")
    await seen_as(bench, place, "x", "partial")
    await bench.request(place, "x", {}, {}, None)
    assert (await seen_as(bench, place, "x", "ready", "lost")).phase == "ready"


@pytest.mark.parametrize("shape", ON_COMPUTE)
async def test_tests_borrow_by_name_alone_and_leave_it_as_it_was(bench, stranger, shape):
    getattr(stranger, shape)("tpu")
    before = bench.control.state()
    results = await asyncio.gather(*(bench.run(tpu=THEIRS, run="true") for _ in range(3)))
    wanted = ("passed", ON_COMPUTE[shape]["accelerator"])
    assert [(result.outcome, result.accelerator) for result in results] == [wanted] * 3
    assert [vm["metadata"] for vm in bench.control.state()["instances"]] == [
        vm["metadata"] for vm in before["instances"]
    ]
    assert bench.control.calls("Delete*") == []


async def test_keys_that_are_added_at_once_all_reach_every_worker(bench):
    await make(bench, place := place_of(bench, SLICE))
    edit = bench.cloud.backend(place).edit_ssh_keys
    lines = {f"{user}:ssh-ed25519 AAAA {user}" for user in "abc"}
    await asyncio.gather(*(edit(place, "x", f"{line}\n{{}}".format) for line in lines))
    for vm in bench.control.state()["instances"]:
        assert set(vm["metadata"]["ssh-keys"].splitlines()) == lines


async def test_a_slice_that_still_waits_is_awaited_by_a_borrower(bench, stranger):
    bench.control.stockout(ZONE)
    stranger.insert_slice()
    running = bench.start(bench.lease(tpu=THEIRS, run="true"))
    await until(lambda: running.done() or any("WAITING_FOR" in line for line in bench.said))
    bench.control.heal()
    assert (await running).outcome == "passed"


@pytest.mark.parametrize("tpu", [THEIRS, SLICE], ids=["borrowed", "own"])
async def test_a_403_in_mid_run_is_not_a_loss(bench, stranger, tpu):
    stranger.slice()
    script = 'echo in >> "$SHARED/log"; until [ -e "$SHARED/go" ]; do sleep 0.1; done'
    running = bench.start(bench.lease(tpu=tpu, run=script))
    await until(lambda: len(bench.lines("log")) == 2)
    for method in ("GetInstance*", "ListInstance*"):
        bench.control.fail(method, 403)
    before = len(bench.control.calls("GetInstance"))
    await until(lambda: len(bench.control.calls("GetInstance")) > before + 2 or running.done())
    bench.control.heal()
    bench.touch("go")
    result = await running
    assert (result.outcome, result.attempts, result.preemptions) == ("passed", 1, 0)


async def test_with_no_api_to_ask_a_borrowed_tpu_is_not_called_missing(bench):
    bench.control.disable_api("tpu")
    bench.control.fail("GetInstance", 403)
    result = await bench.run(tpu=THEIRS, run="true")
    assert (result.outcome, "not found" in result.reason) == ("error", False)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"slices": 2}, "no multislice"),
        ({"accelerator": "v5e-8", "provisioning": "compute"}, "has no v5litepod-8"),
        ({"tier": "preemptible"}, "no preemptible"),
        ({"tier": "reserved"}, "needs the `reservation`"),
    ],
)
async def test_what_compute_engine_lacks_is_refused_before_any_call(bench, fields, message):
    with pytest.raises(BadInput, match=message):
        bench.lease(tpu={**SLICE, "zones": [ZONE, OTHER_ZONE], **fields}, run="true")
    assert bench.control.calls() == []
