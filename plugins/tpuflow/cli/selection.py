"""Which of a suite's tests a command runs: `--test` and `--failed`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from functools import cache

from tpuflow.cli.terminal import echo
from tpuflow.core.errors import BadInput
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result
from tpuflow.results.recording import open_store
from tpuflow.results.reports import list_names
from tpuflow.settings import Settings
from tpuflow.suites.needs import only
from tpuflow.suites.overrides import Overrides
from tpuflow.suites.spec import Suite
from tpuflow.tools.runner.reruns import latest_result, suite_run_ids
from tpuflow.workloads.spec import TestSpec


@dataclass(frozen=True)
class Choice:
    #: They need only each other.
    tests: Sequence[TestSpec]
    #: Of the run that this one repeats tests of.
    earlier_suite_run_id: str | None = None


def choose_tests(suite: Suite, patterns: Sequence[str]) -> list[TestSpec]:
    """With no pattern, all."""
    if not patterns:
        return list(suite.tests)
    if not (words := Overrides(tests=tuple(patterns)).tests):
        raise BadInput("--test needs a test's name.")
    names = [test.name for test in suite.tests]
    chosen = {name for word in words for name in _matches(word, names)}
    return only(suite.tests, chosen.__contains__)


def _matches(pattern: str, names: Sequence[str]) -> list[str]:
    if not re.search(r"[*?\[]", pattern):
        Overrides(tests=(pattern,)).check_tests(names)
    if not (found := [name for name in names if fnmatchcase(name, pattern)]):
        raise BadInput(f"No test matches {pattern!r}. Choose from {', '.join(names[:20])}.")
    return found


def choose_failed(
    suite: Suite,
    among: Sequence[TestSpec],
    settings: Settings,
    night: date | None,
    overrides: Mapping[str, Mapping[str, str]],
) -> Choice:
    """`overrides` has what this run changes, by test."""
    store = open_store(settings)

    @cache
    def latest(name: str) -> Result | None:
        return latest_result(store, suite.name, name, night, overrides.get(name))

    when = f" for {night}" if night else ""
    if not (results := [result for test in among if (result := latest(test.name))]):
        raise BadInput(
            f"--failed: these tests of {suite.name} have no result{when} yet. "
            "Run them without --failed."
        )
    if never_run := [test.name for test in among if not latest(test.name)]:
        echo(f"Left out, for having no result{when}: {list_names(never_run)}.", err=True)
    failed = {each.test: each for each in results if each.outcome is not Outcome.PASSED}
    tests = only(suite.tests, failed.__contains__)
    needs = filter(None, map(latest, needs_left_out(suite, tests)))
    return Choice(tests, _run_to_continue(list(needs), list(failed.values())))


def _run_to_continue(needs: Sequence[Result], failed: Sequence[Result]) -> str | None:
    """The files of needs are what a rerun cannot make again."""
    of_needs = suite_run_ids(needs)
    if elsewhere := [each.test for each in needs if each.suite_run_id in of_needs[1:]]:
        echo(
            f"TPUFLOW_SUITE_RUN_ID is {of_needs[0]}, which may lack the files of "
            f"{list_names(elsewhere)}: those are from another run.",
            err=True,
        )
    return next(iter(of_needs or suite_run_ids(failed)), None)


def needs_left_out(suite: Suite, tests: Sequence[TestSpec]) -> list[str]:
    chosen = {test.name for test in tests}
    needs = (need for test in suite.tests if test.name in chosen for need in test.needs)
    return [need for need in dict.fromkeys(needs) if need not in chosen]
