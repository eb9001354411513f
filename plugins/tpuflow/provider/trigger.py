"""Waiting without a worker slot. Class paths and arguments are a stored format."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from tpuflow.core.journal import Journal, Released
from tpuflow.core.lifecycle import Goal
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.core.text import JobOutput
from tpuflow.provider import release
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.states import (
    FINISHED,
    NOT_STARTED,
    delete_ended_as,
    run_is_over,
    task_state,
    task_states,
)
from tpuflow.provider.xcoms import TaskXComs

if TYPE_CHECKING:
    from tpuflow.engine.lease import Lease

CLEARED = {None, "restarting"}
#: From 3.3 on.
AIRFLOW_CALLS_ON_KILL = hasattr(BaseTrigger, "on_kill")
ON_KILL_SECONDS = 1800
#: If a task is queued again before its executor has reported the deferral, Airflow fails the try.
SOONEST_EVENT = 3
#: How much of the job's output an event carries back to its task.
OUTPUT_CHARACTERS = 32_000

# The event loop holds tasks only weakly.
_unfinished: set[asyncio.Task[None]] = set()


def _in_own_task(work: Awaitable[None]) -> asyncio.Task[None]:
    """Airflow cancels a stopped trigger again every second, which this task outlives."""
    task = asyncio.create_task(asyncio.wait_for(work, ON_KILL_SECONDS))
    _unfinished.add(task)
    task.add_done_callback(_unfinished.discard)
    return task


class TpuTrigger(BaseTrigger):
    """Writes no journal, and wakes its task when there is a step to take.

    :param state: The hook's `access`, the observer's `memory` as JSON text, and what the subclass
        needs. One mapping, so that a later release can add to it.
    """

    #: Imported by `load_hook`, since that would block the event loop.
    engine_module: str

    def __init__(self, state: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.state = state
        self._output = ""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__name__}", {"state": self.state}

    def say(self, text: str) -> None:
        self.log.info("%s", text)
        if isinstance(text, JobOutput):
            self._output = f"{self._output}\n{text}"[-OUTPUT_CHARACTERS:]

    async def load_hook(self) -> TpuHook:
        """Do all that blocks, away from the event loop that every trigger shares."""

        def load() -> TpuHook:
            import_module("tpuflow.provider.services")
            import_module(self.engine_module)
            return TpuHook.loaded(self.state["access"])

        return await sync_to_async(load)()

    @abstractmethod
    async def wait_for_a_step(self) -> str:
        """Return the observer's memory."""

    async def run(self) -> AsyncIterator[TriggerEvent]:
        soonest = time.monotonic() + SOONEST_EVENT
        memory = await self.wait_for_a_step()
        await asyncio.sleep(soonest - time.monotonic())
        news = {"status": "act", "message": "there is a step to take"}
        yield TriggerEvent({**news, "memory": memory, "at": time.time(), "output": self._output})

    async def on_kill(self) -> None:
        """The task was marked or cleared, or this trigger has moved to another triggerer."""

    async def cleanup(self) -> None:
        """Airflow 3.2 calls only this, however the trigger ends."""
        running = asyncio.current_task()
        if not AIRFLOW_CALLS_ON_KILL and running and running.cancelling():
            _in_own_task(self._kill_unless_deferred())

    async def _kill_unless_deferred(self) -> None:
        """A triggerer that shuts down cancels its triggers too."""
        if ti := self.task_instance:
            state = await sync_to_async(task_state)(TaskXComs.of(ti, ti.task_id))
            if state != "deferred":
                await self.on_kill()


