"""The TPU comes back, whatever took it, and is left alone when nothing did."""

from dataclasses import replace

import pytest

from tests.support.leases import ZONE, until
from tpuflow.cloud.compute import Compute
from tpuflow.core.errors import BadInput
from tpuflow.core.names import Owner
from tpuflow.tools.babysitter.claim import LAPSE, AlreadyWatched
from tpuflow.tools.babysitter.stop import end_watch

SPEC = {
    "runtime": "my-runtime",
    "network": "lab",
    "subnetwork": "lab-east",
    "external_ips": False,
    "service_account": "trainer@p.iam.gserviceaccount.com",
    "scopes": ("https://www.googleapis.com/auth/devstorage.read_only",),
    "tags": ("ssh",),
    "labels": {"team": "vision"},
    "metadata": {
        "startup-script": "echo 'it''s'",
        "ssh-keys": "alice:ssh-ed25519 AAAA alice",
        "HF_TOKEN": "hf_marker_0123",
    },
    "disks": ({"source": f"projects/p/zones/{ZONE}/disks/data", "mode": "read-only"},),
}


async def forget_it(nursery, name="train"):
    return await end_watch(nursery.bench.services, nursery.bench.project, ZONE, name)


@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ({"tier": "spot"}, {"request_name": "ticket", "node_fields": {"description": "mine"}}),
        ({"tier": "preemptible", "provisioning": "node"}, {}),
        ({"tier": "reserved", "reservation": f"projects/p/locations/{ZONE}/reservations/r"}, {}),
    ],
)
async def test_a_deleted_tpu_is_made_again_from_the_spec_saved_before_a_restart(
    nursery, kind, place
):
    bench = nursery.bench
    made = await nursery.make(place=place, **SPEC, **kind)
    await nursery.begin()
    assert "hf_marker_0123" not in nursery.stored_text()
    nursery.control.preempt("train", "vanish")
    await until(lambda: not bench.left())

    await nursery.watch()
    await nursery.holds(2)
    again = await bench.cloud.describe(bench.project, ZONE, place.get("request_name", "train"))
    wanted = made.tpu.model_copy(update={"allow_unlisted": True, "project": bench.project})
    assert again.place.model_dump() == made.model_copy(update={"tpu": wanted}).model_dump()
    assert await bench.cloud.describe(bench.project, ZONE, "other") is None


async def test_every_shape_of_preemption_is_recovered_from_with_no_budget(nursery):
    await nursery.make()
    command = 'echo "$TPUFLOW_TPU_NAME $TPUFLOW_ATTEMPT" >> ' + str(nursery.bench.shared / "local")
    await nursery.watch(commands=["exit 3", command])
    await nursery.holds(1)
    shapes = ["default", "node_only", "suspending", "suspended", "failed", "vanish"]
    for done, shape in enumerate(shapes, 1):
        nursery.control.preempt("train", shape)
        await nursery.until(lambda done=done: len(nursery.lines("local")) == done)
    assert nursery.lines("local") == [f"train {attempt}" for attempt in range(2, 8)]
    assert "exit 3 exited with status 3" in nursery.said
    assert nursery.bench.never_two_at_once()
    assert not nursery.control.calls("UpdateNode"), "with no job, it needs no SSH key"


async def test_a_suspended_request_is_adopted_and_failed_creates_are_repeated(nursery):
    await nursery.make()
    nursery.control.preempt("train", "suspended")
    await until(lambda: not nursery.states())
    nursery.control.fail("CreateQueuedResource", "UNAVAILABLE", times=1, after_effect=True)
    await nursery.watch()
    await nursery.holds(2)
    assert len(nursery.control.history()) == 2


async def test_an_orphaned_vm_is_kept_while_it_runs_and_replaced_once_dead(nursery):
    await nursery.make(provisioning="node")
    await nursery.watch(watchdog=nursery.watchdog())
    await nursery.holds(1)
    await nursery.looks()
    assert not nursery.deletes()
    nursery.control.preempt("train")
    await nursery.holds(2)
    assert [each["state"] for each in nursery.control.state()["queued_resources"]] == ["ACTIVE"]


async def test_failed_reads_dead_ssh_and_a_long_sleep_delete_nothing(nursery):
    bench, control, slept = nursery.bench, nursery.control, [0]
    clock = bench.services.now
    bench.services = replace(bench.services, now=lambda: clock() + slept[0])
    await nursery.make()
    await nursery.watch(run='echo started >> "$SHARED/job"; sleep 1000', stall="1h")
    await nursery.until(lambda: nursery.lines("job"))
    control.ssh("train", "refuse")
    control.ssh("train", "cut")
    await nursery.hears("does not answer")
    for code in ("UNAVAILABLE", "PERMISSION_DENIED"):
        control.fail("[GL]*", code, times=4)
        slept[0] += 3 * 86400
        await nursery.looks()
    control.heal()
    control.ssh("train", "ok")
    await nursery.until(lambda: "for job to finish" in bench.said[-1])
    assert (nursery.deletes(), nursery.lines("job")) == ([], ["started"])


async def test_with_no_ssh_route_it_watches_by_the_api_alone(nursery):
    nursery.control.late(sshd=1000)
    await nursery.watch(watchdog=nursery.watchdog(script="sleep 1000"))
    await nursery.hears("checking only the API until then")
    nursery.control.preempt("train")
    await nursery.holds(2)


