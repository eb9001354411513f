"""A chosen test behind one that was not chosen. No scheduler is needed."""

import pytest

from tests.support.leases import ONE_WORKER


def tpu_test(name):
    from tpuflow import TpuTest

    return TpuTest(name, tpu=ONE_WORKER, run="true")


@pytest.fixture
def dag(bare_run):
    from airflow.sdk import DAG

    from tpuflow import tpu_form

    with DAG("d", params=tpu_form()) as dag:
        yield dag


async def leave_out(run, test, chosen, index=-1):
    suffix = "" if index < 0 else f"_{index}"
    run.states |= {task.task_id + suffix: "skipped" for task in test}
    assert await run.execute(test.plan, index, tests=[chosen]) == "skipped"


async def join(run, other, state):
    """`[a, other] >> prepare >> b`, where `a` is left out."""
    from airflow.sdk import BaseOperator

    a, prepare, b = tpu_test("a"), BaseOperator(task_id="prepare"), tpu_test("b")
    a >> prepare >> b
    other >> prepare
    await leave_out(run, a, "b")
    run.states |= {"prepare": "skipped", other.task_id: state}
    return b


@pytest.mark.parametrize(
    ("build", "plan"),
    [
        ("success", "success"),
        ("running", "deferred"),
        (None, "deferred"),
        ("failed", "failed"),
        ("upstream_failed", "failed"),
        ("skipped", "skipped"),
    ],
)
@pytest.mark.usefixtures("dag")
async def test_it_follows_the_other_parent_of_a_skipped_task(bare_run, build, plan):
    from airflow.sdk import BaseOperator

    b = await join(bare_run, BaseOperator(task_id="build"), build)
    assert await bare_run.execute(b.plan, tests=["b"]) == plan


@pytest.mark.parametrize("chosen", ["a", "b"])
async def test_its_report_fails_when_the_task_that_it_waited_for_fails(dag, bare_run, chosen):
    from airflow.sdk import BaseOperator

    b = await join(bare_run, BaseOperator(task_id="build"), "running")
    assert await bare_run.execute(b.plan, tests=[chosen]) == "deferred"
    bare_run.states["build"] = "failed"
    assert await bare_run.execute(b.plan, event="now", tests=[chosen]) == "failed"
    await bare_run.execute(dag.get_task("b.delete"), tests=[chosen])
    assert await bare_run.execute(b.report, tests=[chosen]) == "failed"


@pytest.mark.parametrize(("followed", "plan"), [(["prepare"], "success"), ([], "skipped")])
@pytest.mark.usefixtures("dag")
async def test_it_obeys_a_branch_that_came_too_late_to_skip_anything(bare_run, followed, plan):
    from airflow.providers.standard.operators.python import BranchPythonOperator

    b = await join(bare_run, BranchPythonOperator(task_id="if", python_callable=list), "success")
    bare_run.set("skipmixin_key", {"followed": followed}, "if", -1)
    assert await bare_run.execute(b.plan, tests=["b"]) == plan


@pytest.mark.parametrize("mapped", ["a", "b", "ab"])
@pytest.mark.usefixtures("dag")
async def test_it_runs_when_either_test_is_mapped(bare_run, mapped):
    from airflow.sdk import task_group

    tests = {name: tpu_test(name) for name in "ab" if name not in mapped}

    @task_group
    def g(x):
        tests.update({name: tpu_test(name) for name in mapped})

    g.expand(x=[1, 2])
    tests["a"] >> tests["b"]
    chosen = tests["b"].plan.test_name
    for index in (0, 1) if "a" in mapped else (-1,):
        await leave_out(bare_run, tests["a"], chosen, index)
    if mapped == "ab":
        bare_run.states["g.a.report_0"] = "failed"  # Nothing to the other instance.
    index = 1 if "b" in mapped else -1
    assert await bare_run.execute(tests["b"].plan, index, tests=[chosen]) == "success"
