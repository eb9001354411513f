"""The rules that keep `make fast` quick and CI complete, tried on a small suite of their own."""

import pytest

from tests.support.programs import ROOT
from tests.support.skips import IN_CI

pytestmark = pytest.mark.real_clock

MARKED = """
import subprocess, sys, pytest

@pytest.fixture
def session_emulator(): pass

def test_quick(): pass
def test_marked_by_its_fixture(session_emulator): subprocess.run([sys.executable, "-V"])
def test_unmarked_process(): subprocess.run([sys.executable, "-V"])
def test_unmarked_import(): import airflow
"""
SKIPPING = """
import pytest
from tests.support.programs import require, require_python
from tests.support.skips import does_not_apply

def test_program(): require("no-such-program")
def test_interpreter(): require_python("2.0")
def test_by_hand(): pytest.skip("some reason")
def test_not_applicable(): does_not_apply("some reason")

@pytest.mark.skipif(True, reason="needs the series in ../shared")
def test_samples(): pass
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv(IN_CI, raising=False)
    pytester.makepyfile(airflow="")
    plugins = ("-p", "tests.support.markers", "-p", "tests.support.skips")
    return lambda *options: pytester.runpytest_subprocess(*plugins, *options)


def test_fast_leaves_out_what_a_fixture_marks_and_catches_what_is_unmarked(pytester, run):
    pytester.makepyfile(MARKED)
    ran = run("--fast")
    ran.assert_outcomes(passed=1, deselected=1, failed=2)
    ran.stdout.fnmatch_lines(["*another Python*real_clock*", "*imports Airflow*mark.airflow*"])


def test_a_test_file_may_not_import_airflow_as_it_is_collected(pytester, run):
    pytester.makepyfile("import airflow")
    run().assert_outcomes(errors=1)


def test_a_skip_fails_only_in_ci_and_only_if_it_could_have_run(pytester, run, monkeypatch):
    pytester.makepyfile(SKIPPING, test_module="import pytest; pytest.importorskip('nothing')")
    run().assert_outcomes(skipped=6)
    monkeypatch.setenv(IN_CI, "1")
    run("--continue-on-collection-errors").assert_outcomes(failed=3, errors=1, skipped=2)
