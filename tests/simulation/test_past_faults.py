"""Histories that once broke a promise."""

from tests.simulation.cases import Case, Job
from tpuflow.core.durations import HOUR, MINUTE


def run_until_announced(history, step, trial):
    def is_there():
        progress = history.controller.progress
        return len(progress.trials) == trial and progress.run and progress.run.step.name == step

    while not is_there():
        history.run(HOUR, until="step_started")


def test_a_shared_setup_that_never_started_is_tried_again_for_the_next_test(experiment):
    history = experiment(Case(jobs=(Job("a"), Job("b"))))
    run_until_announced(history, "checkout", trial=1)
    history.run(15)
    history.die(downtime=30 * MINUTE, after_steps=4)
    assert [each.outcome for each in history.finish().results] == ["error", "passed"]


def test_workers_that_are_silent_at_the_deadline_do_not_make_the_head_regressed(experiment):
    history = experiment(Case("compare", builds=("good", "good")))
    run_until_announced(history, "run", trial=2)
    history.run(MINUTE)
    history.silence(21 * MINUTE, everyone=True)
    history.run(10 * MINUTE)
    history.die(downtime=10, after_steps=None)  # The silence is counted afresh.
    history.finish()
    assert history.referee.conclusions == ["compare: inconclusive"]


def test_an_old_listing_of_a_deleted_slice_does_not_hide_the_workers(begun):
    history = begun(places="compute", workers=4)
    history.run(10 * MINUTE)
    history.clear()
    history.run(15)
    history.stale_listings(100 * MINUTE)
    progress = history.finish()
    assert progress.ended.at - progress.began_at < 30 * MINUTE


def test_a_faster_tpu_does_not_clear_a_build_that_its_pair_shows_to_be_slow(experiment):
    history = experiment(Case(jobs=(Job(confirm=6),), builds=("good", "slow"), tpu_speeds=(1, 1.1)))
    run_until_announced(history, "run", trial=2)
    history.preempt("default", api_lag=0, notice=None)
    history.finish()
    assert history.referee.conclusions[-1] == "confirm: build"
