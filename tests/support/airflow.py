"""One real Airflow, with an emulator of its own, for all tests that need a scheduler.

Starting it is slow, so it is never reset: tests keep out of each other's way by using DAGs, zones
and names of their own. Mark them `in_airflow`, so that one pytest worker runs them all.
"""

import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.programs import ROOT
from tpuflow.core.errors import TpuflowError
from tpuflow.demo.airflow import LocalAirflow
from tpuflow.demo.client import wait_until
from tpuflow.emulator import Emulator
from tpuflow.testing import EmulatedRun

in_airflow = pytest.mark.xdist_group("airflow")
SECRET_MARKER = "s3cr3t-marker-7f3a91"
PATIENCE = 600


def wait_for_state(run, task_id, state):
    def has_it():
        return run.client.call("GET", f"{run.path}/taskInstances/{task_id}")["state"] == state

    wait_until(has_it, f"{task_id} to be {state}", PATIENCE, 1)


def reparse(client, dag_id, until):
    """Have the DAG's file parsed again, as the UI's button does, until the condition holds."""
    token = client.call("GET", f"/dags/{dag_id}")["file_token"]

    def holds():
        if until():
            return True
        with suppress(TpuflowError):  # It is asked for already.
            client.call("PUT", f"/parseDagFile/{token}")
        return False

    wait_until(holds, f"the edit of {dag_id} to show", PATIENCE, 5)


def pause(run, is_paused=True):
    run.client.call("PATCH", f"/dags/{run.dag_id}", json={"is_paused": is_paused})


@dataclass
class Deployment:
    airflow: LocalAirflow
    emulator: Emulator
    #: Tests and workers can both write here. Jobs know it as $SHARED.
    shared: Path

    @property
    def client(self):
        return self.airflow.client

    @property
    def control(self):
        return self.emulator.control

    def held_by(self, run):
        """The TPUs and queued resources that a run has right now."""
        return EmulatedRun(run.client, run.dag_id, run.run_id, self.control).resources()

    def log(self, run, task_id="*"):
        """What a task and its triggers have logged, as JSON lines."""
        folder = self.airflow.home / "logs" / f"dag_id={run.dag_id}" / f"run_id={run.run_id}"
        return "".join(path.read_text() for path in sorted(folder.glob(f"task_id={task_id}/*")))


@pytest.fixture(scope="session")
def airflow_stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(autouse=True)
def _stop_airflow_after_its_last_test(request, airflow_stack):
    """Even idle, it would take a good part of a core from the tests that follow."""
    yield
    if "deployment" in request.fixturenames:
        users = [item for item in request.session.items if "deployment" in item.fixturenames]
        if request.node is users[-1]:
            airflow_stack.close()


@pytest.fixture(scope="session")
def deployment(tmp_path_factory, airflow_stack):
    """Serves the shipped DAGs, and those in tests/airflow/dags."""
    root = tmp_path_factory.mktemp("deployment")
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "include", root / "include", ignore=ignore)
    for folder in (ROOT / "dags", ROOT / "tests/airflow/dags"):
        shutil.copytree(folder, root / "dags", ignore=ignore, dirs_exist_ok=True)
    shared = root / "shared"
    shared.mkdir()
    options = {"operation_seconds": 0.2, "share": [shared], "worker_env": {"SHARED": str(shared)}}
    emulator = airflow_stack.enter_context(Emulator(**options))
    env = {
        **emulator.env,
        "SHARED": str(shared),
        "TPUFLOW_HOME": str(root / "tpuflow"),
        "TPUFLOW_DEPLOYMENT": "tests",
        "TPUFLOW_SECRET": "only-for-these-tests",
        "TPUFLOW_POLL_INTERVAL": "1",
        "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
        "AIRFLOW_VAR_MARKER": SECRET_MARKER,
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(ROOT / "plugins"),
    }
    airflow = airflow_stack.enter_context(LocalAirflow(root / "airflow", root / "dags", env))
    return Deployment(airflow, emulator, shared)
