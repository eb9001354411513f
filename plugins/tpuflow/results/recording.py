"""The end of every test: build its result, judge it and store it."""

import logging
import time
from collections.abc import Container
from functools import cache

from tpuflow.core.experiments import InTurn
from tpuflow.core.journal import Journal
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.result import Result
from tpuflow.core.rules import rule_for
from tpuflow.results.building import build_result
from tpuflow.results.case_history import CASE_NIGHTS, with_case_history
from tpuflow.results.experiments import pending_results
from tpuflow.results.judging import is_judged, judge, with_streak
from tpuflow.results.replaying import Replay, replayed_with_checkpoint, rule_key
from tpuflow.results.search_usage import record_search
from tpuflow.results.spool import PendingResult, Spool
from tpuflow.settings import Settings
from tpuflow.store.checkpoints import Checkpoint
from tpuflow.store.database import Store, StoreDown
from tpuflow.store.runs import CONCLUSIVE

log = logging.getLogger(__name__)


def record_result(
    settings: Settings, plan: Plan, journal: Journal, *, link: str | None = None
) -> Result:
    """Like `record_results`, for a lease that has one test."""
    [result] = record_results(settings, plan, journal, link=link)
    return result


def record_results(
    settings: Settings,
    plan: Plan,
    journal: Journal,
    *,
    link: str | None = None,
    only: Container[str] | None = None,
) -> list[Result]:
    """Judge and store a lease's tests. Repeatable. If the store is down, `stored` is False."""
    record_search(settings, plan, journal)
    entries = _pending(settings, plan, journal, link)
    return [_record(settings, each) for each in entries if only is None or each.owner.test in only]


def _pending(
    settings: Settings, plan: Plan, journal: Journal, link: str | None
) -> list[PendingResult]:
    """A comparison or a bisection has no place in the history."""
    if plan.experiment is None:
        result = build_result(settings, plan, journal, link, time.time())
        declared = plan.metrics
        return [PendingResult(result=result, owner=plan.owner, declared=declared, journal=journal)]
    if isinstance(plan.experiment.strategy, InTurn):
        return list(pending_results(settings, plan, journal, link, time.time()))
    return []


def _record(settings: Settings, entry: PendingResult) -> Result:
    try:
        return judge_and_save(open_store(settings), entry)
    except StoreDown as error:
        unstored = judge(entry.result, entry.declared).model_copy(update={"stored": False})
        spool = Spool(settings)
        try:
            spool.add(entry)
        except OSError as failure:  # A full disk stops SQLite and the spool alike.
            lost = f"The result cannot be saved in {spool.folder} either: {failure.strerror}."
            log.warning("%s %s", error, lost)
            warning = f"{lost} This is the only copy."
            return unstored.model_copy(update={"warnings": (*unstored.warnings, warning)})
        log.warning("%s The result is saved in %s until the store is back.", error, spool.folder)
        return unstored


def open_store(settings: Settings) -> Store:
    """Open the store, and first give it the results that have waited for it."""
    store = Store.open(settings)

    def take(entry: PendingResult) -> bool:
        try:
            judge_and_save(store, entry)
        except Exception as error:  # Drivers refuse a value with errors of their own.
            Store.open(settings)  # If this works, the entry is at fault, and must not block others.
            log.warning(
                "The store refused the result %s, which was saved while it was down. %s",
                entry.result.id,
                error,
            )
            return False
        return True

    Spool(settings).drain(take)
    return store


def judge_and_save(store: Store, entry: PendingResult) -> Result:
    with store.connected() as connected:
        result, checkpoints = _judged(connected, entry)
        connected.runs.save(result, entry.owner, entry.journal, checkpoints)
        return result.model_copy(update={"bisection": connected.bisections.of(result)})


def judge_against_history(store: Store, entry: PendingResult) -> Result:
    """Judge a result against the runs before it, and store nothing."""
    with store.connected() as connected:
        return _judged(connected, entry)[0]


def _judged(store: Store, entry: PendingResult) -> tuple[Result, list[Checkpoint]]:
    @cache
    def versions_of(run_id: str) -> dict[str, str]:
        earlier = store.runs.get(run_id)
        return earlier.versions if earlier else {}

    replays = _replays(store, entry)
    result = judge(entry.result, entry.declared, [replay for replay, _ in replays], versions_of)
    if result.cases:
        result = with_case_history(result, store.runs.earlier(result, entry.owner, CASE_NIGHTS))
    if result.outcome in CONCLUSIVE and result.outcome is not Outcome.PASSED:
        result = with_streak(result, store.runs.previous(result, entry.owner))
    return result, [checkpoint for _, checkpoint in replays if checkpoint]


def _replays(store: Store, entry: PendingResult) -> list[tuple[Replay, Checkpoint | None]]:
    result = entry.result
    if result.outcome is not Outcome.PASSED or not result.metrics:
        return []
    rules = [rule_for(metric, entry.declared) for metric in result.metrics]
    keys = [rule_key(rule) if is_judged(rule) else None for rule in rules]
    pasts = store.history.before(result, entry.owner, keys)
    return [
        replayed_with_checkpoint(past, rule, result.night)
        for past, rule in zip(pasts, rules, strict=True)
    ]
