"""What people decide about a history: to accept a regression, or to exclude a result."""

import time
from collections.abc import Collection
from itertools import takewhile

from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.result import MetricResult, Result, Verdict
from tpuflow.core.rules import middle
from tpuflow.results.files import as_text
from tpuflow.store.database import Store
from tpuflow.store.history import Acceptance
from tpuflow.store.nights import TERMINAL
from tpuflow.store.views import Point

MAX_NOTE = 2000


def accept(
    store: Store, result: Result, *, note: str, author: str, metrics: Collection[str] = ()
) -> dict[str, float]:
    """Make this run's level the baseline of its regressed metrics, or of those named.

    Returns the new levels, by metric.
    """
    note = _checked(note, "the new level is fine")
    chosen, ids = _chosen(result, metrics), _series_ids(store, result)
    histories = {key: _history(store, ids[key]) for key in chosen}
    for history in histories.values():
        if kind := _outside(result, history):
            raise BadInput(f"{kind} is not part of the baseline, so it cannot move it.")
    levels = {key: _level(result, metric, histories[key]) for key, metric in chosen.items()}
    for key, level in levels.items():
        store.history.accept(
            ids[key],
            Acceptance(result.night, result.started_at, level, note, as_text(author), time.time()),
        )
    return levels


def exclude(store: Store, result: Result, *, note: str, author: str) -> None:
    """Take a result out of its test's history. Doing so again replaces the note."""
    store.runs.exclude(result, f"{_checked(note, 'it is excluded')} (by {as_text(author)})")


def _checked(note: str, claim: str) -> str:
    note = as_text(" ".join(note.split()))
    if not 0 < len(note) <= MAX_NOTE:
        raise BadInput(f"Say why {claim}, in a note of up to {MAX_NOTE} characters.")
    return note


def acceptable(store: Store, result: Result) -> list[str]:
    """The metrics whose new level can be accepted."""
    keys = [key for key, metric in _regressed(result).items() if not metric.out_of_bounds]
    ids = _series_ids(store, result) if keys else {}
    return [key for key in keys if not _outside(result, _history(store, ids[key]))]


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
    known = {*regressed, *(metric.name for metric in regressed.values())}
    if unknown := sorted(set(names) - known):
        raise BadInput(f"{unknown[0]!r} is not a regressed metric.{nearest(unknown[0], known)}")
    chosen = {k: m for k, m in regressed.items() if not names or k in names or m.name in names}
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
