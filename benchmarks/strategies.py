"""The confirm and bisect strategies on seeded series, beside the history alone and apache-otava.

    python -m benchmarks.strategies [--series 1000] [--no-otava]

Only the numbers are made up: the product's own rule judges each night, and its own strategies ask
for each run. Every night has a new TPU and a new build.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

from benchmarks.detector import HISTORY, first_alarm, otava_alarms, share
from tpuflow.core.builds import Build, Commit
from tpuflow.core.experiments import Baseline, Bisect, Confirm, Experiment, PlannedTest
from tpuflow.core.metrics import Measurement, Metric
from tpuflow.core.outcomes import Outcome
from tpuflow.core.strategies import bisect, confirm, next_trial
from tpuflow.core.trials import TrialResult
from tpuflow.results.detector import Detector

RULE = Metric(better="higher")
TEST = PlannedTest(name="bench", metrics={"speed": RULE})
BUILDS = tuple(Build(commit=Commit(hash=f"{number:040x}")) for number in range(65))
FLAT_NIGHTS = 30


class Noise(NamedTuple):
    #: The standard deviation from night to night, and the share of its variance between TPUs.
    deviation: float
    between: float = 0
    #: The share of runs that are 15% slow.
    slow_runs: float = 0

    def __str__(self) -> str:
        if self.slow_runs:
            return f"{self.deviation:.0%} noise, {self.slow_runs:.0%} of runs slow"
        return f"{self.deviation:.0%} noise, {self.between:.0%} between TPUs"

    def new_tpu(self, source: random.Random) -> Callable[[float], float]:
        """Return what runs a build of some true speed on that TPU."""
        offset = source.gauss(0, self.deviation * math.sqrt(self.between))
        within = self.deviation * math.sqrt(1 - self.between)

        def run(speed: float) -> float:
            slowdown = 0.85 if source.random() < self.slow_runs else 1
            return 100 * source.gauss(speed + offset, within) * slowdown

        return run


class Case(NamedTuple):
    step: float
    noise: Noise
    caught: float
    false_alarms: float
    extra_runs: float | None


CASES = (
    *(Case(-0.10, Noise(0.03, between), 0.94, 0.015, 0.30) for between in (0, 0.5, 0.9)),
    Case(-0.05, Noise(0.01), 0.99, 0.015, 0.10),
    Case(-0.10, Noise(0.01, slow_runs=0.05), 0.93, 0.02, None),
)


def run_lease(
    experiment: Experiment, run: Callable[[float], float], speeds: list[float]
) -> list[TrialResult]:
    trials: list[TrialResult] = []
    while choice := next_trial(experiment, trials, tpu=1):
        value = run(speeds[BUILDS.index(choice.build)])
        speed = Measurement(name="speed", value=value, better="higher")
        trials.append(TrialResult(choice.test, choice.build, 1, Outcome.PASSED, (speed,)))
    return trials


class Night(NamedTuple):
    value: float
    regressed: bool
    extra_runs: int


def nights(
    noise: Noise, speeds: list[float], seed: str, *, by_build: bool = True
) -> Iterator[Night]:
    """`confirm` is on after the history. Unless `by_build`, a night's speed is every build's."""
    source, detector = random.Random(seed), Detector(RULE)
    values: list[float] = []
    for night, speed in enumerate(speeds):
        run, test = noise.new_tpu(source), TEST.model_copy(update={"build": BUILDS[night]})
        if night >= HISTORY and (outlook := detector.outlook()):
            known: dict[str, object] = {"label": "speed", "accelerator": "", "better": "higher"}
            known |= outlook._asdict() | {"base_value": values[outlook.last_good]}
            plan = Confirm(
                baselines=(Baseline.model_validate(known),), base=BUILDS[outlook.last_good]
            )
            test = test.model_copy(update={"confirm": plan})
        true = speeds if by_build else [speed] * len(speeds)
        trials = run_lease(Experiment(tests=(test,)), run, true)
        value, found = trials[0].measurements[0].value, confirm.conclude(test, trials)
        values.append(value)
        verdict = detector.judge(value, found.finding if found else None).verdict
        yield Night(value, verdict == "regressed", len(trials) - 1)


def row(case: str, cells: list[str], value: float, target: float | None, at_least: bool) -> bool:
    show = "{:.1%}" if value <= 1 else "{:.1f}"
    met = target is None or (value >= target if at_least else value <= target)
    goal = "-" if target is None else f"at {'least' if at_least else 'most'} {show.format(target)}"
    cells = [
        case,
        *cells,
        show.format(value),
        goal,
        "" if target is None else "met" if met else "MISSED",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return met


def alarms(case: Case, speeds: list[float], count: int, with_otava: bool) -> Iterator[bool]:
    is_flat, seed = speeds[-1] == 1, f"{case.step}/{case.noise}/{len(speeds)}"
    series = [list(nights(case.noise, speeds, f"{seed}/{number}")) for number in range(count)]
    values, watched = [[night.value for night in each] for each in series], len(speeds) - HISTORY
    theirs = f"{share(otava_alarms(values), watched):.1%}" if with_otava else "-"
    peers = [theirs, f"{share([first_alarm(each) for each in values], watched):.1%}"]
    ours = fmean(any(night.regressed for night in each[HISTORY:]) for each in series)
    if not is_flat:
        yield row(
            f"{case.step:+.0%} at {case.noise}: caught at once", peers, ours, case.caught, True
        )
        return
    yield row(f"Flat at {case.noise}: a false alarm", peers, ours, case.false_alarms, False)
    extra = fmean(night.extra_runs for each in series for night in each[HISTORY:])
    yield row(f"Flat at {case.noise}: extra runs", ["-", "-"], extra, case.extra_runs, False)


def lasting_slowness(step: float, noise: Noise, watched: int, count: int) -> None:
    """Every build slows down at once. It is excused for two nights, and must not be absorbed."""
    speeds = [1.0] * HISTORY + [1 + step] * watched
    seeds = (f"environment/{step}/{noise}/{number}" for number in range(count))
    series = [list(nights(noise, speeds, seed, by_build=False)) for seed in seeds]
    alone = share([first_alarm([night.value for night in each]) for each in series], watched)
    ours = fmean(any(night.regressed for night in each[HISTORY:]) for each in series)
    case = f"{step:+.0%} for every build at {noise}: alerts within {watched} nights"
    row(case, ["-", f"{alone:.1%}"], ours, None, True)


def one_run_a_step(run: Callable[[float], float], speeds: list[float]) -> int:
    """The baseline is told both true levels, and takes each run for the nearer."""
    good, bad = 0, len(BUILDS) - 1
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if run(speeds[middle]) > 95 else (good, middle)
    return bad


def bisections(noise: Noise, count: int) -> Iterator[bool]:
    """64 builds may be to blame. The runs that reproduce the difference count too."""
    right, wrong, runs, plain = [], [], [], []
    for seed in range(count):
        source = random.Random(f"bisect/{noise}/{seed}")
        detector, culprit = Detector(RULE), source.randrange(1, len(BUILDS))
        detector.recall(noise.new_tpu(source)(1) for _ in range(HISTORY))
        known, run = {"speed": detector.relative_noise or 0}, noise.new_tpu(source)

        speeds = [0.9 if position >= culprit else 1 for position in range(len(BUILDS))]
        plan = Bisect(builds=BUILDS, noise=known)
        trials = run_lease(Experiment(strategy=plan, tests=(TEST,)), run, speeds)
        named = bisect.conclude(plan, TEST, trials).build
        right.append(named == BUILDS[culprit])
        wrong.append(named not in (None, BUILDS[culprit]))
        runs.append(len(trials))
        plain.append(one_run_a_step(run, speeds) == culprit)
    case, baseline = f"Bisecting -10% at {noise}", fmean(plain)
    yield row(f"{case}: right", ["-", f"{baseline:.1%}"], fmean(right), 0.97, True)
    yield row(f"{case}: wrong", ["-", f"{1 - baseline:.1%}"], fmean(wrong), 0.01, False)
    yield row(f"{case}: runs", ["-", "6"], fmean(runs), 24, False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1000, help="how many series per case")
    parser.add_argument("--no-otava", action="store_true")
    options = parser.parse_args()
    count, with_otava = options.series, not options.no_otava
    met: list[bool] = []
    print("| Case | otava | One run | tpuflow | Target | |\n|---|---|---|---|---|---|")
    for case in CASES:
        met += alarms(case, [1.0] * HISTORY + [1 + case.step], count, with_otava)
        met += alarms(case, [1.0] * (HISTORY + FLAT_NIGHTS), count, with_otava)
    for step, watched in ((-0.10, 7), (-0.05, FLAT_NIGHTS)):
        lasting_slowness(step, Noise(0.03, 0.5), watched, count)
    met += bisections(Noise(0.03), count)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
