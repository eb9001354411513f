"""A strategy sees the trials that have ended, and names the next. It keeps no state."""

from collections.abc import Sequence

from tpuflow.core.experiments import Bisect, Compare, Experiment, InTurn
from tpuflow.core.strategies import bisect, compare, in_turn
from tpuflow.core.strategies.pairs import Choice
from tpuflow.core.trials import TrialResult

__all__ = ["Choice", "next_trial"]


def next_trial(experiment: Experiment, trials: Sequence[TrialResult], tpu: int) -> Choice | None:
    """`tpu` is what `TrialResult.tpu` will be, unless that TPU is lost. None ends the lease."""
    strategy, tests = experiment.strategy, experiment.tests
    match strategy:
        case InTurn():
            return in_turn.next_trial(tests, trials, tpu)
        case Compare():
            return compare.next_trial(strategy, tests, trials, tpu)
        case Bisect():
            return bisect.next_trial(strategy, tests[0], trials, tpu)
