"""The commands, fleets and the sweeper, with TPUs on Compute Engine."""

import asyncio
import json
import time
from dataclasses import replace

import pytest

from tests.backends.helpers import SLICE, VM, bodies, files_named, left, make, place_of
from tests.emulator.compute import GROUPS, SPOT, TEMPLATES, properties
from tests.fleet.helpers import eventually, outputs, statuses, tpus, vms
from tests.support.leases import ZONE, until
from tests.support.programs import require
from tpuflow.backends.compute import adoption
from tpuflow.core.durations import DAY
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.tools.sweeper.tpus import Sweeper

both_types = pytest.mark.parametrize("accelerator", ["tpu7x-8", "tpu7x-16"])
THEIR_PARTS = {"instance_templates": ["tpu"], "resource_policies": ["tpu"]}
#: The calls that make and remove a slice, in order. A controller can die after any of them.
CALLS = [
    *("InsertInstanceTemplate", "InsertResourcePolicy", "InsertInstanceGroupManager"),
    *("DeleteInstanceGroupManager", "DeleteResourcePolicy"),
]
after_each_call = pytest.mark.parametrize("call", CALLS)


def create(cli, name, accelerator, *more, code=0):
    return cli("create", name, "-a", accelerator, "-z", ZONE, *more, code=code)


def listed(cli, *fields):
    return [tuple(row[field] for field in fields) for row in json.loads(cli("list", "--json").out)]


def swept(cli):
    return [(each["kind"], each["status"]) for each in json.loads(cli("sweep", "-y", "--json").out)]


@both_types
def test_a_tpu_is_created_listed_recreated_deleted_and_brought_back(control, cli, accelerator):
    spec = ("--tier", "spot", "--boot-disk-gb", 77, "--boot-image", "p/mine", "--label", "a=b")
    assert "x: READY" in create(cli, "x", accelerator, *spec).out
    assert "exists already" in create(cli, "x", accelerator, code=2).err
    fields = ("name", "accelerator", "tier", "state", "backend")
    assert listed(cli, *fields) == [("x", accelerator, "spot", "READY", "compute")]
    cli("recreate", "x", "-y")
    cli("delete", "x", "-y")
    assert left(control) == {}
    cli("recreate", "x", "-y")
    made = bodies(control, "InsertInstanceTemplate") or bodies(control, "InsertInstance")
    first, *later = [body.get("properties", body) for body in made]
    for field in ("machineType", "scheduling", "disks", "labels"):
        assert [each[field] for each in later] == [first[field]] * 2


def test_flex_start_is_created_through_either_backend_and_listed_as_such(control, cli):
    create(cli, "a", "v6e-1", "--tier", "flex-start")
    create(cli, "b", "v6e-1", "--tier", "flex-start", "--compute")
    cli("recreate", "a", "-y")
    assert listed(cli, "tier", "backend") == [("flex-start", "tpu_api"), ("flex-start", "compute")]


def test_a_waiting_slice_is_one_row_and_can_be_called_off(control, cli):
    control.stockout(ZONE)
    create(cli, "x", "tpu7x-16", "--async")
    assert listed(cli, "name", "state", "has_node") == [("x", "WAITING_FOR_RESOURCES", False)]
    cli("delete", "x", "-y")
    assert left(control) == {}


@both_types
def test_a_create_without_quota_says_so_and_leaves_nothing(control, cli, accelerator):
    control.quota(ZONE, cores=0)
    assert "Quota" in create(cli, "x", accelerator, code=1).err
    assert left(control) == {}


def test_a_strangers_template_of_the_name_that_a_slice_needs_is_named(control, cli, stranger):
    stranger.do("POST", TEMPLATES, {"name": "x-b", "properties": properties()})
    assert "x-b" in create(cli, "x", "tpu7x-16", code=1).err
    assert left(control) == {"instance_templates": ["x-b"]}


def test_a_copy_of_our_template_is_not_ours(control, cli, stranger):
    create(cli, "x", "tpu7x-16")
    (ours,) = bodies(control, "InsertInstanceTemplate")
    stranger.do("POST", TEMPLATES, {**ours, "name": "copy"})
    cli("delete", "x", "-y")
    assert (listed(cli), left(control)) == ([], {"instance_templates": ["copy"]})


def test_an_async_delete_ends_the_cost_and_a_second_takes_the_rest(control, cli):
    create(cli, "x", "tpu7x-16")
    control.hold("DELETING")
    assert "deleting" in cli("delete", "x", "-y", "--async").out
    assert listed(cli, "state") == [("DELETING",)]
    control.release()
    eventually(lambda: left(control).keys() == THEIR_PARTS.keys())
    assert listed(cli, "name", "state") == [("x", "NO_INSTANCE_GROUP")]
    control.fail("DeleteInstanceTemplate", "FAILED_PRECONDITION", times=1)
    cli("delete", "x", "-y")
    assert left(control) == {}


