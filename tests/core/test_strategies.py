"""The strategies alone, on made-up runs."""

import random

import pytest

from tpuflow.core.builds import Build, Commit
from tpuflow.core.experiments import Baseline, Bisect, Compare, Confirm, Experiment, PlannedTest
from tpuflow.core.metrics import Measurement, Metric
from tpuflow.core.outcomes import Outcome
from tpuflow.core.statistics import student
from tpuflow.core.strategies import bisect, compare, confirm, next_trial
from tpuflow.core.trials import TrialResult

BUILDS = [Build(commit=Commit(hash=f"{n:02}" * 20)) for n in range(33)]
OLD, NEW = BUILDS[:2]
CREEP = {"allowed": 0.1, "alarm": 10, "base_value": 92}


def planned(build=NEW, rule=None, **fields):
    rule = Metric(**{"better": "higher"} | (rule or {}))
    return PlannedTest(name="t", build=build, metrics={"m": rule}, **fields)


def carry_out(experiment, measure, tpu_of=lambda number: 1):
    """`measure` turns a build's position and a trial's number into a value or an outcome."""
    trials = []
    while choice := next_trial(experiment, trials, tpu_of(number := len(trials))):
        value, where = measure(BUILDS.index(choice.build), number), (*choice[:2], tpu_of(number))
        if isinstance(value, Outcome):
            trials.append(TrialResult(*where, value, reason="it broke"))
        else:
            better = experiment.tests[0].metrics["m"].better
            found = Measurement(name="m", value=value, better=better)
            trials.append(TrialResult(*where, Outcome.PASSED, (found,)))
    return trials


def confirmation(measure, base=OLD, rule=None, tpu_of=lambda number: 1, **known):
    better = (rule or {}).get("better", "higher")
    known = {"accelerator": "", "level": 100, "noise": 1, "alarm": 4} | known
    plan = Confirm(baselines=[Baseline(label="m", better=better, **known)], base=base)
    test = planned(rule=rule, confirm=plan)
    return confirm.conclude(test, carry_out(Experiment(tests=[test]), measure, tpu_of))


def confirmed(*arguments, **more):
    found = confirmation(*arguments, **more)
    return found and (found.finding, found.runs)


def compared(measure, rule=None, tpu_of=lambda number: 1, **plan):
    strategy, tests = Compare(**plan), [planned(build, rule) for build in (OLD, NEW)]
    trials = carry_out(Experiment(strategy=strategy, tests=tests), measure, tpu_of)
    return compare.conclude(strategy, tests, trials)


def bisected(measure, rule=None, tpu_of=lambda number: 1, **plan):
    strategy, test = Bisect(builds=BUILDS, **plan), planned(rule=rule)
    trials = carry_out(Experiment(strategy=strategy, tests=[test]), measure, tpu_of)
    return bisect.conclude(strategy, test, trials)


def names(*positions):
    return tuple(BUILDS[position].commit.hash for position in positions)


@pytest.mark.parametrize(("freedom", "exact"), [(2, 9.925), (5, 4.032), (9, 3.250), (30, 2.750)])
def test_students_t_is_never_below_the_tables(freedom, exact):
    assert exact <= student(2.576, freedom) <= exact * (1.15 if freedom == 2 else 1.02)


@pytest.mark.parametrize(
    ("measure", "options", "expected"),
    [
        (lambda at, n: 99, {}, None),
        (lambda at, n: 150, {}, None),
        (lambda at, n: 100 + 20 * at, {"rule": {"better": "lower"}}, ("build", 4)),
        (lambda at, n: 70 - 20 * at, {}, ("build", 4)),
        (lambda at, n: 80 if n in (0, 2) else 100, {}, ("noise", 6)),
        (lambda at, n: 80, {}, ("environment", 4)),
        (lambda at, n: 80, {"base": NEW}, ("environment", 3)),
        (lambda at, n: 80, {"base": None}, ("undecided", 3)),
        (lambda at, n: 100 if n else 80, {"base": None}, ("noise", 2)),
        (lambda at, n: 97, {"base": None}, None),
        (lambda at, n: 80 if at else Outcome.ERROR, {}, ("undecided", 4)),
        (lambda at, n: Outcome.FAILED if n == 2 else 100 - 20 * at, {}, ("undecided", 2)),
        (lambda at, n: 80, {"accelerator": "v4-8"}, None),
        (lambda at, n: 100 if n else 80, {"rule": {"min": 90}}, None),
        (lambda at, n: 100 - 7 * at if n else 85, {"allowed": 0.1, "alarm": 10}, ("noise", 2)),
        (lambda at, n: (125 - 25 * at) if n else 80, {}, ("build", 4)),
        (lambda at, n: 92 - 4 * at, CREEP, ("undecided", 12)),
        (lambda at, n: 100 if n else 80, {"base": None, "tpu_of": bool}, ("undecided", 1)),
    ],
    ids=[
        "usual", "faster", "lower is better", "slow build on a slow TPU", "two flukes", "slow TPU",
        "same build", "no earlier build", "cleared by repeats", "repeats could change nothing",
        "old build is broken", "repeat fails", "other hardware", "past a bound", "within percent",
        "repeats are warm", "creep past percent", "repeats on another TPU",
    ],
)  # fmt: skip
def test_a_night_gets_the_finding_it_deserves(measure, options, expected):
    assert confirmed(measure, **options) == expected


def test_same_needs_an_interval_that_rules_a_change_out():
    source = random.Random(1)
    quiet = compared(lambda at, n: source.gauss(100, 0.2))
    noisy = compared(lambda at, n: source.gauss(100, 5))
    assert (quiet.verdict, noisy.verdict, noisy.runs) == ("same", "inconclusive", 20)
    assert noisy.metrics["m"].low < 0 < noisy.metrics["m"].high


