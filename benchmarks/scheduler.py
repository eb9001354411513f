"""Paid time, recovery and scale under a real scheduler: tpuflow beside the usual way."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks.scheduler_rig import PATIENCE, Rig, rig
from tpuflow.demo.client import wait_until

#: The setup and the job of each DAG in scheduler_dags.
USERS_SECONDS = {
    "usual": 35,
    "ours": 35,
    "ours_short_setup": 25,
    "ours_short_setup_on_compute": 25,
    "ours_short_setup_on_gke": 25,
}
WINDOW = 120
ZONE = "us-east5-b"


class Load(NamedTuple):
    """While jobs run."""

    slots: int
    #: A minute.
    reads: float
    #: The triggerer's, as is the share of a core.
    megabytes: float
    cpu: float


def within(what: str, value: float, most: float) -> bool:
    print(f"  {what}: {value:.1f}, for at most {most:g}: {'met' if value <= most else 'MISSED'}")
    return value <= most


def paid_time(repeats: int = 4) -> bool:
    # Evenly over the baseline's minute, and over tpuflow's five seconds.
    waits = [10 + 60 * (n + 0.5) / repeats + 5 * n / repeats for n in range(repeats)]
    wasted = {}
    for dag in USERS_SECONDS:
        with rig(gke=dag.endswith("gke")) as here:
            wasted[dag] = [paid_once(here, dag, wait) for wait in waits]
        print(f"paid time not spent on setup or job, {dag}: {describe(wasted[dag])}")
    means = {dag: statistics.mean(seconds) for dag, seconds in wasted.items()}
    usual = means.pop("usual")
    met = [within(f"{dag}, % of usual", 100 * mean / usual, 20) for dag, mean in means.items()]
    return within("ours, seconds", means["ours"], 20) and all(met)


def paid_once(here: Rig, dag: str, provisioning: float) -> float:
    here.control.reset()
    here.control.hold("PROVISIONING")
    run = here.trigger(dag)
    wait_until(here.has_request, "a create", PATIENCE)
    time.sleep(provisioning)
    here.control.release()
    deletes = wait_until(here.deletes, "a delete", PATIENCE)
    assert run.wait() == "success"
    ready = min(life["ready"] for life in here.control.history())
    return float(deletes[0] - ready - USERS_SECONDS[dag])


def recovery(repeats: int = 20) -> bool:
    with rig() as here:
        delays = []
        for _ in range(3):  # It does not recover: its SSH task fails, and the TPU is deleted.
            here.trigger("usual_endless")
            here.await_jobs(1, deferred=False)
            delays += here.preempt_jobs()
        print(f"preemption to the delete call, usual: {describe(delays)}")
        here.trigger("ours_endless")
        delays = []
        for number in range(repeats):
            here.await_jobs(1, deferred=True)
            time.sleep(12 + 5 * number / repeats)  # At every point of the full poll interval.
            delays += here.preempt_jobs()
    p95 = statistics.quantiles(delays, n=20, method="inclusive")[-1]
    print(f"preemption to first recovery call, ours: {describe(delays)}")
    return within("p95, seconds", p95, 10)


def usual_scale(total: int = 10) -> bool:
    """The baseline of `scale`. It has no target."""
    with rig() as here:
        here.trigger_together("usual_endless", total)
        wait_until(lambda: len(here.jobs()) >= 4, "four jobs to run", PATIENCE)
        time.sleep(WINDOW / 2)
        slots, tpus = here.tasks("running"), len(here.control.state()["nodes"])
        print(f"usual, {total} tests: {len(here.jobs())} in progress on {tpus} TPUs, {slots} slots")
    return True


def scale(capacity: bool = False) -> bool:
    """With `capacity`, preempted tests get new TPUs within seconds, and compete for slots."""
    with rig() as here:
        few, many = (start_and_watch(here, total) for total in (10, 100))
        here.control.stockout(ZONE, "off" if capacity else "wait")
        print(f"all 100 preempted, {'with' if capacity else 'without'} capacity:")
        began = time.monotonic()
        longest = max(here.preempt_jobs())
        all_deleted = time.monotonic() - began
        print(f"  the longest wait for a delete call was {longest:.1f} s")
        met = [within("seconds until the last delete call", all_deleted, 30 if capacity else 120)]
        if capacity:
            here.await_jobs(100, deferred=False)
            met.append(within("seconds until the last job runs", time.monotonic() - began, 300))
    met += [
        within("slots held", many.slots, 0),
        within("API reads, 100 tests over 10", many.reads / few.reads, 2),
        within("triggerer, MB", many.megabytes, 1024),
        within("triggerer, % of a core", 100 * many.cpu, 50),
    ]
    return all(met)


def start_and_watch(here: Rig, total: int) -> Load:
    began = time.monotonic()
    here.trigger_together("ours_endless", total - len(here.jobs()))
    here.await_jobs(total, deferred=True)
    print(f"ours, {total} tests: all in progress after {time.monotonic() - began:.0f} s")
    load = watch_the_wait(here)
    print(
        f"  slots held {load.slots}; API reads {load.reads:.0f} a minute; "
        f"triggerer {load.megabytes:.0f} MB and {load.cpu:.0%} of a core"
    )
    return load


def watch_the_wait(here: Rig) -> Load:
    time.sleep(15)  # A new trigger looks more often at first.
    parent = psutil.Process(here.airflow.processes["triggerer"].pid)
    family = [parent, *parent.children(recursive=True)]

    def cpu() -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in family))

    calls, spent, slots = len(here.control.calls()), cpu(), 0
    start = time.monotonic()
    while time.monotonic() < start + WINDOW:
        slots = max(slots, here.tasks("running", "queued"))
        time.sleep(5)
    seconds = time.monotonic() - start
    reads = (len(here.control.calls()) - calls) * 60 / seconds
    megabytes = sum(process.memory_info().rss for process in family) / 2**20
    return Load(slots, reads, megabytes, (cpu() - spent) / seconds)


def describe(seconds: list[float]) -> str:
    return f"mean {statistics.mean(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"


if __name__ == "__main__":
    parts: dict[str, Callable[[], bool]] = {
        "paid": paid_time,
        "recovery": recovery,
        "usual-scale": usual_scale,
        "scale": scale,
        "scale-with-capacity": partial(scale, capacity=True),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    met = [parts[name]() for name in parser.parse_args().only or parts]
    sys.exit(not all(met))
