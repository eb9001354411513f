"""Reacting to the loss of a TPU in a DAG of one's own."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException
from airflow.triggers.base import TriggerEvent
from asgiref.sync import sync_to_async

from tpuflow.core.lifecycle import Goal
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.provider.base import TpuLeaseOperator, bad_input_is_final
from tpuflow.provider.sensors import SENSOR_COLOR
from tpuflow.provider.states import FINISHED, task_states
from tpuflow.provider.trigger import TpuLeaseTrigger
from tpuflow.provider.xcoms import TaskXComs


class TpuPreemptionSensor(TpuLeaseOperator):
    """Succeeds when the TPU is lost, so that the tasks after it can react.

    It is skipped once there is nothing left to watch over: the tasks that run beside it have
    finished, the job has ended, or the lease has run out.

    :param recreate: Get a new TPU and repeat the setup before succeeding. This is for use beside
        tasks of your own: tpuflow's do it by themselves.
    """

    ui_color = SENSOR_COLOR
    goal = Goal.SET_UP

    def __init__(self, *, recreate: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.recreate = self.acts = recreate

    def execute(self, context: Context) -> Any:
        xcoms = TaskXComs.of(context["ti"], self.plan_task_id)
        with bad_input_is_final():
            plan, journal, hook = self.load(context, xcoms)
        state = {
            **self.trigger_state(context, plan, journal, hook),
            "beside": self._tasks_beside(),
        }
        trigger = TpuLossTrigger(state)
        if self.deferrable:
            self.defer(trigger=trigger, method_name="watch_complete")
        return self.watch_complete(context, asyncio.run(trigger.watch()))

    def _tasks_beside(self) -> list[str]:
        """The tasks that use the TPU meanwhile: none that wait for a loss or for the release."""
        others = self.plan_task.get_flat_relative_ids() - self.get_flat_relative_ids(upstream=True)
        for task in [self.dag.get_task(task_id) for task_id in others]:
            if task.is_teardown or isinstance(task, TpuPreemptionSensor):
                others -= {task.task_id, *task.get_flat_relative_ids()}
        return sorted(others)

    def watch_complete(self, context: Context, event: dict[str, Any]) -> Any:
        if event["status"] != "lost":
            raise AirflowSkipException(event["message"])
        self.say(f"the TPU was lost: {event['message']}")
        return self.execute_complete(context, None) if self.recreate else event["message"]


class TpuLossTrigger(TpuLeaseTrigger):
    """Watches the API for a loss, beside whichever task acts on the lease."""

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield TriggerEvent(await self.watch())

    async def watch(self) -> dict[str, Any]:
        xcoms = self.xcoms
        async with self.open_lease() as lease:
            plan, losses_before = lease.plan, lease.progress.preemptions
            while True:
                loss = await lease.look_for_loss()
                # Read after looking, so that our own delete is never taken for a loss.
                progress = lease.progress = await sync_to_async(_progress)(xcoms, plan)
                if progress.preemptions > losses_before:
                    return {"status": "lost", "message": progress.last_loss}
                if progress.ended or progress.release_asked or lease.has_run_out():
                    return {"status": "over", "message": "the test has ended without a preemption"}
                if loss:
                    return {"status": "lost", "message": loss}
                if await sync_to_async(_all_finished)(xcoms, self.state["beside"]):
                    return {"status": "over", "message": "the other tasks have finished"}
                await asyncio.sleep(lease.services.settings.poll_interval)

    async def on_kill(self) -> None:
        """The job is another task's."""


def _progress(xcoms: TaskXComs, plan: Plan) -> Progress:
    journal = xcoms.read(plan)
    if journal is None:
        raise LookupError("The test was restarted while this sensor watched it.")
    return Progress(journal, plan)


def _all_finished(xcoms: TaskXComs, task_ids: list[str]) -> bool:
    return bool(task_ids) and FINISHED.issuperset(task_states(xcoms, task_ids).values())
