"""The CPU time that Airflow and tpuflow spend on one trivial test, beside an earlier tpuflow's.

    python -m benchmarks.overhead [--baseline REVISION]

Each has its own Airflow, with the same settings. The emulator and its workers are not counted.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.scheduler_rig import PATIENCE, Rig, rig
from tpuflow.demo.client import wait_until

#: The last commit before tasks were tuned for CPU time.
BASELINE = "b71d521"
ROUNDS, TESTS = 3, 20
TARGET = 2 / 3
ROOT = Path(__file__).resolve().parent.parent


def cpu_seconds(here: Rig) -> dict[str, float]:
    """By component, with its children, living or dead. The scheduler's are the tasks."""
    spent: dict[str, float] = defaultdict(float)
    for name, process in here.airflow.processes.items():
        parent = psutil.Process(process.pid)
        for member in (parent, *parent.children(recursive=True)):
            is_task = name == "scheduler" and member is not parent
            spent["tasks" if is_task else name] += sum(member.cpu_times()[:4])
    return spent


def run_together(here: Rig, tests: int) -> None:
    runs = here.trigger_together("ours_trivial", tests)
    # Asking Airflow any sooner, or more often, would add to what is measured.
    wait_until(lambda: len(here.control.calls("Delete*")) >= tests, "the jobs", PATIENCE, pause=1)
    wait_until(lambda: not here.runs("queued", "running"), "the runs", PATIENCE, pause=2)
    assert all(run.wait() == "success" for run in runs)
    here.control.reset()


def measure(rigs: Sequence[Rig]) -> list[dict[str, float]]:
    """Seconds for one test. They take turns, since a virtual machine's speed drifts."""
    spent: list[dict[str, float]] = [defaultdict(float) for _ in rigs]
    for here in rigs:
        run_together(here, 4)  # Each worker's first task is slower.
    for _ in range(ROUNDS):
        for here, total in zip(rigs, spent, strict=True):
            before = cpu_seconds(here)
            run_together(here, TESTS)
            for name, seconds in cpu_seconds(here).items():
                total[name] += (seconds - before[name]) / (ROUNDS * TESTS)
    return spent


@contextmanager
def rig_of(revision: str) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", revision, "plugins"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        with rig(env={"PYTHONPATH": f"{folder}/plugins"}) as here:
            yield here


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", default=BASELINE, metavar="REVISION")
    revision = parser.parse_args().baseline
    with rig_of(revision) as earlier, rig() as present:
        baseline, ours = measure([earlier, present])
    for spent in (baseline, ours):
        spent["all"] = sum(spent.values())
    print(f"| CPU seconds for one test | {revision} | Now |\n|---|---|---|")
    for name, seconds in ours.items():
        print(f"| {name} | {baseline[name]:.2f} | {seconds:.2f} |")
    share = ours["all"] / baseline["all"]
    print(f"That is {share:.0%} of the baseline's, for a target of at most {TARGET:.0%}.")
    return int(share > TARGET)


if __name__ == "__main__":
    sys.exit(main())
