"""What every task of a lease does: ask the loop for one goal, and defer while it waits."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import pendulum
from airflow.sdk import BaseOperator, BaseOperatorLink, Context
from airflow.sdk.exceptions import AirflowFailException

from tpuflow.core.errors import BadInput
from tpuflow.core.journal import Abandoned, Journal, Requested, StepEnded
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import group_id_of
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.lingering import advance_or_wait_briefly
from tpuflow.provider.links import LINKS, console_urls
from tpuflow.provider.release import watch_unless_marked
from tpuflow.provider.replanning import remember_before_acting
from tpuflow.provider.states import FINISHED, delete_ended_as, task_state
from tpuflow.provider.xcoms import LeaseTasks, TaskXComs
from tpuflow.workloads.spec import TestSpec

if TYPE_CHECKING:
    from tpuflow.engine.lease import Lease
    from tpuflow.provider.trigger import TpuTrigger


def _last_artifacts(journal: Journal) -> str:
    kept = [event for event in journal.events if isinstance(event, StepEnded) and event.artifacts]
    return f"the logs and outputs of {kept[-1].step} are in {kept[-1].artifacts}" if kept else ""


@contextmanager
def bad_input_is_final(*also: type[Exception]) -> Iterator[None]:
    """Fail the task without retries, which would not mend a setting."""
    final: tuple[type[Exception], ...] = (BadInput, *also)
    try:
        yield
    except final as error:
        raise AirflowFailException(str(error)) from None


class TpuBaseOperator(BaseOperator):
    """Has retries by default: they are safe, and a lost task process should not cost a test.

    When slots are short, later tasks go first: their TPUs are being paid for.
    """

    ui_color = "#d2e3fc"
    _last_output = ""

    def __init__(
        self,
        *,
        retries: int = 10,
        retry_delay: timedelta | float = timedelta(seconds=10),
        weight_rule: str = "upstream",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            retries=retries, retry_delay=retry_delay, weight_rule=weight_rule, **kwargs
        )

    def say(self, text: str) -> None:
        self.log.info("%s", text)

    def repeat_output(self, event: dict[str, Any] | None) -> None:
        """Airflow overwrites a trigger's log at the next deferral, and Composer never shows it."""
        if (output := (event or {}).get("output")) and output != self._last_output:
            self._last_output = output
            self.say(f"the last output while this task was deferred:{output}")

    def defer_to(self, trigger: "TpuTrigger", event: dict[str, Any] | None) -> NoReturn:
        self.repeat_output(event)
        self.defer(trigger=trigger, method_name="execute_complete")