def test_equal_builds_are_seldom_called_different():
    source = random.Random(2)
    verdicts = [compared(lambda at, n: source.gauss(100, 3)).verdict for _ in range(200)]
    assert sum(verdict in ("regressed", "improved") for verdict in verdicts) <= 10


@pytest.mark.parametrize(
    ("head", "options", "verdict"),
    [
        (101, {}, "same"),
        (95, {}, "regressed"),
        (95, {"rule": {"better": "lower"}}, "improved"),
        (95, {"rule": {"percent": 10}}, "same"),
        (99, {"threshold": 0.005}, "regressed"),
        (99, {"rule": {"min": 99.5}}, "regressed"),
        (Outcome.FAILED, {}, "regressed"),
        (Outcome.ERROR, {}, "inconclusive"),
    ],
)
def test_a_head_is_judged_by_its_metrics_rule(head, options, verdict):
    assert compared(lambda at, n: head if at else 100, **options).verdict == verdict


def test_a_head_that_stops_reporting_a_series_is_not_the_same():
    def run(side, *batches):
        found = (
            Measurement(name="m", value=1, better="higher", dimensions={"b": b}) for b in batches
        )
        return TrialResult(side, NEW, 1, Outcome.PASSED, tuple(found))

    found = compare.conclude(Compare(), [planned()] * 2, [run(0, *"123"), run(1, *"12")] * 3)
    assert (found.verdict, found.message) == ("inconclusive", "The head does not report m[b=3].")


def test_a_change_from_zero_is_a_plain_difference():
    [change] = compared(lambda at, n: -20 * at).metrics.values()
    assert (change.verdict, change.describe(change.change)) == ("regressed", "-20")


def test_a_faster_tpu_in_mid_pair_is_not_taken_for_a_faster_build():
    found = compared(lambda at, n: 100 if n < 3 else 200, tpu_of=lambda n: 1 if n < 3 else 2)
    assert (found.verdict, found.runs, found.metrics["m"].change) == ("same", 7, 0)


@pytest.mark.parametrize("culprit", [1, 2, 17, 32])
@pytest.mark.parametrize("lost_at", [3, 6, 8, 99])
def test_the_culprit_is_found_across_tpus_of_different_speeds(culprit, lost_at):
    found = bisected(
        lambda at, n: (100 if n < lost_at else 85) * (0.9 if at >= culprit else 1),
        tpu_of=lambda n: 1 + (n >= lost_at),
    )
    assert (found.culprit, found.candidates) == (*names(culprit), names(culprit))
    assert found.change.change == pytest.approx(-0.1, abs=0.01)


def test_one_slow_run_does_not_blame_a_good_build():
    for slow in range(4, 12):
        found = bisected(lambda at, n, slow=slow: 85 if n == slow else 90 if at >= 20 else 100)
        assert found.candidates == names(20)


def test_a_stretch_of_broken_builds_elsewhere_is_passed_over():
    found = bisected(lambda at, n: Outcome.ERROR if 8 < at < 24 else 90 if at >= 28 else 100)
    assert found.candidates == names(28)
    assert len(found.skipped) < 6


def test_a_metric_past_its_bound_is_bisected_as_a_failure():
    found = bisected(lambda at, n: 5 if at >= 9 else 1, {"better": None, "max": 2})
    assert (found.culprit, found.metric) == (*names(9), None)


def test_a_budget_that_ends_early_gives_a_range():
    found = bisected(lambda at, n: 90 if at >= 20 else 100, runs=6)
    assert (found.culprit, found.runs, found.candidates) == (None, 6, names(*range(17, 25)))


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda at, n: 100, "not reproduced"),
        (lambda at, n: 100 + at, "not reproduced"),
        (lambda at, n: Outcome.FAILED, "The good build does not pass: it broke."),
        (lambda at, n: Outcome.FAILED if n == 1 else 100, "passes and fails with the same build"),
    ],
)
def test_nothing_is_searched_for_until_it_is_reproduced(measure, message):
    found = bisected(measure)
    assert (found.culprit, found.candidates) == (None, ())
    assert message in found.message
    assert {sample.position for sample in found.samples} <= {0, 32}


def test_a_slow_decay_is_not_pinned_on_one_build():
    assert bisected(lambda at, n: 100 - at / 2).culprit is None


@pytest.mark.parametrize("seed", range(20))
def test_a_build_that_is_many_times_slower_is_named_though_its_runs_vary_fivefold(seed):
    source, rule = random.Random(seed), {"better": "lower"}

    def measure(is_slow):
        return (1000 if is_slow else 100) * 5 ** (source.random() ** 2)

    found = bisected(lambda at, n: measure(at >= 20), rule, noise={"m": 0.1})
    assert found.candidates == names(20)
    assert confirmed(lambda at, n: measure(at), rule=rule, noise=10, alarm=40)[0] == "build"


def test_a_metric_that_is_not_positive_is_bisected_too():
    assert bisected(lambda at, n: -12 if at >= 5 else -10).change.change == pytest.approx(-0.2)
    assert bisected(lambda at, n: 0 if at >= 5 else 10).candidates == names(5)


def test_a_slowdown_that_two_pairs_confirm_has_no_interval_that_seems_to_deny_it():
    found = confirmation(lambda at, n: 100 - 20 * at + n % 3)
    change = found.metrics["m"].change
    assert (found.finding, found.runs, change.low, change.high) == ("build", 4, None, None)
    assert change.change == pytest.approx(-0.2, abs=0.02)
