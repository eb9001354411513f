"""`tpuflow compare` and `tpuflow bisect`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.common import Json, Project
from tpuflow.cli.options import DryRun, Format, Output, grouped

if TYPE_CHECKING:
    from tpuflow.tools.experiments.costs import Budget

ASSIGNMENT = "FIELD=VALUE"


def _build(help_text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="BUILD", help=help_text)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Subject:
    suite: Annotated[Path, typer.Argument(help="A suite file.")]
    test: Annotated[
        str | None, typer.Option(help="The test. It may be left out if the suite has only one.")
    ] = None
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar=ASSIGNMENT, help="Change a field for all runs. Repeatable."),
    ] = None
    project: Project = None
    max_runs: Annotated[int | None, typer.Option(help="Stop after this many runs.")] = None
    max_cost: Annotated[
        float | None, typer.Option(metavar="USD", help="Stop once the TPU has cost this much.")
    ] = None
    max_time: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Stop after this long on a TPU.")
    ] = None
    dry_run: DryRun = False
    as_json: Json = False

    @property
    def budget(self) -> "Budget":
        from tpuflow.tools.experiments.costs import Budget

        return Budget.parse(self.max_runs, self.max_cost, self.max_time)


@grouped
def compare(
    subject: Subject,
    base: Annotated[
        str | None,
        _build("The build to compare against: a git ref or an image tag. Default: the test's own."),
    ] = None,
    head: Annotated[str | None, _build("The build to judge. Default: the test's own.")] = None,
    base_set: Annotated[
        list[str] | None,
        typer.Option(metavar=ASSIGNMENT, help="Change a field for the base. Repeatable."),
    ] = None,
    head_set: Annotated[
        list[str] | None,
        typer.Option(metavar=ASSIGNMENT, help="Change a field for the head. Repeatable."),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT",
            help="The smallest change that matters. Default: a metric's `percent`, else 2.",
        ),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Compare two builds or settings on one TPU. Exits 0 only for `improved` and `same`."""
    from tpuflow.cli.searches import Search, print_comparison
    from tpuflow.suites.changes import Changes
    from tpuflow.tools.experiments.comparing import Side, comparison_of, plan_comparison

    sides = (
        Side(base, Changes.parse(base_set or (), "--base-set")),
        Side(head, Changes.parse(head_set or (), "--head-set")),
    )
    search = Search.of(subject.suite, subject.test, subject.assignments, subject.project)
    plan, journal = plan_comparison(
        search.planner, search.run.resolver, search.test, sides, subject.budget, threshold
    )
    if subject.dry_run:
        return
    ending = search.carry_out(plan, journal)
    found = comparison_of(plan, ending.journal)
    print_comparison(found, Format.JSON if subject.as_json else output, ending.leak)
    ending.exit(ok=found.is_fine)


@grouped
def bisect(
    subject: Subject,
    good: Annotated[
        str | None,
        _build(
            "A good build: a git ref or an image tag. Default: from the test's open regression."
        ),
    ] = None,
    bad: Annotated[
        str | None, _build("A later build that is bad. Default with --good: the test's own.")
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(help="The metric to follow. Default: the one that differs most clearly."),
    ] = None,
) -> None:
    """Find the build that made a test slower or made it fail. Exits 0 only if it names one."""
    from tpuflow.cli.searches import Search
    from tpuflow.tools.experiments.bisecting import Question, plan_bisection

    search = Search.of(subject.suite, subject.test, subject.assignments, subject.project)
    test, is_changed = search.test, search.is_changed
    question = Question(search.run.suite.name, test.name, test, good, bad, metric, None, is_changed)
    plan, journal = plan_bisection(search.planner, search.run.resolver, question, subject.budget)
    if not subject.dry_run:
        search.bisect(plan, journal, as_json=subject.as_json)
