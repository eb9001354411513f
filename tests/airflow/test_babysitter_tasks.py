"""The babysitter's form, and its tasks while the store is down. No scheduler is needed."""

import asyncio
import json
from unittest.mock import Mock

import pytest

from tests.support.leases import ONE_WORKER
from tpuflow.core.tpu import Tpu


@pytest.fixture
def store_folder(bench, tmp_path, monkeypatch):
    """The store is down while this is a file."""
    folder = tmp_path / "store"
    env = {
        "AIRFLOW_HOME": tmp_path / "airflow",
        "TPUFLOW_HOME": tmp_path / "home",
        "TPUFLOW_DATABASE_URL": f"sqlite:///{folder}/results.db",
        "TPUFLOW_DEPLOYMENT": "tests",
        "TPUFLOW_SECRET": "only-for-these-tests",
        "TPUFLOW_POLL_INTERVAL": 0.1,
    }
    for name, value in env.items():
        monkeypatch.setenv(name, str(value))
    return folder


def babysitter(**options):
    from airflow.sdk import DAG

    from tpuflow import TpuAdoptOperator, TpuBabysitSensor, babysitter_form

    with DAG("sitter", params=babysitter_form()) as dag:
        adopt = TpuAdoptOperator(task_id="adopt", options=options)
        return dag, adopt, TpuBabysitSensor(task_id="watch", adopt=adopt)


@pytest.mark.usefixtures("store_folder")
@pytest.mark.parametrize("off", [{}, {"release": None}, {"release": False}])
async def test_a_switch_that_shows_as_off_is_off_after_a_run_with_it_on(bench, off):
    from tpuflow import TpuHook
    from tpuflow.tools.babysitter.watches import WatchRecord

    await bench.request(Tpu(**ONE_WORKER).places(bench.project)[0], "mine", {}, {}, None)
    dag, adopt, _ = babysitter()

    def releases(form):
        params = {**dag.params.dump(), "name": "mine", "run": "true", **form}
        watch = adopt.execute({"run_id": "r", "params": params})
        return WatchRecord(TpuHook().settings, watch["key"]).read().plan.watch.release

    assert await asyncio.to_thread(releases, {"release": True})
    assert not await asyncio.to_thread(releases, off)


@pytest.mark.usefixtures("store_folder")
def test_the_form_has_labels_and_starts_with_the_switches_of_its_task():
    dag, adopt, _ = babysitter(release=True)
    assert all(dag.params.get_param(name).schema["title"] for name in dag.params)
    for params in (dag.params, adopt.params):
        assert (params["release"], params["diagnostics"]) == (True, False)


def test_adopting_defers_while_the_store_is_down(store_folder):
    from airflow.sdk.exceptions import TaskDeferred

    store_folder.touch()
    with pytest.raises(TaskDeferred):
        babysitter()[1].execute({"run_id": "r", "params": {"name": "mine"}})


async def test_the_watch_waits_in_its_trigger_until_the_store_is_back(store_folder):
    from airflow.sdk.exceptions import TaskDeferred

    store_folder.touch()
    watch = {"key": "p/z/mine", "holder": "me", "access": {"from_the_future": 1}}
    context = {"ti": Mock(xcom_pull=lambda task_ids: watch)}
    with pytest.raises(TaskDeferred) as deferred:
        await asyncio.to_thread(babysitter()[2].execute, context)
    trigger, said = deferred.value.trigger, asyncio.Queue()
    trigger.say = said.put_nowait
    waiting = asyncio.create_task(trigger.wait_for_a_step())
    assert "will try again" in await said.get()
    assert not waiting.done()
    store_folder.unlink()
    store_folder.mkdir()
    assert "offsets" in json.loads(await waiting)


@pytest.mark.usefixtures("store_folder")
def test_a_trigger_ignores_keys_of_its_task_that_it_does_not_know():
    from tpuflow.provider.trigger import TpuLeaseTrigger
    from tpuflow.provider.xcoms import TaskXComs

    task = {"dag_id": "d", "run_id": "r", "task_id": "t.test", "from_the_future": 1}
    assert TpuLeaseTrigger({"task": task}).xcoms == TaskXComs("d", "r", "t.plan")
