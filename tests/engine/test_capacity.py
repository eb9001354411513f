"""Getting a TPU and giving it back, when the cloud says no, late or nothing."""

import pytest

from tests.support.leases import ONE_WORKER, OTHER_ZONE, ZONE, until
from tpuflow.core.journal import Journal
from tpuflow.core.lifecycle import Goal
from tpuflow.core.plan import Limit
from tpuflow.engine.lease import Lease

TWO_ZONES = {**ONE_WORKER, "zones": [ZONE, OTHER_ZONE]}


@pytest.mark.parametrize("provisioning", ["queued", "node"])
@pytest.mark.parametrize("mode", ["fail", "slow", "reservation"])
async def test_a_stockout_fails_over_to_the_next_zone(bench, mode, provisioning):
    bench.control.stockout(ZONE, mode)
    result = await bench.run(tpu={**TWO_ZONES, "provisioning": provisioning}, run="true")
    assert (result.outcome, result.zone, result.preemptions) == ("passed", OTHER_ZONE, 0)
    assert bench.left() == []


async def test_a_full_reservation_gives_way_to_spot_in_another_project_once_it_is_gone(bench):
    bench.control.stockout(ZONE, "wait")
    reserved = {**ONE_WORKER, "tier": "reserved", "reservation": "mine", "wait": "1s"}
    spot = {**ONE_WORKER, "zones": OTHER_ZONE, "project": "other-project"}
    result = await bench.run(tpu=[reserved, spot], run="true")
    assert (result.outcome, result.zone, result.tier) == ("passed", OTHER_ZONE, "spot")
    calls = bench.control.calls()
    second = next(i for i, call in enumerate(calls) if "other-project" in call["resource"])
    assert calls[second - 1]["status"] == "NOT_FOUND"


@pytest.mark.parametrize("mode", ["slow", "wait"])
async def test_no_capacity_by_the_deadline_is_its_own_outcome_and_leaves_no_request(bench, mode):
    bench.control.stockout(ZONE, mode)
    result = await bench.run(run="true", queue_timeout="2s")
    assert result.outcome == "no_capacity"
    assert result.reason.startswith("no TPU within 2s")
    bench.control.stockout(ZONE, "off")
    assert bench.left() == []


async def test_a_request_that_slipped_into_provisioning_is_waited_out_and_deleted(bench):
    bench.control.hold("PROVISIONING")
    lease = bench.lease(run='touch "$SHARED/ran"', queue_timeout="2s")
    running = bench.start(lease)
    await until(lambda: lease.progress.release_asked)
    assert lease.plan.name in bench.left()
    bench.control.release()
    result = await running
    assert (result.outcome, result.leaked, bench.left()) == ("no_capacity", False, [])
    assert not (bench.shared / "ran").exists()


async def test_a_quota_too_small_for_the_request_is_reported_without_waiting(bench):
    bench.control.quota(ZONE, cores=0)
    result = await bench.run(run="true")
    assert result.outcome == "no_quota"
    assert len(bench.control.calls("Create*")) == 1


async def test_an_invalid_request_fails_at_once_and_is_sent_to_each_zone_only_once(bench):
    bench.control.fail("Create*", "INVALID_ARGUMENT", message='The field "Network" cannot be "x"')
    result = await bench.run(tpu=TWO_ZONES, run="true")
    assert result.outcome == "error"
    assert 'The field "Network" cannot be "x"' in result.reason
    assert len(bench.control.calls("Create*")) == 2


async def test_a_rate_limit_is_waited_out_in_the_same_zone(bench):
    bench.control.fail("Create*", 429, times=1, message="CreateNode requests per minute")
    assert (await bench.run(tpu=TWO_ZONES, run="true")).zone == ZONE


