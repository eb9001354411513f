"""Leases whose records are damaged, or whose zone is edited, while they hold a TPU."""

import os
from pathlib import Path

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG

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

    from tpuflow.provider.ledger import Ledger

    ledger = Ledger.of(ti, "plan")
    plan, access = ledger.plan()
    journal = f"journal-{plan.generation}"
    if params["what"] == "no journal":
        XCom.delete(key=journal, **vars(ledger))
        ledger.set("plan", {**ledger.get("plan"), "access": {**access, "from_the_future": 1}})
    else:
        ledger.set(journal if params["what"] == "journal" else "plan", '{"events": [{"ty')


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
