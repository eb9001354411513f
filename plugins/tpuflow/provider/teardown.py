"""The base of the teardowns. As a run's leaves, they must fail if an earlier task has."""

import time
from contextlib import suppress
from typing import Any, NoReturn

from airflow.sdk import Context, TriggerRule, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from tpuflow.core.errors import BadInput
from tpuflow.core.journal import Journal
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.provider.base import TpuLeaseOperator
from tpuflow.provider.form import read_form
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.needs import UNMET_NEED
from tpuflow.provider.release import release_lost_leases
from tpuflow.provider.states import task_state, task_states
from tpuflow.provider.step import TpuStepOperator
from tpuflow.provider.xcoms import TaskXComs


class TpuTeardownOperator(TpuLeaseOperator):
    """Runs whatever became of the tasks before it."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.as_teardown(setups=self.plan_task, on_failure_fail_dagrun=True)
        self.trigger_rule = TriggerRule.ALL_DONE

    def load(self, context: Context, xcoms: TaskXComs) -> tuple[Plan, Journal, TpuHook]:
        if (stored := xcoms.for_release(time.time())) is None:
            return super().load(context, xcoms)
        plan, journal, access = stored
        return plan, journal, TpuHook.from_stored(access)

    def skip_if_branched_around(self, xcoms: TaskXComs) -> None:
        """Marking a run failed also skips tasks, but leaves no successful branch before them."""
        before = sorted(self.plan_task.get_flat_relative_ids(upstream=True))
        if not before or task_state(xcoms) != "skipped":
            return
        if any(self.plan_task.needs.values()) and xcoms.get(UNMET_NEED):
            return
        plans = [plan.task_id for plan in self.plan_task.all_plans() if plan.task_id in before]
        if any(xcoms.of_task(task_id).marked() == "failed" for task_id in plans):
            return  # What succeeded before it was another test, and no branch.
        states = set(task_states(xcoms, before).values())
        if "success" in states and states <= {"success", "skipped"}:
            self.skip_test(xcoms)

    def skip_test(self, xcoms: TaskXComs, reason: str = "The test was skipped.") -> NoReturn:
        """Airflow counts a skipped leaf as green, so fail where that would be false."""
        if task_state(xcoms) in ("failed", "upstream_failed"):
            raise AirflowFailException("A task before this test has failed.")
        chosen: list[str] = []
        with suppress(BadInput):
            form = read_form(self.dag, get_current_context()["params"])
            plans = self.plan_task.all_plans()
            chosen = [plan.task_id for plan in plans if set(plan.test_names) & set(form.tests)]
        if self.plan_task_id in chosen and set(task_states(xcoms, chosen).values()) == {"skipped"}:
            raise AirflowFailException(f"None of the tests chosen for this run has run. {reason}")
        self.refuse_to_hide_a_spoilt_run(xcoms)
        raise AirflowSkipException(reason)

    def refuse_to_hide_a_spoilt_run(self, xcoms: TaskXComs) -> None:
        """Airflow ignores removed tasks, and a mark that came when only teardowns were left."""
        if lost := release_lost_leases(get_current_context(), self.say):
            raise AirflowFailException(
                "\n".join(["Tests were removed from the DAG during this run.", *lost])
            )
        if xcoms.marked() == "failed":
            raise AirflowFailException("The run was marked failed.")

    def refuse_to_hide_a_failed_task(self, xcoms: TaskXComs, progress: Progress) -> None:
        """The journal knows nothing of the user's own tasks, nor of a task that was marked.

        And after a clear, the earlier pass stays in XCom until the plan task really starts again.
        """
        looks_fine = progress.ended and progress.ended.outcome in (Outcome.PASSED, Outcome.SKIPPED)
        if not (looks_fine and progress.ever_prepared):
            return
        between = self.get_flat_relative_ids(upstream=True) & self.plan_task.get_flat_relative_ids()
        tasks = [self.dag.get_task(task_id) for task_id in sorted({self.plan_task_id, *between})]
        states = task_states(xcoms, [task.task_id for task in tasks])
        for task in tasks:
            state = states[task.task_id]
            essential = task is self.plan_task or isinstance(task, TpuStepOperator)
            failed = state in ("failed", "upstream_failed") and not task.is_teardown
            if failed or (essential and state != "success"):
                raise AirflowFailException(f"The task {task.task_id} is {state}.")
