"""What the `results` commands share: their options, and finding a result by its name."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tpuflow.core.errors import BadInput, nearest

if TYPE_CHECKING:
    from tpuflow.core.result import Result
    from tpuflow.store.database import Store
    from tpuflow.store.runs import Selection

Dag = Annotated[str | None, typer.Option("--dag", "--suite", help="Only this DAG or suite.")]
Test = Annotated[str | None, typer.Option(help="Only this test.")]
Since = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The first night.")]
Until = Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The last night.")]
Which = Annotated[str, typer.Argument(help="A result's id, TEST for its last run, or TEST@DATE.")]
Author = Annotated[
    str | None, typer.Option(help="Who to record as the author. Default: your login name.")
]
Dates = Annotated[
    Literal["dmy", "mdy"] | None,
    typer.Option(help="Whether a date like 01/02 has the day or the month first."),
]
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


def results_store() -> "Store":
    from tpuflow.results.recording import open_store
    from tpuflow.settings import Settings

    return open_store(Settings.load())


def find_result(store: "Store", which: str, dag: str | None, *, measured: bool = False) -> "Result":
    """With `measured`, a name means the last run with numbers, preferably one that counts."""
    from tpuflow.store.runs import MEASURED

    if result := store.runs.get(which):
        return result
    test, night = _split(which)
    selection = Filter(dag_of(store, test, dag), test, since=night, until=night).selection()
    counted = store.runs.find(replace(selection, counted=True)) if measured else ()
    for result in chain(counted, store.runs.find(selection)):
        if not measured or result.outcome in MEASURED:
            return result
    raise BadInput(f"There is no result for {which!r} among the {store.realm} results.")


def dag_of(store: "Store", test: str, dag: str | None) -> str:
    """The one DAG that has results of this test."""
    tests = store.views.tests(known_dags(store, dag))
    if len(dags := [d for d, t in tests if t == test]) > 1:
        raise BadInput(f"{test!r} is a test of {' and '.join(dags)}. Choose one with --dag.")
    if not dags:
        hint = nearest(test, (name for _, name in tests))
        raise BadInput(f"There is no result for {test!r} among the {store.realm} results.{hint}")
    return dags[0]


def known_dags(store: "Store", dag: str | None) -> list[str] | None:
    """A misspelt name must not look like a DAG with nothing wrong."""
    if dag and dag not in (known := {name for name, _ in store.views.tests()}):
        raise BadInput(
            f"{dag!r} has no result among the {store.realm} results.{nearest(dag, known)}"
        )
    return [dag] if dag else None


def _split(which: str) -> tuple[str, datetime | None]:
    test, _, night = which.rpartition("@")
    try:
        return (test, datetime.fromisoformat(night)) if test else (which, None)
    except ValueError:
        return which, None
