"""A lease's plan and journal, kept as XComs of its plan task. A stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from airflow.sdk.execution_time.xcom import XCom

from tpuflow.core.journal import Ended, Journal
from tpuflow.core.model import Stored
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress

#: The XCom that holds the state which someone has marked the run with.
MARKED = "marked"
JOURNAL_PREFIX = "journal-"


class LeaseTasks(Stored):
    """The ids of a lease's tasks, as the DAG had them when the plan was made."""

    delete: str | None = None
    report: str | None = None
    #: On a shared TPU: by test, the task that holds its result in place of `report`.
    results: dict[str, str] = {}
    #: Those that act on the TPU.
    own: tuple[str, ...] = ()
    #: All else that the delete waits for.
    others: tuple[str, ...] = ()


@dataclass(frozen=True)
class TaskXComs:
    """The XComs of one task instance, usually a plan task's.

    Values are JSON text, so that Airflow's serializers leave users' text alone.
    """

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1

    @classmethod
    def of(cls, ti: Any, plan_task_id: str) -> Self:
        return cls(ti.dag_id, ti.run_id, plan_task_id, -1 if ti.map_index is None else ti.map_index)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    def start(
        self, plan: Plan, journal: Journal, access: dict[str, Any], tasks: LeaseTasks | None = None
    ) -> None:
        self.write(plan, journal)
        if plan.budgets.keep_on_failure:  # Airflow logs an error for each look at a missing XCom.
            self.set(MARKED, "")
        stored = {"plan": plan.model_dump_json(), "tasks": tasks and tasks.model_dump_json()}
        self.set("plan", {**stored, "access": access})

    def plan(self) -> tuple[Plan, dict[str, Any]] | None:
        """Return the plan and the arguments of its hook, unless they are missing or damaged."""
        stored = self.get("plan")
        try:
            return Plan.model_validate_json(stored["plan"]), dict(stored["access"])
        except (LookupError, TypeError, ValueError):
            return None

    def tasks(self) -> LeaseTasks:
        """The first release did not store them, so assume the ids of a `TpuTest`."""
        stored = self.get("plan")
        try:
            return LeaseTasks.model_validate_json(stored["tasks"])
        except (LookupError, TypeError, ValueError):
            return LeaseTasks(
                delete=self.sibling("delete").task_id, report=self.sibling("report").task_id
            )

    def sibling(self, name: str) -> "TaskXComs":
        """The XComs of another task of the same group."""
        group, dot, _ = self.task_id.rpartition(".")
        return self.of_task(group + dot + name)

    def of_task(self, task_id: str) -> "TaskXComs":
        return replace(self, task_id=task_id)

    def read(self, plan: Plan) -> Journal | None:
        stored = self.get(_journal_key(plan))
        try:
            return Journal.model_validate_json(stored) if stored else None
        except ValueError:
            return None

    def for_release(self, now: float) -> tuple[Plan, Journal, dict[str, Any]] | None:
        """Like `plan` and `read`. If the journal is lost, the TPU is looked for in every place."""
        if (stored := self.plan()) is None:
            return None
        plan, access = stored
        lost = Ended(
            at=now, outcome=Outcome.ERROR, message="the test's saved state was lost or damaged"
        )
        journal = self.read(plan) or Journal(events=(lost,))
        if not Progress(journal, plan).is_whole:
            plan = plan.model_copy(update={"rerun": True})
        return plan, journal, access

    def write(self, plan: Plan, journal: Journal) -> None:
        self.set(_journal_key(plan), journal.model_dump_json())

    def marked(self) -> str | None:
        """The state that the whole run was marked with since the plan was made."""
        return self.get(MARKED)  # type: ignore[no-any-return]

    def get(self, key: str) -> Any:
        return XCom.get_one(key=key, **vars(self))

    def set(self, key: str, value: Any) -> None:
        XCom.set(key, value, **vars(self))


def _journal_key(plan: Plan) -> str:
    """A task of an older generation that is still running cannot overwrite the new journal."""
    return f"{JOURNAL_PREFIX}{plan.generation}"
