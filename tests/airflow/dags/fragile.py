"""A DAG whose file breaks when a test says so."""

import os
from pathlib import Path

from airflow.sdk import DAG

from tpuflow import TpuDeleteOperator, TpuJobSensor, TpuPlanOperator

assert not Path(os.environ["SHARED"], "break-fragile").exists()

with DAG("fragile"):
    plan = TpuPlanOperator(task_id="plan", tpu={"accelerator": "v6e-1", "zones": "us-east5-c"})
    command = 'touch "$SHARED/fragile"; until [ -e "$SHARED/break-fragile" ]; do sleep 1; done'
    plan >> TpuJobSensor(task_id="job", command=command) >> TpuDeleteOperator(task_id="delete")
