"""The last task of a test: it decides the run's state."""

import time
from typing import Any

from airflow.sdk import Asset, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from tpuflow.core.errors import TryAgain
from tpuflow.core.journal import Journal, Leaked
from tpuflow.core.lifecycle import Goal, Situation, decide
from tpuflow.core.lifecycle.actions import Record
from tpuflow.core.observation import Observation
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.provider.auto_bisect import bisect_if_wanted
from tpuflow.provider.base import bad_input_is_final
from tpuflow.provider.schedules import remember_schedule
from tpuflow.provider.teardown import TpuTeardownOperator
from tpuflow.provider.xcoms import TaskXComs


def results_asset(dag_id: str) -> Asset:
    """Gets an event, with the result as its extra, for each test of the DAG that passes."""
    # A URI with a scheme would make Airflow import Google's client libraries at parse time.
    return Asset(f"tpuflow/{dag_id}")


class TpuReportOperator(TpuTeardownOperator):
    """Judges the metrics, stores the result, and succeeds only if the test passed.

    It is a teardown of its plan, and belongs after the `TpuDeleteOperator`. The result is its
    XCom `result`.
    """

    acts = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.outlets = [*self.outlets, results_asset(self.dag_id)]
        #: On a shared TPU: by test, the task that holds its result.
        self.test_tasks: dict[str, str] = {}

    def execute(self, context: Context) -> None:
        from tpuflow.results.recording import record_result

        ti = context["ti"]
        xcoms = TaskXComs.of(ti, self.plan_task_id)
        self.skip_if_branched_around(xcoms)
        with bad_input_is_final():
            plan, journal, hook = self.load(context, xcoms)
            journal = completed(plan, journal)
            self.refuse_to_hide_a_failed_task(xcoms, Progress(journal, plan))
            result = record_result(hook.settings, plan, journal, link=getattr(ti, "log_url", None))
        if result.stored:
            remember_schedule(hook.settings, self.dag)
        self.show_links(plan, journal, hook)
        self.say(result.summary())
        ti.xcom_push("result", result.to_json())
        bisect_if_wanted(self.plan_task.test, result, self.say)
        if not result.ok:
            raise AirflowFailException(result.summary())
        if not result.stored:
            raise TryAgain("The results database is down. The result is kept, but not yet judged.")
        if result.outcome is Outcome.SKIPPED:
            self.skip_test(xcoms, f"{result.outcome}: {result.reason}")
        self.refuse_to_hide_a_spoilt_run(xcoms)
        if result.outcome is not Outcome.PASSED:
            raise AirflowSkipException(f"{result.outcome}: {result.reason}")
        context["outlet_events"][results_asset(self.dag_id)].extra = result.to_json()


def completed(plan: Plan, journal: Journal) -> Journal:
    """A delete task that was killed, or marked, has recorded no outcome, release or leak."""
    progress, now = Progress(journal, plan), time.time()
    if not progress.ended:
        ending = decide(Situation(plan, progress, Goal.RELEASED, Observation(), now))
        assert isinstance(ending, Record), "at release, the journal alone gives the outcome"
        journal = journal.with_event(ending.event)
    if progress.closed or not (progress.hold or plan.rerun):
        return journal
    message = f"LEAKED: the delete task ended before {plan.name} was confirmed gone"
    return journal.with_event(Leaked(at=now, message=message))
