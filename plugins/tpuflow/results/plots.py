"""The layout of a plot of runs by build: a row for each build, a mark for each run."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from tpuflow.core.findings import Bisection, Sample
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import format_number

MAX_ROWS = 16


@dataclass(frozen=True)
class BuildRow:
    label: str
    values: list[float]
    #: How the runs without a value ended.
    others: Counter[Outcome]
    marked: bool

    @property
    def note(self) -> str:
        parts = [f"{count} {outcome.replace('_', ' ')}" for outcome, count in self.others.items()]
        if self.values:
            middle = format_number(median(self.values))
            parts.insert(0, f"median {middle}" if len(self.values) > 1 else middle)
        return ", ".join(parts)


@dataclass(frozen=True)
class BuildPlot:
    #: Oldest first. A number stands for that many builds that are left out.
    rows: list[BuildRow | int]
    #: The least and the greatest value. None where no run has one.
    limits: tuple[float, float] | None

    def share(self, value: float) -> float:
        """A value's place on the axis, from 0 to 1."""
        low, high = self.limits or (0, 0)
        return (value - low) / (high - low) if 0 < high - low < math.inf else 0.5


def build_plot(samples: Iterable[Sample], marked: Collection[str] = ()) -> BuildPlot:
    """`marked` has the labels of the builds to point out."""
    by_build = defaultdict(list)
    for sample in samples:
        by_build[sample.position, sample.build].append(sample)
    names = _distinct_parts({label for _, label in by_build})
    rows = [
        _row(names[label], by_build[place, label], label in marked)
        for place, label in sorted(by_build)
    ]
    values = [value for row in rows for value in row.values]
    return BuildPlot(_shortened(rows), (min(values), max(values)) if values else None)


def blamed_labels(bisection: Bisection) -> set[str]:
    """The labels that the culprit, or else the candidates, have among the samples."""
    if bisection.culprit and bisection.build:
        return {bisection.build.label}
    names = [bisection.culprit] if bisection.culprit else bisection.candidates
    short = set(map(short_name, names))
    return {s.build for s in bisection.samples if short.intersection(s.build.split(" on "))}


def short_name(name: str) -> str:
    """Shorten a commit's hash as a build's label does, and leave an image's tag whole."""
    is_hash = len(name) in (40, 64) and set(name) <= set("0123456789abcdef")
    return name[:10] if is_hash else name


def _distinct_parts(labels: Collection[str]) -> dict[str, str]:
    """Leave out the image, or the commit, that all builds share."""
    parts = {label: label.split(" on ") for label in labels}
    counts = Counter(part for own in parts.values() for part in own)
    return {
        label: " on ".join(part for part in own if counts[part] < len(labels)) or label
        for label, own in parts.items()
    }


def _row(label: str, samples: Sequence[Sample], marked: bool) -> BuildRow:
    values, others = [], Counter[Outcome]()
    for sample in samples:
        finished = sample.outcome in (Outcome.PASSED, Outcome.REGRESSED)
        if finished and sample.value is not None and math.isfinite(sample.value):
            values.append(sample.value)
        else:
            others[sample.outcome] += 1
    return BuildRow(label or "this build", values, others, marked)


def _shortened(rows: Sequence[BuildRow]) -> list[BuildRow | int]:
    """Keep both ends, and the builds around the change."""
    if len(rows) <= MAX_ROWS:
        return list(rows)
    width = MAX_ROWS - 4
    start = min(max(_turning_point(rows) - width // 2, 1), len(rows) - 1 - width)
    before, after = rows[1:start], rows[start + width : -1]
    return [rows[0], *_folded(before), *rows[start : start + width], *_folded(after), rows[-1]]


def _folded(rows: Sequence[BuildRow]) -> Sequence[BuildRow | int]:
    return [len(rows)] if len(rows) > 1 else rows


def _turning_point(rows: Sequence[BuildRow]) -> int:
    """The first marked build, or else the one after the largest step, or the first that failed."""
    if marked := [index for index, row in enumerate(rows) if row.marked]:
        return marked[0]
    levels = [(index, median(row.values)) for index, row in enumerate(rows) if row.values]
    if steps := [(abs(new - old), index) for (_, old), (index, new) in pairwise(levels)]:
        return max(steps)[1]
    return next((index for index, row in enumerate(rows) if set(row.others) - {Outcome.PASSED}), 0)
