"""What Airflow says of a run and its tasks. Triggers can ask too."""

from collections.abc import Iterable, Sequence
from typing import Any

from tpuflow.provider.xcoms import Ledger

FINISHED = {"success", "failed", "skipped", "upstream_failed", "removed"}
NOT_STARTED = {None, "scheduled", "up_for_reschedule"}
#: They go into an address, whose length is limited.
IDS_PER_CALL = 40


def _api() -> Any:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    return RuntimeTaskInstance


def run_states(ledger: Ledger, task_ids: list[str] | None = None) -> dict[str, str | None]:
    """An instance of a mapped task is listed as `ID_INDEX`."""
    found = _api().get_task_states(dag_id=ledger.dag_id, run_ids=[ledger.run_id], task_ids=task_ids)
    return dict(found.get(ledger.run_id, {}))


def task_states(ledger: Ledger, task_ids: Iterable[str]) -> dict[str, str | None]:
    """Of a mapped task, the instance with the ledger's index."""
    names = list(task_ids)
    found, suffix = run_states(ledger, names), f"_{ledger.map_index}"
    return {name: found.get(name + suffix, found.get(name)) for name in names}


def task_state(ledger: Ledger) -> str | None:
    return task_states(ledger, [ledger.task_id])[ledger.task_id]


def run_is_over(ledger: Ledger) -> bool:
    """A run that was deleted is over too."""
    states = ["queued", "running"]
    return not _api().get_dr_count(ledger.dag_id, run_ids=[ledger.run_id], states=states)


def has_removed_tasks(ledger: Ledger) -> bool:
    return bool(_api().get_ti_count(ledger.dag_id, run_ids=[ledger.run_id], states=["removed"]))


def has_unfinished_tasks(dag_id: str, task_ids: Sequence[str]) -> bool:
    """In any run. A count would be cheaper, but the DAG processor cannot decode that reply."""
    for start in range(0, len(task_ids), IDS_PER_CALL):
        runs = _api().get_task_states(dag_id, task_ids=[*task_ids[start : start + IDS_PER_CALL]])
        if any(set(states.values()) - FINISHED for states in runs.values()):
            return True
    return False


def is_paused(dag_id: str) -> bool:
    """Only a task can ask this."""
    return bool(_api().get_dag(dag_id).is_paused)
