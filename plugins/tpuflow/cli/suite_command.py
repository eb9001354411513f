"""What `tpuflow run` does, from choosing the tests to its exit code."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Self

import typer

from tpuflow.cli.alerts import Alerts
from tpuflow.cli.common import load_settings, print_json
from tpuflow.cli.options import INTERRUPTED, Format
from tpuflow.cli.selection import Choice, choose_failed, choose_tests, needs_left_out
from tpuflow.cli.suite_plan import parse_night, plan_suite, revise
from tpuflow.cli.suite_run import Interrupts, run_leases, settle_dead_runs
from tpuflow.cli.terminal import echo
from tpuflow.core.errors import BadInput
from tpuflow.core.result import Result
from tpuflow.results.reports import list_names
from tpuflow.settings import Settings
from tpuflow.suites import load_suite
from tpuflow.suites.changes import Changes
from tpuflow.suites.spec import Suite
from tpuflow.tools.runner.markdown import is_green, run_markdown
from tpuflow.tools.runner.ordering import PlannedLease


@dataclass(frozen=True)
class SuiteCommand:
    suite: Suite
    settings: Settings
    choice: Choice
    changes: Changes
    night: date | None

    @classmethod
    def of(
        cls,
        path: Path,
        patterns: Sequence[str],
        night: str | None,
        assignments: Sequence[str],
        project: str | None,
    ) -> Self:
        if path.suffix == ".py":
            beside = path.with_suffix(".yaml")
            hint = f" Did you mean {beside}?" if beside.exists() else ""
            raise BadInput(f"{path} is Python, and `run` takes a suite's YAML file.{hint}")
        suite, changes = load_suite(path), Changes.parse(assignments)
        choice = Choice(choose_tests(suite, [*patterns, *changes.form.tests]))
        parsed = None if night is None else parse_night(night, suite)
        return cls(suite, load_settings(project), choice, changes, parsed)

    def only_failed(self) -> Self:
        suite, settings, tests = self.suite, self.settings, self.choice.tests
        overrides = {test.name: each for test, each in revise(suite, tests, settings, self.changes)}
        # Until then, the tests of a run that was killed have only their earlier results.
        _, interrupts = asyncio.run(settle_dead_runs(settings))
        if interrupts.stop.is_set():
            raise typer.Exit(INTERRUPTED)
        return replace(self, choice=choose_failed(suite, tests, settings, self.night, overrides))

    def run(self, output: Format, *, logs: bool, notify: bool | None, trial: str | None) -> None:
        """`notify` and `trial` are as for `Alerts.checked`."""
        suite, settings, tests = self.suite, self.settings, self.choice.tests
        is_for_a_program = output is not Format.TABLE
        if not tests:
            echo("Nothing to run again: the latest results are passes.", err=is_for_a_program)
            self._print([], output)
            return
        leases = self._plan()
        alerts = Alerts.checked(
            suite, settings, leases[0].plan.owner.run, asked=notify, trial=trial
        )
        ended, interrupts = asyncio.run(
            run_leases(leases, settings, live=not logs and len(tests) > 1)
        )
        by_test = {result.test: result for lease in ended for result in lease.results}
        results = [by_test[each.name] for each in tests]
        self._print(results, output)
        _notify(alerts, results, interrupts, asked=bool(notify))
        if interrupts.insisted:
            raise typer.Exit(INTERRUPTED)
        if any(each.bisect for each in tests) and not interrupts.stop.is_set():
            from tpuflow.cli.searches import bisect_regressions

            bisect_regressions(suite, results, settings, alerts, err=is_for_a_program)
        if not all(map(is_green, results)):
            raise typer.Exit(1)

    def _plan(self) -> list[PlannedLease]:
        tests, earlier = self.choice.tests, self.choice.earlier_suite_run_id
        if names := list_names(needs_left_out(self.suite, tests)):
            echo(
                "These tests are in `needs` but were not selected, "
                f"so they are not run or waited for: {names}.",
                err=True,
            )
        return plan_suite(self.suite, tests, self.settings, self.night, self.changes, earlier)

    def _print(self, results: Sequence[Result], output: Format) -> None:
        if output is Format.JSON:
            print_json([result.to_json() for result in results])
        elif output is Format.MARKDOWN:
            echo(run_markdown(self.suite.name, results))
        for result in results:
            echo(result.summary(), err=output is not Format.TABLE)


def _notify(
    alerts: Alerts, results: Sequence[Result], interrupts: Interrupts, *, asked: bool
) -> None:
    # Whoever stops a run at its keyboard knows. Nobody knows of one that a supervisor has stopped.
    is_stopped_by_hand = interrupts.stop.is_set() and os.isatty(0)
    if interrupts.insisted:
        alerts.send_nothing("the run was interrupted twice")
    elif is_stopped_by_hand and not (asked or any(result.leaked for result in results)):
        alerts.send_nothing("the run was stopped by hand")
    else:
        alerts.send_digest(results)
