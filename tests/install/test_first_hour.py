"""`tpuflow demo`, then `tpuflow up`, from a clean install with Airflow."""

import json
import os
import re
import signal
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.airflow import PATIENCE
from tests.support.programs import require
from tpuflow.demo.airflow import connect
from tpuflow.demo.client import AirflowClient, wait_until
from tpuflow.demo.ports import free_port

pytestmark = [pytest.mark.xdist_group("installs"), pytest.mark.timeout(1200)]

FAILING = """\
name: failing
tests: [{name: t, run: touch evidence; exit 1, tpu: {accelerator: v6e-1, zones: us-east5-b}}]
"""


@dataclass
class Up:
    output: Path
    client: AirflowClient

    def said(self, pattern):
        return wait_until(lambda: re.search(pattern, self.output.read_text()), pattern, PATIENCE)


@pytest.fixture(scope="module")
def home(from_wheel):
    path = Path(from_wheel.env["TPUFLOW_HOME"], "demo")
    path.mkdir(parents=True, exist_ok=True)
    (path / "port").write_text(str(free_port()))
    return path


@pytest.fixture(scope="module")
def demo(from_wheel, home):
    return from_wheel.run("tpuflow", "demo")


@pytest.fixture(scope="module")
def up(from_wheel, home, demo, tmp_path_factory):
    output, port = tmp_path_factory.mktemp("up") / "output", int((home / "port").read_text())
    with (
        output.open("w") as file,
        subprocess.Popen(["tpuflow", "up"], env=from_wheel.env, stdout=file, stderr=file) as up,
        closing(connect(home / "airflow", port)) as client,
    ):
        try:
            wait_until(lambda: "Ctrl-C" in output.read_text() or up.poll(), "a login", PATIENCE)
            assert up.poll() is None, output.read_text()
            yield Up(output, client)
        finally:
            up.terminate()
    assert not (home / "activate").exists()


def in_another_terminal(up, command):
    """It has neither `tpuflow` on its PATH nor the demo's settings, but some of its own."""
    activate = up.said(r"\n  (\. .*)")[1]
    env = {
        "PATH": os.pathsep.join([str(Path(require("ssh")).parent), os.defpath]),
        "HOME": str(up.output.parent),
        "TPUFLOW_DEPLOYMENT": "another",
        "TPUFLOW_SECRET": "of-another-deployment",
    }
    script = f"{activate} && {command}"
    return subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True)


def test_the_demo_tells_its_run_through_airflow_in_order(demo):
    story = [
        "triggered the DAG jax_nightly",
        "starting run\n",
        "preempting it",
        "starting run (attempt 2)",
        "allreduce passed after 2 attempt(s) and 1 preemption(s)",
    ]
    assert re.search(".*".join(map(re.escape, story)), demo, re.S), demo
    assert demo.endswith("no TPU left\n")


def test_up_has_the_demos_port_and_the_log_that_its_result_links_to(up):
    listed = json.loads(in_another_terminal(up, "tpuflow results list --json").stdout)
    newest = next(each["id"] for each in listed if each["dag"] == "jax_nightly")
    shown = json.loads(in_another_terminal(up, f"tpuflow results show {newest} --json").stdout)
    link = urlsplit(shown["link"])
    assert f"http://{link.netloc}" == up.said(r"Airflow: +(\S+)")[1]
    task = link.path.replace("/runs/", "/dagRuns/").replace("/tasks/", "/taskInstances/")
    assert "allreduce: passed" in str(up.client.call("GET", f"{task}/logs/1"))


def test_a_second_up_points_to_the_first(up):
    second = in_another_terminal(up, "tpuflow up")
    assert second.returncode == 2
    assert f"is running already, at {up.client.url}" in second.stderr


def test_a_new_suites_kept_tpu_can_be_entered_and_let_go_as_its_log_says(up, home):
    up.client.wait_for_dag("smoke")
    Path(up.said(r"save in (.*) shows")[1], "failing.yaml").write_text(FAILING)
    run = up.client.trigger("failing", {"keep_minutes": 60})

    def advice():
        files = (home / "airflow/logs/dag_id=failing").rglob("*.log*")
        pattern = r"To log in: ([\w -]+)\W.*?To release it sooner: ([\w -]+)"
        return re.search(pattern, "".join(path.read_text() for path in files), re.S)

    log_in, let_go = wait_until(advice, "the TPU to be kept", PATIENCE, 1).groups()
    inside = in_another_terminal(up, f"{log_in} -- find . -name evidence")
    assert inside.stdout.endswith("/evidence\n"), inside.stderr
    deleted = in_another_terminal(up, f"{let_go} --yes")
    assert deleted.returncode == 0, deleted.stderr
    assert run.wait() == "failed"
    assert run.states()["t.delete"] == "success"


def test_up_restarts_a_component_that_dies(up, home):
    pid = home / "airflow/dag-processor.pid"
    dead = pid.read_text()
    os.kill(int(dead), signal.SIGKILL)
    up.said("dag-processor has stopped, and is being restarted")
    wait_until(lambda: pid.read_text() not in ("", dead), "a new process", PATIENCE)