def test_what_an_async_delete_leaves_does_not_keep_the_name_taken(control, cli):
    create(cli, "x", "tpu7x-16")
    cli("delete", "x", "-y", "--async")
    eventually(lambda: left(control).keys() == THEIR_PARTS.keys())
    create(cli, "x", "tpu7x-32")
    assert listed(cli, "accelerator", "state") == [("tpu7x-32", "READY")]


def test_a_failed_slice_is_priced_while_its_vms_run(control, cli):
    create(cli, "x", "tpu7x-16")
    control.fail_slice("x")
    (row,) = json.loads(cli("sweep", "--dry-run", "--json").out)
    assert (row["reason"], row["usd_per_hour"]) == ("dead", 8 * 12)


def test_a_node_of_gke_is_not_listed(cli, stranger):
    vm = {**properties(), "name": "node", "labels": {"goog-gke-node": ""}}
    vm["machineType"] = f"zones/{ZONE}/machineTypes/{vm['machineType']}"
    stranger.do("POST", GROUPS.replace("instanceGroupManagers", "instances"), vm)
    assert listed(cli) == []


def test_a_sweep_that_is_denied_part_of_a_listing_takes_what_it_sees_and_fails(control, cli):
    create(cli, "x", "tpu7x-16", "--tier", "spot", "--expires", "1s")
    control.fail("ListResourcePolicies", 403)
    eventually(lambda: "expired" in cli("sweep", "--dry-run", code=1).out)
    assert "Compute Engine" in cli("sweep", "-y", code=1).err
    assert left(control) == {}


def test_a_tpu_that_a_denial_may_hide_is_not_plainly_called_missing(control, cli):
    control.fail("*Instance*", 403)
    for where in ((), ("-z", ZONE)):
        assert "may be missing" in cli("delete", "x", *where, "-y", code=2).err


def test_compute_engines_roles_are_enough_to_create_and_delete_there(control, cli):
    control.fail("*Node*", 403)
    control.fail("*QueuedResource*", 403)
    create(cli, "1+", "tpu7x-8")
    cli("delete", left(control)["instances"][0], "-y")
    assert left(control) == {}


def test_an_outage_of_compute_engine_holds_up_no_create_in_the_tpu_api(control, cli):
    control.fail("*Instance*", 503)
    create(cli, "1+", "v6e-8")
    assert "Compute Engine" in cli("list", code=1).err


def test_a_strangers_shape_and_time_limit_survive_a_recreate(control, cli, stranger):
    limit = {"maxRunDuration": {"seconds": "3600"}, "instanceTerminationAction": "DELETE"}
    vm = {**properties(), "machineType": "ct6e-standard-4t"}
    vm["scheduling"] = {"onHostMaintenance": "TERMINATE", **limit}
    template = stranger.do("POST", TEMPLATES, {"name": "tpu", "properties": vm})
    shape = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": "2x4"}
    policies = TEMPLATES.replace("instanceTemplates", "resourcePolicies")
    policy = stranger.do("POST", policies, {"name": "tpu", "workloadPolicy": shape})
    group = {
        "name": "tpu",
        "instanceTemplate": template["targetLink"],
        "targetSize": 2,
        "targetSizePolicy": {"mode": "BULK"},
        "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
        "resourcePolicies": {"workloadPolicy": policy["targetLink"]},
    }
    stranger.do("POST", GROUPS, group)
    eventually(lambda: listed(cli, "state") == [("READY",)])
    cli("recreate", "tpu", "-y")
    made = control.requests("InsertInstanceTemplate")[-1]["body"]["properties"]
    assert (made["scheduling"], len(left(control)["instances"])) == (vm["scheduling"], 2)


async def test_the_same_request_with_another_expiry_finishes_the_slice(bench):
    place, backend = place_of(bench, SLICE), bench.cloud.backends["compute"]
    owner = Owner(deployment="tests", dag="create", run="cli", test="x")
    for later in range(3):
        operation = await backend.ensure(place, "x", owner.labels(0, 0, 4e9 + later), {}, None)
    assert operation


@pytest.mark.parametrize(
    "before", [{"tpu": {"accelerator": "v6e-8"}}, {"vm": {"machine_type": "e2-small"}}]
)
def test_a_host_that_an_edit_moves_to_compute_engine_is_not_made_twice(control, make_fleet, before):
    group = {"name": "t", "range": "0", "zone": ZONE}
    make_fleet(group | before).up().check()
    made = left(control)
    edited = make_fleet(group | {"tpu": {"accelerator": "v6e-8", "provisioning": "compute"}})
    assert "delete that first" in edited.up().failures[0].status
    assert (edited.run("true").ok, edited.status().ok, left(control)) == (False, False, made)


