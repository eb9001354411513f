"""The babysitter keeps a TPU on Compute Engine alive, whoever made it."""

import pytest

from tests.backends.helpers import SLICE, STUCK_ONCE, VM, left, make, place_of
from tests.emulator.compute import FLEX, INSTANCES, SPOT
from tests.support.leases import ZONE, until


async def described(bench):
    tpu = (await bench.cloud.describe(bench.project, ZONE, "train")).place.tpu
    return tpu.model_dump(exclude={"service_account", "scopes", "network", "boot_disk_gb"})


@pytest.mark.parametrize("tpu", [VM, SLICE], ids=["vm", "slice"])
async def test_it_is_made_again_after_each_preemption(nursery, bench, tpu):
    await make(bench, place_of(bench, tpu, tier="spot", labels={"team": "ml"}), "train")
    before = await described(bench)
    await nursery.watch()
    for request in (1, 2):
        await nursery.holds(request)
        bench.control.preempt("train")
    await nursery.holds(3)
    assert await described(bench) == before


async def test_a_strangers_slice_is_replaced_but_never_its_template_or_policy(
    nursery, bench, stranger
):
    stranger.slice("train", scheduling=SPOT, group={"baseInstanceName": "host-###"})
    await nursery.watch(run=STUCK_ONCE, release=True)
    await nursery.until(lambda: bench.lines("log") == ["1", "1"])
    bench.control.preempt("train")
    await nursery.ending()
    assert bench.lines("log") == ["1", "1", "2", "2"]
    assert left(bench.control) == {"instance_templates": ["train"], "resource_policies": ["train"]}


async def test_a_strangers_slice_is_made_again_when_its_time_is_up(nursery, bench, stranger):
    stranger.slice("train", scheduling=FLEX)
    await nursery.begin()
    bench.control.fast_forward(3600)
    await until(lambda: bench.control.state()["instance_group_managers"][0]["state"] == "EMPTY")
    await nursery.watch()
    await nursery.holds(2)
    again = await described(bench)
    assert (again["accelerator"], again["tier"]) == ("tpu7x-16", "flex-start")


async def test_a_spot_vm_is_left_stopped_by_a_person_but_not_by_a_preemption(
    nursery, bench, stranger
):
    stranger.vm("train", scheduling=SPOT)
    await nursery.watch()
    await nursery.holds(1)
    stranger.do("POST", f"{INSTANCES}/train/stop")
    await nursery.hears("for someone to start train: it is STOPPED")
    stranger.do("POST", f"{INSTANCES}/train/start")
    assert nursery.deletes() == []
    bench.control.preempt("train")
    await nursery.holds(2)
