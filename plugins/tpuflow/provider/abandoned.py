"""The sweeper's look at Airflow: TPUs that have not expired, but that no task will release."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from asgiref.sync import sync_to_async

from tpuflow.core.names import Stamp
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.provider import release
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.states import FINISHED, NOT_STARTED, is_paused, run_is_over, run_states
from tpuflow.provider.xcoms import TaskXComs as Ledger

if TYPE_CHECKING:
    from google.cloud.tpu_v2 import Node

#: Labels cannot hold Airflow's ids, so this key of a TPU's metadata does. A stored format.
ADDRESS_KEY = "tpuflow-airflow-task"

Row = dict[str, object]


def with_address(plan: Plan, ledger: Ledger) -> Plan:
    """Let each TPU that the plan creates say which task planned it."""
    places = []
    for place in plan.places:
        address = {} if place.borrowed else {ADDRESS_KEY: json.dumps(vars(ledger))}
        tpu = place.tpu.model_copy(update={"metadata": {**place.tpu.metadata, **address}})
        places.append(place.model_copy(update={"tpu": tpu}))
    return plan.model_copy(update={"places": tuple(places)})


async def sweep_abandoned(
    hook: TpuHook, projects: Sequence[str], say: Callable[[str], None], *, dry_run: bool
) -> list[Row]:
    """Release them, and return rows like those of `tpuflow sweep --json`."""
    suspects = {}
    for ledger, (stamp, row) in (await _list(hook, projects)).items():
        if reason := await sync_to_async(_why_abandoned)(ledger, stamp):
            suspects[ledger] = stamp, row, reason
    if suspects:  # A worker may only be late in getting the DAG's file.
        await asyncio.sleep(hook.settings.poll_interval * release.POLLS_FOR_THE_SCHEDULER)

    async def settle(ledger: Ledger) -> Row | None:
        stamp, row, reason = suspects[ledger]
        stored = await sync_to_async(ledger.for_release)(time.time())
        if not stored or await sync_to_async(_why_abandoned)(ledger, stamp) != reason:
            return None
        status, detail = "to_delete", f"{ledger.dag_id}, {ledger.run_id}: {reason}."
        if not dry_run:
            leak = await release.release_stored(ledger, stored, reason, say)
            status, detail = ("stuck", f"{detail} {leak}") if leak else ("deleted", detail)
        return {**row, "reason": "abandoned", "status": status, "detail": detail}

    return [row for row in await asyncio.gather(*map(settle, suspects)) if row]


def _why_abandoned(ledger: Ledger, stamp: Stamp) -> str | None:
    """That no task is at work proves nothing: the scheduler may be slow, or the DAG edited."""
    stored, tasks = ledger.for_release(0), ledger.tasks()
    # Another Airflow may share the deployment, and a DAG without a delete means to keep its TPU.
    if not (stored and tasks.delete):
        return None
    plan, journal, _ = stored
    if (plan.owner.digest, plan.generation) != (stamp.owner, stamp.generation):
        return None
    found = run_states(ledger)

    def state_of(name: str) -> str | None:
        return found.get(f"{name}_{ledger.map_index}", found.get(name))

    if state_of(ledger.task_id) == "removed":
        return release.TASKS_REMOVED
    if run_is_over(ledger):
        return release.RUN_OVER
    own = {state_of(name): name for name in tasks.own}
    others = {state for key, state in found.items() if _is_one_of(key, tasks.others)}
    # Any task that runs may be using the TPU: it could have been added since the plan was made.
    if "running" in found.values() or (own.keys() - NOT_STARTED | others) - FINISHED - {None}:
        return None
    if is_paused(ledger.dag_id):
        has_ended = Progress(journal).ended or "failed" in own or ledger.marked()
        return "its test has ended, and its DAG is paused" if has_ended else None
    # Our tasks are rescheduled only when a worker cannot find them in the DAG's file.
    missing = own.get("up_for_reschedule")
    return missing and f"Airflow cannot find its task {missing}: the DAG's file is broken or gone"


def _is_one_of(key: str, task_ids: Sequence[str]) -> bool:
    """Or an instance of one that is mapped."""
    return key in task_ids or key.rpartition("_")[0] in task_ids


async def _list(hook: TpuHook, projects: Sequence[str]) -> dict[Ledger, tuple[Stamp, Row]]:
    from tpuflow.backends.tpu_api.client import TpuApi, location, short_name, zone_of
    from tpuflow.backends.tpu_api.statuses import state_name
    from tpuflow.cloud.faults import CloudError

    found: dict[Ledger, tuple[Stamp, Row]] = {}
    deployment, _ = hook.settings.identity()

    def note(project: str, kind: str, path: str, state: str, node: "Node") -> None:
        stamp, ledger = Stamp.read(node.labels), _address(node)
        if stamp and ledger and stamp.deployment == deployment:
            row: Row = {"name": short_name(path), "kind": kind, "project": project}
            row |= {"zone": zone_of(path), "state": state, "accelerator": node.accelerator_type}
            row |= {"usd_per_hour": None, "expires_at": stamp.expires_at}
            found.setdefault(ledger, (stamp, row))

    api = TpuApi(hook.settings, hook.credentials)
    try:
        for project in projects:
            with suppress(CloudError):  # The sweep of expired TPUs reports it.
                listing = await api.list(location(project, "-"))
                for request in listing.queued_resources:
                    state = state_name(request.state.state)
                    for spec in request.tpu.node_spec:
                        note(project, "queued_resource", request.name, state, spec.node)
                for node in listing.nodes:
                    note(project, "node", node.name, state_name(node.state), node)
    finally:
        await api.close()
    return found


def _address(node: "Node") -> Ledger | None:
    try:
        return Ledger.from_stored(json.loads(node.metadata[ADDRESS_KEY]))
    except (LookupError, TypeError, ValueError):
        return None
