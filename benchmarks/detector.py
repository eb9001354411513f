"""The regression rule beside apache-otava, on the same seeded series.

    python -m benchmarks.detector [--series 300] [--no-otava] [--real FOLDER]

Both see one more night at a time, as a nightly does. Otava pins old libraries, so it gets an
environment of its own, in which this file runs again as its driver.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

OTAVA = "apache-otava==0.8.0"
OTAVA_HOME = Path(__file__).parents[1] / ".venv-otava"
HISTORY = 30


class Case(NamedTuple):
    step: float
    noise: float
    #: By night: the least share of steps caught, or for a flat series the most false alarms.
    targets: dict[int, float]

    def __str__(self) -> str:
        return f"{f'{self.step:+.0%}' if self.step else 'flat'} at {self.noise:.0%} noise"

    def series(self, seed: int) -> list[float]:
        source = random.Random(f"{self.step}/{self.noise}/{seed}")
        levels = [1.0] * HISTORY + [1 + self.step] * max(self.targets)
        return [100 * source.gauss(level, self.noise) for level in levels]


CASES = (
    Case(-0.10, 0.01, {1: 0.99, 3: 1.0}),
    Case(-0.10, 0.03, {1: 0.28, 3: 0.92}),
    Case(-0.05, 0.01, {1: 0.85, 3: 0.99}),
    Case(0, 0.01, {30: 0.01}),
    Case(0, 0.03, {30: 0.035}),
)


def first_alarm(values: list[float]) -> int | None:
    """The first night after the history, counted from 1, on which tpuflow says `regressed`."""
    from tpuflow.core.metrics import Metric
    from tpuflow.results.detector import Detector

    detector = Detector(Metric(better="higher"))
    verdicts = [detector.judge(value).verdict for value in values][HISTORY:]
    return next((n for n, verdict in enumerate(verdicts, 1) if verdict == "regressed"), None)


def first_otava_alarm(values: list[float]) -> int | None:
    """The first night on which otava, with its defaults, finds a recent change for the worse."""
    from otava.analysis import compute_change_points  # type: ignore[import-not-found]

    for night in range(1, len(values) - HISTORY + 1):
        changes, _ = compute_change_points(values[: HISTORY + night])
        if any(c.index >= HISTORY - 2 and c.stats.mean_2 < c.stats.mean_1 for c in changes):
            return night
    return None


def otava_alarms(series: list[list[float]]) -> list[int | None]:
    python, ready = OTAVA_HOME / "bin/python", OTAVA_HOME / OTAVA
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", OTAVA_HOME], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", OTAVA], check=True)
        ready.touch()
    answer = subprocess.check_output(
        [python, __file__, "--as-otava"],
        input=json.dumps(series),
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    return list(json.loads(answer))


def share(alarms: list[int | None], by_night: int) -> float:
    return sum(night is not None and night <= by_night for night in alarms) / len(alarms)


def compare(count: int, with_otava: bool) -> bool:
    print("| Case | By night | otava | tpuflow | Target | |\n|---|---|---|---|---|---|")
    all_met = True
    for case in CASES:
        series = [case.series(seed) for seed in range(count)]
        ours = [first_alarm(values) for values in series]
        theirs = otava_alarms(series) if with_otava else None
        for night, target in case.targets.items():
            rate = share(ours, night)
            met = rate >= target if case.step else rate <= target
            all_met &= met
            peer = f"{share(theirs, night):.1%}" if theirs else "-"
            goal = f"{'at least' if case.step else 'at most'} {target:.1%}"
            verdict = "met" if met else "MISSED"
            print(f"| {case} | {night} | {peer} | {rate:.1%} | {goal} | {verdict} |", flush=True)
    return all_met


def show_real(folder: Path) -> None:
    """Replay each CSV in both directions. A level that alerts for five runs is accepted."""
    from tpuflow.core.metrics import Metric
    from tpuflow.core.rules import middle
    from tpuflow.results.detector import Detector

    print("\n| Series | Better | Lasting regressions | Raised baselines | Brief alarms |")
    print("|---|---|---|---|---|")
    for path in sorted(folder.glob("*.csv")):
        values = [float(row["value"]) for row in csv.DictReader(path.read_text().splitlines())]
        for better in ("higher", "lower"):
            detector = Detector(Metric.model_validate({"better": better}))
            alarms, lasting, raised, streak = set(), [], [], 0
            for index, value in enumerate(values):
                verdict, _, _, since = detector.judge(value)
                streak = streak + 1 if verdict == "regressed" else 0
                if streak:
                    alarms.add(since)
                elif since is not None:
                    raised.append(since)
                if streak == 5:
                    detector.accept(middle(values[index - 4 : index + 1]))
                    lasting.append(since)
                    streak = 0
            cells = [", ".join(map(str, found)) or "none" for found in (lasting, raised)]
            brief = f"{len(alarms) - len(lasting)} in {len(values)}"
            print(f"| {path.stem} | {better} | {' | '.join(cells)} | {brief} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=300, help="how many series per case")
    parser.add_argument("--no-otava", action="store_true")
    parser.add_argument("--real", type=Path, help="a folder of CSV files with a `value` column")
    parser.add_argument("--as-otava", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_otava:
        json.dump([first_otava_alarm(values) for values in json.load(sys.stdin)], sys.stdout)
        return 0
    all_met = compare(options.series, not options.no_otava)
    if options.real:
        show_real(options.real)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
