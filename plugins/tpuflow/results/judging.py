"""Turning a passed job's numbers into verdicts, and those into the test's outcome."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from tpuflow.core.findings import Finding
from tpuflow.core.metrics import Metric
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import MetricResult, Result, Verdict, format_number
from tpuflow.core.rules import gates, missing_evidence, rule_for, within_bounds
from tpuflow.results.detector import Detector, Judgement
from tpuflow.store.history import Past

REASON_LINES = 10
ABSENT = "(none)"

#: Gives the versions of an earlier run, by its id.
VersionsOf = Callable[[str], Mapping[str, str]]


def judge(
    result: Result,
    declared: Mapping[str, Metric],
    pasts: Sequence[Past] | None = None,
    versions_of: VersionsOf = lambda _: {},
) -> Result:
    """Judge a result. Without `pasts`, only what needs no history is checked."""
    if result.outcome is not Outcome.PASSED:
        return result
    if missing := missing_evidence(result.metrics, declared):
        return _with_outcome(result, Outcome.FAILED, missing)
    versions_of = cache(versions_of)
    metrics = tuple(
        _judge_metric(result, metric, declared, pasts[index] if pasts else None, versions_of)
        for index, metric in enumerate(result.metrics)
    )
    result = result.model_copy(update={"metrics": metrics})
    alerts = [f"{key} {m.message}" for key, m in result.keyed_metrics().items() if m.alerts]
    return _with_outcome(result, Outcome.REGRESSED, alerts) if alerts else result


def _with_outcome(result: Result, outcome: Outcome, lines: list[str]) -> Result:
    if len(lines) > REASON_LINES:
        lines = [*lines[:REASON_LINES], f"... and {len(lines) - REASON_LINES} more."]
    if result.leaked:  # The reason so far names the TPU.
        lines = [*lines, result.reason]
    return result.model_copy(update={"outcome": outcome, "reason": "\n".join(lines)})


def _judge_metric(
    result: Result,
    metric: MetricResult,
    declared: Mapping[str, Metric],
    past: Past | None,
    versions_of: VersionsOf,
) -> MetricResult:
    rule = rule_for(metric, declared)
    bounded = rule.min is not None or rule.max is not None
    finding = _finding(result, metric)
    metric = metric.model_copy(update={"gates": gates(metric, declared), "finding": finding})
    ends_badly = metric.final is not None and not within_bounds(metric.final, rule)
    out_of_bounds = ends_badly or not within_bounds(metric.value, rule)
    can_compare = past is not None or not rule.better or out_of_bounds
    if not (can_compare and (rule.better or bounded)):
        return metric
    past = past or Past()
    judgement = replayed(past, rule).judge(metric.value, finding)
    if ends_badly and judgement.verdict is not Verdict.REGRESSED:
        judgement = judgement._replace(verdict=Verdict.REGRESSED, since=None)
    update = {"verdict": judgement.verdict, **_band(judgement)}
    update["out_of_bounds"] = out_of_bounds
    if (since := judgement.since) is not None:
        tonight = since == len(past.values)
        update["since"] = result.night if tonight else past.positions[since].night
        if since > 0:
            after = result.versions if tonight else versions_of(past.positions[since].run_id)
            before = versions_of(past.positions[since - 1].run_id)
            update["changed_versions"] = changed_versions(before, after)
    judged = metric.model_copy(update=update)
    return judged.model_copy(update={"message": _explain(judged, rule)})


def _finding(result: Result, metric: MetricResult) -> Finding | None:
    """Runs that were cut short settle nothing, so that the next night tries again."""
    confirmation = result.confirmation
    if not (confirmation and (found := confirmation.metrics.get(metric.label))):
        return None
    return None if confirmation.cut_short and found.finding is Finding.UNDECIDED else found.finding


def replayed(past: Past, rule: Metric) -> Detector:
    """History is judged afresh each time, so backfills and reruns fall into place."""
    detector, done = Detector(rule), 0
    for acceptance in past.acceptances:
        moment = (acceptance.night, acceptance.started_at)
        until = bisect_right(past.positions, moment, key=lambda position: position[:2])
        detector.recall(past.values[done:until], past.findings)
        detector.accept(acceptance.level)
        done = until
    detector.recall(past.values[done:], past.findings)
    return detector


def _band(judgement: Judgement) -> dict[str, object]:
    level, tolerance = judgement.baseline, judgement.tolerance
    if level is None or tolerance is None:
        return {}
    return {"baseline": level, "low": level - tolerance, "high": level + tolerance}


def changed_versions(
    before: Mapping[str, str], after: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    return {
        name: (before.get(name, ABSENT), after.get(name, ABSENT))
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    }


def _breaches(value: float, rule: Metric) -> list[str]:
    if rule.min is not None and value < rule.min:
        return [f"below the minimum of {format_number(rule.min)}"]
    if rule.max is not None and value > rule.max:
        return [f"above the maximum of {format_number(rule.max)}"]
    return []


def _explain(metric: MetricResult, rule: Metric) -> str:
    if metric.verdict not in (Verdict.REGRESSED, Verdict.IMPROVED):
        return ""
    parts = [f"is {metric.amount}{metric.basis}", *_breaches(metric.value, rule)]
    if metric.baseline is not None:
        shift = metric.value - metric.baseline
        size = f"{shift / abs(metric.baseline):+.1%}" if metric.baseline else f"{shift:+.5g}"
        parts.append(f"{size} from the baseline of {format_number(metric.baseline)}")
    if metric.since:
        parts.append(f"since {metric.since}")
    if metric.finding is Finding.ENVIRONMENT:
        parts.append("with the last good build as slow, so something around it has changed")
    if metric.finding is Finding.NOISE:
        parts.append("on each night's first run, though not when it is repeated")
    if metric.final is not None and within_bounds(metric.value, rule):
        ending = f"but its last values have a median of {format_number(metric.final)}"
        parts += [f"{ending}, {breach}" for breach in _breaches(metric.final, rule)]
    changes = [f"{name} {old} -> {new}" for name, (old, new) in metric.changed_versions.items()]
    return ", ".join(parts) + "." + (f" Changed then: {'; '.join(changes)}." if changes else "")
