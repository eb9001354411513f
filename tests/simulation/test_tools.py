"""The babysitter and the commands, in histories written out by hand."""

import pytest

from tests.simulation.commands import SESSIONS, CommandHistory
from tests.simulation.scenario import ZONES
from tests.simulation.watch import WatchHistory
from tpuflow.core.durations import HOUR, MINUTE

SINGLE_HOSTS = pytest.mark.parametrize("places", ["plain_nodes", "compute"])
ALL_SHAPES = pytest.mark.parametrize(
    ("places", "workers"), [("queued", 2), ("plain_nodes", 1), ("compute", 1), ("compute", 2)]
)


@ALL_SHAPES
def test_an_adopted_tpu_is_made_again_when_it_is_lost_and_then_kept(begun, places, workers):
    history = begun(WatchHistory, places=places, workers=workers, style="adopts")
    history.run(5 * MINUTE)
    history.preempt("default", api_lag=45, notice=0)
    progress = history.finish()
    assert (progress.ended.outcome, progress.preemptions) == ("passed", 1)
    assert history.tpu.powered


@SINGLE_HOSTS
def test_a_watch_waits_for_a_tpu_that_a_person_has_stopped(begun, places):
    history = begun(WatchHistory, places=places, workers=1, style="adopts")
    history.run(5 * MINUTE)
    tpu = history.tpu
    history.stop_the_tpu(3 * HOUR)
    assert (history.finish().ended.outcome, history.tpu) == ("passed", tpu)


@ALL_SHAPES
def test_a_watch_leaves_alone_a_tpu_that_a_person_has_made_again(begun, places, workers):
    history = begun(WatchHistory, places=places, workers=workers, style="creates", extra="release")
    history.run(8 * MINUTE)
    history.remake_the_tpu()
    assert history.finish().ended.outcome == "cancelled"
    assert [tpu.powered for tpu in history.cloud.tpus.values()] == [True]


@ALL_SHAPES
@pytest.mark.parametrize("style", SESSIONS)
@pytest.mark.parametrize("then", [None, "gives_up"])
def test_a_command_may_be_killed_between_any_two_steps(begun, places, workers, style, then):
    for steps in range(100):
        history = begun(CommandHistory, places=places, workers=workers, style=style, extra=then)
        history.die(downtime=10, after_steps=steps)
        assert history.finish()[-1] == ("down", True)
        if history.controller.steps_until_death is not None:
            break
    assert 3 < steps < 99


@ALL_SHAPES
def test_down_waits_for_the_unanswered_create_of_a_killed_command(begun, places, workers):
    history = begun(CommandHistory, places=places, workers=workers, style="no_wait")
    history.trap("create", "late")
    history.run(0.5)
    history.controller.restart(["down"])
    assert history.finish() == [("down", True)]


def test_down_waits_for_an_unanswered_create_of_a_part_of_what_it_finds(begun):
    history = begun(CommandHistory, places="compute", workers=2, style="no_wait")
    history.run(0.5)
    history.trap("create", "late")
    history.run(1)
    history.controller.restart(["down"])
    assert (history.finish(), history.cloud.parts) == ([("down", True)], {})


@pytest.mark.parametrize("workers", [1, 2])
def test_an_unanswered_create_is_not_forgotten_when_the_next_command_succeeds(begun, workers):
    history = begun(CommandHistory, places="compute", workers=workers, style="no_wait")
    history.trap("create", "late")
    history.run(0.5)
    history.controller.restart(["request", "down"])
    assert history.finish() == [("request", True), ("down", True)]


@SINGLE_HOSTS
def test_a_stopped_host_fails_a_login_and_up_and_is_not_deleted(begun, places):
    history = begun(CommandHistory, places=places, workers=1, style="fleet")
    while not history.controller.results:
        history.run(1)
    tpu = history.tpu
    history.stop_the_tpu(HOUR)
    results = history.finish()
    assert results == [("up", True), ("log_in", False), ("up", False), ("down", True)]
    assert tpu.condemned


@ALL_SHAPES
@pytest.mark.parametrize("labels", [False, True])
def test_no_command_touches_a_namesake_of_another_owner(begun, places, workers, labels):
    history = begun(CommandHistory, places=places, workers=workers, style="fleet")
    history.squat(ZONES[0], labels)
    history.run(5 * MINUTE)
    assert [succeeded for _, succeeded in history.controller.results] == [False] * 4
    assert [tpu.powered for tpu in history.cloud.tpus.values()] == [True]


@ALL_SHAPES
def test_a_release_in_haste_waits_for_no_worker(begun, places, workers):
    history = begun(places=places, workers=workers, style="one_process")
    history.run(10 * MINUTE)
    tpu = history.tpu
    history.silence(HOUR, everyone=True)
    history.interrupt_twice()
    history.run(1)
    assert not tpu.powered
    history.finish()
