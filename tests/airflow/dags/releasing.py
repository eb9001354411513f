"""Leases whose records are damaged, or that are kept or edited, while they hold a TPU."""

import os
from pathlib import Path

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, TaskGroup

from tpuflow import (
    TpuCreateQueuedResourceOperator,
    TpuDeleteOperator,
    TpuJobSensor,
    TpuPlanOperator,
    TpuReportOperator,
)

TPU = {"accelerator": "v6e-1", "zones": "us-west1-c"}


def damage(ti, params):
    from airflow.sdk.execution_time.xcom import XCom

    from tpuflow.provider.xcoms import TaskXComs

    xcoms = TaskXComs.of(ti, "plan")
    plan, access = xcoms.plan()
    journal = f"journal-{plan.generation}"
    if params["what"] == "no journal":
        XCom.delete(key=journal, **vars(xcoms))
        xcoms.set("plan", {**xcoms.get("plan"), "access": {**access, "from_the_future": 1}})
    else:
        xcoms.set(journal if params["what"] == "journal" else "plan", '{"events": [{"ty')


with DAG("damaged", params={"what": ""}):
    (
        TpuPlanOperator(task_id="plan", tpu=TPU)
        >> TpuCreateQueuedResourceOperator(task_id="create")
        >> PythonOperator(task_id="damage", python_callable=damage)
        >> TpuDeleteOperator(task_id="delete")
        >> TpuReportOperator(task_id="report")
    )

with DAG("kept"):
    plan = TpuPlanOperator(task_id="plan", tpu=TPU, keep_on_failure="1h")
    plan >> TpuJobSensor(task_id="job", command="exit 1") >> TpuDeleteOperator(task_id="delete")

with DAG("paused"):
    zone = "us-west4-b" if Path(os.environ["SHARED"], "moved").exists() else "us-west4-a"
    plan = TpuPlanOperator(task_id="plan", tpu={**TPU, "zones": zone})
    plan >> TpuJobSensor(task_id="job", command="sleep 1000") >> TpuDeleteOperator(task_id="delete")

with DAG("kept_in_a_worker"):
    plan = TpuPlanOperator(task_id="plan", tpu=TPU, keep_on_failure="1h")
    job = TpuJobSensor(task_id="job", command="exit 1", deferrable=False)
    plan >> job >> TpuDeleteOperator(task_id="delete", deferrable=False)

with DAG("renamed"):
    is_renamed = Path(os.environ["SHARED"], "renamed").exists()
    with TaskGroup("new" if is_renamed else "old"):
        plan = TpuPlanOperator(task_id="plan", tpu=TPU)
        job = TpuJobSensor(task_id="job", command="true" if is_renamed else "sleep 1000")
        plan >> job >> TpuDeleteOperator(task_id="delete")
