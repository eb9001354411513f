"""The CPU time that Airflow and tpuflow spend on one trivial test, beside an earlier tpuflow's.

    python -m benchmarks.overhead [--baseline REVISION]

Both run in the same Airflow, with the same settings. The emulator and its workers are not counted.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.scheduler_rig import PATIENCE, Rig, rig
from tpuflow.demo.client import wait_until

FIRST_RELEASE = "d85e9d0"
TESTS = 20
TARGET = 2 / 3
ROOT = Path(__file__).resolve().parent.parent


def cpu_seconds(here: Rig) -> Counter[str]:
    """By component, with its children, living or dead. The scheduler's are the tasks."""
    spent: Counter[str] = Counter()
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


def measure(env: dict[str, str]) -> dict[str, float]:
    with rig(env=env) as here:
        run_together(here, 4)  # Each worker's first task is slower.
        before = cpu_seconds(here)
        run_together(here, TESTS)
        after = cpu_seconds(here)
    spent = {name: (after[name] - before[name]) / TESTS for name in sorted(after)}
    return {**spent, "all": sum(spent.values())}


def measure_revision(revision: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", revision, "plugins"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        return measure({"PYTHONPATH": f"{folder}/plugins"})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", default=FIRST_RELEASE, metavar="REVISION")
    revision = parser.parse_args().baseline
    baseline, ours = measure_revision(revision), measure({})
    print(f"| CPU seconds for one test | {revision} | Now |\n|---|---|---|")
    for name, seconds in ours.items():
        print(f"| {name} | {baseline[name]:.2f} | {seconds:.2f} |")
    share = ours["all"] / baseline["all"]
    print(f"That is {share:.0%} of the baseline's, for a target of at most {TARGET:.0%}.")
    return int(share > TARGET)


if __name__ == "__main__":
    sys.exit(main())
