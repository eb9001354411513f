"""A series as data for the page's script, and as a small line drawn here."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any

from tpuflow.core.result import format_number
from tpuflow.results.pages.rendering import day
from tpuflow.store.views import Chart, Point

SPARK_WIDTH, SPARK_HEIGHT, SPARK_MARGIN = 150, 34, 4


def chart_data(chart: Chart, link: Callable[[str], str | None]) -> dict[str, Any]:
    points = chart.points
    return {
        "nights": [f"{point.night} 00:00" for point in points],
        "values": [point.value for point in points],
        "verdicts": [point.verdict for point in points],
        "baseline": [point.baseline for point in points],
        "low": [point.low for point in points],
        "high": [point.high for point in points],
        # Plotly reads tags in its labels.
        "labels": [escape(_label(point, chart.series.unit), quote=False) for point in points],
        "links": [link(point.run_id) for point in points],
        "marks": [{"night": str(mark.night), "kind": mark.kind} for mark in chart.marks],
    }


def _label(point: Point, unit: str | None) -> str:
    amount = f"{format_number(point.value)} {unit or ''}".rstrip()
    return f"{day(point.night)}: {amount}, {point.verdict.replace('_', ' ')}"


@dataclass(frozen=True)
class Spark:
    """SVG coordinates."""

    line: str
    regressed: list[tuple[float, float]]
    baseline: float | None
    width: int = SPARK_WIDTH
    height: int = SPARK_HEIGHT


def spark(chart: Chart) -> Spark | None:
    if len(points := chart.points) < 2:
        return None
    baseline = points[-1].baseline
    levels = [point.value for point in points] + ([] if baseline is None else [baseline])
    low, reach = min(levels), (max(levels) - min(levels)) or 1

    def height(value: float) -> float:
        share = 1 - (value - low) / reach
        return round(SPARK_MARGIN + share * (SPARK_HEIGHT - 2 * SPARK_MARGIN), 1)

    step = (SPARK_WIDTH - 2 * SPARK_MARGIN) / (len(points) - 1)
    places = [(round(SPARK_MARGIN + n * step, 1), height(p.value)) for n, p in enumerate(points)]
    return Spark(
        line=" ".join(f"{x},{y}" for x, y in places),
        regressed=[xy for xy, p in zip(places, points, strict=True) if p.verdict == "regressed"],
        baseline=None if baseline is None else height(baseline),
    )
