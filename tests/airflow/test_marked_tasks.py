"""A task that has been marked, and is not yet killed."""

import pytest

from tests.results.making import make_plan
from tpuflow.core import journal as j
from tpuflow.core.errors import BadInput


@pytest.mark.parametrize("state", ["failed", "success", "running"])
def test_only_a_running_task_may_ask_for_another_tpu(monkeypatch, state):
    from airflow.sdk import DAG

    from tpuflow import TpuJobSensor, TpuPlanOperator
    from tpuflow.provider import base
    from tpuflow.provider.xcoms import TaskXComs

    with DAG("marked"):
        TpuPlanOperator(task_id="plan", tpu={"accelerator": "v6e-1", "zones": "us-east5-b"})
        task = TpuJobSensor(task_id="job", command="true")
    written, xcoms = [], TaskXComs("marked", "run", "plan")
    monkeypatch.setattr(base, "task_state", lambda asked: asked.task_id == "job" and state)
    monkeypatch.setattr(TaskXComs, "write", lambda _, plan, journal: written.append(journal))
    journal = j.Journal(events=[j.Requested(at=0, place=0, zone="us-east5-b", number=2)])

    if state == "running":
        task._save(xcoms, make_plan(), journal)
    else:
        with pytest.raises(BadInput, match=f"marked {state}"):
            task._save(xcoms, make_plan(), journal)
    assert len(written) == (state == "running")
