"""How the engine counts doubt, in histories written out by hand."""

import pytest

from tpuflow.core.durations import HOUR, MINUTE
from tpuflow.core.journal import Abandoned


def test_workers_back_from_a_long_repair_get_their_full_time_to_answer(working):
    history = working()
    history.maintenance(18 * MINUTE, reboots=True)
    history.silence(21 * MINUTE, everyone=True)
    progress = history.finish()
    assert (progress.ended.outcome, progress.requests) == ("passed", 1)


def test_a_job_that_runs_on_through_maintenance_is_left_alone(working):
    history = working()
    history.maintenance(2 * HOUR, reboots=False)
    progress = history.finish()
    assert (progress.ended.outcome, progress.preemptions) == ("passed", 0)


def test_a_tpu_that_answers_but_stays_in_maintenance_after_its_job_died_is_replaced(working):
    history = working()
    history.maintenance(9 * HOUR, reboots=False)
    history.reboot_a_worker(30)
    progress = history.finish()
    (loss,) = (event for event in progress.journal.events if isinstance(event, Abandoned))
    assert "UNHEALTHY_MAINTENANCE for 30m" in loss.message
    assert progress.ended.outcome == "passed"


def test_a_worker_that_the_api_stops_listing_still_has_its_say(working):
    history = working("fails_late")
    history.list_only_some_workers(HOUR)
    assert history.finish().ended.outcome == "failed"


@pytest.mark.parametrize("style", ["task_group", "one_process"])
def test_workers_that_are_listed_late_have_their_say(begun, style):
    history = begun(places="borrowed", fate="fails_late", style=style)
    history.list_only_some_workers(4 * MINUTE)
    assert history.finish().ended.outcome == "failed"


def test_nothing_runs_on_a_tpu_that_never_lists_all_the_workers_of_its_type(begun):
    history = begun(places="borrowed", workers=4)
    history.list_only_some_workers(9 * HOUR)
    ended = history.finish().ended
    assert (ended.outcome, history.referee.executions) == ("error", {})
    assert ended.message.endswith("within 10m: theirs lists only 1 of its 4 workers")


def test_a_cleared_run_that_is_denied_a_look_soon_ends_and_asks_for_no_second_tpu(working):
    history = working()
    history.outage(["reads"], "403", 20 * MINUTE)
    history.clear()
    progress = history.finish()
    assert (progress.ended.outcome, progress.requests) == ("error", 0)
    assert 5 * MINUTE <= progress.ended.at - progress.began_at < 10 * MINUTE
    assert "us-east5-b of simulated" in progress.ended.message
    assert progress.closed.kind == "released"


@pytest.mark.parametrize(
    "outages", [[("503", 20)], [("403", 4), ("503", 4), ("403", 4)]], ids=["down", "passing"]
)
def test_a_cleared_run_outlasts_an_api_that_is_down_and_denials_that_pass(working, outages):
    history = working()
    history.clear()
    for error, minutes in outages:
        history.outage(["reads"], error, minutes * MINUTE)
        history.run(minutes * MINUTE)
    assert history.finish().ended.outcome == "passed"
