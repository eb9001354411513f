"""The sweeper's look at Airflow: TPUs that have not expired, but that no task will release."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence

from asgiref.sync import sync_to_async

from tpuflow.core.names import LeaseLabels
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.core.tpu import Tpu
from tpuflow.provider import release
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.states import FINISHED, NOT_STARTED, is_paused, run_is_over, run_states
from tpuflow.provider.xcoms import TaskXComs

#: Labels cannot hold Airflow's ids, so this key of a TPU's metadata does. A stored format.
ADDRESS_KEY = "tpuflow-airflow-task"

Row = dict[str, object]


def with_address(plan: Plan, xcoms: TaskXComs) -> Plan:
    """Let each TPU that the plan creates say which task planned it."""
    places = []
    for place in plan.places:
        address = {} if place.borrowed else {ADDRESS_KEY: json.dumps(vars(xcoms))}
        tpu = place.tpu.model_copy(update={"metadata": {**place.tpu.metadata, **address}})
        places.append(place.model_copy(update={"tpu": tpu}))
    return plan.model_copy(update={"places": tuple(places)})


async def sweep_abandoned(
    hook: TpuHook, projects: Sequence[str], log: Callable[[str], None], *, dry_run: bool
) -> list[Row]:
    """Release them, and return rows like those of `tpuflow sweep --json`."""
    suspects = {}
    for xcoms, (labels, row) in (await _list(hook, projects)).items():
        if reason := await sync_to_async(_why_abandoned)(xcoms, labels):
            suspects[xcoms] = labels, row, reason
    if suspects:  # A worker may only be late in getting the DAG's file.
        await asyncio.sleep(hook.settings.poll_interval * release.POLLS_FOR_THE_SCHEDULER)

    async def settle(xcoms: TaskXComs) -> Row | None:
        labels, row, reason = suspects[xcoms]
        stored = await sync_to_async(xcoms.for_release)(time.time())
        if not stored or await sync_to_async(_why_abandoned)(xcoms, labels) != reason:
            return None
        status, detail = "to_delete", f"{xcoms.dag_id}, {xcoms.run_id}: {reason}."
        if not dry_run:
            leak = await release.release_stored(xcoms, stored, reason, log)
            status, detail = ("stuck", f"{detail} {leak}") if leak else ("deleted", detail)
        return {**row, "reason": "abandoned", "status": status, "detail": detail}

    return [row for row in await asyncio.gather(*map(settle, suspects)) if row]


def _why_abandoned(xcoms: TaskXComs, labels: LeaseLabels) -> str | None:
    """That no task is at work proves nothing: the scheduler may be slow, or the DAG edited."""
    stored, tasks = xcoms.for_release(0), xcoms.tasks()
    # Another Airflow may share the deployment, and a DAG without a delete means to keep its TPU.
    if not (stored and tasks.delete):
        return None
    plan, journal, _ = stored
    if (plan.owner.digest, plan.generation) != (labels.owner, labels.generation):
        return None
    found = run_states(xcoms)

    def state_of(name: str) -> str | None:
        return found.get(f"{name}_{xcoms.map_index}", found.get(name))

    if state_of(xcoms.task_id) == "removed":
        return release.TASKS_REMOVED
    if run_is_over(xcoms):
        return release.RUN_OVER
    own = {state_of(name): name for name in tasks.own}
    others = {state for key, state in found.items() if _is_one_of(key, tasks.others)}
    # Any task that runs may be using the TPU: it could have been added since the plan was made.
    if "running" in found.values() or (own.keys() - NOT_STARTED | others) - FINISHED - {None}:
        return None
    if is_paused(xcoms.dag_id):
        has_ended = Progress(journal, plan).ended or "failed" in own or xcoms.marked()
        return "its test has ended, and its DAG is paused" if has_ended else None
    # Our tasks are rescheduled only when a worker cannot find them in the DAG's file.
    missing = own.get("up_for_reschedule")
    return missing and f"Airflow cannot find its task {missing}: the DAG's file is broken or gone"


def _is_one_of(key: str, task_ids: Sequence[str]) -> bool:
    """Or an instance of one that is mapped."""
    return key in task_ids or key.rpartition("_")[0] in task_ids


async def _list(hook: TpuHook, projects: Sequence[str]) -> dict[TaskXComs, tuple[LeaseLabels, Row]]:
    from tpuflow.backends.cloud import Cloud
    from tpuflow.tools.sweeper.tpus import describe

    found: dict[TaskXComs, tuple[LeaseLabels, Row]] = {}
    deployment, _ = hook.settings.identity()
    async with Cloud(hook.settings, hook.credentials) as cloud:
        for project in projects:  # The sweep of expired TPUs reports what cannot be listed.
            for tpu in (await cloud.list(project)).tpus:
                labels, xcoms = LeaseLabels.read(tpu.status.labels), _address(tpu.place.tpu)
                if labels and xcoms and labels.deployment == deployment:
                    found.setdefault(xcoms, (labels, describe(tpu)))
    return found


def _address(tpu: Tpu) -> TaskXComs | None:
    try:
        return TaskXComs.from_stored(json.loads(tpu.metadata[ADDRESS_KEY]))
    except (LookupError, TypeError, ValueError):
        return None