@pytest.mark.parametrize("where", [("-z", ZONE), ()], ids=["with-zone", "without"])
def test_a_members_name_deletes_its_slice_but_no_strangers_template(control, cli, stranger, where):
    member = stranger.slice()[0]["name"]
    assert "tpu: deleted" in cli("delete", member, *where, "-y").out
    assert left(control) == THEIR_PARTS


def test_a_group_of_separate_tpus_is_not_taken_for_a_slice(control, cli, stranger):
    template = stranger.do("POST", TEMPLATES, {"name": "pool", "properties": properties()})
    group = {"name": "pool", "instanceTemplate": template["targetLink"], "targetSize": 2}
    stranger.do("POST", GROUPS, group)
    member = eventually(lambda: left(control).get("instances"))[0]
    cli("delete", member, "-z", ZONE, "-y", code=2)
    assert (listed(cli), control.calls("Delete*")) == ([], [])


def test_only_a_lone_vm_is_stopped_and_started(control, cli):
    create(cli, "one", "tpu7x-8")
    create(cli, "two", "tpu7x-16")
    assert "cannot be stopped" in cli("stop", "two", "-y", code=2).err
    cli("stop", "one", "-y")
    assert listed(cli, "state") == [("STOPPED",), ("READY",)]
    cli("start", "one")
    assert listed(cli, "state") == [("READY",), ("READY",)]


@pytest.mark.parametrize("shape", ["vm", "slice"])
def test_a_strangers_preempted_tpu_is_recreated(control, cli, stranger, shape):
    getattr(stranger, shape)("tpu", scheduling=SPOT)
    before = listed(cli, "name", "accelerator", "tier", "state")
    assert "left alone" in cli("recreate", "tpu", "--preempted", "-y").out
    control.preempt("tpu")
    eventually(lambda: {vm["state"] for vm in control.state()["instances"]} == {"TERMINATED"})
    assert "tpu: READY" in cli("recreate", "tpu", "--preempted", "-y").out
    assert listed(cli, "name", "accelerator", "tier", "state") == before


def test_ssh_goes_to_the_worker_of_that_rank(control, cli, stranger):
    require("ssh", package="openssh-client")
    stranger.slice()
    cli("ssh", "tpu", "-w", 1, "--", "touch here")
    assert [vm["rank"] for vm in control.state()["instances"] if files_named("here", vm)] == [1]


def test_a_fleet_has_tpus_of_both_backends_beside_vms(control, cli, make_fleet):
    slices = tpus("0", accelerator="tpu7x-16", tier="spot")
    lone, node = tpus("1", accelerator="tpu7x-8", tier="spot"), tpus("2")
    fleet = make_fleet(slices, lone, node, vms(), setup="echo {index} >> setups")
    assert set(statuses(fleet.up()).values()) == {"created, and set up"}
    assert cli("logs", "t-000", "-w", 1).err == ""
    control.preempt("t-000")
    control.preempt("t-001")
    eventually(lambda: "t-001" not in left(control)["instances"])
    seen = statuses(fleet.status())
    assert seen == {"t-000": "PREEMPTED", "t-001": "missing", "t-002": "READY", "w-000": "RUNNING"}
    fleet.up().check()
    assert outputs(fleet.run("cat setups")) == ["0\n", "0\n", "1\n", "2\n", "0\n"]
    assert set(statuses(fleet.down()).values()) == {"deleted"}
    assert left(control) == {}


@pytest.mark.parametrize(
    ("trouble", "accelerator"), [("compute", "v6e-1"), (403, "v6e-1"), ("tpu", "tpu7x-8")]
)
def test_a_backend_that_is_closed_is_no_error_to_who_uses_the_other(
    control, cli, make_fleet, trouble, accelerator
):
    if trouble == 403:
        for method in ("*Instance*", "*ResourcePolic*", "GetProject"):
            control.fail(method, 403)
    else:
        control.disable_api(trouble)
    create(cli, "0+", accelerator)
    assert listed(cli, "state") == [("READY",)]
    assert ("may be missing" in cli("list").err) == (trouble == 403)
    assert swept(cli) == [("node" if trouble != "tpu" else "instance", "kept")]
    cli("delete", 0, "-y")
    fleet = make_fleet(tpus("0", accelerator=accelerator))
    fleet.up().check()
    fleet.down().check()
    assert left(control) == {}


def test_with_both_apis_switched_off_no_tpu_is_said_to_be_gone(control, cli):
    control.disable_api("tpu")
    control.disable_api("compute")
    for command in (["list"], ["sweep"], ["delete", "x", "-z", ZONE, "-y"]):
        assert "has not been used" in cli(*command, code=1).err


