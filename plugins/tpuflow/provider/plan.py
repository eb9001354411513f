"""The first task of a lease."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, ClassVar, NoReturn

from airflow.sdk import Context, TriggerRule, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from tpuflow.core.errors import BadInput, TryAgain
from tpuflow.core.images import ResolvedImage
from tpuflow.core.journal import Ended, Journal
from tpuflow.core.lifecycle import Goal
from tpuflow.core.metrics import Metric
from tpuflow.core.names import Owner
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Limit, Plan
from tpuflow.core.specs import LeaseSpec
from tpuflow.core.tpu import Tpu
from tpuflow.provider.abandoned import with_address
from tpuflow.provider.base import TpuLeaseOperator, TpuPlanBase, bad_input_is_final
from tpuflow.provider.form import as_typed, read_form
from tpuflow.provider.hook import TpuHook
from tpuflow.provider.images import POLLS_BETWEEN_LOOKS, resolve_for_run
from tpuflow.provider.last_good import SuiteFile
from tpuflow.provider.release import release_lost_leases
from tpuflow.provider.replanning import release_if_moved
from tpuflow.provider.report import TpuReportOperator
from tpuflow.provider.step import TpuStepOperator
from tpuflow.provider.upstream import NOT_CHOSEN, check_upstream
from tpuflow.provider.xcoms import LeaseTasks, TaskXComs
from tpuflow.suites import make_lease
from tpuflow.suites.overrides import Overrides, with_overlay
from tpuflow.workloads.spec import TestSpec

TpuLike = Tpu | Mapping[str, Any]
NOT_CHOSEN_REASON = "not chosen for this run"


class TpuPlanOperator(TpuPlanBase):
    """Settles which TPU the following tasks get, and checks settings and secrets.

    It makes no cloud call. It is the lease's one setup task, so clearing any later task clears it
    too, which starts afresh with a new TPU and new budgets.

    :param tpu: The TPU, or several to try in order (templated, when given as a mapping).
    :param metrics: What the job must report, by name.
    :param max_tpus: How many TPUs all runs of this DAG may hold at once.
    :param project_id: For TPUs that name no project (templated).
    :param test: A whole test, in place of `tpu`, `metrics` and the budgets. `TpuTest` passes it.
    :param env: Added to that test's environment (templated).
    :param deferrable: Wait for an image or an earlier task in the triggerer, not in a worker slot.
    :param kwargs: Budgets as in a suite: `timeout`, `setup_timeout`, `queue_timeout`,
        `max_preemptions` and the rest.
    """

    template_fields: Sequence[str] = ("tpu", "env", "project_id", *TpuPlanBase.template_fields)
    template_fields_renderers: ClassVar[dict[str, str]] = {"tpu": "json", "env": "json"}
    #: Set for the tests of a YAML suite.
    suite_file: SuiteFile | None = None
    _was_deferred = False

    def __init__(
        self,
        *,
        tpu: TpuLike | Sequence[TpuLike] | None = None,
        metrics: Mapping[str, Metric | Mapping[str, Any]] | None = None,
        max_tpus: int | None = None,
        project_id: str | None = None,
        test: TestSpec | None = None,
        env: Mapping[str, Any] | None = None,
        deferrable: bool = True,
        **kwargs: Any,
    ) -> None:
        budgets = {name: kwargs.pop(name) for name in LeaseSpec.model_fields if name in kwargs}
        super().__init__(**kwargs)
        self.tpu = tpu
        self.metrics = {name: Metric.model_validate(rule) for name, rule in (metrics or {}).items()}
        self.max_tpus = max_tpus
        self.project_id = project_id
        self.test = test
        self.env = env
        self.deferrable = deferrable
        self.budgets = budgets
        self.is_setup = True
        if test is None and "{{" not in repr(tpu):
            self._spec()  # A mistake shows when the DAG is parsed.

    @property
    def trigger_rule(self) -> TriggerRule:
        """A test that was not chosen must not skip this one, so `execute` decides on skips."""
        return TriggerRule.NONE_FAILED if self._decides_on_skips() else self._trigger_rule

    @trigger_rule.setter
    def trigger_rule(self, rule: TriggerRule) -> None:
        self._trigger_rule = rule

    def _decides_on_skips(self) -> bool:
        """Airflow allows the direct follower of a setup task no other rule than the default."""
        return (
            self._trigger_rule == TriggerRule.ALL_SUCCESS
            and bool(self.upstream_task_ids)
            and not any(task.is_setup for task in self.upstream_list)
            and any(isinstance(t, TpuPlanOperator) for t in self.get_flat_relatives(upstream=True))
        )

    def execute_complete(self, context: Context, event: object = None) -> None:
        self._was_deferred = True
        self.execute(context)

    def execute(self, context: Context) -> None:
        xcoms, hook = TaskXComs.of(context["ti"], self.task_id), self.hook
        with bad_input_is_final():
            hook.check_settings(self.executor or conf.get("core", "executor"))
            if not self._was_deferred:
                release_lost_leases(context, self.say)
            try:
                form = self._form(context)
                if self._decides_on_skips():
                    self._wait_for_upstream(context, hook, xcoms)
                if self.suite_file and not self._was_deferred:
                    self.suite_file.admit(xcoms, [plan.task_id for plan in self.all_plans()])
                if not form.selects(self.test_name):
                    xcoms.set(NOT_CHOSEN, True)
                    self._skip(context, hook, NOT_CHOSEN_REASON)
                plan, journal = self._checked_plan(context, hook, *self._spec_of_run(form, hook))
            except (BadInput, TryAgain) as error:
                self._end_early(context, hook, Outcome.ERROR, str(error))
                raise
        self._start(context, hook, plan, journal)
        self.say(f"{plan.name} will be {', else '.join(map(str, plan.places))}")

    def _wait_for_upstream(self, context: Context, hook: TpuHook, xcoms: TaskXComs) -> None:
        while True:
            upstream = check_upstream(self, xcoms)
            if upstream.failed:
                raise AirflowFailException(f"{upstream.failed}, before this test, has failed.")
            if upstream.skipped:
                self._skip(context, hook, "a task before it was skipped")
            if not upstream.unfinished:
                return
            self._wait(hook, f"{upstream.unfinished} has not finished.")

    def _wait(self, hook: TpuHook, reason: str) -> None:
        self.say(f"Waiting. {reason}")
        self._pause(hook.settings.poll_interval * POLLS_BETWEEN_LOOKS, deferrable=self.deferrable)

    def _skip(self, context: Context, hook: TpuHook, reason: str) -> NoReturn:
        self._end_early(context, hook, Outcome.SKIPPED, reason)
        raise AirflowSkipException(f"This test is skipped: {reason}.")

    def _form(self, context: Context) -> Overrides:
        form = read_form(self.dag, context["params"])
        form.check_tests([plan.test_name for plan in self.all_plans()])
        return form

    def _spec_of_run(self, form: Overrides, hook: TpuHook) -> tuple[LeaseSpec, dict[str, str]]:
        spec, overrides = form.apply(self._spec())
        spec, overlaid = with_overlay(spec, hook.settings.test_overlay)
        return spec, overrides | overlaid

    def _start(self, context: Context, hook: TpuHook, plan: Plan, journal: Journal) -> None:
        xcoms = TaskXComs.of(context["ti"], self.task_id)
        release_if_moved(context, hook, plan, self.say)
        xcoms.start(with_address(plan, xcoms), journal, hook.arguments, self.lease_tasks())

    def lease_tasks(self) -> LeaseTasks:
        tasks = self._own_tasks()
        own = {task.task_id for task in tasks if task.acts}
        deletes = [task for task in tasks if task.acts and task.goal is Goal.RELEASED]
        reports = [task for task in tasks if isinstance(task, TpuReportOperator)]
        before = deletes[0].get_flat_relatives(upstream=True) if deletes else []
        return LeaseTasks(
            delete=deletes[0].task_id if deletes else None,
            report=reports[0].task_id if reports else None,
            own=tuple(sorted(own)),
            others=tuple(sorted({task.task_id for task in before} - own - {self.task_id})),
        )

    def _own_tasks(self) -> list[TpuLeaseOperator]:
        followers = self.get_flat_relatives(upstream=False)
        tasks = [task for task in followers if isinstance(task, TpuLeaseOperator)]
        return [task for task in tasks if task.plan_task_id == self.task_id]

    def _spec(self) -> LeaseSpec:
        if self.test is None:
            return make_lease({"tpu": self.tpu, **self.budgets})
        rendered = {name: str(value) for name, value in (self.env or {}).items()}
        return self.test.model_copy(update={"env": {**self.test.env, **rendered}})

    def _checked_plan(
        self, context: Context, hook: TpuHook, spec: LeaseSpec, overrides: dict[str, str]
    ) -> tuple[Plan, Journal]:
        from tpuflow.engine.planning import check_steps

        _ = hook.credentials
        if sum(plan.test_name == self.test_name for plan in self.all_plans()) > 1:
            raise BadInput(f"Two tests of this DAG are called {self.test_name!r}. Rename one.")
        if self.metrics and not self.lease_tasks().report:
            raise BadInput(f"{self.task_id} has `metrics`, so a TpuReportOperator must judge them.")
        tasks = self._acting_tasks()
        with_steps = [task for task in tasks if isinstance(task, TpuStepOperator) and task.command]
        steps = [task.step(with_env=False) for task in with_steps]
        plan, journal = self._plan(
            context,
            hook,
            spec,
            image=self._image(context, hook, spec),
            overrides=overrides,
            awaited_steps=tuple(step.name for step in steps),
            **({"metrics": self.metrics} if self.test is None else {}),
        )
        check_steps([*journal.steps, *steps], hook.reveal)
        for task in with_steps:
            task.check_timeout(plan)
        return plan, journal

    def _image(self, context: Context, hook: TpuHook, spec: LeaseSpec) -> ResolvedImage | None:
        """Return the run's build of the test's image, waiting for it if need be."""
        from tpuflow.engine.images import NoImage, NotYet

        if not (isinstance(spec, TestSpec) and (image := spec.container)):
            return None
        night = self.night(context)
        while isinstance(found := resolve_for_run(image, night, context, hook), NotYet):
            self._wait(hook, found.reason)
        if isinstance(found, NoImage):
            outcome, stale = (Outcome.SKIPPED, False) if found.skip else (Outcome.ERROR, True)
            self._end_early(context, hook, outcome, found.reason, stale=stale)
            raise (AirflowSkipException if found.skip else AirflowFailException)(found.reason)
        self.say(f"Testing {found.versions['image']}, which is {found.digest}")
        return found

    def _acting_tasks(self) -> list[TpuLeaseOperator]:
        """Return the lease's tasks, having checked that only one can act at a time."""
        tasks = [task for task in self._own_tasks() if task.acts]
        later = {task.task_id: task.get_flat_relative_ids() for task in tasks}
        for one, other in combinations(sorted(later), 2):
            if one not in later[other] and other not in later[one]:
                raise BadInput(f"{one} and {other} act on one TPU, so one must follow the other.")
        return tasks

    def _plan(
        self, context: Context, hook: TpuHook, spec: LeaseSpec, **more: Any
    ) -> tuple[Plan, Journal]:
        from tpuflow.engine.planning import plan_lease

        ti = context["ti"]
        mapped = "" if ti.map_index in (None, -1) else f"-{ti.map_index}"
        deployment, _ = hook.settings.identity()
        owner = Owner(
            deployment=deployment, dag=self.dag_id, run=ti.run_id, test=self.test_name + mapped
        )
        limit = Limit.of_suite(self.dag_id, self.max_tpus)
        project = self.project_id or hook.project
        more = {"rerun": ti.try_number > 1, "limit": limit, **more}
        return plan_lease(spec, owner, project, self.night(context), **more)

    def _bare_plan(self, context: Context, hook: TpuHook, **more: Any) -> tuple[Plan, Journal]:
        """A plan with no job: enough to find a TPU and to file a result."""
        # An earlier generation's TPU is where this run's params put it.
        try:
            spec, overrides = self._spec_of_run(self._form(context), hook)
        except BadInput:
            spec, overrides = self._spec(), as_typed(self.dag, context["params"])
        quarantined = isinstance(spec, TestSpec) and spec.quarantined
        more = {"quarantined": quarantined, "overrides": overrides, **more}
        return self._plan(context, hook, LeaseSpec(tpu=spec.tpu), **more)

    def _end_early(
        self, context: Context, hook: TpuHook, outcome: Outcome, reason: str, **more: Any
    ) -> None:
        """Leave a lease that has ended, so that the report can say why."""
        plan, journal = self._bare_plan(context, hook, **more)
        self._start(context, hook, plan, _ended(journal, outcome, reason))

    def plan_for_cleanup(self, context: Context) -> tuple[Plan, Journal]:
        self.render_template_fields(context)
        plan, journal = self._bare_plan(context, self.hook, rerun=True)
        with suppress(BadInput):
            if not self._form(context).selects(self.test_name):
                journal = _ended(journal, Outcome.SKIPPED, NOT_CHOSEN_REASON)
        return plan, journal


def _ended(journal: Journal, outcome: Outcome, reason: str) -> Journal:
    return journal.with_event(Ended(at=journal.events[0].at, outcome=outcome, message=reason))
