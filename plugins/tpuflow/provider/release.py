"""Releasing a lease whose own delete task will not do it."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowRuntimeError
from asgiref.sync import sync_to_async

from tpuflow.core.journal import Ended, Journal, Leaked, Released
from tpuflow.core.lifecycle import Goal
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.states import has_removed_tasks, run_states
from tpuflow.provider.xcoms import TaskXComs

if TYPE_CHECKING:
    from tpuflow.engine.lease import Lease

TASKS_REMOVED = "its tasks were removed from the DAG while it ran"
RUN_OVER = "its run ended without releasing the TPU"
#: How many of the setting `poll_interval` the scheduler gets to start a task: a minute by default.
POLLS_FOR_THE_SCHEDULER = 12


async def cancel_and_release(lease: "Lease", xcoms: TaskXComs, reason: str) -> None:
    """End the lease, release its TPU at once, and store what its report task would have."""
    lease.services.log(f"releasing {lease.plan.name}, as {reason}")
    if not (lease.progress.ended or lease.progress.failure):
        await lease.record(Ended(at=time.time(), outcome=Outcome.CANCELLED, message=reason))
    await lease.ask_release(at_once=True)
    await lease.reach(Goal.RELEASED)
    try:
        await _store_result(lease, xcoms)
    except AirflowRuntimeError as error:  # The run was deleted, or another task got there first.
        lease.services.log(f"could not save the state of {lease.plan.name}: {error}")


async def _store_result(lease: "Lease", xcoms: TaskXComs) -> None:
    from tpuflow.results.recording import record_results

    plan, journal = lease.plan, lease.journal
    await sync_to_async(xcoms.write)(plan, journal)
    if waiting := await sync_to_async(tasks_without_result)(xcoms, plan):
        record = partial(record_results, lease.services.settings, plan, journal, only=waiting)
        for result in await asyncio.to_thread(record):
            await sync_to_async(waiting[result.test].set)("result", result.to_json())


def tasks_without_result(xcoms: TaskXComs, plan: Plan) -> dict[str, TaskXComs]:
    """By test. A result that says `leaked`, or is not stored, is out of date too."""
    stored, tasks = xcoms.plan(), xcoms.tasks()
    if not (tasks.report and stored and stored[0].generation == plan.generation):
        return {}
    names = [test.name for test in plan.experiment.tests] if plan.experiment else [plan.owner.test]
    found = {name: xcoms.of_task(tasks.results.get(name, tasks.report)) for name in names}
    return {name: task for name, task in found.items() if not _is_final(task.get("result"), plan)}


def _is_final(left: dict[str, Any] | None, plan: Plan) -> bool:
    is_current = left is not None and left.get("generation") == plan.generation
    return bool(left and is_current and left.get("stored", True) and not left.get("leaked"))


async def release_stored(
    xcoms: TaskXComs, stored: tuple[Plan, Journal, Any], reason: str, log: Callable[[str], None]
) -> str | None:
    """Release what `TaskXComs.for_release` returned. Return the message of a leak, if any."""
    from tpuflow.provider.services import open_lease

    plan, journal, access = stored
    hook = await sync_to_async(TpuHook.loaded)(access)
    async with open_lease(hook, log, plan, journal, "{}") as lease:
        if isinstance(lease.progress.closed, Released):
            await _store_result(lease, xcoms)
        else:
            await cancel_and_release(lease, xcoms, reason)
    closed = lease.progress.closed
    return closed.message if isinstance(closed, Leaked) else None


def release_lost_leases(context: Context, log: Callable[[str], None]) -> list[str]:
    """Release the leases whose tasks this run has lost. Return why it must not pass, if so."""
    run, began = TaskXComs.of(context["ti"], ""), context["dag_run"].start_date
    if not has_removed_tasks(run):
        return []
    removed = [name for name, state in run_states(run).items() if state == "removed"]
    candidates = [xcoms for name in removed for xcoms in _instances(run, name)]
    leases = {each: stored for each in candidates if (stored := each.for_release(time.time()))}

    async def release(xcoms: TaskXComs) -> str | None:
        plan, journal, _ = leases[xcoms]
        progress = Progress(journal, plan)
        # A run that is cleared after the edit answers only for the tests that it has now.
        is_old = began and plan.generation / 1000 < began.timestamp()
        excused = is_old or (progress.ended and progress.ended.outcome is Outcome.SKIPPED)
        if excused and (progress.closed or not (progress.hold or plan.rerun)):
            return None
        leak = await release_stored(xcoms, leases[xcoms], TASKS_REMOVED, log)
        if excused and not leak:
            return None
        return f"{plan.owner.test}: {TASKS_REMOVED}. {leak or 'Its TPU is released.'}"

    async def release_all() -> list[str | None]:
        return await asyncio.gather(*map(release, leases))

    return [problem for problem in asyncio.run(release_all()) if problem]


def _instances(run: TaskXComs, name: str) -> list[TaskXComs]:
    """Airflow lists a mapped task as `ID_INDEX`, which could also be a plain id."""
    found = [TaskXComs(run.dag_id, run.run_id, name)]
    if mapped := re.fullmatch(r"(.+)_(\d{1,9})", name):
        found.append(TaskXComs(run.dag_id, run.run_id, mapped[1], int(mapped[2])))
    return found


async def watch_unless_marked(lease: "Lease", goal: Goal, xcoms: TaskXComs) -> bool:
    """Wait for a step to take. Return False if the run is marked while its TPU is being kept."""
    may_keep = lease.plan.budgets.keep_on_failure and not lease.progress.release_at_once
    pause = lease.services.settings.poll_interval if may_keep and goal is Goal.RELEASED else None
    watching = asyncio.create_task(lease.watch_for_a_task(goal))
    try:
        while not (await asyncio.wait([watching], timeout=pause))[0]:
            if await sync_to_async(xcoms.marked)():
                return False
        watching.result()
        return True
    finally:
        watching.cancel()
        await asyncio.wait([watching])
