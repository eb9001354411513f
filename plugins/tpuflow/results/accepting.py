"""What people decide about a history: to accept a regression, or to exclude a result."""

import time
from collections.abc import Collection
from datetime import date
from itertools import takewhile
from typing import NamedTuple

from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.result import MetricResult, Result, Verdict, format_number
from tpuflow.core.rules import middle
from tpuflow.results.files import as_text
from tpuflow.results.problems.accepted import settled_by
from tpuflow.store.database import Store
from tpuflow.store.history import Acceptance
from tpuflow.store.nights import TERMINAL
from tpuflow.store.recent import reading
from tpuflow.store.views import Point

MAX_NOTE = 2000
_FINE = (Verdict.OK, Verdict.IMPROVED)


def accept(
    store: Store, result: Result, *, note: str, author: str, metrics: Collection[str] = ()
) -> dict[str, float]:
    """Make this run's level the baseline of its regressed metrics, or of those named.

    Returns the levels, by metric. One that is accepted already stays as it is.
    """
    note = checked_note(note, "the new level is fine")
    chosen, ids = _chosen(result, metrics), _series_ids(store, result)
    histories = {key: _history(store, ids[key]) for key in chosen}
    for history in histories.values():
        if kind := _outside(result, history):
            raise BadInput(f"{kind} is not part of the baseline, so it cannot be accepted.")
    settled = accepted_levels(store, result)
    for key in chosen.keys() - settled.keys():
        level, place = (
            _level(result, chosen[key], histories[key]),
            (result.night, result.started_at),
        )
        store.history.accept(
            ids[key], Acceptance(*place, level, note, as_text(author), time.time())
        )
    return {key: level for key, level in accepted_levels(store, result).items() if key in chosen}


def exclude(store: Store, result: Result, *, note: str, author: str) -> bool:
    """Take a result out of its test's history. False if it is out already."""
    why = f"{checked_note(note, 'it is excluded')} (by {as_text(author)})"
    return store.runs.exclude(result, why)


def checked_note(note: str, claim: str) -> str:
    note = as_text(" ".join(note.split()))
    if not 0 < len(note) <= MAX_NOTE:
        raise BadInput(f"Say why {claim}, in a note of up to {MAX_NOTE} characters.")
    return note


def acceptable(store: Store, result: Result) -> list[str]:
    """The metrics whose new level can be accepted, and has not been."""
    keys = [key for key, metric in _regressed(result).items() if not metric.out_of_bounds]
    ids, settled = (
        (_series_ids(store, result), accepted_levels(store, result)) if keys else ({}, {})
    )
    keys = [key for key in keys if key not in settled]
    return [key for key in keys if not _outside(result, _history(store, ids[key]))]


def is_accepted(store: Store, result: Result) -> bool:
    """Whether all that made it `regressed` has been accepted since."""
    alerts = {key for key, metric in result.keyed_metrics().items() if metric.alerts}
    return bool(alerts) and alerts <= accepted_levels(store, result).keys()


def accepted_levels(store: Store, result: Result) -> dict[str, float]:
    """Of the regressed metrics that an acceptance of this night, or of one like it, has settled."""
    regressed = {key: m for key, m in _regressed(result).items() if not m.out_of_bounds}
    if not regressed:
        return {}
    ids = _series_ids(store, result)
    with reading(store) as reader:
        acceptances = reader.acceptances([ids[key] for key in regressed])
    levels = {}
    for key, metric in regressed.items():
        value, own = _Judged.of(result, metric), acceptances[ids[key]]
        if acceptance := settled_by(value, own, metric.better):
            levels[key] = acceptance.level
    return levels


def recovery_warning(store: Store, result: Result, metrics: Collection[str] = ()) -> str | None:
    """To accept what has recovered since lowers a baseline that the test meets."""
    ids, settled = _series_ids(store, result), accepted_levels(store, result)
    for key in _chosen(result, metrics):
        later = (point for point in _history(store, ids[key]) if point.night >= result.night)
        fine = next((point for point in later if point.verdict in _FINE), None)
        if fine and key not in settled:
            return (
                f"{key} has recovered: it was {format_number(fine.value)} on {fine.night}. "
                "With the worse level as its baseline, the same regression would pass next time."
            )
    return None


class _Judged(NamedTuple):
    night: date
    started_at: float
    value: float
    baseline: float | None
    high: float | None
    since: date | None

    @classmethod
    def of(cls, result: Result, metric: MetricResult) -> "_Judged":
        numbers = (metric.value, metric.baseline, metric.high)
        return cls(result.night, result.started_at, *numbers, metric.since)


def _series_ids(store: Store, result: Result) -> dict[str, str]:
    labels = (metric.label for metric in result.metrics)
    ids = dict(zip(labels, store.views.series_ids(result), strict=True))
    return {key: ids[metric.label] for key, metric in result.keyed_metrics().items()}


def _history(store: Store, series: str) -> list[Point]:
    chart = store.views.chart(series)
    return chart.points if chart else []


def _outside(result: Result, history: list[Point]) -> str | None:
    """Name the kind of run, if it is one that is not part of this history."""
    if result.overrides:
        return "A run with overrides"
    if result.excluded:
        return "An excluded result"
    if result.run.startswith(TERMINAL) and any(point.source == "airflow" for point in history):
        return "A terminal run of a test that Airflow runs"
    return None if history else "A run that does not count"


def _regressed(result: Result) -> dict[str, MetricResult]:
    return {k: m for k, m in result.keyed_metrics().items() if m.verdict is Verdict.REGRESSED}


def _chosen(result: Result, names: Collection[str]) -> dict[str, MetricResult]:
    if not (regressed := _regressed(result)):
        raise BadInput(f"{result.test} has no regression on {result.night}: it {result.outcome}.")
    # A name stands for all its dimensions, unless it is one metric's whole key.
    families = {metric.name for metric in regressed.values()} - result.keyed_metrics().keys()
    known = {*regressed, *families}
    if unknown := sorted(set(names) - known):
        raise BadInput(f"{unknown[0]!r} is not a regressed metric.{nearest(unknown[0], known)}")
    whole = families.intersection(names)
    chosen = {k: m for k, m in regressed.items() if not names or k in names or m.name in whole}
    if bounded := [key for key, metric in chosen.items() if metric.out_of_bounds]:
        raise BadInput(f"{bounded[0]} is past its `min` or `max`. Change that in the suite.")
    return chosen


def _level(result: Result, metric: MetricResult, history: list[Point]) -> float:
    """The median of the regression's last nights, as far back as they resemble this one."""
    tolerance = (metric.high or 0) - (metric.baseline or 0)
    earlier = [point for point in reversed(history) if point.night < result.night]
    alike = takewhile(
        lambda p: p.verdict == Verdict.REGRESSED and abs(p.value - metric.value) <= tolerance,
        earlier,
    )
    return middle([metric.value, *(point.value for point in alike)])
