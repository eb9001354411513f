"""The search for the build that made a test slower, or made it fail."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

from tpuflow.core.builds import Build
from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.experiments import BISECT_RUNS, FEWEST_BISECT_RUNS, Bisect
from tpuflow.core.findings import Bisection, Finding
from tpuflow.core.journal import Journal
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.core.result import Result
from tpuflow.core.rules import rule_for
from tpuflow.core.strategies import bisect
from tpuflow.results.baselines import build_of, noise_before
from tpuflow.results.recording import open_store
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.store.runs import MEASURED, Selection
from tpuflow.tools.builds import BuildResolver
from tpuflow.tools.experiments.costs import Budget
from tpuflow.tools.experiments.planner import Planner, Request
from tpuflow.tools.experiments.searching import caveats, plan_search
from tpuflow.workloads import Job
from tpuflow.workloads.spec import TestSpec


@dataclass(frozen=True)
class Question:
    """With neither `good` nor `bad`, it is about a regression in the test's history."""

    dag: str
    #: What the test's results are filed under.
    name: str
    test: TestSpec
    good: str | None = None
    bad: str | None = None
    metric: str | None = None
    #: A result of that regression, by id. Default: the test's latest.
    result: str | None = None
    #: The test was changed for this search, so what it finds says nothing of the nightly's.
    is_changed: bool = False


def wants_bisection(test: TestSpec, result: Result) -> bool:
    is_confirmed = result.confirmation and result.confirmation.finding is Finding.BUILD
    is_regressed = result.outcome is Outcome.REGRESSED and result.stored
    return bool(test.bisect and is_confirmed and is_regressed and not result.overrides)


def is_another_job(test: TestSpec, written: TestSpec) -> bool:
    return test.model_copy(update={"tpu": written.tpu}) != written


def budget_of(test: TestSpec) -> Budget:
    return Budget(runs=None if isinstance(test.bisect, bool) else test.bisect)


def plan_bisection(
    planner: Planner, resolver: BuildResolver, question: Question, budget: Budget
) -> tuple[Plan, Journal]:
    test, store = question.test, open_store(planner.settings)
    runs = budget.most_runs(FEWEST_BISECT_RUNS, budget_of(test).runs or BISECT_RUNS)
    if not (test.source or test.container):
        raise BadInput(f"The test {test.name!r} has no `source` and no image, so it has no builds.")
    latest, since = _latest(store, question), None
    if latest and test.needs:  # They are not run, so it reads what they left on that night.
        planner = replace(planner, earlier_suite_run_id=latest.suite_run_id)
    metrics: tuple[str, ...] = ()
    if question.good is None and question.bad is None:
        good, bad, since, metrics = _open_regression(store, question, latest)
    elif question.good is None:
        raise BadInput("Name the good build too, or neither to take the test's open regression.")
    else:
        good, bad = (resolver.named(test, text) for text in (question.good, question.bad))
    builds = resolver.between(test, good, bad)
    job = planner.check(request := Request(question.name, test, builds[-1]))
    planner.check(replace(request, build=builds[0]))
    strategy = Bisect(
        builds=builds,
        runs=runs,
        metrics=(_known_metric(question.metric, job),) if question.metric else metrics,
        noise=_noise(store, planner, latest, job) if latest and not question.is_changed else {},
        dag=question.dag,
        since=None if question.is_changed else since,
    )
    suspects = f"{len(builds) - 1} {'build' if len(builds) == 2 else 'builds'}"
    planner.log(f"Searching the {suspects} after {builds[0].label}, up to {builds[-1].label}.")
    return plan_search(planner, test, strategy, [request.planned(job)], budget)


def _latest(store: Store, question: Question) -> Result | None:
    if question.result:
        found = store.runs.get(question.result)
        if not (found and (found.dag, found.test) == (question.dag, question.name)):
            raise BadInput(f"{question.name!r} has no result {question.result[:80]!r}.")
        return found
    return _last_measured(store, Selection([question.dag], question.name, counted=True))


def _last_measured(store: Store, selection: Selection) -> Result | None:
    return next((each for each in store.runs.find(selection) if each.outcome in MEASURED), None)


def _open_regression(
    store: Store, question: Question, latest: Result | None
) -> tuple[Build, Build, date, tuple[str, ...]]:
    """Its good and its bad build, its first night, and its metrics. The newest, if several."""
    alerts = {key: m for key, m in latest.keyed_metrics().items() if m.alerts} if latest else {}
    if not (latest and alerts):
        raise BadInput(f"{question.name!r} has no open regression. Name a good and a bad build.")
    since = max(metric.since or latest.night for metric in alerts.values())
    keys = tuple(key for key, metric in alerts.items() if (metric.since or latest.night) == since)
    history = Selection([question.dag], question.name, counted=True)
    nights = store.runs.find(replace(history, first_night=since, last_night=latest.night))
    regressed = [each for each in (latest, *nights) if each.outcome is Outcome.REGRESSED]
    first = min(regressed, key=lambda each: each.night)
    good = first.confirmation.base if first.confirmation else None
    if not good:
        before = _last_measured(store, replace(history, last_night=since - timedelta(days=1)))
        good = build_of(before) if before else None
    if not (good and (bad := build_of(first))):
        raise BadInput(f"The results around {since} name no builds. Name a good and a bad build.")
    return good, bad, since, keys


def _known_metric(wanted: str, job: Job) -> str:
    """What another tool's report holds is not known until it has run."""
    name = wanted.partition("[")[0]
    known = [each for each, rule in job.metrics.items() if rule.better]
    if name not in known and not any(step.reports for step in job.steps):
        raise BadInput(f"The test has no metric {name!r} with `better` set.{nearest(name, known)}")
    return wanted


def _noise(store: Store, planner: Planner, latest: Result, job: Job) -> dict[str, float]:
    pasts = store.history.before(latest, planner.owner)
    keys = {metric.label: key for key, metric in latest.keyed_metrics().items()}
    return {
        keys[metric.label]: noise
        for metric, past in zip(latest.metrics, pasts, strict=True)
        if (noise := noise_before(past, rule_for(metric, job.metrics))) is not None
    }


def bisection_of(plan: Plan, journal: Journal) -> Bisection:
    experiment, progress = plan.experiment, Progress(journal, plan)
    assert experiment
    assert isinstance(experiment.strategy, Bisect)
    found = bisect.conclude(experiment.strategy, experiment.tests[0], progress.results)
    return found.model_copy(update={"message": found.message + caveats(plan, progress)})


def store_bisection(settings: Settings, plan: Plan, found: Bisection) -> None:
    """With the regression that it was about, if any. Raises `StoreDown`."""
    assert plan.experiment
    strategy, name = plan.experiment.strategy, plan.experiment.tests[0].name
    if isinstance(strategy, Bisect) and strategy.since and found.runs:
        open_store(settings).bisections.save(strategy.dag, name, strategy.since, found)
