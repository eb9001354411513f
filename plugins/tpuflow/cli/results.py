"""`tpuflow results`: look at, judge, import and export stored results."""

import getpass
import sys
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tpuflow.cli.common import Json, make_table, print_json, print_table
from tpuflow.cli.options import grouped
from tpuflow.core.errors import BadInput, nearest

if TYPE_CHECKING:
    from tpuflow.core.result import Result
    from tpuflow.store.database import Store
    from tpuflow.store.runs import Selection

app = typer.Typer(help="Look at, judge, import and export stored results.", no_args_is_help=True)

Dag = Annotated[str | None, typer.Option("--dag", "--suite", help="Only this DAG or suite.")]
Test = Annotated[str | None, typer.Option(help="Only this test.")]
Since = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The first night.")]
Until = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The last night.")]
Which = Annotated[str, typer.Argument(help="A result's id, TEST for its last run, or TEST@DATE.")]
Author = Annotated[str | None, typer.Option(help="Default: your login name.")]
Dates = Annotated[Literal["dmy", "mdy"] | None, typer.Option(help="How to read 01/02.")]
DecimalMark = Annotated[
    Literal["point", "comma"] | None, typer.Option(help="The decimal mark, where it is ambiguous.")
]


@dataclass(frozen=True)
class Filter:
    dag: Dag = None
    test: Test = None
    run: Annotated[str | None, typer.Option(help="Only this run of the DAG.")] = None
    since: Since = None
    until: Until = None

    def selection(self) -> "Selection":
        from tpuflow.store.runs import Selection

        first, last = (moment.date() if moment else None for moment in (self.since, self.until))
        return Selection([self.dag] if self.dag else None, self.test, self.run, first, last)