@pytest.fixture
def as_the_bench(bench, control, monkeypatch):
    """Commands belong to the deployment that the leases do."""
    monkeypatch.setenv("TPUFLOW_DEPLOYMENT", "tests")
    monkeypatch.setenv("TPUFLOW_SECRET", "only-for-these-tests")


def before_a_command(bench, work):
    """A command needs the main thread, with no event loop running in it."""

    async def run():
        async with bench.cloud:
            return await work

    return asyncio.run(run())


def test_logs_shows_a_tests_output_on_a_slice(bench, cli, as_the_bench):
    lease = bench.lease(tpu=SLICE, run='echo "I am $TPUFLOW_WORKER"')

    async def work():
        async with lease:
            await lease.reach(Goal.FINISHED)

    before_a_command(bench, work())
    printed = cli("logs", lease.plan.name)
    assert sorted(printed.out.splitlines()) == ["[w0] I am 0", "[w1] I am 1"]


async def kill_after(bench, call, monkeypatch):
    """Stop a lease dead once that call has taken effect, before it learns so."""
    api, lease = bench.cloud.backends["compute"].api, bench.lease(tpu=SLICE, run="true")
    send = api.call
    bench.control.stockout(ZONE)  # A group that waits has no VM to be found by.

    async def send_and_die(*arguments, **query):
        reply = await send(*arguments, **query)
        if arguments[0] != "GET" and bench.control.calls(call):
            raise asyncio.CancelledError
        return reply

    async def live():
        async with lease:
            await lease.reach(Goal.REQUESTED)
            await lease.ask_release()
            await lease.reach(Goal.RELEASED)

    with monkeypatch.context() as patch:
        patch.setattr(api, "call", send_and_die)
        await asyncio.wait([controller := asyncio.create_task(live())])
    assert controller.cancelled()
    assert bench.left()
    return lease


@after_each_call
def test_delete_removes_what_a_killed_controller_left(bench, cli, as_the_bench, monkeypatch, call):
    lease = before_a_command(bench, kill_after(bench, call, monkeypatch))
    cli("delete", lease.plan.name, "-y")
    assert bench.left() == []


@after_each_call
async def test_the_sweeper_removes_what_a_killed_controller_left(bench, monkeypatch, call):
    await kill_after(bench, call, monkeypatch)
    sweeper = Sweeper(replace(bench.services, now=lambda: time.time() + DAY))
    done = await sweeper.remove((await sweeper.survey([bench.project]))[0])
    assert ([each.status for each in done], bench.left()) == (["deleted"], [])


@after_each_call
async def test_a_successor_removes_what_a_killed_controller_left(bench, monkeypatch, call):
    async with bench.successor(await kill_after(bench, call, monkeypatch)) as successor:
        await successor.ask_release()
        await successor.reach(Goal.RELEASED)
    assert bench.left() == []


async def test_the_sweeper_takes_only_our_expired_and_dead_and_prices_by_chips(bench, stranger):
    def labels(expires_at, deployment="tests"):
        return Owner(deployment=deployment, dag="d", run="r", test="t").labels(1, 1, expires_at)

    later, spot = time.time() + DAY, place_of(bench, SLICE, tier="spot")
    stranger.slice()
    await asyncio.gather(
        make(bench, place_of(bench, VM), "old-vm", labels(1)),
        make(bench, place_of(bench, SLICE), "old-slice", labels(1)),
        make(bench, spot, "dead", labels(later)),
        make(bench, spot, "live", labels(later)),
        make(bench, place_of(bench, VM), "foreign", labels(1, "theirs")),
    )
    bench.control.preempt("dead")
    await until(lambda: "FAILED" in str(bench.control.state()["instance_group_managers"]))
    sweeper = Sweeper(bench.services)
    done = await sweeper.remove((await sweeper.survey([bench.project]))[0])
    assert {each.tpu.name: (each.reason, each.usd_per_hour, each.status) for each in done} == {
        "old-vm": ("expired", 4 * 12, "deleted"),
        "old-slice": ("expired", 8 * 12, "deleted"),
        "dead": ("dead", 0, "deleted"),
    }
    rows = (await bench.cloud.list(bench.project)).rows
    assert [row.name for row in rows] == ["foreign", "live", "tpu"]


def test_the_sweeper_gives_a_template_time_to_get_its_group(control, cli, monkeypatch):
    create(cli, "x", "tpu7x-16", "--expires", "8h")
    cli("delete", "x", "-y", "--async")
    eventually(lambda: left(control).keys() == THEIR_PARTS.keys())
    assert swept(cli) == []
    monkeypatch.setattr(adoption, "ORPHANED_AFTER", -1)
    assert (swept(cli), left(control)) == ([("instance_template", "deleted")], {})
