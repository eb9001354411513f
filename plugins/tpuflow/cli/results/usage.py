"""What the results cost, in money and on disk."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tpuflow.cli.common import Json, make_table, print_json, print_table
from tpuflow.cli.options import DryRun, Yes, confirm
from tpuflow.cli.results.options import Dag, Since, Until, results_store
from tpuflow.cli.terminal import echo
from tpuflow.core.errors import BadInput, nearest

if TYPE_CHECKING:
    from tpuflow.results.pruning import OldFolder, Pruning, Why
    from tpuflow.results.usage import UsageRow
    from tpuflow.store.database import Store

FIGURES = (
    *("runs", "chip-\nhours", "cost", "queue\ntotal", "queue\ntypical"),
    *("no\nTPU", "pre-\nempted", "per\nchip-h"),
)
KEPT: dict["Why", str] = {
    "evidence": "as evidence of open problems",
    "watched": "for babysitters that still watch their TPUs",
    "recent": "written lately, as by a backfill or a running test",
}


def usage(
    by: Annotated[
        Literal["night", "test", "owner", "zone"],
        typer.Option(help="`zone` has a row for each zone, tier and TPU type."),
    ] = "night",
    dag: Dag = None,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
) -> None:
    """Show cost, time in the queue and preemptions, by default of the last 30 nights."""
    from tpuflow.results import usage as accounts

    last, today = until.date() if until else None, datetime.now(UTC).date()
    first = since.date() if since else _first_of(accounts.USUAL_NIGHTS, last or today)
    if last and first > last:
        raise BadInput(f"--since {first} is after --until {last}.")
    store = results_store()
    rows = accounts.usage(store, by, None if dag is None else [dag], first, last)
    total = accounts.total(rows)
    if as_json:
        period = {"by": by, "since": first, "until": last}
        print_json(period | {"rows": [row.to_json() for row in rows], "total": total.to_json()})
        return
    nights = f"from {first} to {last}" if last else f"since {first}"
    if not rows:
        echo(f"No results {nights}.{_dag_hint(store, dag)}")
        return
    _print_usage(by, rows, total)
    caveat = "Costs are estimates; spot is costed as on-demand where no spot price is known."
    echo("\n".join(["", f"Nights {nights}.", caveat, *_usage_notes(total)]))


def _first_of(nights: int, last: date) -> date:
    return last - min(timedelta(days=nights - 1), last - date.min)


def _dag_hint(store: "Store", dag: str | None) -> str:
    dags = {name for name, _ in store.views.tests()}
    if dag is None or dag in dags:
        return ""
    return f" There are no {store.realm} results of {dag!r}.{nearest(dag, dags)}"


def _print_usage(by: str, rows: Sequence["UsageRow"], total: "UsageRow") -> None:
    labels = _labels(by, rows)
    cells = [(label, *_figures(row)) for label, row in zip(labels, rows, strict=True)]
    heading = "zone, tier and type" if by == "zone" else by
    styles = [*("" for _ in rows), "bold"]
    table = make_table((heading, *FIGURES), [*cells, ("total", *_figures(total))], styles)
    table.collapse_padding = True
    for column in table.columns[1:]:  # Only names are folded to fit.
        column.justify, column.no_wrap = "right", True
    print_table(table)


def _labels(by: str, rows: Sequence["UsageRow"]) -> Iterator[str]:
    from tpuflow.results.reports import one_line

    has_one_dag = len({row.key.get("dag") for row in rows}) == 1
    for row in rows:
        names = (value for name, value in row.key.items() if name != "dag" or not has_one_dag)
        label = ("/" if by == "test" else " ").join(str(name) for name in names if name)
        yield one_line(label) or f"(no {by})"


def _figures(row: "UsageRow") -> tuple[str | None, ...]:
    from tpuflow.core.durations import format_duration

    typical, rate = row.typical_queue_seconds, row.preemptions_per_chip_hour
    return (
        f"{row.runs:,}",
        _amount(row.chip_hours),
        "?" if row.cost is None else f"${_amount(row.cost)}{'+' if row.unpriced else ''}",
        format_duration(row.queue_seconds),
        None if typical is None else format_duration(typical),
        f"{row.unserved:,}",
        f"{row.preemptions:,}",
        None if rate is None else f"{rate:.3f}" if 0 < rate < 1 else _amount(rate),
    )


def _amount(value: float) -> str:
    return f"{value:,.2f}" if 0 < value < 100 else f"{value:,.0f}"


def _usage_notes(total: "UsageRow") -> Iterator[str]:
    if total.unserved:
        yield f"{total.unserved:,} of {_count(total.requests, 'request')} got no TPU."
    if total.searches:
        yield f"Comparisons and bisections make up {total.searches:,} of the runs."
    if total.unpriced:
        yield f"+ and ?: the cost leaves out {_count(total.unpriced, 'run')} with no known price."


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="DAYS", help="Remove what is older than this, such as 90d.")
    ],
    dag: Dag = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Remove old logs and outputs. Numbers stay, and so does the evidence of open problems."""
    from tpuflow.cloud.credentials import default_credentials
    from tpuflow.results.pruning import parse_age, plan_pruning
    from tpuflow.results.reports import one_line
    from tpuflow.settings import Settings

    age, settings, store = parse_age(older_than), Settings.load(), results_store()
    if dag == "":  # As from a variable that is not set.
        raise BadInput("--dag needs the name of a DAG.")
    found = plan_pruning(
        settings, store, age, time.time(), dag, lambda: default_credentials(settings)
    )
    hint = "" if found.old or found.kept else _dag_hint(store, dag)
    for line in _describe_plan(found, hint):
        echo(one_line(line, 1000), err=as_json)
    if found.old and not dry_run:
        confirm(f"Remove {_count(len(found.old), 'folder')} for good?", yes)
        _remove_all(found)
        echo(f"Removed {_how_much(found.removed)}.", err=as_json)
    elif found.old:
        echo("This was a dry run: nothing was removed.", err=as_json)
    for address, error in found.errors.items():
        echo(one_line(f"error: {address}: {error}", 1000), err=True)
    if as_json:
        print_json(_as_json(found, dry_run))
    raise typer.Exit(int(bool(found.errors)))


