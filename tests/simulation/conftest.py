import pytest

from tests.simulation.experiment import ExperimentHistory
from tests.simulation.history import History
from tests.simulation.plans import ExperimentScenario
from tests.simulation.scenario import Scenario
from tpuflow.core.durations import MINUTE


@pytest.fixture
def begun():
    """Return a function that begins a history."""
    made = []

    def begin(kind=History, **scenario):
        made.append(history := kind(Scenario(**scenario)))
        return history

    yield begin
    for history in made:
        history.clock.shut_down()


@pytest.fixture
def experiment():
    """Return a function that begins a history with several trials."""
    made = []

    def begin(case, **scenario):
        made.append(history := ExperimentHistory(ExperimentScenario(case=case, **scenario)))
        return history

    yield begin
    for history in made:
        history.clock.shut_down()


@pytest.fixture
def working(begun):
    """Return a function that plays a history up to the middle of its job."""

    def play(fate="passes"):
        history = begun(fate=fate)
        history.run(10 * MINUTE)
        assert history.controller.journal.events[-1].kind == "step_launched"
        return history

    return play
