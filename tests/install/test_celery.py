"""The Compose topology as real processes: the wheel, on Cloud Composer's versions and layout."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.install import compose
from tests.support.airflow import PATIENCE, wait_for_state
from tests.support.programs import require
from tpuflow.demo.client import AirflowClient, wait_until
from tpuflow.emulator import Control
from tpuflow.emulator.environment import read_env_file
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.testing import EmulatedRun

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("installs"), pytest.mark.timeout(1500)]

SUITE = """
name: team
tests:
  - name: train
    tpu: {accelerator: v6e-16, zones: us-east5-b, tier: spot}
    run: bash train.sh
    files: [../workloads/train.sh]
    metrics: {loss: {max: 1}}
"""
TRAIN = """
while [ "$TPUFLOW_ATTEMPT" = 1 ]; do echo "training on $TPUFLOW_WORKERS"; sleep 1; done
echo '{"metrics": {"loss": 0.5}}' > "$TPUFLOW_OUTPUT/metrics.jsonl"
"""
LOCAL_DAG = """
from airflow.sdk import DAG
from tpuflow import Tpu, TpuPlanOperator

with DAG("local_state"):
    tpu = Tpu(accelerator="v6e-1", zones="us-east5-b")
    TpuPlanOperator(task_id="plan", tpu=tpu, tpuflow_conn_id="local_state")
"""
CONNECTIONS = {
    "tpuflow_default": {"login": "from-the-form", "password": "a-secret-from-the-form"},
    "local_state": {"extra": json.dumps({"database_url": "sqlite://", "artifacts": "here"})},
}


@pytest.fixture(scope="module")
def topology(from_wheel, tmp_path_factory):
    require("redis-server")
    project = tmp_path_factory.mktemp("project")
    from_wheel.run("tpuflow", "init", "--composer", project)
    (project / "dags/suites/team.yaml").write_text(SUITE)
    (project / "dags/workloads/train.sh").write_text(TRAIN)
    (project / "dags/local_state.py").write_text(LOCAL_DAG)
    compose.prepare(project)
    (project / "docker/.env").write_text(
        "TPUFLOW_POLL_INTERVAL=1\n"
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT=240\n"
        "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT=300\n"
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL=900\n"
        "AIRFLOW__CELERY__OPERATION_TIMEOUT=60\n"
    )
    services = compose.services(project, "--profile=emulator")
    env = {name: value for name, value in from_wheel.env.items() if "TPUFLOW" not in name}
    with compose.Topology(services, tmp_path_factory.mktemp("containers"), env) as running:
        running.up()
        yield running


@pytest.fixture(scope="module")
def login(topology):
    password = topology.services["api-server"]["environment"]["ADMIN_PASSWORD"]
    return f"http://127.0.0.1:{topology.api_port}", "admin", password


@pytest.fixture(scope="module")
def client(login):
    with closing(AirflowClient(*login)) as client:
        for name, fields in CONNECTIONS.items():
            body = {"connection_id": name, "conn_type": "tpuflow", **fields}
            client.call("POST", "/connections", json=body)
        yield client


def trigger(topology, client, dag_id):
    client.wait_for_dag(dag_id, PATIENCE)
    client.call("PATCH", f"/dags/{dag_id}", json={"is_paused": False})
    emulator = read_env_file(topology.volume("realm") / "emulator.env")["TPUFLOW_EMULATOR_URL"]
    return EmulatedRun(client, dag_id, client.trigger(dag_id).run_id, Control(emulator))


def logs(topology, pattern):
    return "".join(path.read_text() for path in topology.volume("logs").glob(pattern))


def test_the_connection_form_has_its_fields(login):
    url, user, password = login
    with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
        token = http.post("/auth/token", json={"username": user, "password": password}).json()
        http.headers["Authorization"] = f"Bearer {token['access_token']}"
        forms = http.get("/ui/connections/hook_meta").json()
    (form,) = [each for each in forms if each["connection_type"] == "tpuflow"]
    assert form["standard_fields"]["login"]["title"] == "Deployment id"
    assert form["standard_fields"]["host"]["hidden"]
    assert set(form["extra_fields"]) == {"project", "artifacts", "database_conn_id"}
    assert form["extra_fields"]["project"]["schema"]["title"] == "Google Cloud project"


def test_every_health_check_passes(topology):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(topology.wait_for, topology.services))


def test_plan_refuses_a_store_and_artifacts_that_one_worker_has(topology, client):
    run = trigger(topology, client, "local_state")
    assert run.wait(PATIENCE) == "failed"
    said = logs(topology, "dag_id=local_state/*/*/*")
    assert "Set TPUFLOW_DATABASE_URL and TPUFLOW_ARTIFACTS," in said


def test_another_worker_recovers_from_a_preemption(topology, client):
    run = trigger(topology, client, "team")
    wait_for_state(run, "train.test", "deferred")
    # To read this, a triggerer must have logged in with a key made from the connection's secret.
    from_triggers = "dag_id=team/*/task_id=train.test/*.trigger.*"
    wait_until(lambda: "training on 4" in logs(topology, from_triggers), "the job's log", PATIENCE)
    (node,) = run.control.state()["nodes"]
    assert node["labels"]["tpuflow-deployment"] == "from-the-form"
    assert list(topology.folder.glob("triggerer-?/project")) == []

    planner = run.tasks()["train.plan"]["hostname"]
    topology.stop(planner)
    run.preempt(during="train.sh")

    assert run.wait(PATIENCE) == "success"
    assert {planner, run.tasks()["train.report"]["hostname"]} == {"worker-1", "worker-2"}
    result = run.result("train")
    assert (result["attempts"], result["preemptions"], result["metrics"]) == (2, 1, {"loss": 0.5})
    assert run.held() == []
    kept_by_task = logs(topology, "dag_id=team/*/task_id=train.test/attempt=?.log")
    assert re.search(r"while this task was deferred:\\n\[w\d\] training on 4", kept_by_task)
    store = Store.open(Settings(database_url=topology.database_url("results"), realm="emulator"))
    assert store.runs.get(result["id"]).outcome == "passed"
    kept = Path(result["artifacts"][-1])
    assert kept.is_relative_to(topology.volume("artifacts"))
    assert list(kept.rglob("metrics.jsonl"))


def test_the_shipped_dags_parse_with_everything_under_dags(client):
    for dag_id in ("jax_nightly", "smoke", "tpu_sweeper", "vllm_nightly"):
        client.wait_for_dag(dag_id, PATIENCE)
    assert client.call("GET", "/importErrors")["import_errors"] == []
    assert client.call("GET", "/dags", params={"tags": "broken"})["dags"] == []
