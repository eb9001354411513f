"""Finding the first bad build, where one run may mislead.

The difference between the two ends is reproduced first. After that each build has a probability of
being the first bad one, and the next run is the one that splits those most evenly.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from tpuflow.core.builds import Build
from tpuflow.core.experiments import Bisect, PlannedTest
from tpuflow.core.findings import Bisection, Sample
from tpuflow.core.strategies.pairs import Choice, Pairing, first_line
from tpuflow.core.strategies.symptoms import Failure, Observed, Slowdown, Symptom, reproduce
from tpuflow.core.trials import TrialResult

CERTAINTY = 0.995
#: The builds on each side of the answer are run this often, as any one run may be a fluke.
RUNS_AT_THE_EDGE = 2
#: A build next to one that did not run is this likely not to run either.
BREAKAGE_SPREADS = 0.8


class Search:
    def __init__(self, plan: Bisect, test: PlannedTest, trials: Sequence[TrialResult]) -> None:
        self.plan, self.trials, self.last = plan, trials, len(plan.builds) - 1
        positions = {build.identity: index for index, build in enumerate(plan.builds)}
        self.runs = [(positions[trial.build.identity], trial) for trial in trials]
        ends = [trial for position, trial in self.runs if position in (0, self.last)]
        self.pairing = Pairing(ends, lambda trial: positions[trial.build.identity] == self.last)
        #: What tells a bad build, or why the search cannot begin. None until that is known.
        self.symptom: Symptom | str | None = reproduce(plan, test, ends, self.pairing.pairs)

    @cached_property
    def observed(self) -> list[Observed]:
        assert isinstance(self.symptom, Failure | Slowdown)
        read = ((position, trial.tpu, self.symptom.read(trial)) for position, trial in self.runs)
        return [Observed(at, tpu, value) for at, tpu, value in read if value is not None]

    @cached_property
    def counts(self) -> Counter[int]:
        return Counter(each.position for each in self.observed)

    @cached_property
    def skipped(self) -> set[int]:
        return {position for position, _ in self.runs} - self.counts.keys()

    @cached_property
    def probabilities(self) -> list[float]:
        """For each build, that it is the first bad one. Those between two runs are alike."""
        assert isinstance(self.symptom, Failure | Slowdown)
        tested = sorted(self.counts)
        logs = [-math.inf]
        for before, after in pairwise(tested):
            logs += [self.symptom.log_likelihood(self.observed, after)] * (after - before)
        best = max(logs)
        weights = [math.exp(log - best) for log in logs]
        total = sum(weights)
        return [weight / total for weight in weights]

    @cached_property
    def candidates(self) -> range:
        """The shortest stretch of builds that is all but sure to hold the culprit."""
        total = [0.0, *accumulate(self.probabilities)]
        best, start = range(1, self.last + 1), 1
        for end in range(1, self.last + 1):
            while total[end + 1] - total[start + 1] >= CERTAINTY:
                start += 1
            if total[end + 1] - total[start] >= CERTAINTY and end + 1 - start < len(best):
                best = range(start, end + 1)
        # No run tells builds apart that have no run between them.
        first = max(position for position in self.counts if position < best[0]) + 1
        return range(first, min(position for position in self.counts if position >= best[-1]) + 1)

    def next_position(self, tpu: int) -> int | None:
        if self.symptom is None:
            return self.last if self.pairing.head_is_next(tpu) else 0
        if isinstance(self.symptom, str):
            return None
        edges = (self.candidates[0] - 1, self.candidates[-1])
        is_narrow = self.skipped.issuperset(self.candidates[:-1])
        is_checked = all(self.counts[edge] >= RUNS_AT_THE_EDGE for edge in edges)
        if is_narrow and is_checked and self.symptom.is_proven(self.observed, edges[1]):
            return None
        if isinstance(self.symptom, Slowdown):  # A new TPU has a speed of its own.
            here = {position for position, trial in self.runs if trial.tpu == tpu}
            if ends := [end for end in (0, self.last) if end not in here]:
                return ends[0]
        return min(edges, key=self.counts.__getitem__) if is_narrow else self._best_split()

    def _best_split(self) -> int:
        bad = list(accumulate(self.probabilities))

        def worth(position: int) -> float:
            nearest = min((abs(position - each) for each in self.skipped), default=math.inf)
            runs = 1 if position in self.counts else 1 - BREAKAGE_SPREADS**nearest
            return runs * min(bad[position], 1 - bad[position])

        return max((p for p in self.candidates[:-1] if p not in self.skipped), key=worth)


def next_trial(
    plan: Bisect, test: PlannedTest, trials: Sequence[TrialResult], tpu: int
) -> Choice | None:
    search = Search(plan, test, trials)
    if len(trials) >= plan.runs or (position := search.next_position(tpu)) is None:
        return None
    build = plan.builds[position]
    if search.symptom is None:
        end = "bad" if position else "good"
        return Choice(0, build, f"reproducing the difference: the {end} build, {build.label}")
    return Choice(0, build, f"{build.label}, with {len(search.candidates)} candidates left")


def conclude(plan: Bisect, test: PlannedTest, trials: Sequence[TrialResult]) -> Bisection:
    search, builds = Search(plan, test, trials), plan.builds
    symptom = search.symptom
    found = Bisection(good=builds[0], bad=builds[-1], runs=len(trials), samples=_samples(search))
    if not isinstance(symptom, Failure | Slowdown):
        cause = symptom or "The runs ended before the difference was reproduced."
        return found.model_copy(update={"message": cause})
    suspects = search.candidates
    is_proven = symptom.is_proven(search.observed, suspects[-1])
    culprit = suspects[0] if len(suspects) == 1 and is_proven else None
    update: dict[str, object] = {
        "culprit": culprit and name_of(builds, culprit),
        "build": culprit and builds[culprit],
        "candidates": tuple(name_of(builds, position) for position in suspects),
        "skipped": tuple(name_of(builds, position) for position in sorted(search.skipped)),
        "message": _explain(search, symptom, culprit),
    }
    if isinstance(symptom, Slowdown):
        update |= {"metric": symptom.key, "change": symptom.change(search.observed, suspects)}
    return found.model_copy(update=update)


def name_of(builds: Sequence[Build], position: int) -> str:
    """What is new in a build: its commit's hash, or else its image's tag."""
    build, before = builds[position], builds[position - 1]
    if build.image and build.identity[0] == before.identity[0]:
        return build.image.tag or build.image.digest
    assert build.commit
    return build.commit.hash


def _samples(search: Search) -> tuple[Sample, ...]:
    key = search.symptom.key if isinstance(search.symptom, Slowdown) else None
    return tuple(
        Sample(
            build=trial.build.label,
            position=position,
            outcome=trial.outcome,
            value=trial.metrics[key].value if key and key in trial.metrics else None,
        )
        for position, trial in search.runs
    )


def _explain(search: Search, symptom: Symptom, culprit: int | None) -> str:
    builds, suspects = search.plan.builds, search.candidates
    what = f"is worse in {symptom.key}" if isinstance(symptom, Slowdown) else "does not pass"
    if culprit:
        return f"{builds[culprit].label} is the first build that {what}."
    if len(suspects) == 1:
        return f"{builds[suspects[0]].label} is the one suspect, but the runs did not prove it."
    why = "the runs ended before they were told apart"
    if search.skipped.issuperset(suspects[:-1]):
        failure = next(trial for position, trial in search.runs if position == suspects[0])
        why = f"all but the last did not run ({first_line(failure)})"
    stretch = f"{builds[suspects[0]].label} to {builds[suspects[-1]].label}"
    return f"The first build that {what} is one of the {len(suspects)} from {stretch}: {why}."
