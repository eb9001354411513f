"""What DAG files give when they are parsed. Each parse is a process, as it is in Airflow."""

import json
import subprocess
import sys

import pytest

from tests.support.programs import ROOT
from tpuflow.demo.airflow import outside_environment

PARSE = """
import json, runpy, sys
from airflow.sdk import DAG

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError(f"parsing used the network: {arguments}")

sys.addaudithook(refuse)
dags = {
    value.dag_id: {"about": value.description, "tasks": sorted(value.task_ids)}
    for path in sys.argv[1:]
    for value in runpy.run_path(path).values()
    if isinstance(value, DAG)
}
print(json.dumps({"dags": dags, "modules": list(sys.modules)}))
"""
GOOD = "name: good\ntests: [{name: t, run: 'true', tpu: {accelerator: v6e-1, zones: us-east5-b}}]\n"


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    home = tmp_path_factory.mktemp("parsing")
    (home / "a.yaml").write_text(GOOD)
    (home / "b.yml").write_text(GOOD.replace("good", "typo").replace("v6e-1", "v6e-15"))
    (home / "c.yaml").write_text(GOOD)
    (home / "d.yaml").write_bytes(b"\x00\xff{[")
    env = {"AIRFLOW_HOME": str(home), "TPUFLOW_HOME": str(home), "TPUFLOW_SUITES": str(home)}
    command = [sys.executable, "-c", PARSE, *sorted((ROOT / "dags").glob("*.py"))]
    printed = subprocess.check_output(command, env={**outside_environment(), **env}, text=True)
    return json.loads(printed.splitlines()[-1])


def test_parsing_imports_no_cloud_or_ssh_library(parsed):
    assert {"asyncssh", "google.cloud.tpu_v2", "google.auth"}.isdisjoint(parsed["modules"])
    assert "tpuflow.provider.task_group" in parsed["modules"]


def test_a_suite_becomes_a_dag_with_a_group_for_each_test(parsed):
    names = ["create", "delete", "plan", "ready", "report", "setup", "test", "verdict"]
    assert parsed["dags"]["good"]["tasks"] == [f"t.{name}" for name in names]


def test_a_broken_suite_breaks_only_its_own_dag_and_says_why(parsed):
    dags = parsed["dags"]
    assert dags["typo"]["tasks"] == dags["d"]["tasks"] == ["suite_is_broken"]
    assert "b.yml:2: " in dags["typo"]["about"]
    assert "Did you mean 'v6e-16'?" in dags["typo"]["about"]
    assert "a.yaml has this name too" in dags["good-broken"]["about"]
