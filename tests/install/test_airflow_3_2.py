"""Airflow 3.2, with tpuflow added by pip as the manual says."""

import re
import shutil
from pathlib import Path

import pytest

from tests.docs.manual import blocks

pytestmark = [pytest.mark.xdist_group("installs"), pytest.mark.timeout(1500)]


@pytest.fixture(scope="module")
def passed(from_pip, tmp_path_factory):
    """The file of each test that passed there. One session, so that Airflow starts once."""
    project = tmp_path_factory.mktemp("project")
    dag, test = blocks("docs/reference/testing.md", "python")[:2]
    assert len(test.splitlines()) <= 10
    (project / "dags").mkdir()
    (project / "dags/my_nightly.py").write_text(dag)
    (project / "dags/train.sh").write_text('[ "$TPUFLOW_ATTEMPT" -gt 1 ] || sleep 900\n')
    (project / "test_my_nightly.py").write_text(test)
    shutil.copy(Path(__file__).with_name("inside_airflow_3_2.py"), project / "test_a_suite.py")
    printed = from_pip.run("pytest", "-rp", f"--basetemp={project / 'tmp'}", cwd=project)
    return re.findall(r"^PASSED (\w+)\.py", printed, re.M)


def test_the_manuals_git_line_works_with_an_old_pip_and_keeps_that_airflow(from_pip):
    installed = from_pip.run("uv", "pip", "freeze").splitlines()
    assert {"apache-airflow==3.2.2", "pip==23.2.1"} <= set(installed)
    assert any(line.startswith("tpuflow @ git+file://") for line in installed)


def test_a_suite_runs_and_shows_on_the_page(passed):
    assert passed.count("test_a_suite") == 5


def test_the_manuals_example_tests_a_dag_with_a_preemption(passed):
    assert passed.count("test_my_nightly") == 1
