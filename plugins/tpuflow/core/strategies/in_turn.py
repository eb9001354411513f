"""Each test once, in order. Suspect results are confirmed last, so that they delay no test."""

from collections.abc import Sequence

from tpuflow.core.experiments import PlannedTest
from tpuflow.core.strategies import confirm
from tpuflow.core.strategies.pairs import Choice
from tpuflow.core.trials import TrialResult


def next_trial(
    tests: Sequence[PlannedTest], trials: Sequence[TrialResult], tpu: int
) -> Choice | None:
    begun = {trial.test for trial in trials}
    for index, test in enumerate(tests):
        if index not in begun and not test.refusal:
            build = f" at {test.build.label}" if test.build.is_known else ""
            return Choice(index, test.build, f"{test.name}{build}")
    for index, test in enumerate(tests):
        own = [trial for trial in trials if trial.test == index]
        if own and (choice := confirm.next_trial(test, own, tpu)):
            return choice
    return None
