"""Compute Engine's own troubles, in histories written out by hand."""

import pytest

from tests.simulation.scenario import KEY, ZONES
from tpuflow.core.durations import HOUR, MINUTE
from tpuflow.remote import without_key


def test_a_key_that_reached_only_some_vms_of_a_borrowed_slice_is_taken_off_them(begun):
    history = begun(places="borrowed_compute", workers=4)
    history.run(HOUR, until="called")
    history.run(0.5)
    assert {KEY.public in keys for keys in history.borrowed.keys} == {True, False}
    history.mark_failed()
    history.finish()
    assert not any(KEY.public in keys for keys in history.borrowed.keys)


def test_a_key_that_is_dropped_from_one_vm_of_a_slice_is_put_back(begun):
    history = begun(places="compute", workers=4)
    history.run(10 * MINUTE)
    *others, last = history.tpu.keys
    history.tpu.change(keys=[*others, without_key(last, KEY.public)])
    assert history.finish().ended.outcome == "passed"


@pytest.mark.parametrize("trap", ["late", "lost_reply", "conflict"])
@pytest.mark.parametrize("calls_before", range(3), ids=["template", "policy", "group"])
@pytest.mark.parametrize("outcome", ["passed", "cancelled"])
def test_an_unanswered_create_of_any_part_leaves_nothing(begun, trap, calls_before, outcome):
    history = begun(places="compute")
    if calls_before:
        history.run(calls_before - 0.5)  # A call takes a second.
    history.trap("create", trap)
    history.run(1.2)
    assert not history.cloud.traps
    if outcome == "cancelled":
        history.mark_failed()
    assert (history.finish().ended.outcome, history.cloud.parts) == (outcome, {})


@pytest.mark.parametrize("calls_before", range(3), ids=["template", "policy", "group"])
def test_reads_that_are_denied_for_a_while_do_not_refuse_a_slice(begun, calls_before):
    history = begun(places="compute")
    if calls_before:
        history.run(calls_before - 0.5)
    history.outage(("reads",), "403", 4 * MINUTE)
    assert (history.finish().ended.outcome, history.cloud.parts) == ("passed", {})


def test_a_group_that_waits_without_limit_is_deleted_at_the_deadline(begun):
    history = begun(places="compute")
    history.shortage(ZONES[0], "stockout", 2 * HOUR)
    assert (history.finish().ended.outcome, history.cloud.tpus) == ("no_capacity", {})


def test_a_forgotten_group_that_gets_its_vms_later_is_swept(begun):
    history = begun(places="compute")
    history.shortage(ZONES[0], "stockout", HOUR)
    history.run(MINUTE)
    history.time_out_the_run(last_chance=False)
    history.run(2 * HOUR)
    assert history.tpu.powered
    history.finish()
    assert (history.cloud.tpus, history.cloud.parts) == ({}, {})


@pytest.mark.parametrize(
    ("workers", "tier"), [(1, "spot"), (1, "flex-start"), (2, "on-demand"), (2, "flex-start")]
)
def test_the_cloud_ends_a_forgotten_tpu_without_a_sweep(begun, workers, tier):
    history = begun(places="compute", workers=workers, tier=tier)
    history.run(10 * MINUTE)
    tpu = history.tpu
    history.time_out_the_run(last_chance=False)
    history.run(4 * HOUR)
    assert tpu.machines
    assert not tpu.powered


@pytest.mark.parametrize(
    ("fault", "arguments", "requests"),
    [("maintenance", (5 * MINUTE, True), 1), ("break_a_link", (45,), 2)],
    ids=["repaired", "failed"],
)
def test_a_job_that_its_running_slice_has_ended_is_run_again(begun, fault, arguments, requests):
    history = begun(places="compute")
    history.run(10 * MINUTE)
    getattr(history, fault)(*arguments)
    progress = history.finish()
    assert (progress.ended.outcome, progress.attempt, progress.requests) == ("passed", 2, requests)


@pytest.mark.parametrize(
    ("places", "backends"),
    [("queued_or_compute", ["tpu_api", "compute"]), ("compute_or_queued", ["compute", "tpu_api"])],
)
def test_a_preempted_test_moves_to_the_other_backend(begun, places, backends):
    history = begun(places=places)
    history.run(10 * MINUTE)
    history.preempt("default", api_lag=0, notice=None)
    events = history.finish().journal.events
    assert [event.backend for event in events if event.kind == "ready"] == backends
