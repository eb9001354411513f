"""`bisect: true`: a confirmed regression starts a run of another DAG, and waits for nothing."""

from collections.abc import Callable

from tpuflow.core.result import Result
from tpuflow.workloads.spec import TestSpec

BISECT_DAG = "tpu_bisect"


def bisect_if_wanted(test: TestSpec | None, result: Result, log: Callable[[str], None]) -> None:
    """The run's id comes from the result's, so a retry starts no second search."""
    if not (test and test.bisect):
        return
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import TriggerDagRun

    from tpuflow.tools.experiments.bisecting import wants_bisection

    if not wants_bisection(test, result):
        return
    run_id = f"regression__{result.night}_{result.id}"
    conf = {"suite": result.dag, "test": result.test, "result": result.id}
    try:
        task_runner.SUPERVISOR_COMMS.send(
            TriggerDagRun(dag_id=BISECT_DAG, run_id=run_id, logical_date=None, conf=conf)
        )
    except AirflowRuntimeError as error:
        log(f"Could not start the bisection. Is the DAG {BISECT_DAG} there? {error}")
    else:
        log(f"The search for the culprit is the run {run_id} of {BISECT_DAG}.")