@app.command("list")
@grouped
def list_results(
    only: Filter,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List results, newest first."""
    results = list(_store().runs.find(only.selection(), limit))
    if as_json:
        print_json([result.to_json() for result in results])
    elif not results:
        typer.echo("No results.")
    else:
        rows = [(r.id, r.night, r.dag, r.test, _state(r), r.accelerator) for r in results]
        headings = ("id", "night", "DAG", "test", "outcome", "accelerator")
        print_table(make_table(headings, rows), fold=False)  # So that an id can be copied.


def _state(result: "Result") -> str:
    return ", ".join([result.outcome, *result.flags, *(["excluded"] if result.excluded else [])])


@app.command()
def show(which: Which, dag: Dag = None, as_json: Json = False) -> None:
    """Show one result: its metrics, build, versions, timeline, artifacts and culprit."""
    from tpuflow.core.durations import format_duration

    result = _find(_store(), which, dag)
    if as_json:
        print_json(result.to_json())
        return
    lines = [result.summary(), f"{result.dag}, run {result.run}, night of {result.night}"]
    lines += _build_lines(result)
    lines += [f"version   {name} {version}" for name, version in result.versions.items()]
    lines += [f"override  {name} {value}" for name, value in result.overrides.items()]
    for span in result.timeline:
        lines.append(f"{span.kind:<9} {format_duration(span.end - span.start)} {span.zone or ''}")
    lines += [f"files     {place}" for place in (*result.artifacts, result.link) if place]
    typer.echo("\n".join([*lines, *_confirmation_lines(result), *_bisection_lines(result)]))


def _build_lines(result: "Result") -> list[str]:
    """Its hash and its image are among the versions."""
    from tpuflow.results.reports import one_line

    if not (commit := result.build and result.build.commit):
        return []
    author = f"({commit.author})" if commit.author else ""
    return ["commit    " + one_line(f"{commit.hash[:10]} {commit.subject} {author}")]


def _confirmation_lines(result: "Result") -> list[str]:
    from tpuflow.results.reports import describe_change, one_line, text_plot

    if not (found := result.confirmation):
        return []
    lines = ["", one_line(f"Confirmation: {found.finding}. {found.message}")]
    for label, metric in found.metrics.items():
        change = f", {describe_change(metric.change)}" if metric.change else ""
        lines += [one_line(f"{label}: {metric.finding}{change}"), *text_plot(metric.samples)]
    return lines


def _bisection_lines(result: "Result") -> list[str]:
    from tpuflow.results.reports import bisection_plot, describe_culprit

    found = result.bisection
    return ["", *describe_culprit(found), *bisection_plot(found)] if found else []


@app.command()
def compare(before: Which, after: Which, dag: Dag = None, as_json: Json = False) -> None:
    """Compare the metrics and versions of two results."""
    from tpuflow.core.result import format_number
    from tpuflow.results.judging import changed_versions

    store = _store()
    first, second = _find(store, before, dag), _find(store, after, dag)
    old, new = ({m.label: m.value for m in result.metrics} for result in (first, second))
    changes = {key: (new[key] - old[key]) / abs(old[key]) for key in new if old.get(key)}
    versions = changed_versions(*(_context(result) for result in (first, second)))
    if as_json:
        metrics = {
            key: {"before": old.get(key), "after": new.get(key), "change": changes.get(key)}
            for key in old | new
        }
        print_json({"metrics": metrics, "versions": versions})
        return
    rows = [
        (
            key,
            *(format_number(side[key]) if key in side else None for side in (old, new)),
            f"{changes[key]:+.1%}" if key in changes else None,
        )
        for key in old | new
    ]
    rows += [(name, *pair, None) for name, pair in versions.items()]
    print_table(make_table(("", str(first.night), str(second.night), "change"), rows), fold=False)


def _context(result: "Result") -> dict[str, str]:
    tpu = f"{result.slices}x{result.accelerator}"
    return {"outcome": str(result.outcome), "TPU": tpu, **result.versions}


@app.command()
def accept(
    which: Which,
    note: Annotated[str, typer.Option(help="Why the new level is fine.")],
    metric: Annotated[list[str] | None, typer.Option(help="Default: all that regressed.")] = None,
    author: Author = None,
    dag: Dag = None,
    as_json: Json = False,
) -> None:
    """Accept a regression as the new baseline."""
    from tpuflow.core.result import format_number
    from tpuflow.results import accepting

    store = _store()
    result = _find(store, which, dag, measured=True)
    levels = accepting.accept(
        store, result, note=note, author=author or getpass.getuser(), metrics=metric or ()
    )
    if as_json:
        print_json({"id": result.id, "baselines": levels})
        return
    for key, level in levels.items():
        typer.echo(f"The baseline of {key} is now {format_number(level)}.")


@app.command()
def exclude(
    which: Which,
    note: Annotated[str, typer.Option(help="Why it does not belong there.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Put it back.")] = False,
    author: Author = None,
    dag: Dag = None,
    as_json: Json = False,
) -> None:
    """Take a result out of its test's history. It stays stored, and is marked."""
    from tpuflow.results import accepting

    store = _store()
    result = _find(store, which, dag)
    name = f"{result.test} of {result.night} (run {result.run})"
    if undo:
        store.runs.exclude(result, None)
        message = f"{name} {'is no longer' if result.excluded else 'was not'} excluded."
    else:
        accepting.exclude(store, result, note=note, author=author or getpass.getuser())
        message = f"Excluded {name}. To put it back: tpuflow results exclude {result.id} --undo"
    if as_json:
        print_json(_find(store, result.id, None).to_json())
    else:
        typer.echo(message)


@app.command()
def replay(
    file: Annotated[Path, typer.Argument(help="A CSV with one row a night, or an export.")],
    better: Annotated[Literal["higher", "lower"], typer.Option(help="Which way is good.")],
    column: Annotated[str, typer.Option(help="The column to judge.")] = "value",
    percent: Annotated[float | None, typer.Option(help="Use the percent rule instead.")] = None,
    test: Test = None,
    metric: Annotated[str | None, typer.Option(help="Only this metric.")] = None,
    decimal: DecimalMark = None,
    dates: Dates = None,
    as_json: Json = False,
) -> None:
    """Judge a column of a CSV row by row, as if nightly. Nothing is stored."""
    from tpuflow.core.metrics import Metric
    from tpuflow.core.result import format_number
    from tpuflow.results.replay import replay as replay_file

    if percent is not None and not 0 < percent < float("inf"):
        raise BadInput("--percent must be above zero.")
    only = {name: cell for name, cell in (("test", test), ("metric", metric)) if cell}
    rows = replay_file(file, Metric(better=better, percent=percent), column, decimal, dates, only)
    if as_json:
        print_json(rows)
        return
    for row in rows:
        row["value"] = format_number(row["value"])
        row["baseline"] = None if row["baseline"] is None else format_number(row["baseline"])
    print_table(make_table(rows[0], (row.values() for row in rows)), fold=False)


@app.command("import")
def import_results(
    file: Annotated[Path, typer.Argument(help="A CSV of dates and values, or a .jsonl export.")],
    dag: Annotated[str, typer.Option("--dag", "--suite", help="For rows that name none.")] = "",
    test: Annotated[str, typer.Option(help="For rows that name none.")] = "",
    metric: Annotated[str, typer.Option(help="For rows that name none.")] = "",
    accelerator: Annotated[str, typer.Option(help="For rows that name none.")] = "",
    better: Annotated[Literal["higher", "lower"] | None, typer.Option(help="Likewise.")] = None,
    decimal: DecimalMark = None,
    dates: Dates = None,
) -> None:
    """Bring in history, so that there is a baseline from the first night."""
    from tpuflow.results.imports import CsvOptions, import_file

    defaults = {"dag": dag, "test": test, "metric": metric, "accelerator": accelerator}
    options = CsvOptions(defaults | {"better": better or ""}, decimal, dates)
    stored, known = import_file(_store(), file, options)
    typer.echo(f"Imported {stored} runs." + (f" {known} were already here." if known else ""))


@app.command()
@grouped
def export(
    only: Filter,
    kind: Annotated[
        Literal["csv", "jsonl", "junit"] | None,
        typer.Option("--format", help="Default: by the output's extension, or else CSV."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: stdout.")] = None,
) -> None:
    """Write results as CSV, JSON lines or JUnit XML."""
    from tpuflow.results import exports

    store = _store()
    results = store.runs.find(only.selection())
    by_extension = {".jsonl": "jsonl", ".json": "jsonl", ".xml": "junit"}
    chosen = kind or by_extension.get(output.suffix.lower() if output else "", "csv")
    try:
        target = output.open("w", encoding="utf-8", newline="") if output else None
    except OSError as error:
        raise BadInput(f"Cannot write {output}: {error.strerror}.") from None
    with target or nullcontext(sys.stdout) as out:
        if chosen == "junit":
            exports.write_junit(results, out)
        else:
            write = exports.write_csv if chosen == "csv" else exports.write_jsonl
            write(results, store.realm, out)


@app.command()
def report(
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("tpuflow-report.html"),
    dag: Dag = None,
    nights: Annotated[int, typer.Option(min=1, max=60, help="How many nights' runs.")] = 14,
    logs: Annotated[bool, typer.Option(help="Show logs of the runs that need attention.")] = True,
) -> None:
    """Write the results page as one HTML file that works offline."""
    from tpuflow.results.pages.report import report as as_html
    from tpuflow.settings import Settings

    store = _store()
    if dag and dag not in (known := {name for name, _ in store.views.tests()}):
        raise BadInput(f"{dag!r} has no result in the realm {store.realm!r}.{nearest(dag, known)}")
    html = as_html(store, Settings.load(), [dag] if dag else None, nights, logs=logs)
    try:
        output.write_text(html, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {output}: {error.strerror}.") from None
    typer.echo(f"Wrote {output}.")


def _store() -> "Store":
    from tpuflow.results.recording import open_store
    from tpuflow.settings import Settings

    return open_store(Settings.load())


def _find(store: "Store", which: str, dag: str | None, *, measured: bool = False) -> "Result":
    """With `measured`, a name means the last run with numbers, preferably one that counts."""
    from tpuflow.store.runs import MEASURED

    if result := store.runs.get(which):
        return result
    test, night = _split(which)
    tests = [(d, t) for d, t in store.views.tests() if dag in (None, d)]
    if len(dags := [d for d, t in tests if t == test]) > 1:
        raise BadInput(f"{test!r} is a test of {' and '.join(dags)}. Choose one with --dag.")
    selection = Filter(dag, test, since=night, until=night).selection()
    counted = store.runs.find(replace(selection, counted=True)) if measured else ()
    for result in chain(counted, store.runs.find(selection)):
        if not measured or result.outcome in MEASURED:
            return result
    hint = "" if dags else nearest(test, (name for _, name in tests))
    raise BadInput(f"There is no result for {which!r} in the realm {store.realm!r}.{hint}")


def _split(which: str) -> tuple[str, datetime | None]:
    test, _, night = which.rpartition("@")
    try:
        return (test, datetime.fromisoformat(night)) if test else (which, None)
    except ValueError:
        return which, None
