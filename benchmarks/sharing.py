"""TPU-seconds of many short tests with one setup: on a shared TPU, and on one TPU each.

    python -m benchmarks.sharing [--tests 40] [--max-tpus 2] [--only terminal]

The targets are for 40 tests. A few cannot meet them, since one setup is much of their total.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import yaml

from tpuflow.core.outcomes import Outcome
from tpuflow.demo.airflow import LocalAirflow, outside_environment
from tpuflow.demo.client import wait_until
from tpuflow.demo.project import copy_dags
from tpuflow.emulator import Control, Emulator
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.store.runs import Selection

SETUP_SECONDS, TEST_SECONDS = 15, 2
PATIENCE = 7200
SHARED, APART = "shared", "apart"

#: Runs the suite of that name to its end.
RunSuite = Callable[[str], None]


@contextmanager
def terminal(suites: Path, env: Mapping[str, str]) -> Iterator[RunSuite]:
    def run(name: str) -> None:
        command = [sys.executable, "-m", "tpuflow", "run", str(suites / f"{name}.yaml")]
        environment = {**outside_environment(), **env}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"`tpuflow run {name}.yaml` failed:\n{(done.stdout + done.stderr)[-3000:]}")

    yield run


@contextmanager
def airflow(suites: Path, env: Mapping[str, str]) -> Iterator[RunSuite]:
    dags = copy_dags(suites.parent / "dags", "suites.py")
    env = {**env, "TPUFLOW_SUITES": str(suites)}
    with LocalAirflow(suites.parent / "airflow", dags, env) as local:

        def run(name: str) -> None:
            started = local.client.trigger(name)

            def is_over() -> bool:
                local.check_running()
                return started.is_over()

            wait_until(is_over, f"{name} to end", PATIENCE, pause=5)
            if started.state() != "success":
                others = {task: s for task, s in started.states().items() if s != "success"}
                sys.exit(f"The run of {name} failed: {others}")

        yield run


class Way(NamedTuple):
    title: str
    start: Callable[[Path, Mapping[str, str]], AbstractContextManager[RunSuite]]
    #: The most that sharing may cost, as a share of one TPU each.
    target: float


WAYS = {"terminal": Way("Terminal", terminal, 1 / 5), "airflow": Way("Airflow", airflow, 1 / 3)}


def write_suites(folder: Path, tests: int, max_tpus: int) -> Path:
    """The two differ only in `share_tpu`."""
    folder.mkdir()
    common = {
        "max_tpus": max_tpus,
        "defaults": {
            "tpu": {"accelerator": "v6e-1", "zones": "us-east5-b", "tier": "spot"},
            "setup": f"sleep {SETUP_SECONDS}",
        },
        "tests": [{"name": f"t{n}", "run": f"sleep {TEST_SECONDS}"} for n in range(tests)],
    }
    for name in (SHARED, APART):
        suite = {"name": name, "share_tpu": name == SHARED, **common}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(suite))
    return folder


def tpu_seconds(control: Control, expected: int) -> float:
    """From each TPU's create call until it is gone. Its node appears only some way into that."""
    tpus, requests = control.history(), control.calls("Create*")
    if not (len(tpus) == len(requests) == expected and all(tpu["deleted"] for tpu in tpus)):
        sys.exit(f"Expected {expected} TPUs, each asked for once and then deleted: {tpus}")
    return float(sum(tpu["deleted"] for tpu in tpus) - sum(call["time"] for call in requests))


def check_all_passed(store: Store, suite: str, tests: int) -> None:
    outcomes = [result.outcome for result in store.runs.find(Selection([suite]))]
    if outcomes != [Outcome.PASSED] * tests:
        sys.exit(f"{outcomes.count(Outcome.PASSED)} of the {tests} tests of {suite} passed.")


def measure(way: Way, tests: int, max_tpus: int) -> dict[str, float]:
    """Return each suite's TPU-seconds. They run one after the other, so neither slows the other."""
    with tempfile.TemporaryDirectory() as scratch, Emulator() as emulator:
        suites = write_suites(Path(scratch, "suites"), tests, max_tpus)
        settings = Settings(home=Path(scratch, "home"), realm=emulator.env["TPUFLOW_REALM"])
        env = {**emulator.env, "TPUFLOW_HOME": str(settings.with_identity().home)}
        seconds = {}
        with way.start(suites, env) as run:
            for name, tpus in ((SHARED, 1), (APART, tests)):
                emulator.control.reset()
                run(name)
                check_all_passed(Store.open(settings), name, tests)
                seconds[name] = tpu_seconds(emulator.control, tpus)
        return seconds


def report(way: Way, seconds: Mapping[str, float], tests: int) -> bool:
    """Print a row of the table, and return whether it meets its target."""
    shared, apart = seconds[SHARED], seconds[APART]
    is_met = shared / apart <= way.target
    cells = (
        way.title,
        f"{shared:.0f} s ({SETUP_SECONDS + tests * TEST_SECONDS} s)",
        f"{apart:.0f} s ({tests * (SETUP_SECONDS + TEST_SECONDS)} s)",
        f"{shared / apart:.1%}",
        f"{way.target:.1%}",
        "met" if is_met else "MISSED",
    )
    print(f"| {' | '.join(cells)} |", flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=40)
    # More at once would wait for this machine's cores while paid for, which flatters sharing.
    parser.add_argument("--max-tpus", type=int, default=2)
    parser.add_argument("--only", choices=WAYS, action="append")
    options = parser.parse_args()
    tests, max_tpus = options.tests, options.max_tpus
    if tests < 2 or max_tpus < 1:
        parser.error("it takes at least 2 tests and 1 TPU")
    print(
        f"TPU-seconds from request to delete: {tests} tests of {TEST_SECONDS} s with a "
        f"{SETUP_SECONDS} s setup, and `max_tpus: {max_tpus}` on both sides.\n\n"
        "| Run from | Shared (ideal) | One TPU each (ideal) | Share | Target | |\n"
        "|---|---|---|---|---|---|",
        flush=True,
    )
    ways = [WAYS[name] for name in options.only or WAYS]
    met = [report(way, measure(way, tests, max_tpus), tests) for way in ways]
    print(f"\nAll {tests} tests passed on each side.")
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
