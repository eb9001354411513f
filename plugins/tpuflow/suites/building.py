"""From what the user wrote to checked specs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tpuflow.core.builds import SOURCE_FOLDER
from tpuflow.core.errors import BadInput
from tpuflow.core.specs import LeaseSpec
from tpuflow.core.validation import Location
from tpuflow.suites import matrix
from tpuflow.suites.checks import Mistakes, mistakes_in_suite, mistakes_in_test
from tpuflow.suites.keys import check_keys
from tpuflow.suites.merging import has, merge_test
from tpuflow.suites.needs import Written, resolve_needs
from tpuflow.suites.reading import read_yaml
from tpuflow.suites.schedules import check_schedule, check_timezone
from tpuflow.suites.spec import Suite
from tpuflow.suites.tree import Map, Problem, Seq, adopt, locate, weight
from tpuflow.suites.validation import validate
from tpuflow.workloads.files import resolve_files
from tpuflow.workloads.spec import TestSpec

MAX_TESTS = 10_000
MAX_EXPANDED_VALUES = 5_000_000


def load_suite(path: str | os.PathLike[str]) -> Suite:
    """Read a suite file. What is wrong with it is raised as `FILE:LINE: field: cause`."""
    with explained(Path(path)):
        return _suite(read_yaml(Path(path)), Path(path).parent)


def make_suite(fields: Mapping[str, Any], base: Path) -> Suite:
    """Like `load_suite`, from Python values. `files` are relative to `base`."""
    with explained():
        return _suite(adopt(fields), base)


def make_test(fields: Mapping[str, Any], base: Path) -> TestSpec:
    with explained():
        if fields.get("matrix"):
            raise Problem("makes several tests, so it needs a suite.", "matrix")
        return build_test(adopt(fields), base, None)


def make_lease(fields: Mapping[str, Any]) -> LeaseSpec:
    with explained():
        return validate(LeaseSpec, adopt(fields))


@contextmanager
def explained(path: Path | None = None, *, prefix: str = "") -> Iterator[None]:
    """Raise a `Problem` as `BadInput`, after the file and line or else after `prefix`."""
    try:
        yield
    except Problem as problem:
        place = ":".join(str(part) for part in (path, problem.line) if part)
        raise BadInput(f"{place}: {problem}" if place else f"{prefix}{problem}") from None


@contextmanager
def _reported_at(fields: Map, location: Location) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise Problem(str(error), *locate(fields, location, None)) from None


def _refuse(mistakes: Mistakes, fields: Map, line: int | None) -> None:
    for location, cause in mistakes:
        raise Problem(cause, *locate(fields, location, line))


def _suite(fields: Any, base: Path) -> Suite:
    if not isinstance(fields, Map):
        raise Problem("is not a suite: that is a map with `name` and `tests`.", line=1)
    # Keys such as `x-common` only hold anchors.
    fields = fields.without(*(key for key in fields if str(key).startswith("x-")))
    check_keys(Suite, fields)
    first_line = next(iter(fields.lines.values()), None)
    tests = _tests(_templates(fields, first_line), base)
    suite = validate(Suite, fields.without("defaults", "tests"), first_line, tests=tests)
    suite = _with_owners(suite)
    _refuse(mistakes_in_suite(suite), fields, first_line)
    with _reported_at(fields, ("timezone",)):
        check_timezone(suite.timezone)
    if suite.schedule is not None:
        with _reported_at(fields, ("schedule",)):
            check_schedule(suite.schedule)
    return suite


def _with_owners(suite: Suite) -> Suite:
    if not suite.owner:
        return suite
    tests = (t if t.owner else t.model_copy(update={"owner": suite.owner}) for t in suite.tests)
    return suite.model_copy(update={"tests": tuple(tests)})


def _templates(fields: Map, first_line: int | None) -> list[tuple[Map, int | None]]:
    """Return each test over the defaults, with its line, if the suite is within the limits."""
    defaults = fields["defaults"] if has(fields, "defaults") else Map()
    if not isinstance(defaults, Map):
        raise Problem("must be a map of a test's fields.", "defaults", fields.lines["defaults"])
    written = fields.get("tests")
    if not (isinstance(written, Seq) and written):
        cause = "must be a list of tests, each starting with `- name:`."
        raise Problem(cause, "tests", fields.lines.get("tests", first_line))

    templates, tests, values, shared = [], 0, 0, weight(defaults.without("matrix"))
    for test, line in zip(written, written.lines, strict=True):
        if not isinstance(test, Map):
            raise Problem("each must be a map of fields, starting with `name`.", "tests", line)
        template = merge_test(defaults, test)
        tests += (count := matrix.count(template))
        values += count * (shared + weight(test.without("matrix"))) + matrix.total_weight(template)
        if tests > MAX_TESTS:
            raise Problem(f"expands past the limit of {MAX_TESTS:,} tests.", "tests", line)
        if values > MAX_EXPANDED_VALUES:
            raise Problem(f"expands past {MAX_EXPANDED_VALUES:,} values in all.", "tests", line)
        templates.append((template, line))
    return templates


def _tests(templates: list[tuple[Map, int | None]], base: Path) -> list[TestSpec]:
    written: list[Written] = []
    lines: dict[str, int | None] = {}
    for template, line in templates:
        for fields in matrix.expand(template):
            test = build_test(fields, base, line)
            written.append(Written(test, str(template.get("name")), fields, line))
            if test.name in lines:
                first = f" The first is on line {lines[test.name]}." if line else ""
                raise Problem(f"two tests are called {test.name!r}.{first}", "name", line)
            lines[test.name] = line
    return resolve_needs(written)


def build_test(fields: Map, base: Path, line: int | None) -> TestSpec:
    test = validate(TestSpec, fields, line, subject=f"test {fields.get('name')!r}")
    _refuse(mistakes_in_test(test), fields, line)
    return _with_source(_with_files(test, fields, base), fields, base)


def _with_source(test: TestSpec, fields: Map, base: Path) -> TestSpec:
    """The path need not exist, since the process that parses DAGs may not see it."""
    if not (test.source and test.source.is_path) or test.source.git.startswith("file://"):
        return test
    try:
        path = os.path.normpath(base.absolute() / Path(test.source.git).expanduser())
    except RuntimeError:
        cause = "starts with '~' and the name of an unknown user."
        raise Problem(cause, *locate(fields, ("source", "git"), None)) from None
    return test.model_copy(update={"source": test.source.model_copy(update={"git": path})})


def _with_files(test: TestSpec, fields: Map, base: Path) -> TestSpec:
    if not test.files:
        return test
    for index, path in enumerate(test.files):
        with _reported_at(fields, ("files", index)):
            (upload,) = resolve_files([path], base)
            if test.source and upload.target == SOURCE_FOLDER:
                raise BadInput(
                    f"would be ./{SOURCE_FOLDER} on the worker, where `source` is checked out. "
                    "Rename it, or list the folder that holds it."
                )
    with _reported_at(fields, ("files",)):
        uploads = resolve_files(test.files, base)
    return test.model_copy(update={"files": tuple(Path(upload.source) for upload in uploads)})
