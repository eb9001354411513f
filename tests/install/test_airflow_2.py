"""The manual's DAG on Airflow 2.11, which runs a suite from tpuflow's own environment."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.docs.manual import blocks
from tests.support.airflow import PATIENCE
from tests.support.programs import ROOT
from tpuflow.demo.client import wait_until

pytestmark = [pytest.mark.xdist_group("installs"), pytest.mark.timeout(1200)]

DAGS_TEST = ("airflow", "dags", "test", "tpu_nightly")
SUITE = """\
name: nightly
tests: [{{name: t, run: '{run}', tpu: {{accelerator: v6e-1, zones: us-east5-b}}}}]
"""


@pytest.fixture(scope="module")
def airflow_2(install, from_git, tmp_path_factory):
    """Its user's home has the DAG, and the environment that the manual has them make."""
    home = tmp_path_factory.mktemp("airflow-2")
    (home / "tpuflow-env").symlink_to(from_git.folder)
    (dag,) = blocks("docs/reference/deployment.md", "python")
    assert len(dag.splitlines()) <= 10
    (home / "airflow/dags").mkdir(parents=True)
    (home / "airflow/dags/tpu_nightly.py").write_text(dag)
    pins = Path(__file__).with_name("airflow-2.11.txt").read_text().splitlines()
    bare = install("airflow-2", *(pin for pin in pins if not pin.startswith("#")))
    env = {
        "HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "240",
        # Its SQLAlchemy must not reach tpuflow even this way.
        "PYTHONPATH": str(next(bare.folder.glob("lib/python*/site-packages"))),
        "TPUFLOW_POLL_INTERVAL": "0.2",
    }
    installation = replace(bare, env=bare.env | env)
    installation.run("airflow", "db", "migrate")
    return installation


@pytest.fixture
def airflow(airflow_2, emulator, tmp_path):
    return replace(airflow_2, env=airflow_2.env | emulator.env | {"TPUFLOW_HOME": str(tmp_path)})


def write_suite(airflow, run):
    Path(airflow.env["HOME"], "airflow/dags/nightly.yaml").write_text(SUITE.format(run=run))


def stored_result(airflow, from_git):
    env = {name: value for name, value in airflow.env.items() if name.startswith("TPUFLOW")}
    (result,) = json.loads(from_git.run("tpuflow", "results", "list", "--json", **env))
    return result


def test_importing_an_operator_names_the_version_found(airflow_2):
    script = "from tpuflow import TpuTest"
    env = airflow_2.env | {"PYTHONPATH": str(ROOT / "plugins")}
    done = subprocess.run(["python", "-c", script], env=env, capture_output=True, text=True)
    error = done.stderr.splitlines()[-1]
    assert error.startswith("ImportError: TpuTest needs Airflow 3.2 or later, and this is")
    assert "Airflow 2.11.1." in error


def test_a_backfill_of_a_passing_suite_passes_and_is_filed_under_its_night(
    airflow, from_git, emulator
):
    write_suite(airflow, "true")
    assert "state=success" in airflow.run(*DAGS_TEST, "2026-03-01T02:00:00Z")
    result = stored_result(airflow, from_git)
    assert (result["outcome"], result["night"]) == ("passed", "2026-03-01")
    assert not any(emulator.control.state().values())


def test_a_failing_suite_fails_tonights_run(airflow, emulator):
    write_suite(airflow, "exit 3")
    done = subprocess.run(DAGS_TEST, env=airflow.env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "t: failed" in done.stdout
    assert "nightly.yaml'\"]" in done.stdout, "the command has no --date"
    assert not any(emulator.control.state().values())


def test_a_task_that_is_killed_gives_its_tpu_back(airflow, from_git, emulator):
    def is_running():
        assert task.poll() is None
        names = [node["name"] for node in emulator.control.state()["nodes"]]
        return any("sleep 900" in str(emulator.control.processes(name)) for name in names)

    write_suite(airflow, "sleep 900")
    with subprocess.Popen(DAGS_TEST, env=airflow.env) as task:
        try:
            wait_until(is_running, "the job", PATIENCE)
        finally:
            task.terminate()  # It runs the task in its own process, with the task's handler.
    assert task.returncode
    leases = Path(airflow.env["TPUFLOW_HOME"], "leases")
    wait_until(lambda: not any(leases.glob("*.json")), "tpuflow to finish", PATIENCE)
    assert not any(emulator.control.state().values())
    assert stored_result(airflow, from_git)["outcome"] == "cancelled"
