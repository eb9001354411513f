"""Two builds, or two settings, in pairs until every metric is clear."""

from collections.abc import Sequence

from tpuflow.core.experiments import FEWEST_COMPARE_RUNS, LEAST_CHANGE, Compare, PlannedTest
from tpuflow.core.findings import Change, Comparing, Comparison, MetricComparison
from tpuflow.core.outcomes import Outcome
from tpuflow.core.rules import can_regress, gates, is_in_bounds, rule_for
from tpuflow.core.strategies.pairs import Choice, Pair, Pairing, change_between, first_line
from tpuflow.core.trials import TrialResult

BASE, HEAD = 0, 1
SIDES = ("the base", "the head")
FEWEST_PAIRS = FEWEST_COMPARE_RUNS // 2
#: The gravest first.
VERDICTS: tuple[Comparing, ...] = ("regressed", "inconclusive", "improved", "same")


def next_trial(
    plan: Compare, tests: Sequence[PlannedTest], trials: Sequence[TrialResult], tpu: int
) -> Choice | None:
    pairing = _pairing(trials)
    if len(trials) + (1 if pairing.is_half_done(tpu) else 2) > plan.runs or _fault(tests, trials):
        return None
    verdicts = [metric.verdict for metric in _metrics(plan, tests, pairing.pairs).values()]
    if pairing.pairs and "inconclusive" not in verdicts:
        return None
    side = HEAD if pairing.head_is_next(tpu) else BASE
    label = describe_side(tests[side])
    return Choice(side, tests[side].build, f"pair {len(pairing.pairs) + 1}: {SIDES[side]}, {label}")


def conclude(
    plan: Compare, tests: Sequence[PlannedTest], trials: Sequence[TrialResult]
) -> Comparison:
    pairs = _pairing(trials).pairs
    metrics = _metrics(plan, tests, pairs)
    verdict, message = _fault(tests, trials) or _verdict(metrics, len(pairs))
    if verdict in ("same", "improved") and (lost := _lost_metrics(tests[BASE], pairs)):
        verdict, message = "inconclusive", f"The head does not report {', '.join(lost)}."
    return Comparison(
        verdict=verdict,
        runs=len(trials),
        metrics=metrics,
        base=describe_side(tests[BASE]),
        head=describe_side(tests[HEAD]),
        message=message,
    )


def describe_side(test: PlannedTest) -> str:
    settings = ", ".join(f"{field}={value}" for field, value in test.overrides.items())
    return " with ".join(filter(None, (test.build.label, settings))) or "the test as it is"


def _pairing(trials: Sequence[TrialResult]) -> Pairing:
    return Pairing([trial for trial in trials if trial.passed], lambda trial: trial.test == HEAD)


def _fault(
    tests: Sequence[PlannedTest], trials: Sequence[TrialResult]
) -> tuple[Comparing, str] | None:
    """A run that fails ends it. The base runs first, so the head's failure is its own."""
    for trial in trials:
        if not trial.passed:
            is_broken = trial.test == HEAD and trial.outcome is not Outcome.ERROR
            message = f"A run of {SIDES[trial.test]} did not pass: {first_line(trial)}."
            return "regressed" if is_broken else "inconclusive", message
    past = [_past_bounds(tests[side], [t for t in trials if t.test == side]) for side in (0, 1)]
    if new := sorted(past[HEAD] - past[BASE]):
        return "regressed", f"With the head, {new[0]} is past its `min` or `max`."
    return None


def _past_bounds(test: PlannedTest, trials: Sequence[TrialResult]) -> set[str]:
    values = (item for trial in trials for item in trial.metrics.items())
    return {key for key, value in values if not is_in_bounds(value, test.metrics)}


def _metrics(
    plan: Compare, tests: Sequence[PlannedTest], pairs: Sequence[Pair]
) -> dict[str, MetricComparison]:
    declared, found = tests[HEAD].metrics, {}
    for key, value in (pairs[0].head.metrics if pairs else {}).items():
        whole = [pair for pair in pairs if key in pair.base.metrics and key in pair.head.metrics]
        if not (whole and can_regress(value, declared)):
            continue
        bases, heads = ([trial.metrics[key] for trial in side] for side in zip(*whole, strict=True))
        percent = rule_for(value, declared).percent
        threshold = plan.threshold or (percent / 100 if percent else LEAST_CHANGE)
        change = change_between(bases, heads)
        verdict = _judge(change, threshold) if len(whole) >= FEWEST_PAIRS else "inconclusive"
        found[key] = MetricComparison(**dict(change), verdict=verdict, threshold=threshold)
    return found


def _lost_metrics(base: PlannedTest, pairs: Sequence[Pair]) -> list[str]:
    lost = (item for p in pairs for item in p.base.metrics.items() if item[0] not in p.head.metrics)
    return sorted({key for key, value in lost if gates(value, base.metrics)})


def _judge(change: Change, threshold: float) -> Comparing:
    """`same` is shown, not assumed: the whole interval is within the threshold."""
    assert change.low is not None
    assert change.high is not None
    if -threshold < change.low and change.high < threshold:
        return "same"
    if change.low <= 0 <= change.high or abs(change.change) < threshold:
        return "inconclusive"
    return "improved" if (change.change > 0) == (change.better == "higher") else "regressed"


def _verdict(metrics: dict[str, MetricComparison], pairs: int) -> tuple[Comparing, str]:
    if not metrics:
        cause = "The two sides have no metric in common that has `better` set."
        return "inconclusive", cause if pairs else "No pair of runs was completed."
    verdict = next(v for v in VERDICTS if any(m.verdict == v for m in metrics.values()))
    names = ", ".join(key for key, metric in metrics.items() if metric.verdict == verdict)
    summary = {
        "regressed": f"the head is worse in {names}",
        "inconclusive": f"a change beyond the threshold is neither shown nor ruled out in {names}",
        "improved": f"the head is better in {names}, and worse in nothing",
        "same": "no metric changed by more than its threshold",
    }[verdict]
    return verdict, f"After {pairs} {'pair' if pairs == 1 else 'pairs'} of runs, {summary}."
