"""CPU and memory of one engine process that waits for 100 leases, and for 1,000."""

import asyncio
import multiprocessing
import resource
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

from google.auth.credentials import AnonymousCredentials

from tpuflow.backends.cloud import Cloud
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.emulator import Emulator
from tpuflow.engine.lease import Lease
from tpuflow.engine.planning import plan_lease
from tpuflow.engine.services import Services
from tpuflow.settings import Settings
from tpuflow.suites import make_test

ZONE, SETTLE, WINDOW = "us-east5-b", 15, 30


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


async def wait_in_queue(count: int, settings: Settings) -> tuple[float, float, float]:
    """Return the share of a core while waiting, and the memory before and with the leases."""
    cloud = Cloud(settings, AnonymousCredentials())
    services = Services(settings, cloud, write_log=lambda text: None)
    test = make_test(
        {"name": "t", "run": "true", "tpu": {"accelerator": "v6e-16", "zones": ZONE}}, Path()
    )
    before, leases = peak_megabytes(), []
    for number in range(count):
        owner = Owner(deployment="bench", dag="bench", run=str(number), test="t")
        leases.append(Lease(*plan_lease(test, owner, settings.project, date(2026, 1, 1)), services))
        await leases[-1].reach(Goal.REQUESTED)
    waiting = [asyncio.create_task(lease.reach(Goal.READY)) for lease in leases]
    await asyncio.sleep(SETTLE)
    start = time.process_time()
    await asyncio.sleep(WINDOW)
    share = (time.process_time() - start) / WINDOW
    assert not any(task.done() for task in waiting)
    return share, before, peak_megabytes()


def measure(count: int) -> tuple[float, float, float]:
    with Emulator(page_size=500) as emulator, tempfile.TemporaryDirectory() as home:
        emulator.control.stockout(ZONE, "wait")
        settings = Settings(
            home=Path(home),
            project=emulator.project,
            api_endpoint=emulator.env["TPUFLOW_API_ENDPOINT"],
        ).with_identity()
        return asyncio.run(wait_in_queue(count, settings))


def main() -> int:
    figures = []
    for count in (100, 1000):
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            share, before, after = fresh.apply(measure, (count,))
        figures.append((share, after - before))
        print(
            f"{count} leases: {share:.1%} of a core, {after - before:.0f} MB added to {before:.0f}"
        )
    (cpu, memory), (more_cpu, more_memory) = figures
    print(f"CPU {more_cpu / cpu:.1f} times, added memory {more_memory / memory:.1f} (target 12)")
    return int(max(more_cpu / cpu, more_memory / memory) > 12)


if __name__ == "__main__":
    sys.exit(main())
