"""What the loop and the tools rely on, from every backend and for every shape of TPU."""

import asyncio

import pytest

from tests.backends.helpers import NODE, QUEUED, SLICE, VM, make, place_of, remove_all, seen_as
from tests.support.leases import OTHER_ZONE, ZONE, until
from tpuflow.cloud.faults import CloudError
from tpuflow.core.names import Owner

SHAPES = {"queued": QUEUED, "node": NODE, "vm": VM, "slice": SLICE}
LABELS = Owner(deployment="tests", dag="d", run="r", test="t").labels(1, 1, None)
KEY = "ada:ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ada"
SPEC = {
    "tier": "spot",
    "network": "lab",
    "subnetwork": "lab-east",
    "external_ips": False,
    "service_account": "jobs@p.iam.gserviceaccount.com",
    "scopes": ("https://www.googleapis.com/auth/devstorage.read_only",),
    "tags": ("ssh",),
    "labels": {"team": "ml"},
    "metadata": {"note": "a,b", "ssh-keys": KEY},
    "secure_boot": True,
}


@pytest.fixture(params=SHAPES)
def place(request, bench):
    return place_of(bench, SHAPES[request.param])


@pytest.fixture
def backend(bench, place):
    return bench.cloud.backend(place)


def everything(bench):
    return sorted(bench.left())


async def test_ensuring_it_again_makes_nothing_more(bench, backend, place):
    first, made = await make(bench, place, labels=LABELS), everything(bench)
    with pytest.raises(CloudError) as raised:
        await backend.ensure(place, "x", LABELS, {}, None)
    assert raised.value.fault.kind == "exists"
    assert ((await backend.observe(place, "x")).marks, everything(bench)) == (first.marks, made)


async def test_ensure_carries_on_after_every_lost_reply(bench, backend, place):
    for kind in ("Instance", "InstanceTemplate", "ResourcePolicy", "InstanceGroupManager"):
        bench.control.fail(f"Insert{kind}", 503, times=1, after_effect=True)
    bench.control.fail("Create*", 503, times=1, after_effect=True)
    lost = 0
    while (await backend.observe(place, "x")).phase in ("absent", "partial"):
        try:
            await backend.ensure(place, "x", LABELS, {}, None)
        except CloudError as error:
            lost += error.fault.kind.is_transient
    assert lost, "no reply was lost: name this backend's create calls above"
    ready = await seen_as(bench, place, "x", "ready")
    assert len(ready.workers) == len(bench.control.history()) == place.tpu.known_type.workers
    assert LABELS.items() <= ready.labels.items()


async def test_it_is_absent_only_when_every_part_is_gone(bench, backend, place):
    assert (await backend.observe(place, "x")).phase == "absent"
    ready = await make(bench, place, labels=LABELS)
    bench.control.hold("DELETING")
    await backend.remove(place, "x", ready)
    assert (await backend.observe(place, "x")).exists
    bench.control.release()
    while (status := await seen_as(bench, place, "x", "partial", "absent")).exists:
        assert LABELS.items() <= status.labels.items()
        await backend.remove(place, "x", status)
    assert bench.left() == []


async def test_removing_what_is_gone_is_no_error(bench, backend, place):
    ready = await make(bench, place)
    await remove_all(bench, place)
    for status in (ready, await backend.observe(place, "x")):
        await backend.remove(place, "x", status)


@pytest.mark.parametrize("code", [403, 429, 503])
async def test_no_failed_read_is_an_absence(bench, place, code):
    await make(bench, place)
    before = len(bench.control.calls())
    await bench.cloud.observe(place, "x")
    for method in {call["method"] for call in bench.control.calls()[before:]}:
        bench.control.fail(method, code)
        assert (await bench.cloud.observe(place, "x")).phase == "unknown", method
        bench.control.heal()


async def test_it_is_one_row_while_it_is_made_and_once_it_runs(bench, backend, place):
    bench.control.hold("WAITING_FOR_RESOURCES")
    bench.control.hold("PROVISIONING")
    await bench.request(place, "x", LABELS, {}, None)
    (waiting,) = (await backend.list(bench.project)).rows
    bench.control.release()
    ready = await seen_as(bench, place, "x", "ready")
    (found,) = (await backend.list(bench.project, ZONE)).tpus
    for row in (waiting, *found.rows):
        assert (row.name, row.zone, row.accelerator) == ("x", ZONE, place.tpu.accelerator)
        assert (row.backend, row.lease.deployment) == (place.backend, "tests")
    assert (waiting.state != "READY", [row.state for row in found.rows]) == (True, ["READY"])
    assert ready.backend == found.place.backend == place.backend
    assert (found.is_same(ready), found.remains) == (True, None)
    assert await backend.get_cached(place, "x") == ready
    assert (await backend.list(bench.project, OTHER_ZONE)).tpus == []


