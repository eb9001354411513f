"""A lease whose tasks stay deferred while the release is recorded."""

from airflow.sdk import DAG

from tpuflow import (
    TpuDeleteOperator,
    TpuJobSensor,
    TpuPlanOperator,
    TpuPreemptionSensor,
    TpuReadySensor,
)

with DAG("pinned") as dag:
    tpu = {"accelerator": "v6e-1", "zones": "us-east5-b", "tier": "spot"}
    plan = TpuPlanOperator(task_id="plan", tpu=tpu)
    ready = TpuReadySensor(task_id="ready")
    job = TpuJobSensor(task_id="job", command='[ -z "$RECORDING" ] || sleep 1000')
    plan >> ready >> job >> TpuDeleteOperator(task_id="delete")
    ready >> TpuPreemptionSensor(task_id="lost")
