"""The three pages: the morning's overview, one test's history, and one run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Protocol

from markupsafe import Markup

from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result
from tpuflow.results.pages.charts import Spark, chart_data, spark
from tpuflow.results.pages.outcomes import QUARANTINED, SIDES, side_of
from tpuflow.results.pages.rendering import render
from tpuflow.store.database import Store
from tpuflow.store.runs import Selection
from tpuflow.store.views import Chart, Grid

MAX_SPARKS, SPARK_NIGHTS = 8, 30
MAX_CHARTS = 60
CHART_NIGHTS = 90


class Links(Protocol):
    """Where things are. None: not there to be linked to."""

    #: The pages come from a server, so they can offer choices and fetch more.
    live: bool

    def overview(self, **choices: object) -> str: ...
    def test(self, dag: str, test: str, **choices: object) -> str: ...
    def run(self, run_id: str) -> str | None: ...
    def log(self, result: Result) -> str | None: ...


@dataclass(frozen=True)
class Site:
    store: Store
    links: Links
    today: date

    def overview(
        self,
        dags: Collection[str] | None,
        *,
        nights: int,
        until: date | None = None,
        chosen: str | None = None,
    ) -> Markup:
        """`dags` are those that may be shown, and `chosen` narrows the page to one of them."""
        shown = dags if chosen is None else [chosen] if dags is None or chosen in dags else []
        attention = self.store.views.attention(shown)
        newest = self.store.views.grid(shown, nights)
        grid = self.store.views.grid(shown, nights, until) if until else newest
        night = self.store.views.last_night(shown)
        return self._render(
            "overview.html",
            sides={side: [r for r in attention if side_of(r) is side] for side in SIDES},
            unwell=len({(r.dag, r.test) for r in attention if side_of(r) is not QUARANTINED}),
            sparks=self._sparks(attention),
            newest=newest,
            night=night,
            last_night=_outcomes(self.store.views.grid(shown, 1, night)),
            grid=grid,
            pages=_neighbours(grid, newest),
            dags=sorted(dags or ()),
            choices={"dag": chosen, "nights": nights},
        )

    def _sparks(self, results: Sequence[Result]) -> dict[str, Spark | None]:
        regressed = [r for r in results if r.outcome is Outcome.REGRESSED][:MAX_SPARKS]
        charts = {r.id: self._alerting_charts(r, SPARK_NIGHTS, limit=1) for r in regressed}
        return {run_id: spark(found[0]) for run_id, found in charts.items() if found}

    def _alerting_charts(self, result: Result, nights: int, limit: int) -> list[Chart]:
        views = self.store.views
        ids = zip(views.series_ids(result), result.metrics, strict=True)
        keys = [key for key, metric in ids if metric.alerts][:limit]
        first = _first_of(nights, result.night)
        return [chart for key in keys if (chart := views.chart(key, first_night=first))]

    def test(
        self, runs: Sequence[Result], *, nights: int = CHART_NIGHTS, metric: str = ""
    ) -> Markup:
        """`runs` are one test's, newest first. `metric` is part of the names of those to chart."""
        views, newest = self.store.views, runs[0]
        measured = next((run for run in runs if run.metrics and not run.overrides), newest)
        ranks = {
            key: (not each.alerts, not each.gates, False)
            for key, each in zip(views.series_ids(measured), measured.metrics, strict=True)
        }
        series = [s for s in views.series([newest.dag], newest.test) if metric in s.label]
        series.sort(key=lambda s: ranks.get(s.id, (True, True, True)))
        first = _first_of(nights, newest.night)
        charts = (views.chart(s.id, first_night=first) for s in series[:MAX_CHARTS])
        return self._render(
            "test.html",
            runs=runs,
            bisected=_bisected(runs),
            charts=[chart for chart in charts if chart and chart.points],
            left_out=max(len(series) - MAX_CHARTS, 0),
            choices={"nights": nights, "metric": metric},
        )

    def recent_runs(self, dag: str, test: str, limit: int) -> list[Result]:
        return list(self.store.runs.find(Selection([dag], test), limit))

    def run(self, result: Result, *, evidence: Markup, form: Markup | None = None) -> Markup:
        """`form` lets the reader accept a regression, or says how to."""
        journal = self.store.runs.journal(result.id)
        return self._render(
            "run.html",
            result=result,
            metrics=result.ranked_metrics(),
            charts=self._alerting_charts(result, CHART_NIGHTS, limit=4),
            events=[event for event in journal.events if event.message] if journal else [],
            accepted=result.outcome is Outcome.REGRESSED and self.store.views.accepted([result]),
            evidence=evidence,
            form=form,
        )

    def _render(self, template: str, **values: Any) -> Markup:
        return render(
            template,
            links=self.links,
            realm=self.store.realm,
            today=self.today,
            chart_data=lambda chart: chart_data(chart, self.links.run),
            **values,
        )


def _first_of(nights: int, last: date) -> date:
    return date.fromordinal(max(last.toordinal() - nights + 1, 1))


def _bisected(newest_first: Sequence[Result]) -> list[Result]:
    """For each bisection, the earliest of these runs that has it."""
    earliest = {run.bisection: run for run in newest_first if run.bisection}
    return list(earliest.values())


def _outcomes(grid: Grid) -> list[Outcome]:
    """Of the runs that count, if there are any."""
    cells = [cell for row in grid.rows.values() for cell in row.values()]
    return [cell.outcome for cell in [cell for cell in cells if cell.counts] or cells]


def _neighbours(grid: Grid, newest: Grid) -> dict[str, date]:
    """The last nights of the grids before and after this one."""
    if not (grid.nights and newest.nights):
        return {}
    width, last, end = timedelta(days=len(grid.nights)), grid.nights[-1], newest.nights[-1]
    return {"Earlier": last - width} | ({"Later": min(last + width, end)} if last < end else {})
