"""What a job that floods its log costs the process that watches it, as Airflow's triggerer does.

    python -m benchmarks.bounded_logs

Each job runs on the emulator and is watched by a fresh process. The baseline is a quiet job.
It needs 3 GB of free disk, and exits 1 if a target is missed.
"""

import asyncio
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from tpuflow.cli.common import open_cloud
from tpuflow.core.journal import Journal, StepEnded
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.core.plan import Plan
from tpuflow.emulator import Emulator
from tpuflow.engine.lease import Lease
from tpuflow.engine.planning import plan_lease
from tpuflow.engine.services import Services
from tpuflow.settings import Settings
from tpuflow.suites import make_test

MB = 10**6
MEMORY_TARGET = 100 * MB
TICK = 0.005
#: A script, and how many bytes it prints.
JOBS = {
    "quiet": ("sleep 10", 0),
    "1 GB of lines": (f"head -c {1000 * MB} < <(yes {'x' * 99})", 1000 * MB),
    "one 100 MB line": (f"head -c {100 * MB - 1} /dev/zero | tr '\\0' x; echo", 100 * MB),
}
FRAME = 'until [ -e "$GO" ]; do sleep 0.05; done\necho FIRST\n{}\necho LAST'
FRAME_BYTES = len("FIRST\nLAST\n")


@dataclass
class Watched:
    log: str = ""
    added_memory: int = 0
    #: The longest that another coroutine was kept waiting, and the most CPU time spent in a wait.
    stall: float = 0
    busy: float = 0


def memory(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


async def time_stalls(watched: Watched) -> None:
    while True:
        wall, cpu = time.perf_counter(), time.thread_time()
        await asyncio.sleep(TICK)
        watched.stall = max(watched.stall, time.perf_counter() - wall - TICK)
        watched.busy = max(watched.busy, time.thread_time() - cpu)


async def watch(plan: Plan, journal: Journal, go: Path) -> Watched:
    settings, watched, said = Settings.load(), Watched(), list[str]()
    async with (
        open_cloud(settings) as cloud,
        Lease(plan, journal, Services(settings, cloud, said.append)) as lease,
    ):
        await lease.observer.observe(
            lease.progress, Goal.FINISHED, direct=True
        )  # Connecting is not measured.
        before = start_measuring(go)
        timing = asyncio.create_task(time_stalls(watched))
        await lease.watch(Goal.FINISHED)
        timing.cancel()
        watched.added_memory = memory("VmHWM") - before
    watched.log = "\n".join(said)
    return watched


def start_measuring(go: Path) -> int:
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    go.touch()
    return memory("VmRSS")


def watch_in_this_process(plan: str, journal: str, go: Path) -> Watched:
    parsed = Plan.model_validate_json(plan), Journal.model_validate_json(journal)
    return asyncio.run(watch(*parsed, go))


async def run(name: str, script: str, go: Path) -> tuple[Watched, int]:
    """Return what the watcher saw, and the size of the log among the artifacts."""
    settings = Settings.load()
    tpu = {"accelerator": "v6e-1", "zones": "us-east5-b"}
    fields = {"name": "job", "tpu": tpu, "run": FRAME.format(script), "env": {"GO": str(go)}}
    owner = Owner(deployment="benchmark", dag="logs", run=name, test="job")
    plan, journal = plan_lease(
        make_test(fields, go.parent), owner, settings.project, date(2026, 1, 1)
    )
    async with (
        open_cloud(settings) as cloud,
        Lease(plan, journal, Services(settings, cloud, lambda text: None)) as lease,
    ):
        await lease.reach(Goal.SET_UP)
        while not (lease.progress.run and lease.progress.run.launched):
            assert not await lease.advance(Goal.FINISHED), lease.progress.ended
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            state = plan.model_dump_json(), lease.journal.model_dump_json()
            watched = await asyncio.wrap_future(pool.submit(watch_in_this_process, *state, go))
        await lease.reach(Goal.CONCLUDED)
        await lease.ask_release()
        await lease.reach(Goal.RELEASED)
    return watched, take_log_size(lease.journal)


def take_log_size(journal: Journal) -> int:
    folder = [event.artifacts for event in journal.events if isinstance(event, StepEnded)][-1]
    assert folder
    size = Path(folder, "worker-0", "log.txt").stat().st_size
    shutil.rmtree(folder)
    return size


def misses(watched: Watched, printed: int, kept: int) -> list[str]:
    targets = {
        "memory": watched.added_memory < MEMORY_TARGET,
        "head and tail": "[w0] FIRST" in watched.log and "[w0] LAST" in watched.log,
        "a note of what was left out": not printed or "bytes left out" in watched.log,
        "the whole log as an artifact": kept == printed + FRAME_BYTES,
    }
    return [name for name, met in targets.items() if not met]


def main() -> None:
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        shared = Path(folder, "shared")
        shared.mkdir()
        with Emulator(operation_seconds=0.05, share=[shared]) as emulator:
            os.environ.update(emulator.env, TPUFLOW_HOME=folder, TPUFLOW_POLL_INTERVAL="0.5")
            Settings.load().with_identity()
            print("job                added memory  worst stall  of CPU  task log      artifact")
            for number, (name, (script, printed)) in enumerate(JOBS.items()):
                watched, kept = asyncio.run(run(name, script, shared / str(number)))
                print(
                    f"{name:<18}{watched.added_memory / MB:>10.1f} MB"
                    f"{watched.stall * 1000:>10.0f} ms{watched.busy * 1000:>5.0f} ms"
                    f"{len(watched.log) / 1000:>7.0f} KB{kept:>14,}",
                    flush=True,
                )
                missed += [f"{name}: {each}" for each in misses(watched, printed, kept)]
    if missed:
        sys.exit("Missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
