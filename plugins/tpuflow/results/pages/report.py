"""All pages as one HTML file that needs no server and no network."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup

from tpuflow.core.result import Result
from tpuflow.results.accepting import acceptable
from tpuflow.results.pages.evidence import gather
from tpuflow.results.pages.rendering import render, static_files
from tpuflow.results.pages.site import Site
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.store.runs import Selection


class _Anchors:
    live = False

    def __init__(self, runs: Collection[str]) -> None:
        self._runs = runs

    def overview(self, **choices: object) -> str:
        return "#overview"

    def test(self, dag: str, test: str, **choices: object) -> str:
        return f"#test/{quote(dag, safe='')}/{quote(test, safe='')}"

    def run(self, run_id: str) -> str | None:
        return f"#run/{quote(run_id, safe='')}" if run_id in self._runs else None

    def log(self, result: Result) -> str | None:
        return result.link if (result.link or "").startswith(("http://", "https://")) else None


def report(
    store: Store, settings: Settings, dags: Collection[str] | None, nights: int, *, logs: bool
) -> str:
    """Has the runs of the last `nights`. With `logs`, those that need attention show theirs."""
    attention = {result.id: result for result in store.views.attention(dags)}
    shown = store.views.grid(dags, nights).nights
    recent = store.runs.find(Selection(dags, first_night=shown[0])) if shown else ()
    runs = {result.id: result for result in recent} | attention
    now = datetime.now(UTC)
    site = Site(store, _Anchors(runs), now.date())
    pages = {site.links.overview(): site.overview(dags, nights=nights)}
    pages.update(_test_pages(site, runs.values()))
    for result in runs.values():
        found = gather(settings, result) if logs and result.id in attention else None
        evidence = render("evidence.html", result=result, steps=found, live=False)
        form = (
            render("accept.html", result=result, token=None) if acceptable(store, result) else None
        )
        pages[site.links.run(result.id) or ""] = site.run(result, evidence=evidence, form=form)
    scripts = [_static(name) for name in ("page.js", "plotly.min.js")]
    return render(
        "report.html",
        pages=pages,
        style=_static("page.css"),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts],
        written=now.timestamp(),
    )


def _test_pages(site: Site, runs: Collection[Result]) -> Iterator[tuple[str, Markup]]:
    by_test = defaultdict(list)
    for result in sorted(runs, key=lambda r: (r.night, r.started_at), reverse=True):
        by_test[result.dag, result.test].append(result)
    for (dag, test), own in by_test.items():
        yield site.links.test(dag, test), site.test(own)


def _static(name: str) -> Markup:
    return Markup(static_files()[name].read_text(encoding="utf-8"))
