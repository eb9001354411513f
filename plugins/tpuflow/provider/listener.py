"""A listener in the API server, which tells a run's leases that someone has marked the run.

Airflow leaves teardowns alone then, and the run's state too while one is pending. So a delete task
that is keeping a TPU has no other way to learn of it.
"""

from typing import Any

from airflow.listeners import hookimpl
from airflow.models.xcom import XComModel
from sqlalchemy import select
from sqlalchemy.orm import object_session

from tpuflow.provider.xcoms import JOURNAL_PREFIX, MARKED


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _tell_leases(dag_run, "failed")


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _tell_leases(dag_run, "success")


def _tell_leases(run: Any, state: str) -> None:
    session = object_session(run)
    assert session, "the request that marks the run is still open"
    plans = select(XComModel.task_id, XComModel.map_index).where(
        XComModel.dag_id == run.dag_id,
        XComModel.run_id == run.run_id,
        XComModel.key.startswith(JOURNAL_PREFIX),
    )
    for task_id, index in session.execute(plans.distinct()).all():
        where = {"dag_id": run.dag_id, "run_id": run.run_id, "task_id": task_id, "map_index": index}
        XComModel.set(MARKED, state, **where, serialize=False, session=session)
