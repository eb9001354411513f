"""Under a real scheduler: however a run ends, its TPU goes, and only a pass is green."""

import json
import sqlite3
import uuid
from contextlib import closing

import pytest

from tests.support.airflow import PATIENCE, SECRET_MARKER, in_airflow, wait_for_state
from tpuflow.demo.client import wait_until

pytestmark = [in_airflow, pytest.mark.timeout(900)]


class Steered:
    """A run of the DAG `steered`."""

    def __init__(self, deployment, mode="pass", **conf):
        self.deployment, tag = deployment, uuid.uuid4().hex
        self.starts = deployment.shared / tag
        self.run = deployment.client.trigger("steered", {"mode": mode, "tag": tag, **conf})

    def wait_until_deferred_in_the_job(self):
        wait_until(self.starts.exists, "the job to start", PATIENCE)
        wait_for_state(self.run, "t.test", "deferred")

    def ends_red_with(self, outcome):
        assert self.run.wait(PATIENCE) == "failed"
        assert self.run.xcom("t.report", "result")["outcome"] == outcome
        assert self.run.states()["t.delete"] == "success"
        assert self.run.states()["publish"] != "success"
        assert self.deployment.held_by(self.run) == []


@pytest.fixture(scope="module")
def runs(deployment):
    """Started together, since most of a run's time is spent waiting."""
    message = 'The field "Network" cannot be "x"'
    deployment.control.fail("CreateQueuedResource", "INVALID_ARGUMENT", times=1, message=message)
    refused = Steered(deployment)
    wait_for_state(refused.run, "t.create", "failed")
    modes = {"passing": "pass", "failing": "fail"}
    modes |= dict.fromkeys(["task marked", "run marked", "cleared"], "hang")
    started = {name: Steered(deployment, mode) for name, mode in modes.items()}
    dags = ("overdue", "run_timeout", "own_failure", "unreleased")
    others = {name: deployment.client.trigger(name) for name in dags}
    form = {"tests": ["a", "b"], "zones": ["us-west2-b"], "model": "$(id)"}
    others["limited"] = deployment.client.trigger("limited", form, logical_date="2026-03-02T03:00Z")
    return {"refused": refused, **started, **others}


def test_a_refused_create_is_cleaned_up_and_ends_red(runs):
    runs["refused"].ends_red_with("error")


def test_a_task_that_is_marked_failed_gives_its_tpu_back(runs):
    steered = runs["task marked"]
    steered.wait_until_deferred_in_the_job()
    steered.run.mark("failed", "t.test")
    steered.ends_red_with("cancelled")


def test_a_run_that_is_marked_failed_gives_its_tpu_back_and_stays_red(runs):
    steered = runs["run marked"]
    steered.wait_until_deferred_in_the_job()
    steered.run.mark("failed")
    wait_for_state(steered.run, "t.report", "failed")
    steered.ends_red_with("cancelled")


def test_a_job_past_its_deadline_is_stopped_also_without_deferral(runs, deployment):
    run = runs["overdue"]
    assert run.wait(PATIENCE) == "failed"
    assert run.xcom("t.report", "result")["outcome"] == "timed_out"
    assert "Pausing task as DEFERRED" not in deployment.log(run)
    assert deployment.held_by(run) == []


def test_a_dagrun_timeout_skips_the_teardown_and_the_tpu_goes_all_the_same(runs, deployment):
    run = runs["run_timeout"]
    wait_until((deployment.shared / "run_timeout").exists, "the job to start", PATIENCE)
    wait_until(lambda: "waiting for job" in deployment.log(run, "job"), "the trigger", PATIENCE)
    wait_for_state(run, "job", "deferred")
    assert deployment.held_by(run)
    # Ageing the run makes the timeout strike now, however slow the machine has been.
    with closing(sqlite3.connect(deployment.airflow.home / "airflow.db", timeout=60)) as db, db:
        db.execute(
            "UPDATE dag_run SET start_date = '2020-01-01 00:00:00' WHERE dag_id = 'run_timeout'"
        )
    assert run.wait(PATIENCE) == "failed"
    wait_until(lambda: not deployment.held_by(run), "the TPU to go", PATIENCE)
    assert run.states()["delete"] == "skipped"


def test_a_failed_task_of_the_users_own_is_not_hidden_by_the_teardown(runs, deployment):
    run = runs["own_failure"]
    assert run.wait(PATIENCE) == "failed"
    assert "The task work is failed" in deployment.log(run, "delete")
    assert deployment.held_by(run) == []


