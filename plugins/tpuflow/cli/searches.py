"""Carrying out a comparison or a bisection from a terminal, and printing what it found."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

import typer

from tpuflow.cli.alerts import Alerts
from tpuflow.cli.common import load_settings, make_table, print_json, print_table
from tpuflow.cli.options import INTERRUPTED
from tpuflow.cli.selection import choose_tests
from tpuflow.cli.suite_plan import TerminalRun
from tpuflow.cli.suite_run import Interrupts, run_leases
from tpuflow.cli.terminal import echo
from tpuflow.core.errors import BadInput, TpuflowError
from tpuflow.core.findings import Bisection, Comparison
from tpuflow.core.journal import Journal
from tpuflow.core.plan import Plan
from tpuflow.core.result import Result
from tpuflow.results import reports
from tpuflow.results.building import describe_leak
from tpuflow.settings import Settings
from tpuflow.store.database import StoreDown
from tpuflow.suites import load_suite
from tpuflow.suites.changes import Changes
from tpuflow.suites.overrides import with_overlay
from tpuflow.suites.spec import Suite
from tpuflow.tools.experiments import bisecting
from tpuflow.tools.experiments.costs import Budget
from tpuflow.tools.experiments.planner import Planner
from tpuflow.tools.runner.ordering import PlannedLease
from tpuflow.workloads.spec import TestSpec


@dataclass(frozen=True)
class Ending:
    journal: Journal
    leak: str
    interrupts: Interrupts

    def exit(self, *, ok: bool) -> NoReturn:
        if self.leak:
            echo(self.leak, err=True)
        failed = bool(self.leak) or not ok
        raise typer.Exit(INTERRUPTED if self.interrupts.insisted else int(failed))


@dataclass(frozen=True)
class Search:
    run: TerminalRun
    test: TestSpec
    #: It is not the test as the suite has it.
    is_changed: bool = False

    @classmethod
    def of(
        cls, path: Path, name: str | None, assignments: Sequence[str] | None, project: str | None
    ) -> Self:
        suite, changes = load_suite(path), Changes.parse(assignments or ())
        tests = choose_tests(suite, [] if name is None else [name])
        if len(tests) > 1:
            raise BadInput(f"Choose one test with --test, such as {tests[0].name!r}.")
        settings = load_settings(project)
        # With its `needs`, which choosing has dropped.
        written = next(test for test in suite.tests if test.name == tests[0].name)
        test = changes.apply(with_overlay(written, settings.test_overlay)[0])
        is_changed = bisecting.is_another_job(test, written)
        return cls(TerminalRun.begin(suite, settings), test, is_changed)

    @property
    def planner(self) -> Planner:
        return self.run.planner(self.test.name)

    def carry_out(self, plan: Plan, journal: Journal) -> Ending:
        [ended], interrupts = asyncio.run(
            run_leases([PlannedLease(plan, journal)], self.run.settings)
        )
        return Ending(ended.journal, describe_leak(plan, ended.journal), interrupts)

    def bisect(self, plan: Plan, journal: Journal, *, as_json: bool) -> NoReturn:
        found, ending = self.find_culprit(plan, journal)
        if as_json:
            print_json(found.model_dump(mode="json"))
        print_bisection(found, err=as_json)
        ending.exit(ok=found.culprit is not None)

    def find_culprit(self, plan: Plan, journal: Journal) -> tuple[Bisection, Ending]:
        ending = self.carry_out(plan, journal)
        found = bisecting.bisection_of(plan, ending.journal)
        try:
            bisecting.store_bisection(self.run.settings, plan, found)
        except StoreDown as error:
            echo(f"The bisection could not be stored with the regression. {error}", err=True)
        return found, ending


def bisect_regressions(
    suite: Suite, results: Sequence[Result], settings: Settings, alerts: Alerts, *, err: bool
) -> None:
    """For `bisect: true`, once the verdicts are out. A search that fails changes none of them."""
    tests = {test.name: test for test in suite.tests}
    for result in results:
        if not bisecting.wants_bisection(test := tests[result.test], result):
            continue
        search = Search(TerminalRun.begin(suite, settings), test)
        question = bisecting.Question(suite.name, test.name, test, result=result.id)
        try:
            lease = bisecting.plan_bisection(
                search.planner, search.run.resolver, question, Budget()
            )
        except TpuflowError as error:
            echo(f"{test.name} cannot be bisected: {error}", err=True)
            continue
        found, ending = search.find_culprit(*lease)
        print_bisection(found, err=err)
        if found.culprit or not ending.interrupts.stop.is_set():
            alerts.send_culprit(result, found)
        if ending.leak or ending.interrupts.stop.is_set():
            ending.exit(ok=False)


def print_comparison(found: Comparison, output: str, leak: str = "") -> None:
    if output == "json":
        print_json(found.model_dump(mode="json"))
    elif output == "markdown":
        echo(reports.comparison_markdown(found).rstrip("\n"))
        if leak:
            echo(f"\n**A TPU may have leaked:** {reports.code_span(leak)}")
    else:
        echo(f"base: {reports.one_line(found.base)}\nhead: {reports.one_line(found.head)}")
        if found.metrics:
            print_table(make_table(*reports.comparison_rows(found)))
        echo(f"{found.verdict}: {reports.one_line(found.message)}")


def print_bisection(found: Bisection, *, err: bool) -> None:
    echo("\n".join([*reports.describe_culprit(found), *reports.bisection_plot(found)]), err=err)