async def test_a_create_whose_reply_is_lost_is_adopted(bench):
    bench.control.fail("Create*", "DEADLINE_EXCEEDED", times=1, after_effect=True)
    assert (await bench.run(run="true")).outcome == "passed"
    assert len(bench.control.history()) == len(bench.control.calls("Create*")) == 1


async def test_retries_keep_the_request_and_fresh_starts_replace_it_in_any_zone(bench):
    bench.control.stockout(ZONE)
    for generation in range(3):
        lease = bench.lease("same", tpu=TWO_ZONES, run="true", plan={"rerun": generation > 0})
        async with lease:
            await lease.reach(Goal.READY)
        await bench.successor(lease).reach(Goal.REQUESTED)
        bench.control.stockout(ZONE, "off")
    assert (await bench.finish(bench.successor(lease))).outcome == "passed"
    assert len([life for life in bench.control.history() if life["ready"]]) == 3
    assert bench.never_two_at_once()
    assert bench.left() == []


async def test_a_lease_is_released_from_its_owner_alone(bench):
    lease = bench.lease("lost", tpu=TWO_ZONES, run="true")
    await lease.reach(Goal.REQUESTED)
    services = type(bench.services)(
        bench.settings.model_copy(update={"secret": None}), bench.cloud, print
    )
    later = bench.lease("lost", tpu=TWO_ZONES, run="true", plan={"rerun": True})
    stranger = Lease(later.plan, Journal(), services)
    await stranger.ask_release()
    await stranger.reach(Goal.RELEASED)
    assert bench.left() == []


async def test_a_namesake_of_another_owner_is_neither_adopted_nor_deleted(bench):
    lease = bench.lease(tpu=TWO_ZONES, run="true")
    await bench.existing_tpu(lease.plan.name)
    assert (await bench.finish(lease)).zone == OTHER_ZONE
    assert bench.left() == [lease.plan.name]


async def test_a_delete_that_is_refused_or_undone_is_repeated_until_confirmed(bench):
    bench.control.fail("Delete*", "FAILED_PRECONDITION", times=1)
    bench.control.fail_deletes(1)
    result = await bench.run(run="true")
    assert (result.ok, bench.left()) == (True, [])


async def test_a_tpu_that_is_already_gone_counts_as_released(bench):
    lease = bench.lease(run="true")
    await lease.reach(Goal.FINISHED)
    bench.control.preempt(lease.plan.name, "vanish")
    result = await bench.finish(lease)
    assert (result.outcome, result.leaked, result.preemptions) == ("passed", False, 0)


async def test_a_delete_that_keeps_failing_keeps_the_result_and_names_the_leak(bench):
    bench.control.fail("Delete*", 503)
    lease = bench.lease(run="true", release_timeout="2s")
    result = await bench.finish(lease)
    assert (result.outcome, result.leaked, result.ok) == ("passed", True, False)
    assert f"LEAKED: {lease.plan.name} in {ZONE}" in result.summary()


@pytest.mark.parametrize("run_id", ["manual__2026-12-25T06:00:00.123+00:00", "9.Ü/" * 80, "..."])
async def test_any_run_id_gives_names_and_labels_that_the_api_takes(bench, run_id):
    lease = bench.lease(run_id, name="9_Lives", run="true")
    await lease.reach(Goal.REQUESTED)
    (request,) = bench.control.state()["queued_resources"]
    assert request["labels"]["tpuflow-owner"] == lease.plan.owner.digest
    assert int(request["labels"]["tpuflow-expires"]) > lease.services.now() + 3 * 3600


async def test_no_more_tpus_are_held_than_the_limit(bench):
    limit = {"limit": Limit(key="suite", count=2)}
    running = [bench.start(bench.lease(run="sleep 0.3", plan=limit)) for _ in range(6)]
    assert [(await each).outcome for each in running] == ["passed"] * 6
    lives = bench.control.history()
    at_once = [sum(o["created"] <= life["created"] < o["deleted"] for o in lives) for life in lives]
    assert max(at_once) == 2
