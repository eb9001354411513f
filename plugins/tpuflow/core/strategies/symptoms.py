"""What tells a bad build from a good one in a bisection: a failure, or a worse metric."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

from tpuflow.core.experiments import Bisect, PlannedTest
from tpuflow.core.findings import Change
from tpuflow.core.metrics import Measurement
from tpuflow.core.rules import can_regress, is_in_bounds
from tpuflow.core.statistics import margin, student
from tpuflow.core.strategies.pairs import INTERVAL_SCORE, Pair, first_line
from tpuflow.core.trials import TrialResult

#: In standard errors: enough to begin the search, and enough to end it.
REPRODUCED_SCORE, PROVEN_SCORE = 1.96, 3.3
FEWEST_PAIRS, MOST_PAIRS = 2, 8
#: The history's noise counts as this many runs.
PRIOR_WEIGHT = 6
#: As fractions. Identical values still leave some doubt, and a smaller change is not searched for.
LEAST_NOISE, LEAST_DROP = 0.001, 0.01
#: A value that is a smaller part of the good build's, or is not positive, counts as this.
LEAST_RATIO = 0.001
#: The share of runs that are taken to pass or fail whatever the build.
FLAKINESS = 0.03


class Observed(NamedTuple):
    position: int
    tpu: int | None
    #: Higher is worse.
    value: float


@dataclass(frozen=True)
class Failure:
    """Bad builds fail as the bad end does. One that fails in another way is skipped."""

    test: PlannedTest
    signature: object

    def read(self, trial: TrialResult) -> float | None:
        return {None: 0.0, self.signature: 1.0}.get(_failure_of(self.test, trial))

    def log_likelihood(self, observed: Sequence[Observed], first_bad: int) -> float:
        misfits = sum(each.value != (each.position >= first_bad) for each in observed)
        return misfits * math.log(FLAKINESS / (1 - FLAKINESS))

    def is_proven(self, observed: Sequence[Observed], first_bad: int) -> bool:
        """A build that fails only now and then passes for good, so a later one would be blamed."""
        return all(each.value == (each.position >= first_bad) for each in observed) or (
            sum(each.position == first_bad for each in observed) >= MOST_PAIRS
        )


class _Fit(NamedTuple):
    drop: float
    #: How much the runs say about the drop: its variance is the noise's divided by this.
    information: float
    squares: float
    freedom: int

    @property
    def error(self) -> float:
        return math.sqrt(self.squares / self.freedom / self.information)


@dataclass(frozen=True)
class Slowdown:
    """One step in a metric. Each TPU has a level of its own, and the step is the same on all.

    A positive metric is taken by its logarithm, since a slower build or TPU varies more too.
    """

    key: str
    #: A value of the good build, which sets the scale.
    reference: Measurement
    noise: float | None

    @property
    def _sign(self) -> int:
        return 1 if self.reference.better == "lower" else -1

    def read(self, trial: TrialResult) -> float | None:
        if not (found := trial.metrics.get(self.key) if trial.passed else None):
            return None
        unit = self.reference.value
        if unit > 0:
            return self._sign * math.log(max(found.value / unit, LEAST_RATIO))
        return self._sign * found.value / (abs(unit) or 1)

    def _value(self, reading: float) -> float:
        """The inverse of `read`."""
        unit, scaled = self.reference.value, self._sign * reading
        return unit * math.exp(min(scaled, 100)) if unit > 0 else scaled * (abs(unit) or 1)

    def _fit(self, observed: Sequence[Observed], first_bad: int) -> _Fit:
        by_tpu = defaultdict(list)
        for each in observed:
            if each.tpu is not None:
                by_tpu[each.tpu].append((float(each.position >= first_bad), each.value))
        centred = []
        for points in by_tpu.values():
            bad, level = (fmean(column) for column in zip(*points, strict=True))
            centred += [(x - bad, y - level) for x, y in points]
        information = sum(x * x for x, _ in centred)
        drop = sum(x * y for x, y in centred) / information
        weight = 0 if self.noise is None else PRIOR_WEIGHT
        freedom = max(len(centred) - len(by_tpu) - 1, 1) + weight
        squares = sum((y - drop * x) ** 2 for x, y in centred) + weight * (self.noise or 0) ** 2
        return _Fit(drop, information, max(squares, freedom * LEAST_NOISE**2), freedom)

    def log_likelihood(self, observed: Sequence[Observed], first_bad: int) -> float:
        """With the levels, the noise and the size of the drop integrated out."""
        fit = self._fit(observed, first_bad)
        is_a_drop = max(NormalDist().cdf(fit.drop / fit.error), 1e-300)
        misfit = math.log(fit.information) + fit.freedom * math.log(fit.squares)
        return math.log(is_a_drop) - misfit / 2

    def is_proven(self, observed: Sequence[Observed], first_bad: int) -> bool:
        fit = self._fit(observed, first_bad)
        return fit.drop > student(PROVEN_SCORE, fit.freedom) * fit.error

    def change(self, observed: Sequence[Observed], candidates: range) -> Change:
        known = [each for each in observed if each.position not in candidates[:-1]]
        fit = self._fit(known, candidates[-1])
        level = fmean(each.value for each in known if each.position < candidates[0])
        reach = student(INTERVAL_SCORE, fit.freedom) * fit.error
        base, head = self._value(level), self._value(level + fit.drop)
        ends = sorted(self._value(level + fit.drop + end) for end in (-reach, reach))
        change, low, high = ((value - base) / (abs(base) or 1) for value in (head, *ends))
        about = self.reference.model_dump(include={"unit", "better"})
        return Change(base=base, head=head, change=change, low=low, high=high, **about)

    def excess(self, pairs: Sequence[Pair]) -> float | None:
        """By how much the drop between the ends is past what chance would give, if it is."""
        values = [(self.read(pair.base), self.read(pair.head)) for pair in pairs]
        gaps = [bad - good for good, bad in values if good is not None and bad is not None]
        if len(gaps) < FEWEST_PAIRS:
            return None
        weight = 0 if self.noise is None else PRIOR_WEIGHT
        chance = margin(gaps, REPRODUCED_SCORE, (self.noise or 0) * math.sqrt(2), weight)
        return fmean(gaps) - chance if fmean(gaps) > max(chance, LEAST_DROP) else None


Symptom = Failure | Slowdown


def reproduce(
    plan: Bisect, test: PlannedTest, ends: Sequence[TrialResult], pairs: Sequence[Pair]
) -> Symptom | str | None:
    """What the two ends have shown, why there is nothing to find, or None if more runs may tell."""
    good = [_failure_of(test, t) for t in ends if t.build.identity == plan.builds[0].identity]
    bad = [_failure_of(test, t) for t in ends if t.build.identity == plan.builds[-1].identity]
    if good and good[0]:
        cause = "a metric is past its bound" if ends[0].passed else first_line(ends[0])
        return f"The good build does not pass: {cause}."
    failure = bad[0] if bad else None
    if failure and [*good[:FEWEST_PAIRS], *bad[:FEWEST_PAIRS]] == [None, None, failure, failure]:
        return Failure(test, failure)
    slowdowns = _slowdowns(plan, test, ends[0]) if ends else []
    for count in range(FEWEST_PAIRS, len(pairs) + 1):
        shown = {index: each.excess(pairs[:count]) for index, each in enumerate(slowdowns)}
        if found := [(excess, index) for index, excess in shown.items() if excess is not None]:
            return slowdowns[max(found)[1]]
    if len(ends) < 2 * (MOST_PAIRS if slowdowns else FEWEST_PAIRS):
        return None
    if any(good) or any(bad):
        return (
            "The test both passes and fails with the same build, "
            "so a bisection would blame a build by chance."
        )
    if not slowdowns:
        wanted = " or ".join(plan.metrics) or "metric with `better` set"
        return f"The bad build passes, and the good one reports no {wanted}."
    return f"The difference was not reproduced in {len(pairs)} pairs of runs."


def _slowdowns(plan: Bisect, test: PlannedTest, good: TrialResult) -> list[Slowdown]:
    return [
        Slowdown(key, value, plan.noise.get(key))
        for key, value in good.metrics.items()
        if ({key, value.name} & {*plan.metrics} and value.better)
        or (not plan.metrics and can_regress(value, test.metrics))
    ]


def _failure_of(test: PlannedTest, trial: TrialResult) -> object:
    """Equal for runs that fail in the same way, and None for one that passes."""
    if not trial.passed:
        return trial.outcome, trial.step
    past = (key for key, value in trial.metrics.items() if not is_in_bounds(value, test.metrics))
    return frozenset(past) or None
