"""Tests that take turns on one TPU, as tasks.

    plan ──► run ──► delete ──► TEST.test ──► TEST.verdict
                           └──► ...      └──► report

One task runs every trial, so the TPU never waits for Airflow between two tests. No test's task
follows another's, so clearing one clears no other. `plan` and `run` are setups, which Airflow
clears along with it.
"""

from collections.abc import Sequence
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import Context, TaskGroup, TriggerRule
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from tpuflow.core.errors import BadInput, TryAgain
from tpuflow.core.journal import Leaked
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import group_id_of
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.core.result import Result
from tpuflow.provider.auto_bisect import bisect_if_wanted
from tpuflow.provider.base import TpuLeaseOperator, bad_input_is_final
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.operators import TpuDeleteOperator
from tpuflow.provider.release import tasks_without_result
from tpuflow.provider.report import TpuReportOperator, completed, results_asset
from tpuflow.provider.schedules import remember_schedule
from tpuflow.provider.sensors import SENSOR_COLOR
from tpuflow.provider.shared_plan import TpuSharedPlanOperator
from tpuflow.provider.states import run_states, task_state
from tpuflow.provider.xcoms import TaskXComs
from tpuflow.workloads.spec import TestSpec

#: Of each step's log on each of the first workers, a test's task shows this much.
LOG_BYTES, LOG_WORKERS = 256_000, 4


class TpuTrialsSensor(TpuLeaseOperator):
    """Gets the TPU and runs every trial. How each ended is for the tasks after it to say."""

    ui_color = SENSOR_COLOR
    goal = Goal.CONCLUDED

    def finish(self, xcoms: TaskXComs, plan: Plan, progress: Progress) -> None:
        assert progress.ended
        self.say(f"{progress.ended.outcome}: {progress.ended.message}")


class TpuSharedTestOperator(TpuLeaseOperator):
    """One test's place in the grid: shows its log, and judges and stores its result."""

    acts = False

    def __init__(self, *, test: TestSpec, **kwargs: Any) -> None:
        super().__init__(trigger_rule=TriggerRule.ALL_DONE, **kwargs)
        self.test = test
        self.outlets = [*self.outlets, results_asset(self.dag_id)]

    def execute_complete(self, context: Context, event: dict[str, Any] | None) -> None:
        # After a clear, the earlier pass stays in XCom until the plan task really starts again.
        if (state := task_state(TaskXComs.of(context["ti"], self.plan_task_id))) != "success":
            raise AirflowFailException(f"The task {self.plan_task_id} is {state}.")
        result = self._record(context)
        self.say(result.summary())
        context["ti"].xcom_push("result", result.to_json())
        bisect_if_wanted(self.test, result, self.say)
        if not result.ok:
            raise AirflowFailException(result.summary())
        if not result.stored:
            raise TryAgain("The results database is down. The result is kept, but not yet judged.")
        if result.outcome is not Outcome.PASSED:
            raise AirflowSkipException(f"{result.outcome}: {result.reason}")
        context["outlet_events"][results_asset(self.dag_id)].extra = result.to_json()

    def _record(self, context: Context) -> Result:
        from tpuflow.results.recording import record_results

        ti = context["ti"]
        with bad_input_is_final():
            plan, journal, hook = self.load(context, TaskXComs.of(ti, self.plan_task_id))
            link, own = getattr(ti, "log_url", None), {self.test.name}
            journal = completed(plan, journal)
            if not (found := record_results(hook.settings, plan, journal, link=link, only=own)):
                raise BadInput("The TPU was planned without this test. Clear this task to run it.")
        self.show_links(plan, journal, hook)
        self._show_logs(hook, found[0])
        return found[0]

    def _show_logs(self, hook: TpuHook, result: Result) -> None:
        from tpuflow.results.pages.evidence import log_tails

        for address in result.artifacts:
            try:
                tails = log_tails(
                    hook.settings, address, LOG_BYTES, LOG_WORKERS, lambda: hook.credentials
                )
            except Exception as error:  # Each file system has errors of its own.
                self.say(f"cannot read {address}: {error}")
                continue
            lines = (f"[w{w}] {line}" for w, text in tails.items() for line in text.splitlines())
            self.say("\n".join([f"from {address}:", *lines]))


class TpuSharedReportOperator(TpuReportOperator):
    """Stores the results of tests whose own tasks did not run, and fails for a leak."""

    def __init__(self, *, tests: Sequence[TpuSharedTestOperator], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outlets = []
        self.test_tasks = {task.test.name: task.task_id for task in tests}

    def execute(self, context: Context) -> None:
        from tpuflow.results.recording import record_results

        xcoms = TaskXComs.of(context["ti"], self.plan_task_id)
        with bad_input_is_final():
            plan, journal, hook = self.load(context, xcoms)
            journal, waiting = completed(plan, journal), tasks_without_result(xcoms, plan)
            results = record_results(hook.settings, plan, journal, only=waiting)
        remember_schedule(hook.settings, self.dag)
        for result in results:
            self.say(result.summary())
            waiting[result.test].set("result", result.to_json())
        progress = Progress(journal, plan)
        if isinstance(progress.closed, Leaked):
            raise AirflowFailException(progress.closed.message)
        if not all(result.stored for result in results):
            raise TryAgain("The results database is down. The results are kept, but not judged.")
        self._refuse_to_hide_a_skipped_failure(xcoms)
        if progress.ended and progress.ended.outcome is Outcome.SKIPPED:
            self.skip_test(xcoms, progress.ended.message)
        self.refuse_to_hide_a_spoilt_run(xcoms)

    def _refuse_to_hide_a_skipped_failure(self, xcoms: TaskXComs) -> None:
        """Marking a run skips the tests' tasks, and Airflow counts a skipped leaf as green."""
        states = run_states(xcoms)
        for name, task_id in self.test_tasks.items():
            if states.get(task_id) == "skipped":
                result = xcoms.of_task(task_id).get("result") or {}
                if not result.get("ok"):
                    raise AirflowFailException(f"{name} did not pass, and its task was skipped.")


def add_shared_tpu(
    name: str, tests: Sequence[TestSpec], max_tpus: int | None
) -> TpuSharedPlanOperator:
    with TaskGroup(name, default_args=_owned_by(tests)) as group:
        plan = TpuSharedPlanOperator(task_id="plan", tests=tests, max_tpus=max_tpus)
        run = TpuTrialsSensor(task_id="run", plan=plan)
        run.is_setup = True
        delete = TpuDeleteOperator(task_id="delete", plan=plan)
    tasks = [_add_test(plan, test) for test in tests]
    report = TpuSharedReportOperator(task_id="report", task_group=group, plan=plan, tests=tasks)
    plan >> run >> delete >> tasks >> report
    [run, delete] >> report
    plan.judged_by(report.test_tasks)
    return plan


def _add_test(plan: TpuSharedPlanOperator, test: TestSpec) -> TpuSharedTestOperator:
    title = test.name if "." in test.name else ""
    with TaskGroup(
        group_id_of(test.name), group_display_name=title, default_args=_owned_by([test])
    ):
        task = TpuSharedTestOperator(task_id="test", plan=plan, test=test)
        verdict = EmptyOperator(task_id="verdict")
    verdict.as_teardown(setups=plan, on_failure_fail_dagrun=True)
    verdict.trigger_rule = TriggerRule.ALL_SUCCESS
    task >> verdict
    return task


def _owned_by(tests: Sequence[TestSpec]) -> Any:
    """Tasks that serve several owners keep the DAG's."""
    owners = {test.owner for test in tests}
    return {"owner": tests[0].owner} if len(owners) == 1 and tests[0].owner else {}
