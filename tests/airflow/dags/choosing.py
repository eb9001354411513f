"""Tests that follow one another, for runs that choose some of them."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import BranchPythonOperator
from airflow.sdk import DAG, TaskGroup, task_group

from tpuflow import TpuDeleteOperator, TpuJobSensor, TpuPlanOperator, TpuTest, tpu_form

TPU = {"accelerator": "v6e-1", "zones": "us-west1-b"}

with DAG("chain", params=tpu_form()):
    # It fails without costing a TPU.
    first = TpuTest("first", tpu=TPU, run="true", secrets={"TOKEN": "variable:missing"})
    with TaskGroup("by_hand"):
        plan = TpuPlanOperator(task_id="plan", tpu=TPU)
        delete = TpuDeleteOperator(task_id="delete")
        plan >> TpuJobSensor(task_id="job", command="true") >> delete
    first >> EmptyOperator(task_id="between") >> plan
    delete >> TpuTest("last", tpu=TPU, run="true", deferrable=False)

with DAG("branching", params=tpu_form()):
    branch = BranchPythonOperator(task_id="branch", python_callable=lambda: None)
    branch >> TpuTest("a", tpu=TPU, run="true") >> TpuTest("b", tpu=TPU, run="true")

with DAG("mapped", params=tpu_form()):

    @task_group
    def each(number):
        TpuTest("a", tpu=TPU, run="true") >> after

    after = TpuTest("b", tpu=TPU, run="true", deferrable=False)
    each.expand(number=[1, 2])
