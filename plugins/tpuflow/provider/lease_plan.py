"""What every task does that begins a lease, whatever is to run on it."""

from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from tpuflow.core.experiments import Refusal
from tpuflow.core.journal import Journal
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.core.plan import Limit, Plan
from tpuflow.provider.abandoned import with_address
from tpuflow.provider.base import TpuLeaseOperator, TpuPlanBase
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.replanning import release_if_moved
from tpuflow.provider.report import TpuReportOperator
from tpuflow.provider.xcoms import LeaseTasks, TaskXComs

if TYPE_CHECKING:
    from tpuflow.tools.experiments.planner import Planner


class LeasePlanOperator(TpuPlanBase):
    """As a setup task it is cleared with any later task, which starts the lease afresh."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.is_setup = True

    def lease_tasks(self) -> LeaseTasks:
        tasks = self._own_tasks()
        own = {task.task_id for task in tasks if task.acts}
        deletes = [task for task in tasks if task.acts and task.goal is Goal.RELEASED]
        reports = [task for task in tasks if isinstance(task, TpuReportOperator)]
        before = deletes[0].get_flat_relatives(upstream=True) if deletes else []
        return LeaseTasks(
            delete=deletes[0].task_id if deletes else None,
            report=reports[0].task_id if reports else None,
            results=reports[0].test_tasks if reports else {},
            own=tuple(sorted(own)),
            others=tuple(sorted({task.task_id for task in before} - own - {self.task_id})),
        )

    def _own_tasks(self) -> list[TpuLeaseOperator]:
        followers = self.get_flat_relatives(upstream=False)
        tasks = [task for task in followers if isinstance(task, TpuLeaseOperator)]
        return [task for task in tasks if task.plan_task_id == self.task_id]

    def _planner(
        self, context: Context, hook: TpuHook, project: str | None, limit: Limit | None
    ) -> "Planner":
        from tpuflow.tools.experiments.planner import Planner

        ti = context["ti"]
        mapped = "" if ti.map_index in (None, -1) else f"-{ti.map_index}"
        deployment, _ = hook.settings.identity()
        return Planner(
            settings=hook.settings,
            owner=Owner(
                deployment=deployment, dag=self.dag_id, run=ti.run_id, test=self.test_name + mapped
            ),
            project=project or hook.project,
            night=self.night(context),
            limit=limit,
            resolve_secret=hook.reveal,
            log=self.say,
            rerun=ti.try_number > 1,
        )

    def _start(self, context: Context, hook: TpuHook, plan: Plan, journal: Journal) -> None:
        xcoms = TaskXComs.of(context["ti"], self.task_id)
        release_if_moved(context, hook, plan, self.lease_tasks().own, self.say)
        xcoms.start(with_address(plan, xcoms), journal, hook.arguments, self.lease_tasks())

    def _announce(self, plan: Plan) -> None:
        self.say(f"{plan.name} will be {', or else '.join(map(str, plan.places))}")


def ended_at_once(journal: Journal, refusal: Refusal) -> Journal:
    return journal.with_event(refusal.ending(journal.events[0].at))