async def test_maintenance_that_never_ends_gets_a_new_tpu(nursery):
    await nursery.make()
    await nursery.watch(repair_timeout="1s")
    await nursery.holds(1)
    nursery.control.maintenance("train", seconds=1000)
    await nursery.holds(2)
    assert "UNHEALTHY_MAINTENANCE for 1s" in nursery.said


async def test_a_stopped_tpu_is_waited_for(nursery):
    await nursery.make(provisioning="node", tier="on-demand")
    await nursery.watch(run='echo $TPUFLOW_ATTEMPT >> "$SHARED/job"; sleep 1000')
    await nursery.until(lambda: nursery.lines("job"))
    await nursery.call("stop_node")
    await nursery.hears("for someone to start train: it is STOPPED")
    await nursery.call("start_node")
    await nursery.until(lambda: nursery.lines("job") == ["1", "2"])
    assert not nursery.deletes()


@pytest.mark.parametrize("copies_our_labels", [False, True])
async def test_a_tpu_that_someone_else_made_again_is_left_alone(nursery, copies_our_labels):
    await nursery.watch(watchdog=nursery.watchdog())
    await nursery.holds(1)
    labels = dict((await nursery.node()).labels) if copies_our_labels else {}
    await nursery.interrupt()
    claim = await nursery.begin()
    nursery.control.preempt("train", "vanish")
    await until(lambda: not nursery.bench.left())
    await nursery.make(stamp=labels)

    nursery.follow(claim)
    ending = await nursery.ending()
    assert (ending.ok, "someone else has made a new train" in ending.message) == (False, True)
    assert (nursery.deletes(), nursery.states()) == ([], ["READY"])


async def test_a_watch_saved_for_an_earlier_namesake_is_dropped(nursery):
    await nursery.make()
    await nursery.begin(run="the old job")
    nursery.control.preempt("train", "vanish")
    await until(lambda: not nursery.bench.left())
    await nursery.make(accelerator="v6e-4")
    await nursery.begin()
    saved = nursery.saved()
    assert (saved.plan.places[0].tpu.accelerator, saved.journal.steps) == ("v6e-4", ())


async def test_a_second_babysitter_is_refused_until_the_first_one_s_claim_lapses(
    nursery, monkeypatch
):
    await nursery.make()
    monkeypatch.setattr("tpuflow.tools.babysitter.claim.LAPSE", -LAPSE)
    asleep = await nursery.begin(holder="a laptop")
    monkeypatch.setattr("tpuflow.tools.babysitter.claim.LAPSE", LAPSE)
    await nursery.begin(holder="a server")
    with pytest.raises(AlreadyWatched, match="a server"):
        await nursery.begin(holder="a third")
    nursery.control.preempt("train", "suspended")
    nursery.follow(asleep)
    with pytest.raises(AlreadyWatched, match="a server"):
        await nursery.ending()
    assert not nursery.deletes()


async def test_ending_the_watch_lets_the_tpu_be_deleted_for_good(nursery):
    place = await nursery.make(place={"request_name": "ticket"})
    await nursery.watch()
    await nursery.holds(1)
    assert await forget_it(nursery, "ticket")
    await nursery.bench.delete(place, "train")
    assert (await nursery.ending()).ok
    assert len(nursery.control.calls("Create*")) == 1
    assert not await forget_it(nursery)


async def test_a_create_call_that_was_under_way_when_the_watch_ended_is_taken_back(nursery):
    cloud = nursery.bench.cloud.backends["tpu_api"]
    request = cloud.ensure

    async def request_just_after_the_end(*arguments):
        await forget_it(nursery)
        return await request(*arguments)

    cloud.ensure = request_just_after_the_end
    await nursery.watch(watchdog=nursery.watchdog())
    assert (await nursery.ending()).ok
    assert (len(nursery.control.calls("Create*")), nursery.bench.left()) == (1, [])


@pytest.mark.parametrize(("asked", "left"), [(True, ["web"]), (False, ["tpu-old", "web"])])
async def test_unused_addresses_are_released_only_if_asked(nursery, asked, left):
    bench = nursery.bench
    path = f"projects/{bench.project}/regions/us-east5/addresses"
    async with Compute(bench.settings, bench.cloud.credentials) as compute:
        for name in ("tpu-old", "web"):
            await compute.call("POST", path, {"name": name})
        nursery.control.quota(ZONE, addresses=2)
        await nursery.watch(watchdog=nursery.watchdog("INTERNAL_IPS=no"), release_addresses=asked)
        await nursery.hears("released unused addresses: tpu-old" if asked else "would delete")
        assert sorted([each["name"] async for each in compute.list(path)]) == left


async def test_a_request_that_can_never_work_ends_the_watch(nursery):
    nursery.control.fail("CreateQueuedResource", "INVALID_ARGUMENT", message="no such runtime")
    await nursery.watch(watchdog=nursery.watchdog())
    ending = await nursery.ending()
    assert (ending.ok, "no such runtime" in ending.message, nursery.saved()) == (False, True, None)


async def test_what_cannot_be_watched_is_refused(nursery):
    with pytest.raises(BadInput, match="no TPU, saved watch or file train"):
        await nursery.begin()
    owner = Owner(deployment="tests", dag="nightly", run="r", test="t")
    await nursery.make(stamp=owner.labels(1, 1, expires_at=2e9))
    with pytest.raises(BadInput, match="has an expiry"):
        await nursery.begin(zone=ZONE)
    assert nursery.saved() is None
