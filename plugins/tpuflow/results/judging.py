"""Turning a passed job's numbers into verdicts, and those into the test's outcome."""

from collections.abc import Callable, Mapping, Sequence

from tpuflow.core.findings import Finding
from tpuflow.core.metrics import Metric
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import MetricResult, Result, Verdict, format_number
from tpuflow.core.rules import gates, missing_evidence, rule_for, within_bounds
from tpuflow.results.detector import Judgement
from tpuflow.results.replaying import Replay

REASON_LINES = 10
ABSENT = "(none)"

#: Gives the versions of an earlier run, by its id.
VersionsOf = Callable[[str], Mapping[str, str]]


def judge(
    result: Result,
    declared: Mapping[str, Metric],
    replays: Sequence[Replay] | None = None,
    versions_of: VersionsOf = lambda _: {},
) -> Result:
    """Judge a result. Without a replay for each metric, only what needs no history is checked."""
    if result.outcome is not Outcome.PASSED:
        return result
    if missing := missing_evidence(result.metrics, declared):
        return _with_outcome(result, Outcome.FAILED, missing)
    metrics = tuple(
        _judge_metric(result, metric, declared, replays[index] if replays else None, versions_of)
        for index, metric in enumerate(result.metrics)
    )
    result = result.model_copy(update={"metrics": metrics})
    keyed = result.keyed_metrics() if any(metric.alerts for metric in metrics) else {}
    alerts = [f"{key} {metric.message}" for key, metric in keyed.items() if metric.alerts]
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
    replay: Replay | None,
    versions_of: VersionsOf,
) -> MetricResult:
    rule = replay.detector.rule if replay else rule_for(metric, declared)
    finding = _finding(result, metric)
    update: dict[str, object] = {"gates": gates(metric, declared), "finding": finding}
    ends_badly = metric.final is not None and not within_bounds(metric.final, rule)
    out_of_bounds = ends_badly or not within_bounds(metric.value, rule)
    can_compare = replay is not None or not rule.better or out_of_bounds
    if not (can_compare and is_judged(rule)):
        return metric.model_copy(update=update)
    replay = replay or Replay(rule)
    judgement = replay.detector.preview(metric.value, finding)
    if ends_badly and judgement.verdict is not Verdict.REGRESSED:
        judgement = judgement._replace(verdict=Verdict.REGRESSED, since=None)
    update |= {"verdict": judgement.verdict, "out_of_bounds": out_of_bounds, "message": ""}
    update |= _band(judgement)
    if judgement.since is not None:
        update |= _beginning(result, replay, judgement.since, versions_of)
    judged = metric.model_copy(update=update)
    message = _explain(judged, rule)
    return judged.model_copy(update={"message": message}) if message else judged


def is_judged(rule: Metric) -> bool:
    return bool(rule.better) or rule.min is not None or rule.max is not None


def _beginning(
    result: Result, replay: Replay, since: int, versions_of: VersionsOf
) -> dict[str, object]:
    """The first night of a change, and which versions changed then."""
    first = None if since == replay.detector.count else replay.position(since)
    found: dict[str, object] = {"since": first.night if first else result.night}
    if since > 0:
        before = versions_of(replay.position(since - 1).run_id)
        after = versions_of(first.run_id) if first else result.versions
        found["changed_versions"] = changed_versions(before, after)
    return found


def with_streak(result: Result, previous: Result | None) -> Result:
    """Say since when it is known, if the run before it went wrong in the same way."""
    if any(case.is_new for case in result.cases):
        return result
    if previous and previous.outcome is result.outcome and _alerts(result) <= _alerts(previous):
        return result.model_copy(update={"known_since": previous.known_since or previous.night})
    return result


def _alerts(result: Result) -> set[str]:
    return {metric.label for metric in result.metrics if metric.alerts}


def _finding(result: Result, metric: MetricResult) -> Finding | None:
    """Runs that were cut short settle nothing, so that the next night tries again."""
    confirmation = result.confirmation
    if not (confirmation and (found := confirmation.metrics.get(metric.label))):
        return None
    return None if confirmation.cut_short and found.finding is Finding.UNDECIDED else found.finding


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
        parts.append("but the last good build is as slow, so the environment has changed")
    if metric.finding is Finding.NOISE:
        parts.append("on each night's first run, though not when it is repeated")
    if metric.final is not None and within_bounds(metric.value, rule):
        ending = f"but its last values have a median of {format_number(metric.final)}"
        parts += [f"{ending}, {breach}" for breach in _breaches(metric.final, rule)]
    changes = [f"{name} {old} -> {new}" for name, (old, new) in metric.changed_versions.items()]
    return ", ".join(parts) + "." + (f" Changed then: {'; '.join(changes)}." if changes else "")