def _remove_all(found: "Pruning") -> None:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    quiet = not console.is_terminal
    for old in track(found.old, "Removing", console=console, transient=True, disable=quiet):
        found.remove(old)


def _describe_plan(found: "Pruning", hint: str) -> Iterator[str]:
    yield f"Looked in {' and '.join(found.roots)}."
    for dag in sorted({old.folder.dag for old in found.old}):
        own = [old for old in found.old if old.folder.dag == dag]
        nights = sorted(old.folder.night for old in own)
        yield f"{dag}: {_how_much(own)}, from {nights[0]} to {nights[-1]}."
    yield f"To remove: {_how_much(found.old)}." if found.old else f"Nothing to remove.{hint}"
    if unnamed := sum(not old.is_named for old in found.old):
        yield f"No stored result refers to {unnamed:,} of them."
    for why, count in sorted(found.kept.items()):
        yield f"Keeping {_count(count, 'old folder')} {KEPT[why]}."
    if dags := ", ".join(sorted(found.unknown_dags)):
        yield f"Left alone, as this store has no results of them: {dags}. Prune one with --dag."


def _how_much(folders: Sequence["OldFolder"]) -> str:
    from rich.filesize import decimal

    files, size = sum(old.files for old in folders), sum(old.size for old in folders)
    return f"{_count(len(folders), 'folder')} ({_count(files, 'file')}, {decimal(size)})"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _as_json(found: "Pruning", dry_run: bool) -> dict[str, Any]:
    removed = {old.address for old in found.removed}
    folders = [
        {"address": o.address, "files": o.files, "bytes": o.size, "removed": o.address in removed}
        for o in found.old
    ]
    return {
        "dry_run": dry_run,
        "folders": folders,
        "bytes": sum(old.size for old in found.old),
        "removed_bytes": sum(old.size for old in found.removed),
        "kept": {why: found.kept[why] for why in KEPT},
        "unknown_dags": sorted(found.unknown_dags),
        "errors": found.errors,
    }