class TpuConnectedOperator(TpuBaseOperator):
    """The base of the tasks that name their connections. A lease's later tasks use its plan's.

    :param gcp_conn_id: The Google Cloud connection (templated).
    :param impersonation_chain: A service account to act as, or a chain of them (templated).
    :param tpuflow_conn_id: The connection with tpuflow's settings, if there is one.
    """

    template_fields: Sequence[str] = ("gcp_conn_id", "impersonation_chain")

    def __init__(
        self,
        *,
        gcp_conn_id: str = "google_cloud_default",
        impersonation_chain: str | Sequence[str] | None = None,
        tpuflow_conn_id: str = TpuHook.default_conn_name,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.gcp_conn_id = gcp_conn_id
        self.impersonation_chain = impersonation_chain
        self.tpuflow_conn_id = tpuflow_conn_id

    def _pause(self, seconds: float, *, deferrable: bool) -> None:
        """Sleep, or defer and go on in `execute_complete`."""
        from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger

        if deferrable:
            trigger = TimeDeltaTrigger(timedelta(seconds=seconds))
            self.defer(trigger=trigger, method_name="execute_complete")
        time.sleep(seconds)

    @property
    def hook(self) -> TpuHook:
        return TpuHook(self.gcp_conn_id, self.impersonation_chain, self.tpuflow_conn_id)


class TpuPlanBase(TpuConnectedOperator):
    """What a lease's later tasks need of their `TpuPlanOperator`, which in turn inspects them."""

    test: TestSpec | None
    #: By test, the task that judges it. Set where other tests can name it in `needs`.
    result_tasks: Mapping[str, str] = {}

    @property
    def test_name(self) -> str:
        """The group's path, which ends in the test's name as its author spelt it."""
        path, name = self.task_id.removesuffix(".plan"), self.test.name if self.test else ""
        spelt = group_id_of(name)
        return path.removesuffix(spelt) + name if path.endswith(spelt) else path

    @property
    def test_names(self) -> list[str]:
        """Several, where they share the TPU."""
        return [self.test_name]

    @property
    def needs(self) -> dict[str, tuple[str, ...]]:
        """By test."""
        return {self.test_name: self.test.needs} if self.test else {}

    def all_plans(self) -> list["TpuPlanBase"]:
        return [task for task in self.dag.tasks if isinstance(task, TpuPlanBase)]

    def night(self, context: Context) -> date:
        """The run's date in the DAG's time zone. A manual run may have no logical date."""
        run = context["dag_run"]
        moment = pendulum.instance(run.logical_date or run.run_after)
        return moment.in_timezone(self.dag.timezone).date()

    @abstractmethod
    def lease_tasks(self) -> LeaseTasks: ...

    @abstractmethod
    def plan_for_cleanup(self, context: Context) -> tuple[Plan, Journal]:
        """For a teardown that finds no plan: look in every place that this task could have used."""


class TpuLeaseOperator(TpuBaseOperator):
    """The base of the tasks that follow a `TpuPlanOperator`.

    :param plan: That operator. It may be left out where the task group or DAG has only one.
    :param deferrable: Wait in the triggerer, not in a worker slot.
    """

    operator_extra_links: Collection[BaseOperatorLink] = LINKS
    goal: Goal
    #: It writes the journal, so no other such task of the lease may run at the same time.
    acts = True
    #: The kind of its plan's own steps that it runs, if it runs any.
    planned_kind: str | None = None

    def __init__(
        self, *, plan: TpuPlanBase | None = None, deferrable: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.plan_task_id = (plan or self._nearest_plan()).task_id
        self.deferrable = deferrable
        self.console_urls: dict[str, str] = {}

    def _nearest_plan(self) -> BaseOperator:
        group = self.task_group
        while group is not None:
            plans = [task for task in group.children.values() if isinstance(task, TpuPlanBase)]
            if len(plans) == 1:
                return plans[0]
            group = None if plans else group.parent_group
        raise BadInput(f"{self.task_id} needs `plan=`: the TpuPlanOperator of its TPU.")

    @property
    def plan_task(self) -> TpuPlanBase:
        return self.dag.get_task(self.plan_task_id)  # type: ignore[return-value]

    def execute(self, context: Context) -> Any:
        return self.execute_complete(context, None)

    def execute_complete(self, context: Context, event: dict[str, Any] | None) -> Any:
        """Every wake-up starts from the journal: the event only spares repeating log lines."""
        self.repeat_output(event)
        xcoms = TaskXComs.of(context["ti"], self.plan_task_id)
        with bad_input_is_final():
            plan, journal, hook = self.load(context, xcoms)
            if event is None:
                self._refuse_to_start_without_a_delete(xcoms, plan, journal)
                remember_before_acting(context, self.task_id, plan)
            lease, reached = asyncio.run(self._advance(xcoms, plan, journal, hook, event))
        self.show_links(plan, lease.journal, hook, pushed_for=journal if event else None)
        if not reached:
            from tpuflow.provider.trigger import TpuLeaseTrigger

            state = self.trigger_state(context, plan, lease.journal, hook)
            state["memory"] = lease.observer.memory.model_dump_json()
            self.defer_to(TpuLeaseTrigger(state), event)
        tpu = self.finish(xcoms, plan, lease.progress)
        if event is None and self.goal not in (Goal.FINISHED, Goal.CONCLUDED):
            # It passed at once and ran no job, so its links are not worth their API calls.
            self.show_links(plan, lease.journal, hook, pushed_for=lease.journal)
        return tpu

    def show_links(
        self, plan: Plan, journal: Journal, hook: TpuHook, pushed_for: Journal | None = None
    ) -> None:
        """Airflow makes an API call for each link, so those that are empty or known are left out.

        :param pushed_for: The journal with which this task last deferred.
        """
        known = console_urls(plan, pushed_for, hook.settings) if pushed_for else {}
        self.console_urls = urls = console_urls(plan, journal, hook.settings)
        if type(self).operator_extra_links is LINKS:  # A subclass may have a property in its place.
            self.operator_extra_links = [
                link
                for link in self.operator_extra_links
                if link not in LINKS or urls.get(link.name) != known.get(link.name)
            ]

    def _refuse_to_start_without_a_delete(
        self, xcoms: TaskXComs, plan: Plan, journal: Journal
    ) -> None:
        """A clear can leave out the teardowns: on Airflow 3.2, or if only failed tasks are."""
        if not plan.rerun or self.goal is Goal.RELEASED:
            return
        progress = Progress(journal, plan)
        if not (progress.hold or progress.ended) and delete_ended_as(xcoms):
            raise BadInput(
                "The delete task was not cleared, so nothing would release a new TPU. "
                f"Clear {self.plan_task_id} and what follows it."
            )

    def load(self, context: Context, xcoms: TaskXComs) -> tuple[Plan, Journal, TpuHook]:
        stored = xcoms.plan()
        journal = stored and xcoms.read(stored[0])
        if not (stored and journal):
            raise BadInput(
                "This run's plan or saved state is missing or damaged. "
                f"Clear {self.plan_task_id} and what follows it."
            )
        return stored[0], journal, TpuHook.from_stored(stored[1])

    async def _advance(
        self,
        xcoms: TaskXComs,
        plan: Plan,
        journal: Journal,
        hook: TpuHook,
        event: dict[str, Any] | None,
    ) -> tuple["Lease", bool]:
        from tpuflow.provider.services import open_lease

        memory, save = (event or {}).get("memory", "{}"), partial(self._save, xcoms, plan)
        async with open_lease(hook, self.say, plan, journal, memory, save) as lease:
            if event is None:
                await self.begin(lease)
            if not self.deferrable:
                while not await lease.advance(self.goal):
                    if not await watch_unless_marked(lease, self.goal, xcoms):
                        await lease.ask_release(at_once=True)
            elif not await advance_or_wait_briefly(lease, self.goal, event):
                return lease, False
            await self._start_the_next_tasks_step(lease)
            return lease, True

    def _save(self, xcoms: TaskXComs, plan: Plan, journal: Journal) -> None:
        """A task that is marked lives on for some seconds, beside the delete task.

        It must not take that delete for a preemption and ask for another TPU, nor run more trials.
        """
        could_harm = plan.experiment or isinstance(journal.events[-1], Abandoned | Requested)
        if could_harm and self.goal is not Goal.RELEASED:
            state = task_state(xcoms.of_task(self.task_id))
            if state in FINISHED:
                raise BadInput(
                    f"This task is marked {state}, so it leaves the TPU to the next task."
                )
        xcoms.write(plan, journal)

    async def _start_the_next_tasks_step(self, lease: "Lease") -> None:
        """The TPU would be paid for, idle, while Airflow gets round to that task."""
        for task in self.downstream_list:
            if not isinstance(task, TpuLeaseOperator) or task.upstream_task_ids != {self.task_id}:
                continue
            if kind := task.planned_kind:
                await lease.advance(Goal.SETUP_STARTED if kind == "setup" else Goal.WORK_STARTED)
            if task.inherits_from_empty_operator:
                await task._start_the_next_tasks_step(lease)

    async def begin(self, lease: "Lease") -> None:
        """Runs once in each try, before the loop."""
        if lease.progress.release_asked:
            raise BadInput(
                "This run's TPU has been released, so nothing new can run. "
                f"Clear {self.plan_task_id} and what follows it."
            )

    def trigger_state(
        self, context: Context, plan: Plan, journal: Journal, hook: TpuHook
    ) -> dict[str, Any]:
        return {
            "plan": plan.model_dump_json(),
            "journal": journal.model_dump_json(),
            "memory": "{}",
            "goal": self.goal.value,
            "access": hook.arguments,
            "task": vars(TaskXComs.of(context["ti"], self.task_id)),
            "plan_task_id": self.plan_task_id,
        }

    def finish(self, xcoms: TaskXComs, plan: Plan, progress: Progress) -> Any:
        """Return the TPU's name, place and addresses, for the user's own tasks."""
        if artifacts := _last_artifacts(progress.journal):
            self.say(artifacts)
        if progress.ended and progress.ended.outcome is not Outcome.PASSED:
            ended = f"{progress.ended.outcome}: {progress.ended.message}"
            raise AirflowFailException(f"{ended}\n{artifacts}".rstrip())
        if (hold := progress.hold) is None:
            return None
        place, workers = plan.places[hold.place], hold.ready.workers if hold.ready else ()
        return {
            "name": plan.tpu_name(hold.place),
            "project": place.project,
            "zone": place.zone,
            "internal_ips": [worker.internal_ip for worker in workers],
            "external_ips": [worker.external_ip for worker in workers],
        }
