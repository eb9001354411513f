"""Under a real scheduler: sensors replace a lost TPU, or tell a user's own DAG about it."""

import pytest

from tests.support.airflow import PATIENCE, in_airflow, wait_for_state
from tpuflow.demo.client import wait_until

pytestmark = [in_airflow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def runs(deployment):
    return {
        name: deployment.client.trigger(name) for name in ("by_hand", "own_work", "jax_nightly")
    }


def preempt(deployment, run):
    deployment.control.preempt(deployment.held_by(run)[0]["name"])


def test_the_jax_nightly_survives_a_preemption(runs, deployment):
    run = runs["jax_nightly"]

    def is_benchmarking():
        held = deployment.held_by(run)
        processes = deployment.control.processes(held[0]["name"]) if held else []
        return any("jax_bench.py" in process["command"] for process in processes)

    wait_until(is_benchmarking, "the benchmark to start", PATIENCE, pause=0.2)
    preempt(deployment, run)
    assert run.wait(PATIENCE) == "success"
    result = run.xcom("allreduce.report", "result")
    assert (result["attempts"], result["preemptions"]) == (2, 1)
    assert (result["metrics"]["max_error"], result["metrics"]["steps"]) == (0, 40)
    assert result["versions"]["devices"] == "4 x cpu"
    assert "starting setup (attempt 2)" in deployment.log(run, "allreduce.test")
    assert deployment.held_by(run) == []


def test_a_hand_composed_dag_repeats_its_setup_and_can_react_to_the_loss(runs, deployment):
    run, log = runs["by_hand"], deployment.shared / "by_hand"
    wait_until(lambda: log.exists() and "job" in log.read_text(), "the job to start", PATIENCE)
    wait_for_state(run, "lost", "deferred")
    preempt(deployment, run)
    assert run.wait(PATIENCE) == "success"
    assert log.read_text().splitlines() == ["setup", "job in us-west1-a"] * 2
    assert run.states()["react"] == "success"
    assert deployment.held_by(run) == []


def test_the_preemption_sensor_recreates_and_is_skipped_when_nothing_is_lost(runs, deployment):
    run = runs["own_work"]
    wait_for_state(run, "recreate", "deferred")
    preempt(deployment, run)
    assert run.wait(PATIENCE) == "success"
    assert (deployment.shared / "own_work").read_text() == "setup\nsetup\n"
    assert (run.states()["recreate"], run.states()["watch"]) == ("success", "skipped")
    assert deployment.held_by(run) == []
