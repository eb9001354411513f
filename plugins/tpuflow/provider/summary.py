"""The base of the tasks that do something with all of a run's results."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from airflow.sdk import Context, TriggerRule
from airflow.sdk.execution_time.xcom import XCom

from tpuflow.core.errors import BadInput
from tpuflow.core.result import Result
from tpuflow.provider.base import TpuBaseOperator
from tpuflow.provider.report import TpuReportOperator
from tpuflow.provider.task_group import TpuTest


@dataclass(frozen=True)
class Reported:
    """What one test's report task left."""

    test: str
    task: TpuReportOperator
    state: str | None
    #: Without its metrics, which are in the store.
    result: Result | None


class TpuSummaryOperator(TpuBaseOperator):
    """Runs after the reports however they ended, and has no say in the run's state.

    An ordinary last task would be the DAG's leaf, and its success would turn a red run green.
    Airflow passes over a teardown when it looks for leaves, and does not skip it when a run is
    marked failed.

    :param tests: The tests or report tasks to follow. Default: all of the DAG, which must then
        stand before this task in the file.
    """

    def __init__(
        self, *, tests: Sequence[TpuTest | TpuReportOperator] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        given = [test.report if isinstance(test, TpuTest) else test for test in tests or ()]
        self.report_ids = None if tests is None else [task.task_id for task in given]
        if not (reports := self._reports()):
            raise BadInput(f"{self.task_id} has no test to follow. Define it after the tests.")
        self.as_teardown()
        self.trigger_rule = TriggerRule.ALL_DONE
        self.set_upstream(reports)

    def _reports(self) -> list[TpuReportOperator]:
        reports = [task for task in self.dag.tasks if isinstance(task, TpuReportOperator)]
        return [t for t in reports if self.report_ids is None or t.task_id in self.report_ids]

    def reported(self, context: Context) -> Iterator[Reported]:
        ti = context["ti"]
        states = ti.get_task_states(dag_id=ti.dag_id, run_ids=[ti.run_id]).get(ti.run_id, {})
        for task in self._reports():
            for index, state in _instances(task, states).items():
                left = XCom.get_one(
                    key="result",
                    dag_id=ti.dag_id,
                    run_id=ti.run_id,
                    task_id=task.task_id,
                    map_index=index,
                )
                name = task.plan_task.test_name + ("" if index < 0 else f"-{index}")
                yield Reported(name, task, state, _result_unless_overruled(left, state))


def _instances(task: TpuReportOperator, states: dict[str, Any]) -> dict[int, str | None]:
    """Return the task's states by map index."""
    if task.get_closest_mapped_task_group():
        matches = (re.fullmatch(rf"{re.escape(task.task_id)}_(\d+)", key) for key in states)
        if mapped := {int(match[1]): states[match[0]] for match in matches if match}:
            return mapped
    return {-1: states.get(task.task_id)}


def _result_unless_overruled(left: dict[str, Any] | None, state: str | None) -> Result | None:
    """A pass stays in XCom when its task is marked failed, or is cleared and never starts."""
    if not left:
        return None
    fields = Result.model_fields.keys() - {"metrics"}
    result = Result.model_validate({name: left[name] for name in fields & left.keys()})
    overruled = result.ok_and_stored and state not in ("success", "skipped")
    return None if overruled else result
