"""Which unexpired TPUs the sweeper's task releases. No scheduler is needed."""

import asyncio

import pytest

from tests.support.leases import ONE_WORKER, ZONE


@pytest.fixture
async def dag(bare_run):
    """Its TPU is requested, and no task is at work."""
    from airflow.sdk import DAG, BaseOperator

    import tpuflow as tf

    with DAG("d", default_args={"deferrable": False}) as dag:
        plan = tf.TpuPlanOperator(task_id="plan", tpu=ONE_WORKER)
        create = tf.TpuCreateQueuedResourceOperator(task_id="create")
        job = tf.TpuJobSensor(task_id="job", command="true")
        delete = tf.TpuDeleteOperator(task_id="delete")
        plan >> create >> [job, BaseOperator(task_id="mine")] >> delete
        delete >> tf.TpuReportOperator(task_id="report")
    bare_run.states = dict.fromkeys(dag.task_ids)
    assert [await bare_run.execute(task) for task in (plan, create)] == ["success"] * 2
    return dag


async def sweep():
    from tpuflow import TpuSweepOperator

    return await asyncio.to_thread(TpuSweepOperator(task_id="sweep").execute, {})


def arrange(run, is_paused=False, is_over=False, marked=None, **states):
    run.is_paused, run.is_over = is_paused, is_over
    run.states |= states
    run.set("marked", marked, "plan", -1)


@pytest.mark.parametrize(
    "facts",
    [
        pytest.param({}, id="the scheduler has stalled"),
        pytest.param({"warm": "deferred"}, id="a task was added"),
        pytest.param({"mine": "up_for_reschedule"}, id="a sensor of the user's waits"),
        pytest.param({"is_paused": True, "job": "scheduled"}, id="paused"),
        pytest.param({"is_paused": True, "job": "failed", "mine": "deferred"}, id="paused, in use"),
        pytest.param({"job": "up_for_reschedule", "warm": "running"}, id="broken, in use"),
    ],
)
@pytest.mark.usefixtures("dag")
async def test_a_healthy_tpu_is_kept(bare_run, bench, facts):
    arrange(bare_run, **facts)
    assert await sweep() == []
    assert bench.left()


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"plan": "removed"}, "tasks were removed"),
        ({"is_over": True}, "its run ended"),
        ({"job": "up_for_reschedule"}, "cannot find its task job"),
        ({"is_paused": True, "marked": "failed"}, "paused"),
        ({"is_paused": True, "job": "failed"}, "paused"),
    ],
)
@pytest.mark.usefixtures("dag")
async def test_an_abandoned_tpu_is_released_and_its_result_stored(bare_run, bench, facts, reason):
    arrange(bare_run, **facts)
    (row,) = await sweep()
    assert (row["reason"], row["status"], bench.left()) == ("abandoned", "deleted", [])
    result = bare_run.get_one("result", "report", -1)
    assert result["outcome"] == "cancelled"
    assert reason in result["reason"]


async def test_a_paused_dag_loses_its_tpu_once_the_test_has_ended(dag, bare_run, bench):
    dag.get_task("job").command = "false"
    bench.control.fail("Delete*", 503)  # Or the failed job's own call would remove the TPU.
    assert await bare_run.execute(dag.get_task("job")) == "failed"
    bench.control.heal()
    assert bench.left()
    arrange(bare_run, is_paused=True, job="scheduled")
    assert [row["status"] for row in await sweep()] == ["deleted"]
    assert bare_run.get_one("result", "report", -1)["outcome"] == "failed"
    assert bench.left() == []


@pytest.mark.usefixtures("dag")
async def test_a_task_that_is_found_by_the_second_look_keeps_its_tpu(bare_run, bench):
    looks = iter(["up_for_reschedule", "deferred"])
    bare_run.get_task_states = lambda **_: {"run": {**bare_run.states, "job": next(looks)}}
    assert await sweep() == []
    assert bench.left()


@pytest.mark.parametrize("lost", ["journal", "plan"])
async def test_a_borrowed_tpu_is_handed_back_when_a_record_is_lost(bare_run, bench, lost):
    from airflow.sdk import DAG

    import tpuflow as tf

    place = await bench.existing_tpu(metadata={"note": "mine"})
    with DAG("d", default_args={"deferrable": False}):
        plan = tf.TpuPlanOperator(task_id="plan", tpu={"existing": "theirs", "zones": ZONE})
        ready, delete = tf.TpuReadySensor(task_id="ready"), tf.TpuDeleteOperator(task_id="delete")
        plan >> ready >> delete
    assert [await bare_run.execute(task) for task in (plan, ready)] == ["success"] * 2
    assert (await bench.cloud.observe(place, "theirs")).metadata != {"note": "mine"}
    bare_run.xcoms = {key: value for key, value in bare_run.xcoms.items() if lost not in key[2]}
    assert await bare_run.execute(delete) == "failed"
    assert (await bench.cloud.observe(place, "theirs")).metadata == {"note": "mine"}