class TpuLeaseTrigger(TpuTrigger):
    """Watches a lease. Its state adds `plan`, `journal`, `goal`, `task` and `plan_task_id`."""

    engine_module = "tpuflow.engine.lease"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.state['task']}>"

    @property
    def xcoms(self) -> TaskXComs:
        task = TaskXComs.from_stored(self.state["task"])
        plan_task_id = self.state.get("plan_task_id")
        return task.of_task(plan_task_id) if plan_task_id else task.sibling("plan")

    @asynccontextmanager
    async def open_lease(self) -> AsyncIterator["Lease"]:
        """The lease as the task left it. Nothing done to it here is saved."""
        hook = await self.load_hook()
        from tpuflow.provider.services import open_lease

        plan = Plan.model_validate_json(self.state["plan"])
        journal = Journal.model_validate_json(self.state["journal"])
        async with open_lease(hook, self.say, plan, journal, self.state["memory"]) as lease:
            yield lease

    async def wait_for_a_step(self) -> str:
        async with self.open_lease() as lease:
            if not await release.watch_unless_marked(lease, Goal(self.state["goal"]), self.xcoms):
                # Here, as the task cannot wake while its DAG is paused.
                await release.cancel_and_release(lease, self.xcoms, "its run was marked as ended")
        return lease.observer.memory.model_dump_json()

    async def on_kill(self) -> None:
        await asyncio.shield(_in_own_task(self._clean_up_if_stopped()))

    async def _clean_up_if_stopped(self) -> None:
        """Airflow also kills the trigger of a healthy task when it moves, so check first."""
        state = await sync_to_async(task_state)(TaskXComs.from_stored(self.state["task"]))
        is_delete = Goal(self.state["goal"]) is Goal.RELEASED
        if state not in FINISHED | CLEARED:
            return
        # On Airflow 3.2, a success that is marked downstream covers the delete task too.
        is_plain_success = state == "success" and not is_delete
        if is_plain_success and not await sync_to_async(delete_ended_as)(self.xcoms):
            return
        async with self.open_lease() as lease:
            reason = await sync_to_async(self._why_no_delete_follows)(state, is_delete)
            if not reason:
                was_cleared_alone = sync_to_async(_was_cleared_alone)
                if state in CLEARED and await was_cleared_alone(self.xcoms, lease.plan):
                    return
                await lease.stop_step()
            if not (reason or state in CLEARED):
                pause = lease.services.settings.poll_interval * release.POLLS_FOR_THE_SCHEDULER
                await asyncio.sleep(pause)
                if await sync_to_async(_delete_is_overdue)(self.xcoms):
                    reason = "it was stopped, and Airflow did not start its delete task"
            if reason and not await sync_to_async(_is_released)(self.xcoms, lease.plan):
                await release.cancel_and_release(lease, self.xcoms, reason)

    def _why_no_delete_follows(self, state: str | None, is_delete: bool) -> str | None:
        xcoms = self.xcoms
        if state == "removed":
            delete = xcoms.tasks().delete
            states = task_states(xcoms, filter(None, [xcoms.task_id, delete]))
            if {"removed", None} & {states[xcoms.task_id], states.get(delete or "")}:
                return release.TASKS_REMOVED
        if run_is_over(xcoms):  # After `dagrun_timeout` no teardown runs.
            return release.RUN_OVER
        if state not in FINISHED:
            return None
        mark = state if is_delete else delete_ended_as(xcoms)
        return mark and f"its delete task was marked {mark}"


def _was_cleared_alone(xcoms: TaskXComs, plan: Plan) -> bool:
    """Airflow 3.2 can clear a task without its plan. The lease then goes on, as in a retry."""
    stored = xcoms.plan()
    is_current = stored is not None and stored[0].generation == plan.generation
    return is_current and task_state(xcoms) == "success"


def _delete_is_overdue(xcoms: TaskXComs) -> bool:
    """Nothing holds it up, yet it has not started, as in a DAG that is paused."""
    tasks = xcoms.tasks()
    if not tasks.delete:
        return False
    states = task_states(xcoms, [xcoms.task_id, tasks.delete, *tasks.own, *tasks.others])
    not_started = states.pop(tasks.delete) in NOT_STARTED
    is_idle = set(states.values()) <= {None, *FINISHED}
    return not_started and is_idle and states[xcoms.task_id] == "success"


def _is_released(xcoms: TaskXComs, plan: Plan) -> bool:
    journal = xcoms.read(plan)
    return journal is not None and isinstance(Progress(journal, plan).closed, Released)