async def test_a_silent_zone_is_named_and_nothing_in_it_is_judged(bench, backend, place):
    await make(bench, place)
    bench.control.unreachable(ZONE)
    inventory = await backend.list(bench.project)
    assert (inventory.unreachable, inventory.tpus) == ([ZONE], [])


async def test_its_description_makes_the_same_tpu_again_but_not_its_marks(bench, backend, place):
    given = place_of(bench, place.tpu.model_dump(exclude_unset=True), **SPEC)
    old = await make(bench, given, labels=LABELS)
    first = await backend.describe(bench.project, ZONE, "x")
    for field in ("accelerator", "provisioning", *SPEC.keys() - {"metadata", "secure_boot"}):
        wanted, found = getattr(given.tpu, field), getattr(first.place.tpu, field)
        assert found == wanted or found.endswith(f"/{wanted}"), field
    assert first.place.tpu.secure_boot or "shielded_instance_config" in first.place.node_fields
    assert SPEC["metadata"].items() <= first.place.tpu.metadata.items()
    await remove_all(bench, place)
    assert await backend.describe(bench.project, ZONE, "x") is None

    new = await make(bench, first.place, labels=LABELS)
    second = await backend.describe(bench.project, ZONE, "x")
    assert second.place.model_dump() == first.place.model_dump()
    assert (first.is_same(old), first.is_same(new), old.uid == new.uid) == (True, False, False)


async def test_its_workers_are_identified_in_order(bench, backend, place):
    ready = await make(bench, place)
    workers = await backend.identify(place, "x", ready.workers)
    assert [(w.index, w.internal_ip) for w in workers] == [
        (w.index, w.internal_ip) for w in ready.workers
    ]
    assert all(worker.hostname and worker.host_keys for worker in workers)
    assert len({worker.host_keys for worker in workers}) == len(workers)


async def test_editing_keys_reaches_every_worker_and_changes_nothing_else(bench, backend, place):
    def metadata():
        state = bench.control.state()
        return {each["name"]: each["metadata"] for each in state["nodes"] + state["instances"]}

    await make(bench, place_of(bench, place.tpu.model_dump(exclude_unset=True), metadata={"a": 1}))
    before = metadata()
    await backend.edit_ssh_keys(place, "x", lambda keys: keys + KEY)
    assert metadata() == {name: {**each, "ssh-keys": KEY} for name, each in before.items()}
    assert (await backend.observe(place, "x")).metadata["ssh-keys"] == KEY
    await backend.edit_ssh_keys(place, "x", lambda keys: "")
    assert metadata() == before


async def test_namesakes_in_two_zones_of_a_region_are_apart(bench, place):
    neighbour = place.model_copy(update={"zone": "us-east5-a"})
    here, there = await asyncio.gather(make(bench, place), make(bench, neighbour))
    assert set(here.marks).isdisjoint(there.marks)
    await remove_all(bench, neighbour)
    assert await bench.cloud.observe(place, "x") == here


async def test_the_longest_name_will_do(bench, place):
    await make(bench, place, name := "x" * 63)
    assert [row.name for row in (await bench.cloud.list(bench.project)).rows] == [name]
    await remove_all(bench, place, name)
    await until(lambda: not bench.left())


async def test_the_zone_offers_its_type(bench, backend, place):
    assert place.tpu.accelerator in (await backend.offers(bench.project, ZONE))[0]


async def test_an_api_that_is_switched_off_says_so(bench, backend, place):
    bench.control.disable_api(place.backend.removesuffix("_api"))
    for call in (
        lambda: backend.ensure(place, "x", {}, {}, None),
        lambda: backend.observe(place, "x"),
        lambda: backend.list(bench.project),
        lambda: backend.describe(bench.project, ZONE, "x"),
    ):
        with pytest.raises(CloudError) as raised:
            await call()
        assert raised.value.fault.api_disabled
    assert (await bench.cloud.observe(place, "x")).phase == "unknown"
    assert (await bench.cloud.list(bench.project)).errors == []
