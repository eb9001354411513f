"""The operators that ask for a TPU, set it up and give it back."""

from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import Context, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from tpuflow.core.journal import Journal, Leaked
from tpuflow.core.lifecycle import Goal
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.provider.base import TpuLeaseOperator
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.report import TpuReportOperator
from tpuflow.provider.sensors import TpuJobSensor, TpuReadySensor
from tpuflow.provider.step import TpuStepOperator
from tpuflow.provider.teardown import TpuTeardownOperator
from tpuflow.provider.xcoms import TaskXComs
from tpuflow.workloads.jobs import may_have_setup

if TYPE_CHECKING:
    from tpuflow.engine.lease import Lease


class TpuCreateQueuedResourceOperator(TpuLeaseOperator):
    """Asks for the plan's TPU, and succeeds once some place has accepted the request."""

    goal = Goal.REQUESTED


class TpuRunOperator(TpuStepOperator):
    """Runs a setup command on the workers. It is repeated on every TPU that replaces this one."""

    kind = "setup"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.goal = Goal.SET_UP if self.command is None else Goal.FINISHED

    @property
    def inherits_from_empty_operator(self) -> bool:
        """With nothing to set up, Airflow can mark it a success without starting a process.

        Only between tpuflow's own two sensors, which do all that it would have.
        """
        test = self.plan_task.test
        if self.command or test is None or type(self) is not TpuRunOperator or may_have_setup(test):
            return False
        if self._pre_execute_hook or self._post_execute_hook or self.on_execute_callback:
            return False
        neighbours = [*self.upstream_list, *self.downstream_list]
        return [type(task) for task in neighbours] == [TpuReadySensor, TpuJobSensor]


class TpuDeleteOperator(TpuTeardownOperator):
    """Stops what still runs, gives the TPU back and waits until the API confirms it.

    It is a teardown of its plan, and runs whatever became of the tasks before it. It fails on a
    leak and, unless a `TpuReportOperator` follows, when the job or a task before it failed.
    """

    goal = Goal.RELEASED

    def load(self, context: Context, xcoms: TaskXComs) -> tuple[Plan, Journal, TpuHook]:
        """With no plan or journal, the run's identity is enough to find the TPU."""
        if xcoms.plan() is None:
            task = self.plan_task
            xcoms.start(*task.plan_for_cleanup(context), task.hook.arguments, task.lease_tasks())
        return super().load(context, xcoms)

    async def begin(self, lease: "Lease") -> None:
        xcoms = TaskXComs.of(get_current_context()["ti"], self.plan_task_id)
        await lease.ask_release(at_once=bool(lease.plan.budgets.keep_on_failure and xcoms.marked()))

    def finish(self, xcoms: TaskXComs, plan: Plan, progress: Progress) -> None:
        if isinstance(progress.closed, Leaked):
            raise AirflowFailException(progress.closed.message)
        ended = progress.ended
        assert ended
        # One task that succeeds would give the whole group a green tick.
        if ended.outcome is Outcome.SKIPPED and not progress.ever_prepared:
            self.skip_test(xcoms)
        self.skip_if_branched_around(xcoms)
        if self._has_report():
            return
        self.refuse_to_hide_a_failed_task(xcoms, progress)
        if ended.outcome not in (Outcome.PASSED, Outcome.SKIPPED):
            raise AirflowFailException(
                f"The TPU is released. The job ended as {ended.outcome}: {ended.message}"
            )
        self.refuse_to_hide_a_spoilt_run(xcoms)

    def skip_test(self, xcoms: TaskXComs, reason: str = "The test was skipped.") -> NoReturn:
        if self._has_report():  # The report task decides the run's state.
            raise AirflowSkipException(reason)
        super().skip_test(xcoms, reason)

    def _has_report(self) -> bool:
        return any(
            isinstance(task, TpuReportOperator) and task.plan_task_id == self.plan_task_id
            for task in self.get_flat_relatives(upstream=False)
        )
