"""`tpuflow results status`: the open problems."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.common import Json, print_json
from tpuflow.cli.results.options import Dag, Test, dag_of, known_dags, results_store
from tpuflow.cli.terminal import echo
from tpuflow.core.errors import BadInput, nearest

if TYPE_CHECKING:
    from tpuflow.results.problems.model import Cause, Problem


def status(
    dag: Dag = None,
    test: Test = None,
    owner: Annotated[str | None, typer.Option(help="Only this owner's tests.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if a problem is open that is not quarantined.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the open problems, the most urgent first."""
    from tpuflow.results.problems.causes import by_cause
    from tpuflow.results.problems.finding import known_owners, open_problems

    for option, name in {"--test": test, "--owner": owner}.items():
        if name == "":  # As from a variable that is not set. It would match no problem.
            raise BadInput(f"{option} needs a name.")
    store = results_store()
    dags = [dag_of(store, test, dag)] if test else known_dags(store, dag)
    if owner and owner not in (known := known_owners(store, dags)):
        raise BadInput(f"No test has the owner {owner!r}.{nearest(owner, known)}")
    problems = [
        p for p in open_problems(store, dags, time.time(), test) if owner in (None, p.owner)
    ]
    is_empty = not (problems or store.views.tests())
    if as_json:
        print_json([problem.to_json() for problem in problems])
    elif problems:
        echo("\n\n".join("\n".join(_cause_lines(cause)) for cause in by_cause(problems)))
    else:
        echo(f"There are no {store.realm} results." if is_empty else "No open problems.")
    if check and (is_empty or any(problem.side != "quarantined" for problem in problems)):
        raise typer.Exit(1)


def _cause_lines(cause: "Cause") -> Iterator[str]:
    from tpuflow.results.reports import describe_versions

    if len(cause.problems) == 1:
        yield from _problem_lines(cause.problems[0])
        return
    changed = f", with {describe_versions(cause.changed)}" if cause.changed else ""
    yield f"{len(cause.problems)} problems of {cause.night}{changed}"
    yield from (f"  {line}" for problem in cause.problems for line in _problem_lines(problem))


def _problem_lines(problem: "Problem") -> Iterator[str]:
    from tpuflow.results.reports import (
        describe_cases,
        describe_culprit,
        describe_versions,
        one_line,
    )

    tags = ["new" if problem.new else "", "quarantined" if problem.quarantined else ""]
    facts = [
        f"{problem.kind} since {problem.since}",
        *tags,
        problem.owner and f"owner {problem.owner}",
    ]
    yield one_line(f"{problem.dag} {problem.test}: {', '.join(filter(None, facts))}")
    cases = describe_cases(problem.cases, problem.case_counts)
    lines = [problem.summary, *(f"{label}: {text}" for label, text in cases)]
    if problem.changed:
        lines.append(f"Changed then: {describe_versions(problem.changed)}")
    for worse in problem.worsenings:
        changed = f". Changed then: {describe_versions(worse.changed)}" if worse.changed else ""
        lines.append(f"Worse on {worse.night}: {worse.summary}{changed}")
    if problem.confirmation:
        lines.append(problem.confirmation.message)
    if problem.bisection:
        lines += describe_culprit(problem.bisection)
    lines.append(f"Result: {problem.result}")
    yield from (f"  {one_line(line)}" for line in lines)
