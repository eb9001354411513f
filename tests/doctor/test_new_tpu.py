"""A new TPU's whole life on the emulator, with a cloud or a tpuflow that departs from the plan."""

import asyncio

import pytest
from google.auth.credentials import AnonymousCredentials

from tests.engine.test_doctor import OWNER
from tests.support.leases import ZONE, until
from tpuflow.backends.compute import requests
from tpuflow.backends.tpu_api import statuses
from tpuflow.core.lifecycle import situation
from tpuflow.core.names import Owner
from tpuflow.core.specs import LeaseSpec
from tpuflow.tools.doctor import lookups, probe
from tpuflow.tools.doctor.checks import Examination
from tpuflow.tools.doctor.report import render_report
from tpuflow.tools.doctor.scope import Scope

#: These tell of the machine that runs the emulator.
OF_THIS_MACHINE = {"memlock", "open-files", "devices", "programs", "peers"}


class LeaseSpecInAHurry(LeaseSpec):
    release_timeout: float = 0.5


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(situation, "LONGEST_PAUSE_BETWEEN_CALLS", 0.3)
    monkeypatch.setattr(lookups, "TRIES", 2)


def doctor(bench, accelerator="v6e-1", wait="10m", approve=None, settings=None, **new):
    scope = Scope.of(ZONE, accelerator, new={"accelerator": accelerator, **new}, wait=wait)
    settings = bench.settings.model_copy(update=settings)
    return Examination(settings, scope, OWNER, bench.said.append, approve)


async def findings_of(examination):
    await examination.run(AnonymousCredentials)
    return {each.check: each for each in examination.findings}


def having(verdict, found):
    names = (name for name, each in found.items() if getattr(each, "verdict", "") == verdict)
    return set(names) - OF_THIS_MACHINE


async def test_a_slice_on_compute_engine_is_as_assumed_and_priced_before_it_is_made(bench):
    async def approve(quote):
        assert "about $16.00 an hour, and at most $12.00 in all" in quote
        assert bench.control.calls("Insert*") == []
        return True

    prices = {"prices": {"tpu7x:spot": 2}}
    found = await findings_of(doctor(bench, "tpu7x-16", approve=approve, settings=prices))
    assert having("held", found) == {
        *("states", "listing", "host-keys", "worker-order", "sudo"),
        *("delete", "delete-again", "boot-disks"),
    }
    assert found["delete"].detail.startswith(
        "in state READY: group accepted (the operation succeeded)"
    )
    assert "0 of 4 chips" in found["devices"].detail
    assert bench.left() == []


async def test_workers_in_another_order_and_a_delete_that_falls_back_are_noticed(
    bench, monkeypatch
):
    def backwards(nodes, as_listed=statuses.workers_of):
        workers = enumerate(reversed(as_listed(nodes)))
        return tuple(worker.model_copy(update={"index": index}) for index, worker in workers)

    monkeypatch.setattr(statuses, "workers_of", backwards)
    bench.control.fail_deletes(times=1)
    found = await findings_of(doctor(bench, "v5p-16", settings={"ssh_check_host_keys": False}))
    assert having("did not hold", found) == {"host-keys", "worker-order", "delete"}
    assert "numbers are 1, 0" in found["worker-order"].detail
    assert (found["ssh"].status, bench.left()) == ("ok", [])


async def test_no_host_keys_a_stale_listing_a_refusal_and_a_kept_disk_are_noticed(
    bench, monkeypatch
):
    boot_disk = requests._boot_disk
    monkeypatch.setattr(requests, "_boot_disk", lambda *a: boot_disk(*a) | {"autoDelete": False})
    bench.control.stale()
    bench.control.fail("GetInstanceGuestAttributes", 403)
    bench.control.fail("DeleteInstance", "FAILED_PRECONDITION", times=1)
    found = await findings_of(doctor(bench, provisioning="compute"))
    assert having("did not hold", found) == {"listing", "host-keys", "delete", "boot-disks"}
    assert "one host" in found["worker-order"].detail
    assert bench.control.state()["instances"] == []


async def test_a_tpu_that_loses_its_labels_is_deleted_all_the_same(bench, monkeypatch):
    monkeypatch.setattr(Owner, "labels", lambda *_: {})
    found = await findings_of(doctor(bench))
    assert "without tpuflow's labels" in found["listing"].detail
    assert (found["ssh"].status, bench.left()) == ("failed", [])


async def test_a_failed_read_does_not_hide_a_tpu_without_labels(bench, monkeypatch):
    make_sure = probe.Visit._make_sure_it_is_gone

    async def during_an_outage(visit, services):
        bench.control.fail("GetQueuedResource", 403, times=2)
        await make_sure(visit, services)

    monkeypatch.setattr(Owner, "labels", lambda *_: {})
    monkeypatch.setattr(probe.Visit, "_make_sure_it_is_gone", during_an_outage)
    await findings_of(doctor(bench))
    assert bench.left() == []


async def test_a_tpu_that_cannot_be_deleted_fails_with_the_command_that_deletes_it(
    bench, monkeypatch
):
    monkeypatch.setattr(probe, "LeaseSpec", LeaseSpecInAHurry)
    bench.control.fail("DeleteQueuedResource", 403)
    found = await findings_of(doctor(bench))
    assert (found["ssh"].status, found["ssh"].detail[:6]) == ("failed", "LEAKED")
    assert found["delete"].verdict == "did not hold"
    assert f"tpuflow delete {OWNER.tpu_name} --zone {ZONE}" in found["ssh"].remedy


async def test_without_capacity_nothing_is_claimed_or_left(bench):
    bench.control.stockout(ZONE, mode="wait")
    found = await findings_of(doctor(bench, wait="0.5s"))
    assert (found["ssh"].status, bench.left()) == ("failed", [])
    assert having("held", found) == {"delete", "delete-again"}
    assert found["memlock"].detail == "no TPU became ready"


async def test_the_tpu_is_deleted_at_the_time_that_was_priced(bench, monkeypatch):
    async def for_ever(_):
        await asyncio.Event().wait()

    monkeypatch.setattr(lookups.Lookups, "while_it_runs", for_ever)
    visit = probe.Visit.of(bench.settings, doctor(bench).scope.tpu, 600, OWNER)
    await probe.Visit(visit.plan, visit.journal, visit.evidence, 1).run(bench.services)
    assert (visit.evidence.reason, bench.left()) == ("the doctor had not finished after 1s", [])


async def test_a_check_that_breaks_costs_neither_the_tpu_nor_the_report(bench, monkeypatch):
    monkeypatch.setattr(lookups.Lookups, "while_it_runs", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await findings_of(examination := doctor(bench))
    assert "ZeroDivisionError" in render_report(examination)
    assert bench.left() == []


async def test_a_stop_in_the_middle_of_the_release_lets_it_finish(bench):
    bench.control.hold("DELETING")
    running = asyncio.create_task(findings_of(examination := doctor(bench, provisioning="node")))
    try:
        await until(lambda: bench.control.calls("DeleteNode"))
        examination.stop()
        assert not (await asyncio.wait([running], timeout=0.2))[0]
    finally:
        bench.control.release()  # Nothing else would end the task.
    assert ((await running)["delete"].verdict, bench.left()) == ("held", [])
