"""Real tasks on the emulator, in runs whose states the test sets. There is no scheduler."""

import asyncio
import copy
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest


class BareRun:
    """Gives the answers of Airflow's API about one run."""

    def __init__(self):
        self.states, self.xcoms = {}, {}
        self.is_over = self.is_paused = False

    def get_task_states(self, dag_id, run_ids, task_ids=None):
        return {"run": dict(self.states)}

    def get_ti_count(self, dag_id, run_ids, states):
        return sum(state in states for state in self.states.values())

    def get_dr_count(self, dag_id, run_ids, states):
        return 0 if self.is_over else 1

    def get_dag(self, dag_id):
        return self

    def get_one(self, key, task_id, map_index, **_):
        return self.xcoms.get((task_id, map_index, key))

    def set(self, key, value, task_id, map_index, **_):
        self.xcoms[task_id, map_index, key] = value

    async def execute(self, task, map_index=-1, event=None, **params):
        """Run the task as a worker would, and return the state that it ends in."""
        from airflow.sdk import exceptions
        from airflow.sdk.execution_time.context import set_current_context

        ti = SimpleNamespace(dag_id=task.dag_id, run_id="run", map_index=map_index, try_number=1)
        ti.xcom_push = lambda key, value: self.set(key, value, task.task_id, map_index)
        now = datetime.now(UTC)
        context = {
            "ti": ti,
            "dag_run": SimpleNamespace(logical_date=now, start_date=now),
            "params": {**task.dag.params.dump(), **params},
            "task_state_store": SimpleNamespace(set=lambda key, value: None),
        }
        key = task.task_id if map_index < 0 else f"{task.task_id}_{map_index}"
        endings = {
            exceptions.TaskDeferred: "deferred",
            exceptions.AirflowSkipException: "skipped",
            exceptions.AirflowFailException: "failed",
        }

        def work(task):
            with set_current_context(context):
                task.execute_complete(context, event) if event else task.execute(context)

        self.states[key] = "running"
        try:
            await asyncio.to_thread(work, copy.copy(task))
            self.states[key] = "success"
        except tuple(endings) as ending:
            self.states[key] = endings[type(ending)]
        return self.states[key]


@pytest.fixture
def bare_run(bench, tmp_path, monkeypatch):
    env = {
        "AIRFLOW_HOME": tmp_path / "airflow",
        "TPUFLOW_HOME": tmp_path / "home",
        "TPUFLOW_DEPLOYMENT": "tests",
        "TPUFLOW_SECRET": "only-for-these-tests",
        "TPUFLOW_POLL_INTERVAL": 0.02,
    }
    for name, value in env.items():
        monkeypatch.setenv(name, str(value))
    run = BareRun()
    monkeypatch.setattr("tpuflow.provider.states._api", lambda: run)
    monkeypatch.setattr("tpuflow.provider.xcoms.XCom", run)
    return run
