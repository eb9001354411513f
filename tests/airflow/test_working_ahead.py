"""A test's tasks spare the TPU's time and Airflow's. No scheduler is needed."""

import pytest

from tests.support.leases import ONE_WORKER, PATIENCE, until


def tasks_of(**fields):
    from airflow.sdk import DAG

    from tpuflow import TpuTest

    with DAG("d"):
        group = TpuTest("t", tpu=ONE_WORKER, **{"run": "true", **fields})
    return {task.task_id.removeprefix("t."): task for task in group.children.values()}


@pytest.mark.parametrize(
    ("fields", "is_empty"),
    [
        ({}, True),
        ({"setup": "true"}, False),
        ({"image": "python:3.12"}, False),
        ({"source": {"git": "https://example.com/code"}}, False),
    ],
)
async def test_the_setup_task_needs_no_process_if_there_is_no_setup(bare_run, fields, is_empty):
    assert tasks_of(**fields)["setup"].inherits_from_empty_operator is is_empty


async def test_the_setup_task_always_runs_if_a_users_task_waits_for_it(bare_run):
    from airflow.providers.standard.operators.empty import EmptyOperator

    setup = tasks_of()["setup"]
    setup >> EmptyOperator(task_id="mine", dag=setup.dag)
    assert not setup.inherits_from_empty_operator


@pytest.mark.parametrize("hook", ["pre_execute", "post_execute", "on_execute_callback"])
async def test_the_setup_task_always_runs_if_it_has_a_users_hook(bare_run, hook):
    setup = tasks_of(default_args={hook: lambda *_: None})["setup"]
    assert not setup.inherits_from_empty_operator


async def test_the_job_waits_for_a_setup_task_that_will_run(bare_run):
    tasks = tasks_of(deferrable=False, default_args={"pre_execute": lambda *_: None})
    for name in ("plan", "ready"):
        assert await bare_run.execute(tasks[name]) == "success"
    (journal,) = (value for key, value in bare_run.xcoms.items() if key[2].startswith("journal"))
    assert ('"prepared"' in journal, '"step_started"' in journal) == (True, False)


async def test_with_no_setup_the_ready_task_starts_the_job(bare_run, bench):
    tasks = tasks_of(run=f"echo ran > {bench.shared}/log", deferrable=False)
    for name in ("plan", "ready"):
        assert await bare_run.execute(tasks[name]) == "success"
    await until(lambda: bench.lines("log"))
    assert bare_run.xcoms["t.setup", -1, "return_value"]["zone"] == ONE_WORKER["zones"]


@pytest.mark.parametrize(("round_trip", "state"), [(PATIENCE, "success"), (0, "deferred")])
async def test_a_setup_shorter_than_a_deferral_is_sat_out(bare_run, monkeypatch, round_trip, state):
    monkeypatch.setattr("tpuflow.provider.lingering.LINGER_SECONDS", 0.01)
    monkeypatch.setattr("tpuflow.provider.lingering.ROUND_TRIP_SECONDS", round_trip)
    tasks = tasks_of(setup="sleep 1" if round_trip else "sleep 1000")
    tasks["ready"].deferrable = False
    states = [await bare_run.execute(tasks[name]) for name in ("plan", "ready", "setup")]
    assert states == ["success", "success", state]
