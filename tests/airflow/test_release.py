"""Under a real scheduler: a TPU goes although its records are damaged or its delete cannot run."""

import pytest

from tests.support.airflow import PATIENCE, in_airflow, pause, reparse, wait_for_state
from tpuflow.demo.client import wait_until

pytestmark = [in_airflow, pytest.mark.timeout(900)]
DAMAGE = {"no journal": "error", "journal": "error", "plan": "cancelled"}


@pytest.fixture(scope="module")
def runs(deployment):
    trigger = deployment.client.trigger
    damaged = {what: trigger("damaged", {"what": what}) for what in DAMAGE}
    dags = {"run": "kept", "delete": "kept", "worker": "kept_in_a_worker"}
    dags |= {"job": "paused", "renamed": "renamed"}
    return damaged | {name: trigger(dag_id) for name, dag_id in dags.items()}


def wait_until_released(deployment, run):
    wait_until(lambda: not deployment.held_by(run), "the TPU to go", PATIENCE)


def wait_for_trigger(deployment, run, task_id, text):
    """Airflow tells only a trigger that has started of its end."""

    def has_said_it():
        folder = deployment.airflow.home / "logs" / f"dag_id={run.dag_id}" / f"run_id={run.run_id}"
        tries = run.tasks()[task_id]["try_number"]
        logs = folder.glob(f"task_id={task_id}/attempt={tries}.log.trigger*")
        return any(text in log.read_text() for log in logs)

    wait_until(has_said_it, f"the trigger of {task_id}", PATIENCE, 1)


def test_marking_the_run_ends_the_keeping_without_deferral_too(runs, deployment):
    run = runs["worker"]
    wait_until(lambda: "before releasing" in deployment.log(run, "delete"), "keeping", PATIENCE)
    run.mark("failed")
    assert run.wait(PATIENCE) == "failed"
    assert deployment.held_by(run) == []


@pytest.mark.parametrize(("what", "outcome"), DAMAGE.items())
def test_a_lease_with_lost_records_is_released_and_reported(runs, deployment, what, outcome):
    run = runs[what]
    assert run.wait(PATIENCE) == "failed"
    assert (run.states()["create"], run.states()["delete"]) == ("success", "success")
    assert deployment.held_by(run) == []
    result = run.xcom("report", "result")
    assert (result["outcome"], result["leaked"]) == (outcome, False)


def test_marking_the_delete_task_ends_the_keeping(runs, deployment):
    run = runs["delete"]
    wait_for_trigger(deployment, run, "delete", "before releasing")
    assert deployment.held_by(run)
    run.mark("failed", "delete")
    wait_until_released(deployment, run)


def test_marking_the_run_ends_the_keeping_even_while_the_dag_is_paused(runs, deployment):
    run = runs["run"]
    wait_for_trigger(deployment, run, "delete", "before releasing")
    pause(run)
    assert deployment.held_by(run)
    run.mark("failed")
    wait_until_released(deployment, run)
    pause(run, False)
    assert run.wait(PATIENCE) == "failed"


def test_a_lease_renamed_in_a_python_dag_is_released_and_its_run_fails(runs, deployment):
    run = runs["renamed"]
    wait_for_trigger(deployment, run, "old.job", "waiting for old.job")
    (deployment.shared / "renamed").touch()
    reparse(run.client, "renamed", lambda: "new.job" in run.states())
    assert run.wait(PATIENCE) == "failed"
    assert run.states()["new.job"] == "success"
    assert "old: its tasks were removed" in deployment.log(run, "new.delete")
    assert deployment.held_by(run) == []


def test_a_clear_after_the_zone_was_edited_leaves_nothing_in_the_old_zone(runs, deployment):
    run = runs["job"]
    wait_for_trigger(deployment, run, "job", "waiting for job")
    (deployment.shared / "moved").touch()
    run.clear("job")

    def zones():
        return {each["zone"] for each in deployment.held_by(run)}

    wait_until(lambda: "us-west4-b" in zones(), "the new TPU", PATIENCE)
    assert zones() == {"us-west4-b"}


def test_a_run_marked_failed_while_its_dag_is_paused_is_released(runs, deployment):
    run = runs["job"]
    wait_for_trigger(deployment, run, "job", "waiting for job")
    wait_for_state(run, "job", "deferred")
    pause(run)
    run.mark("failed")
    wait_until_released(deployment, run)
    assert run.states()["delete"] is None
    pause(run, False)
    assert run.wait(PATIENCE) == "failed"
