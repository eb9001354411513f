"""Results from files, and to files."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

from tpuflow.cli.common import Json, make_table, print_json, print_table
from tpuflow.cli.options import grouped
from tpuflow.cli.results.options import Dag, Dates, DecimalMark, Filter, Test, results_store
from tpuflow.core.errors import BadInput, nearest


def replay(
    file: Annotated[Path, typer.Argument(help="A CSV with one row a night, or an export.")],
    better: Annotated[
        Literal["higher", "lower"], typer.Option(help="Whether higher or lower values are better.")
    ],
    column: Annotated[str, typer.Option(help="The column to judge.")] = "value",
    percent: Annotated[
        float | None,
        typer.Option(help="Judge by this fixed percentage, as a metric's `percent` does."),
    ] = None,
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


def import_results(
    file: Annotated[Path, typer.Argument(help="A CSV of dates and values, or a .jsonl export.")],
    dag: Annotated[
        str,
        typer.Option(
            "--dag", "--suite", help="Used for rows that do not have this column filled in."
        ),
    ] = "",
    test: Annotated[
        str, typer.Option(help="Used for rows that do not have this column filled in.")
    ] = "",
    metric: Annotated[
        str, typer.Option(help="Used for rows that do not have this column filled in.")
    ] = "",
    accelerator: Annotated[
        str, typer.Option(help="Used for rows that do not have this column filled in.")
    ] = "",
    better: Annotated[
        Literal["higher", "lower"] | None,
        typer.Option(help="Used for rows that do not have this column filled in."),
    ] = None,
    decimal: DecimalMark = None,
    dates: Dates = None,
) -> None:
    """Bring in history, so that there is a baseline from the first night."""
    from rich.console import Console
    from rich.progress import Progress

    from tpuflow.results.imports import CsvOptions, import_file

    defaults = {"dag": dag, "test": test, "metric": metric, "accelerator": accelerator}
    options = CsvOptions(defaults | {"better": better or ""}, decimal, dates)
    store, hidden = results_store(), not sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=hidden) as progress:
        stored, known = import_file(store, file, options, progress.track)
    typer.echo(f"Imported {stored} runs." + (f" {known} were already here." if known else ""))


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

    store = results_store()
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


def report(
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("tpuflow-report.html"),
    dag: Dag = None,
    nights: Annotated[int, typer.Option(min=1, max=60, help="How many nights to include.")] = 14,
    logs: Annotated[bool, typer.Option(help="Show logs of the runs that need attention.")] = True,
) -> None:
    """Write the results page as one HTML file that works offline."""
    from tpuflow.results.pages.report import report as as_html
    from tpuflow.settings import Settings

    store = results_store()
    if dag and dag not in (known := {name for name, _ in store.views.tests()}):
        raise BadInput(
            f"{dag!r} has no result among the {store.realm} results.{nearest(dag, known)}"
        )
    html = as_html(store, Settings.load(), [dag] if dag else None, nights, logs=logs)
    try:
        output.write_text(html, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"Cannot write {output}: {error.strerror}.") from None
    typer.echo(f"Wrote {output}.")
