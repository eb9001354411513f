"""What people decide about results."""

import getpass
import time
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tpuflow.cli.common import Json, print_json
from tpuflow.cli.results.options import (
    Author,
    Dag,
    Which,
    dag_of,
    find_result,
    results_store,
)
from tpuflow.cli.terminal import echo

if TYPE_CHECKING:
    from tpuflow.core.result import Result
    from tpuflow.store.database import Store


def accept(
    which: Which,
    note: Annotated[str, typer.Option(help="Why the new level is fine.")],
    metric: Annotated[
        list[str] | None, typer.Option(help="The metric to accept. Default: all that regressed.")
    ] = None,
    author: Author = None,
    dag: Dag = None,
    as_json: Json = False,
) -> None:
    """Accept a regression as the new baseline."""
    from tpuflow.core.result import format_number
    from tpuflow.results import accepting

    store = results_store()
    result = find_result(store, which, dag, measured=True)
    warning = accepting.recovery_warning(store, result, metric or ())
    before = accepting.accepted_levels(store, result)
    levels = accepting.accept(
        store, result, note=note, author=author or getpass.getuser(), metrics=metric or ()
    )
    if warning:
        echo(f"warning: {warning}", err=True)
    if as_json:
        print_json({"id": result.id, "baselines": levels})
        return
    for key, level in levels.items():
        if key in before:
            typer.echo(f"{key} was accepted already, at {format_number(level)}.")
        else:
            typer.echo(f"The baseline of {key} is now {format_number(level)}.")


def exclude(
    which: Which,
    note: Annotated[str, typer.Option(help="Why the result is excluded.")] = "",
    undo: Annotated[
        bool, typer.Option("--undo", help="Put the result back into the history.")
    ] = False,
    author: Author = None,
    dag: Dag = None,
    as_json: Json = False,
) -> None:
    """Take a result out of its test's history. It stays stored, and is marked."""
    from tpuflow.results import accepting

    store = results_store()
    result = find_result(store, which, dag)
    name = f"{result.test} of {result.night} (run {result.run})"
    if undo:
        if store.runs.exclude(result, None):
            _record_undoing(store, "put_back", result, author)
        message = f"{name} {'is no longer' if result.excluded else 'was not'} excluded."
    elif accepting.exclude(store, result, note=note, author=author or getpass.getuser()):
        message = f"Excluded {name}. To put it back: tpuflow results exclude {result.id} --undo"
    else:
        message = f"{name} was excluded already: {result.excluded}"
    if as_json:
        print_json(find_result(store, result.id, None).to_json())
    else:
        typer.echo(message)


def retire(
    test: Annotated[str, typer.Argument(help="The test's name.")],
    note: Annotated[str, typer.Option(help="Why it no longer runs.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Bring its problems back.")] = False,
    author: Author = None,
    dag: Dag = None,
) -> None:
    """End the problems of a test that was removed. Its next result brings it back."""
    from tpuflow.results import retiring
    from tpuflow.results.problems.finding import open_leaks
    from tpuflow.store.runs import Selection

    store = results_store()
    dag = dag_of(store, test, dag)
    if undo:
        if was_retired := retiring.unretire(store, dag, test):
            last = next(store.runs.find(Selection([dag], test), 1))
            _record_undoing(store, "unretire", last, author)
        echo(f"{test} of {dag} {'is no longer' if was_retired else 'was not'} retired.")
        return
    is_first = retiring.retire(store, dag, test, note=note, author=author or getpass.getuser())
    echo(f"{test} of {dag} {'is now' if is_first else 'was already'} retired.")
    for result in open_leaks(store, [dag], test):
        how = f"`tpuflow sweep` or `tpuflow results gone {result.id}`"
        echo(f"warning: its leak of {result.night} stays open. End it with {how}.", err=True)


def _record_undoing(
    store: "Store", kind: Literal["put_back", "unretire"], result: "Result", author: str | None
) -> None:
    from tpuflow.results.files import as_text
    from tpuflow.results.pages.activity import record_undoing

    record_undoing(store, kind, result, as_text(author or getpass.getuser()), time.time())


def gone(
    which: Which,
    note: Annotated[str, typer.Option(help="How you know that the TPU is gone.")],
    author: Author = None,
    dag: Dag = None,
) -> None:
    """Say that a result's leaked TPU is gone. `tpuflow sweep` finds that out by itself."""
    from tpuflow.results import retiring

    store = results_store()
    result = find_result(store, which, dag)
    is_first = retiring.mark_gone(store, result, note=note, author=author or getpass.getuser())
    echo(f"The leak of {result.test} on {result.night} {'has' if is_first else 'had'} ended.")
