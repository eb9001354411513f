"""Copied into a user's project, and run by the pytest of an environment with Airflow 3.2."""

import httpx
import pytest

from tpuflow.demo.client import wait_until

pytest_plugins = ["tpuflow.testing"]

PATIENCE = 600
DAGS = """\
# Airflow reads only the files that name it.
from pathlib import Path
from tpuflow import suite_dags

def save(context):
    Path(__file__).with_name(context["dag"].dag_id + ".txt").write_text(context["digest"].text)

globals().update({d.dag_id: d for d in suite_dags(Path(__file__).parent, notifiers=[save])})
"""
SUITE = """\
name: {name}
tests:
  - name: train
    tpu: {{accelerator: v6e-1, zones: us-east5-b, tier: spot}}
    run: |
      [ "$TPUFLOW_ATTEMPT" -gt 1 ] || sleep 900
      echo '{{"metrics": {{"loss": 0.5}}}}' > "$TPUFLOW_OUTPUT/metrics.jsonl"
    metrics: {{loss: {{max: 1}}}}
"""


@pytest.fixture(scope="module")
def dags(pytestconfig):
    folder = pytestconfig.rootpath / "dags"
    (folder / "suites.py").write_text(DAGS)
    for name in ("preempted", "marked"):
        (folder / f"{name}.yaml").write_text(SUITE.format(name=name))
    return folder


@pytest.fixture(scope="module")
def airflow(dags, request):
    """Started only once the suites are there."""
    return request.getfixturevalue("emulated_airflow")


@pytest.fixture(scope="module")
def runs(airflow):
    return {name: airflow.trigger(name) for name in ("preempted", "marked")}


@pytest.fixture(scope="module")
def preempted(runs):
    runs["preempted"].preempt(during="sleep 900")
    runs["preempted"].wait(PATIENCE)
    return runs["preempted"]


def test_a_suite_survives_a_preemption_and_is_judged(preempted, dags):
    assert preempted.client.call("GET", "/version")["version"] == "3.2.2"
    assert preempted.state() == "success"
    result = preempted.result("train")
    assert (result["outcome"], result["preemptions"]) == ("passed", 1)
    assert result["metrics"] == {"loss": 0.5}
    assert preempted.held() == []
    assert "passed" in (dags / "preempted.txt").read_text()


def test_only_the_suites_and_their_index_are_left_in_variables(preempted):
    keys = {each["key"] for each in preempted.client.call("GET", "/variables")["variables"]}
    assert keys == {"tpuflow_suites", "tpuflow_suite_preempted", "tpuflow_suite_marked"}


def test_a_name_that_the_index_lost_is_back_after_the_next_parse(preempted):
    """Two suites that first run at the same moment can overwrite each other's name."""
    client, index = preempted.client, "/variables/tpuflow_suites"
    client.call("PATCH", index, json={"key": "tpuflow_suites", "value": "marked"})
    client.call("PUT", f"/parseDagFile/{client.call('GET', '/dags/preempted')['file_token']}")

    def names_once_changed():
        names = client.call("GET", index)["value"].split()
        return names if names != ["marked"] else None

    assert wait_until(names_once_changed, "the parse", PATIENCE) == ["marked", "preempted"]


def test_the_page_shows_the_result_only_after_a_login(preempted, airflow):
    query = {"id": preempted.result("train")["id"]}
    with httpx.Client(base_url=airflow.airflow.url, timeout=PATIENCE, trust_env=False) as http:
        assert http.get("/tpuflow/").status_code == 401
        login = {"username": "admin", "password": airflow.airflow.password}
        http.cookies["_token"] = http.post("/auth/token", json=login).json()["access_token"]
        assert "preempted" in http.get("/tpuflow/").raise_for_status().text
        assert "loss" in http.get("/tpuflow/run", params=query).raise_for_status().text


def test_a_tpu_goes_although_its_delete_task_was_marked_with_the_test(runs, airflow):
    run = runs["marked"]

    def is_watched():
        logs = airflow.airflow.home.glob("logs/dag_id=marked/*/*train.test/*.trigger.*")
        return any("waiting for run" in log.read_text() for log in logs)

    wait_until(is_watched, "the trigger", PATIENCE)
    mark = {"new_state": "success", "include_downstream": True}
    run.client.call("PATCH", f"{run.path}/taskInstances/train.test", json=mark)
    assert run.states()["train.delete"] == "success"
    result = wait_until(lambda: run.xcom("train.report", "result"), "a result", PATIENCE)
    assert result["outcome"] == "cancelled"
    assert run.held() == []
