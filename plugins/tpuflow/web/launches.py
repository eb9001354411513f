"""Reruns and bisections: the runs that the page starts in Airflow, each at most once."""

import time
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal

from tpuflow.core.errors import BadInput
from tpuflow.core.findings import Finding
from tpuflow.core.names import group_id_of
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result
from tpuflow.provider.auto_bisect import BISECT_DAG
from tpuflow.results.baselines import build_of
from tpuflow.store.actions import Action
from tpuflow.store.database import Store
from tpuflow.store.runs import MEASURED, Selection
from tpuflow.web import dag_runs
from tpuflow.web.dag_runs import DagState, RunState

Kind = Literal["rerun", "bisect"]
_STATES = {"success": "has ended", "failed": "has failed"}


class AlreadyStarted(BadInput):
    def __init__(self, run: RunState) -> None:
        who = f"by {run.user}" if run.user else "automatically"
        super().__init__(f"It was started {who}, and {_STATES.get(run.state, f'is {run.state}')}.")
        self.run = run


@dataclass(frozen=True)
class Launch:
    dag: str
    #: Derived from `about`, so that Airflow refuses a second run.
    run_id: str
    conf: dict[str, Any]
    about: Result


def start(store: Store, kind: Kind, result: Result, user: str) -> None:
    """Raises `BadInput` with the reason if it cannot be done. A second call does nothing."""
    try:
        launch = prepare(store, kind, result)
    except AlreadyStarted:
        return
    what = "Rerun" if kind == "rerun" else "Bisection"
    note = f"{what} of the night of {launch.about.night}, started from the TPU results page."
    if dag_runs.trigger(launch.dag, launch.run_id, launch.conf, user=user, note=note):
        about = (launch.about.id, result.dag, result.test)
        store.actions.record(Action(kind, *about, launch.run_id, user, time.time()))


def prepare(store: Store, kind: Kind, result: Result) -> Launch:
    """Raises `AlreadyStarted`, or `BadInput` with the reason why it cannot be done."""
    return _rerun(result) if kind == "rerun" else _bisection(store, result)


def _rerun(result: Result) -> Launch:
    run_id, conf = f"rerun__{result.night}_{result.id}", {"tests": [result.test]}
    for run in dag_runs.find_runs(result.dag, [run_id]):
        # One at a time, even if the test has had another result since that one began.
        is_rerun_under_way = run.id.startswith("rerun__") and run.conf == conf
        if run.id == run_id or is_rerun_under_way:
            raise AlreadyStarted(run)
    dag = _dag_with_test(result)
    if dag.offered_tests is None:
        raise BadInput(f"{result.dag} cannot run one test alone. Give it `params=tpu_form()`.")
    _check_startable(result.dag, dag)
    return Launch(result.dag, run_id, conf, result)


def _bisection(store: Store, result: Result) -> Launch:
    """It is about the newest of the result's regressions, whichever night of it this is."""
    nights = _nights_of_regression(store, result)
    conf = {"suite": result.dag, "test": result.test, "result": result.id}
    # As `bisect: true` names them, so the page and the night's report start one between them.
    run_ids = [f"regression__{each.night}_{each.id}" for each in nights]
    for run in dag_runs.find_runs(BISECT_DAG, run_ids):
        is_same_test = (run.conf.get("suite"), run.conf.get("test")) == (result.dag, result.test)
        if run.id in run_ids or (is_same_test and not run.conf.get("good")):
            raise AlreadyStarted(run)
    _check_worth_a_search(store, result)
    _check_builds(store, nights[0])
    _dag_with_test(result)
    if not (searches := dag_runs.find_dag(BISECT_DAG)):
        raise BadInput(f"Airflow has no DAG {BISECT_DAG}. `tpuflow.bisect_dag()` makes it.")
    _check_startable(BISECT_DAG, searches)
    return Launch(BISECT_DAG, run_ids[0], conf, nights[0])


def _newest_regression(result: Result) -> Result:
    """The result with only the metrics that regressed last."""
    if not (alerts := [metric for metric in result.metrics if metric.alerts]):
        raise BadInput(f"{result.test} has no regression on {result.night}.")
    since = max(metric.since or result.night for metric in alerts)
    newest = tuple(metric for metric in alerts if (metric.since or result.night) == since)
    return result.model_copy(update={"metrics": newest})


def _nights_of_regression(store: Store, result: Result) -> list[Result]:
    """Oldest first."""
    since = _newest_regression(result).regressed_since
    later = store.runs.find(Selection([result.dag], result.test, first_night=since, counted=True))
    nights = [
        each
        for each in later
        if each.outcome is Outcome.REGRESSED
        and any(m.alerts and (m.since or each.night) == since for m in each.metrics)
    ]
    if result.id not in {each.id for each in nights}:
        raise BadInput("This run is not part of the test's history.")
    return nights[::-1]


def _check_worth_a_search(store: Store, result: Result) -> None:
    regression = _newest_regression(result)
    if (known := store.bisections.of(regression)) and known.culprit:
        raise BadInput("The culprit has been found.")
    if {metric.finding for metric in regression.metrics} == {Finding.ENVIRONMENT}:
        raise BadInput("The last good build is as slow, so no build is to blame.")


def _check_builds(store: Store, first: Result) -> None:
    good = first.confirmation.base if first.confirmation else None
    if not good:
        since = _newest_regression(first).regressed_since or first.night
        history = Selection([first.dag], first.test, counted=True)
        earlier = store.runs.find(replace(history, last_night=since - timedelta(days=1)), 100)
        good = next((build_of(each) for each in earlier if each.outcome in MEASURED), None)
    bad = build_of(first)
    if not (good and good.is_known and bad and bad.is_known):
        raise BadInput("There are no builds to search: these results name no commit or image.")
    if good.identity == bad.identity:
        raise BadInput("There are no builds to search: the last good night ran the same one.")


def _dag_with_test(result: Result) -> DagState:
    if not (dag := dag_runs.find_dag(result.dag)):
        raise BadInput(
            f"Airflow has no DAG {result.dag}: these results were imported, came from a terminal, "
            "or belong to a DAG that was removed."
        )
    paths = {group_id_of(task_id.removesuffix(".plan")) for task_id in dag.task_ids}
    if result.test not in (dag.offered_tests or ()) and group_id_of(result.test) not in paths:
        raise BadInput(f"{result.dag} no longer has this test.")
    return dag


def _check_startable(name: str, dag: DagState) -> None:
    if dag.has_import_errors:
        raise BadInput(f"The file of {name} has an import error.")
    if not dag.allows_manual_runs:
        raise BadInput(f"{name} allows no manual runs.")
    if dag.is_paused:
        raise BadInput(f"{name} is paused, so the run would not begin. Unpause it first.")
