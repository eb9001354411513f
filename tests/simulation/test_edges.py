"""Trouble beside the loop, in histories written out by hand."""

import pytest

from tests.simulation.edges import PARTS
from tests.simulation.scenario import ZONES
from tpuflow.core.durations import DAY, HOUR, MINUTE
from tpuflow.core.journal import Requested


def zones_asked(progress):
    return [event.zone for event in progress.journal.events if isinstance(event, Requested)]


@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_raises_for_a_minute_at_any_point_costs_no_result(begun, part):
    for steps in range(1, 40, 2):
        history = begun(extra="limit")
        history.run(HOUR, until=steps)
        history.part_raises(part, "EMFILE", MINUTE)
        progress = history.finish()
        assert (progress.ended.outcome, progress.closed.kind) == ("passed", "released")


@pytest.mark.parametrize(
    ("part", "outcome"), [("log", "passed"), ("outputs", "error"), ("workers", "error")]
)
def test_a_part_that_raises_for_good_is_never_the_jobs_failure(working, part, outcome):
    history = working()
    history.part_raises(part, "a bug", 9 * DAY)
    progress = history.finish()
    assert (progress.ended.outcome, progress.closed.kind) == (outcome, "released")


def test_a_tpu_is_released_while_the_journal_cannot_be_saved(working):
    history = working()
    history.part_raises("save", "EMFILE", 9 * DAY)
    history.run(HOUR)
    assert (history.referee.ours(), history.controller.tasks != []) == ([], True)


@pytest.mark.parametrize("places", ["queued", "two_zones", "borrowed"])
@pytest.mark.parametrize("loss", ["lose_the_journal", "lose_the_tasks"])
def test_a_run_that_loses_its_journal_or_its_tasks_is_released(begun, places, loss):
    history = begun(places=places, extra="keep_on_failure")
    history.run(8 * MINUTE)
    getattr(history, loss)()
    history.run(10 * MINUTE)
    assert (history.abandoned, history.referee.ours()) == (False, [])
    assert history.finish().closed.kind == "released"


@pytest.mark.parametrize("places", ["queued", "compute", "gke"])
def test_a_late_create_of_a_lost_journal_is_waited_for(begun, places):
    history = begun(places=places)
    history.trap("create", "late")
    history.run(15)
    history.lose_the_journal()
    history.run_out()
    history.run(MINUTE)
    assert history.referee.leftovers() == []


@pytest.mark.parametrize(("places", "minutes"), [("borrowed", 95), ("queued", 155)])
def test_a_job_is_not_started_on_a_tpu_that_would_expire_under_it(begun, places, minutes):
    history = begun(places=places, style="by_hand")
    history.run(HOUR, until="step_ended")
    history.outage(["reads"], "timeout", minutes * MINUTE)
    history.silence(minutes * MINUTE, everyone=True)
    progress = history.finish()
    assert progress.ended.outcome == "passed"
    assert "would expire before the timeout of work" in progress.last_loss


def test_a_zone_that_has_preempted_goes_to_the_back(begun):
    history = begun(places="two_zones")
    for _ in range(2):
        history.run(HOUR, until="step_launched")
        history.preempt("default", api_lag=0, notice=None)
    assert zones_asked(history.finish()) == [ZONES[0], ZONES[1], ZONES[0]]


def test_a_zone_that_has_preempted_is_still_asked_when_the_others_have_nothing(begun):
    history = begun(places="two_zones")
    history.shortage(ZONES[1], "denied", DAY)
    history.run(HOUR, until="step_launched")
    history.preempt("default", api_lag=0, notice=None)
    progress = history.finish()
    assert (progress.ended.outcome, zones_asked(progress)) == ("passed", [*ZONES, ZONES[0]])


def test_a_tpu_that_lets_nobody_in_gives_way_to_the_next_place(begun):
    history = begun(places="borrowed_or_queued")
    history.silence(DAY, everyone=True)
    progress = history.finish()
    assert (progress.ended.outcome, zones_asked(progress)) == ("passed", [*ZONES])


@pytest.mark.parametrize(("code", "signalled"), [(0, "all"), (1, "all"), (143, "all"), (0, "job")])
def test_a_job_that_exits_on_a_preemptions_notice_neither_passes_nor_fails(
    working, code, signalled
):
    history = working()
    history.preempt("default", api_lag=45, notice=code, signalled=signalled)
    history.die(downtime=0, after_steps=None)  # So that it looks while the workers still answer.
    progress = history.finish()
    assert (progress.ended.outcome, progress.preemptions) == ("passed", 1)


@pytest.mark.parametrize(("minute", "outcome"), [(0, "error"), (5, "passed")])
def test_a_denied_read_refuses_a_borrowed_tpu_but_never_ends_a_job_on_one(begun, minute, outcome):
    history = begun(places="borrowed")
    if minute:
        history.run(minute * MINUTE)
    history.outage(["reads"], "403", MINUTE)
    assert history.finish().ended.outcome == outcome
