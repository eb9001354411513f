"""Under a real scheduler: suites and DAG files that are edited while they run."""

import subprocess
import sys

import pytest

from tests.support.airflow import PATIENCE, in_airflow, pause, reparse, wait_for_state
from tpuflow.demo.airflow import sqlite_url
from tpuflow.demo.client import wait_until
from tpuflow.testing import EmulatedRun

pytestmark = [in_airflow, pytest.mark.timeout(900)]
SUITE = """\
name: {name}
defaults:
  tpu: {{accelerator: v6e-1, zones: us-east5-c}}
  run: |
    touch "$SHARED/{name}.started"
    until [ -e "$SHARED/{name}.go" ]; do sleep 1; done
    echo the last words
tests: {tests}
"""
TESTS = {
    "edit_typo": "[{name: llama-3.1-8b}]",
    "edit_removed": "[{name: gone}, {name: stays, run: 'true'}]",
    "edit_renamed": "[{name: t}]",
}
JUDGE = """
import sys
from airflow.models import DagRun
from airflow.models.dagbag import DBDagBag
from airflow.utils.session import create_session

with create_session() as session:
    (run,) = DagRun.find(sys.argv[1], session=session)
    run.dag = DBDagBag().get_dag_for_run(run, session=session)
    run.update_state(execute_callbacks=False, session=session)
"""


def judge_while_paused(airflow, dag_id):
    """Do now what the scheduler does to a paused DAG's run once a minute."""
    env = {**airflow.env, "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": sqlite_url(airflow.home, 120)}
    subprocess.run([sys.executable, "-c", JUDGE, dag_id], env=env, check=True)


class Edited:
    """A suite file, and a run of it whose job goes on until it is told to end."""

    def __init__(self, deployment, name):
        self.deployment, self.client, self.name = deployment, deployment.client, name
        self.path = deployment.shared.parent / "include" / "suites" / f"{name}.yaml"
        self.path.write_text(SUITE.format(name=name, tests=TESTS[name]))

    def trigger(self):
        run = self.client.trigger(self.name)
        return EmulatedRun(run.client, run.dag_id, run.run_id, self.deployment.control)

    def dag(self):
        return self.client.call("GET", f"/dags/{self.name}")

    def wait_for_job(self, task_id):
        wait_until((self.deployment.shared / f"{self.name}.started").exists, "the job", PATIENCE)
        wait_for_state(self.run, task_id, "deferred")

    def end_job(self):
        (self.deployment.shared / f"{self.name}.go").touch()

    def edit(self, old, new, until):
        self.path.write_text(self.path.read_text().replace(old, new))
        reparse(self.client, "smoke", until)

    def has_task(self, task_id):
        return self.client.call("GET", f"/dags/{self.name}/tasks/{task_id}")


@pytest.fixture(scope="module")
def suites(deployment):
    deployment.client.wait_for_dag("smoke")
    suites = {name: Edited(deployment, name) for name in TESTS}
    reparse(deployment.client, "smoke", lambda: all(each.dag() for each in suites.values()))
    for each in suites.values():
        each.run = each.trigger()
    yield suites
    for each in suites.values():
        each.path.unlink()


def test_the_sweeper_releases_the_tpu_of_a_broken_dag_file_and_no_healthy_one(suites, deployment):
    run, typo = deployment.client.trigger("fragile"), suites["edit_typo"]
    wait_until((deployment.shared / "fragile").exists, "the job to start", PATIENCE)
    wait_for_state(run, "job", "deferred")
    typo.wait_for_job("llama-3_1-8b.test")
    (deployment.shared / "break-fragile").touch()
    wait_for_state(run, "job", "up_for_reschedule")
    reparse(run.client, "fragile", lambda: run.client.call("GET", "/dags/fragile")["is_stale"])
    name = deployment.held_by(run)[0]["name"]

    sweep = deployment.client.trigger("tpu_sweeper")
    assert sweep.wait(PATIENCE) == "success"
    rows = {row["name"]: row for row in sweep.xcom("sweep") if row["reason"] == "abandoned"}
    assert rows[name]["status"] == "deleted"
    assert "fragile" in rows[name]["detail"]
    assert deployment.held_by(run) == []
    assert typo.run.held()


def test_a_typo_lets_the_run_finish_and_fails_the_next(suites, deployment):
    suite = suites["edit_typo"]
    suite.wait_for_job("llama-3_1-8b.test")
    assert suite.run.resources()[0]["labels"]["tpuflow-test"] == "llama-3-1-8b"
    suite.edit("name: edit_typo", "name: edit typo", lambda: suite.has_task("suite_is_broken"))
    assert "edit_typo.yaml:1: name" in suite.dag()["description"]
    assert "broken" in [tag["name"] for tag in suite.dag()["tags"]]

    later = suite.trigger()
    assert later.wait(PATIENCE) == "failed"
    assert later.states()["suite_is_broken"] == "failed"
    assert "edit_typo.yaml:1: name" in later.result("llama-3.1-8b")["reason"]

    suite.end_job()
    assert suite.run.wait(PATIENCE) == "success"
    result = suite.run.result("llama-3.1-8b")
    assert (result["test"], result["outcome"], result["attempts"]) == ("llama-3.1-8b", "passed", 1)
    assert suite.run.held() == []


def test_a_tasks_own_log_ends_with_the_output_and_the_artifacts(suites, deployment):
    run = suites["edit_typo"].run
    suites["edit_typo"].end_job()
    run.wait(PATIENCE)
    folder = deployment.airflow.home / "logs" / f"dag_id={run.dag_id}" / f"run_id={run.run_id}"
    own = (folder / "task_id=llama-3_1-8b.test" / "attempt=1.log").read_text()
    assert run.result("llama-3.1-8b")["artifacts"][-1] in own.split("[w0] the last words")[1]


def test_removing_a_running_test_releases_it_and_fails_a_run_that_has_no_other_left(suites):
    suite = suites["edit_removed"]
    suite.wait_for_job("gone.test")
    wait_for_state(suite.run, "stays.verdict", "success")
    suite.edit("{name: gone}, ", "", lambda: not suite.has_task("gone.test"))
    assert suite.run.wait(PATIENCE) == "failed"
    assert suite.run.held() == []
    assert "gone: its tasks were removed" in suite.deployment.log(suite.run, "tests_were_removed")
    assert suite.run.result("gone")["outcome"] == "cancelled"
    reparse(suite.client, "smoke", lambda: not suite.has_task("tests_were_removed"))


def test_renaming_a_paused_suite_releases_its_tpu_and_fails_its_run(suites):
    suite = suites["edit_renamed"]
    suite.wait_for_job("t.test")
    pause(suite.run)
    suite.end_job()
    wait_for_state(suite.run, "t.test", "scheduled")
    suite.edit("name: edit_renamed", "name: edit_new", lambda: suite.has_task("tests_were_removed"))
    judge_while_paused(suite.deployment.airflow, suite.name)
    assert suite.run.client.call("GET", suite.run.path)["state"] == "running"
    assert suite.run.held()
    pause(suite.run, False)
    assert suite.run.wait(PATIENCE) == "failed"
    assert suite.run.held() == []
    assert "tasks were removed" in suite.run.result("t")["reason"]
