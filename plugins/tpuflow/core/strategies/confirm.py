"""Settling a suspect night, by running the last good build and tonight's in turn.

The run that raised the suspicion was picked for being slow, so only fresh runs can blame a build.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median

from tpuflow.core.experiments import FEWEST_PAIRS, LEAST_CHANGE, Baseline, Confirm, PlannedTest
from tpuflow.core.findings import Confirmation, Finding, MetricFinding, Sample
from tpuflow.core.metrics import Measurement
from tpuflow.core.rules import is_in_bounds
from tpuflow.core.statistics import margin
from tpuflow.core.strategies.pairs import Choice, Pair, Pairing, change_between, first_line
from tpuflow.core.trials import TrialResult

# In standard deviations of the history. benchmarks/strategies.py measures what they give.
SUSPECT_SCORE = 1.35
#: A TPU that is less slow than this for both builds is part of the noise that the history knows.
UNUSUAL_SCORE = 2.0
#: The drop that must not be missed.
SOUGHT_SCORE = 3.3
#: To clear a night, runs must fall short of that by as much as the night was off, within these.
LEAST_CLEARING_SCORE, MOST_CLEARING_SCORE = 2.0, 3.0
BLAMING_SCORE = 2.8
#: The share of pairs that must show the drop, so that a few slow runs cannot blame a build.
STEADY_SHARE = 0.75
#: The history's noise counts as this many pairs.
PRIOR_WEIGHT = 10
#: With no other build to run, this many repeats that stay slow sustain the history's verdict.
REPEATS = 3


@dataclass(frozen=True)
class Suspect:
    """A metric that looks worse. Its `drop`s are in its own unit, and positive when worse."""

    baseline: Baseline
    tonight: Measurement

    def value(self, trial: TrialResult) -> Measurement | None:
        return next((m for m in trial.measurements if m.label == self.baseline.label), None)

    def drop(self, measurement: Measurement) -> float:
        shift = measurement.value - self.baseline.level
        return shift if self.baseline.better == "lower" else -shift

    @property
    def base_drop(self) -> float:
        """Of the last good build, on its own night."""
        value = self.baseline.base_value
        return 0 if value is None else self.drop(self.tonight.model_copy(update={"value": value}))

    @property
    def least(self) -> float:
        allowed = self.baseline.allowed
        return abs(self.baseline.level) * (allowed / 2 if allowed else LEAST_CHANGE)

    @property
    def slow(self) -> float:
        """A drop past this is suspect."""
        baseline = self.baseline
        if baseline.allowed:
            return baseline.alarm
        return min(max(SUSPECT_SCORE * baseline.noise, self.least), baseline.alarm)

    @property
    def alarms(self) -> bool:
        """The history alone would call it regressed."""
        return self.drop(self.tonight) > self.baseline.alarm

    def by_pairs(self, pairs: Sequence[Pair]) -> Finding | None:
        """The first finding that the pairs allowed stands, whatever other metrics ran on for."""
        bases: list[float] = []
        heads: list[float] = []
        for base, head in self.values(pairs):
            bases.append(self.drop(base))
            heads.append(self.drop(head))
            gaps = [new - old for old, new in zip(bases, heads, strict=True)]
            if self._blames(gaps, median(heads)):
                return Finding.BUILD
            if finding := self._clears(gaps, median(bases), median(heads)):
                return finding
        return None

    def values(self, pairs: Sequence[Pair]) -> list[tuple[Measurement, Measurement]]:
        found = ((self.value(pair.base), self.value(pair.head)) for pair in pairs)
        return [(base, head) for base, head in found if base and head]

    def _blames(self, gaps: list[float], head: float) -> bool:
        noise, gap = self.baseline.noise, median(gaps)
        if self.baseline.allowed and head <= self.slow:
            return False
        # A pair shows the drop if it is near the others, or is far beyond doubt by itself.
        enough = min(gap / 2, gap - 3 * noise, max(6 * noise, 5 * self.least))
        showing = sum(each >= max(self.least, enough) for each in gaps)
        chance = margin(gaps, BLAMING_SCORE, noise * math.sqrt(2), PRIOR_WEIGHT)
        return showing >= max(FEWEST_PAIRS, STEADY_SHARE * len(gaps)) and fmean(gaps) > chance

    def _clears(self, gaps: list[float], base: float, head: float) -> Finding | None:
        """It goes by medians, so that one slow run keeps no healthy build suspect."""
        noise, gap = self.baseline.noise, median(gaps)
        sought = max(SOUGHT_SCORE * noise, 2 * self.slow)
        off = max(self.drop(self.tonight), LEAST_CLEARING_SCORE * noise)
        doubt = min(off, MOST_CLEARING_SCORE * noise) / math.sqrt(len(gaps))
        are_alike = gap <= sought - doubt * math.sqrt(2)
        if head <= self.slow:
            # A warm cache can bring a slow build back to the baseline, but not to the old build.
            is_back = head <= sought - doubt and gap < sought
            return Finding.NOISE if are_alike or is_back else None
        # Overruling the history takes more than one slow run of the old build.
        is_shared = gap < max(self.least, noise) and (len(gaps) > 1 or not self.alarms)
        if not (are_alike and is_shared):
            return None
        if not (self.alarms or head > UNUSUAL_SCORE * noise):
            return Finding.NOISE
        # An old build that is only as slow as it always was says nothing of the environment.
        has_slowed = base - self.base_drop >= abs(self.baseline.level) * LEAST_CHANGE / 2
        return Finding.ENVIRONMENT if has_slowed else None

    def by_repeats(self, repeats: Sequence[TrialResult], most: int) -> Finding | None:
        drops = [self.drop(value) for trial in repeats if (value := self.value(trial))]
        for count in range(2, len(drops) + 1):
            if median(drops[:count]) <= self.slow:
                return Finding.NOISE
        return Finding.UNDECIDED if len(drops) >= min(REPEATS, most) else None


class Inquiry:
    """What one test's trials show so far. The first is the night's own."""

    def __init__(self, test: PlannedTest, trials: Sequence[TrialResult]) -> None:
        self.test, self.plan = test, test.confirm or Confirm()
        self.first, *self.runs = trials
        base = self.plan.base
        self.is_same_build = bool(base and base.identity == test.build.identity)
        passed = [trial for trial in self.runs if trial.passed]
        self.pairing = Pairing(passed, self.is_tonights)
        self.repeats = [trial for trial in passed if self.is_tonights(trial)]
        self.failure = next((t for t in reversed(self.runs) if not t.passed), None)
        #: The build to run beside tonight's, if there is one and it still runs.
        self.base = None if self.is_same_build or self.failure else base

    def is_tonights(self, trial: TrialResult) -> bool:
        return trial.build.identity == self.test.build.identity

    @cached_property
    def suspects(self) -> list[Suspect]:
        """A value past a fixed bound is no matter of suspicion."""
        first = self.first
        found = (
            Suspect(baseline, value)
            for value in (first.measurements if first.passed else ())
            for baseline in self.plan.baselines
            if _is_of(baseline, value, first) and is_in_bounds(value, self.test.metrics)
        )
        # Repeats cannot blame a build, so they are only worth paying for to clear one.
        has_other = self.plan.base and not self.is_same_build
        return [s for s in found if (s.drop(s.tonight) > s.slow if has_other else s.alarms)]

    def finding(self, suspect: Suspect) -> Finding | None:
        if found := suspect.by_pairs(self.pairing.pairs):
            return found
        if self.failure and self.is_tonights(self.failure):
            return Finding.UNDECIDED
        if self.base:
            return Finding.UNDECIDED if len(self.pairing.pairs) >= self.plan.pairs else None
        # Without a build to set them against, runs on another TPU say nothing of this one's.
        if not suspect.alarms or any(trial.tpu != self.first.tpu for trial in self.repeats):
            return Finding.UNDECIDED
        found = suspect.by_repeats(self.repeats, self.plan.pairs)
        return Finding.ENVIRONMENT if self.is_same_build and found is Finding.UNDECIDED else found

    @property
    def is_over(self) -> bool:
        """Once the build is to blame, the other metrics cannot change the outcome."""
        findings = [self.finding(suspect) for suspect in self.suspects]
        # Pairs that were cut are made up for, but not without end.
        return all(findings) or Finding.BUILD in findings or len(self.runs) >= 3 * self.plan.pairs


def _is_of(baseline: Baseline, value: Measurement, trial: TrialResult) -> bool:
    ours = (value.label, value.unit, value.conditions, trial.accelerator, trial.slices)
    b = baseline
    return ours == (b.label, b.unit, b.conditions, b.accelerator, b.slices)


def next_trial(test: PlannedTest, trials: Sequence[TrialResult], tpu: int) -> Choice | None:
    if not test.confirm or (inquiry := Inquiry(test, trials)).is_over:
        return None
    why = f"{test.name} is suspect ({', '.join(map(_describe, inquiry.suspects[:3]))})"
    if inquiry.base and not inquiry.pairing.head_is_next(tpu):
        what = f"the last good build, {inquiry.base.label}"
        return Choice(trials[0].test, inquiry.base, f"{why}: running {what}")
    return Choice(trials[0].test, test.build, f"{why}: running tonight's build again")


def _describe(suspect: Suspect) -> str:
    value, level = suspect.tonight, suspect.baseline.level
    return f"{value.name} {(value.value - level) / abs(level):+.1%}" if level else value.name


def conclude(test: PlannedTest, trials: Sequence[TrialResult]) -> Confirmation | None:
    """None if nothing was suspect."""
    if not (test.confirm and trials and (inquiry := Inquiry(test, trials)).suspects):
        return None
    metrics = {s.baseline.label: _metric_finding(inquiry, s) for s in inquiry.suspects}
    finding = next(f for f in Finding if any(m.finding is f for m in metrics.values()))
    return Confirmation(
        finding=finding,
        runs=len(inquiry.runs),
        base=inquiry.plan.base,
        base_night=inquiry.plan.base_night,
        metrics=metrics,
        cut_short=not inquiry.is_over,
        message=_explain(inquiry, finding),
    )


def _metric_finding(inquiry: Inquiry, suspect: Suspect) -> MetricFinding:
    values = suspect.values(inquiry.pairing.pairs)
    samples = (
        Sample(
            build=trial.build.label or "tonight",
            position=int(inquiry.is_tonights(trial)),
            outcome=trial.outcome,
            value=found.value if (found := suspect.value(trial)) else None,
        )
        for trial in inquiry.runs
    )
    change = change_between(*zip(*values, strict=True)) if values else None
    if change and len(values) == 2:
        # The finding also uses the history's noise. Two pairs alone would seem to contradict it.
        change = change.model_copy(update={"low": None, "high": None})
    return MetricFinding(
        finding=inquiry.finding(suspect) or Finding.UNDECIDED,
        change=change,
        samples=tuple(samples),
    )


def _explain(inquiry: Inquiry, finding: Finding) -> str:
    plan, runs = inquiry.plan, f"{len(inquiry.runs)} more runs"
    base = plan.base and f"the last good build ({plan.base.label}, of {plan.base_night})"
    if finding is Finding.BUILD:
        return f"Confirmed in {runs}: {inquiry.test.build.label} is slower than {base}."
    if finding is Finding.NOISE:
        return f"The suspect value was noise: it did not come back in {runs}."
    if finding is Finding.ENVIRONMENT:
        return f"The build is not to blame: in {runs}, {base} was slow here too."
    if not inquiry.is_over:
        why = "the further runs were cut short"
    elif failure := inquiry.failure:
        which = "tonight's build" if inquiry.is_tonights(failure) else base
        why = f"{which} did not run again ({first_line(failure)})"
    elif not inquiry.base and inquiry.runs[-1].tpu != inquiry.first.tpu:
        why = "the TPU was lost, and there is no earlier build to run on the new one"
    elif inquiry.base:
        why = f"{runs} could not tell tonight's build from {base}"
    else:
        why = f"it stayed slow in {runs}, and there is no earlier build to run"
    return f"Not confirmed, so the verdict from the baseline stands: {why}."