def test_a_pass_whose_delete_task_died_is_reported_as_a_leak(runs, deployment):
    run = runs["unreleased"]
    assert run.wait(PATIENCE) == "failed"
    result = run.xcom("report", "result")
    assert (result["outcome"], result["leaked"]) == ("passed", True)
    assert f"before {deployment.held_by(run)[0]['name']} was confirmed gone" in result["reason"]


def test_a_suite_obeys_its_form_its_time_zone_and_its_limit(runs, deployment):
    run = runs["limited"]
    assert run.wait(PATIENCE) == "success"
    results = {test: run.xcom(f"{test}.report", "result") for test in ("a", "b", "left_out")}
    assert [result["outcome"] for result in results.values()] == ["passed", "passed", "skipped"]
    assert results["a"]["overrides"] == {"zones": "us-west2-b", "model": "$(id)"}
    assert results["a"]["night"] == "2026-03-01"
    assert (deployment.shared / "limited").read_text() == "2026-03-01 $(id)\n" * 2
    first, second = [life for life in deployment.control.history() if life["zone"] == "us-west2-b"]
    assert first["deleted"] <= second["created"]


def test_a_failed_test_is_red_after_a_clean_teardown_and_shows_no_secret(runs, deployment):
    steered = runs["failing"]
    steered.ends_red_with("failed")
    assert "[w0] the token is ***" in deployment.log(steered.run, "t.test")
    stored = [
        *deployment.airflow.home.rglob("*"),
        *(deployment.shared.parent / "tpuflow").rglob("*"),
    ]
    leaks = [p for p in stored if p.is_file() and SECRET_MARKER.encode() in p.read_bytes()]
    assert leaks == []


def test_a_downstream_task_runs_after_a_pass_and_tasks_link_to_the_console(runs, deployment):
    steered = runs["passing"]
    assert steered.run.wait(PATIENCE) == "success"
    assert steered.run.states()["publish"] == "success"
    assert steered.starts.read_text() == "{{.ID}}\n"
    links = deployment.client.call("GET", f"{steered.run.path}/taskInstances/t.test/links")
    assert "/compute/tpus/details/us-west1-a/tpuflow-t-" in links["extra_links"]["TPU"]
    assert steered.run.xcom("t.setup") == steered.run.xcom("t.ready")
    assert steered.run.xcom("t.setup")["zone"] == "us-west1-a"


def test_runs_without_a_logical_date_have_tpus_and_results_of_their_own(runs):
    pair = [runs["passing"].run, runs["failing"].run]
    assert [run.wait(PATIENCE) for run in pair] == ["success", "failed"]
    assert len({json.loads(run.xcom("t.plan", "plan")["plan"])["name"] for run in pair}) == 2
    assert len({run.xcom("t.report", "result")["id"] for run in pair}) == 2


def test_clearing_only_the_test_after_teardown_runs_it_again_on_a_new_tpu(runs, deployment):
    steered = runs["passing"]
    assert steered.run.wait(PATIENCE) == "success"
    steered.run.clear("t.test")
    wait_until(lambda: len(steered.starts.read_text().split()) == 2, "a second start", PATIENCE)
    assert steered.run.wait(PATIENCE) == "success"
    assert deployment.held_by(steered.run) == []


def test_clearing_a_running_test_replaces_its_tpu(runs, deployment):
    steered = runs["cleared"]
    steered.wait_until_deferred_in_the_job()
    (before, *_) = deployment.held_by(steered.run)

    def job():
        return [p for p in deployment.control.processes(before["name"]) if "sleep" in p["command"]]

    steered.run.clear("t.test")
    wait_until(lambda: len(steered.starts.read_text().split()) == 2, "a second start", PATIENCE)
    generations = {each["labels"]["tpuflow-generation"] for each in deployment.held_by(steered.run)}
    assert len(generations) == 1
    assert before["labels"]["tpuflow-generation"] not in generations

    # The job outlives its triggerer, and is not started a third time.
    wait_for_state(steered.run, "t.test", "deferred")
    running, watches = wait_until(job, "the job", PATIENCE), watch_count(deployment, steered.run)
    deployment.airflow.restart("triggerer")
    wait_until(lambda: watch_count(deployment, steered.run) > watches, "a new watch", PATIENCE)
    assert job() == running

    steered.run.mark("failed", "t.test")
    steered.ends_red_with("cancelled")


def watch_count(deployment, run):
    return deployment.log(run, "t.test").count("waiting for run to finish")
