"""With `diagnostics`, a step that ends badly shows where each worker was."""

import asyncio
import socket
import time
from dataclasses import replace
from pathlib import Path

from tests.remote.helpers import stacks
from tests.support.leases import FOUR_WORKERS, PATIENCE, until
from tpuflow.core.durations import MINUTE
from tpuflow.core.journal import StepEnded
from tpuflow.core.stacks import group_stacks

ALL_REDUCE = """\
import functools, os, time
import jax
from jaxlib import _jax as lib
# Gloo would bind whatever this machine's name resolves to.
lib.make_gloo_tcp_collectives = functools.partial(
    lib.make_gloo_tcp_collectives, hostname="127.0.0.1"
)
from jax.experimental import multihost_utils
worker = int(os.environ["TPUFLOW_WORKER"])
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    os.environ["COORDINATOR"], 4, worker, cluster_detection_method="deactivate",
    coordinator_bind_address=os.environ["COORDINATOR"],
)
def total():
    return int(multihost_utils.process_allgather(worker + 1).sum())
print("total", total())
if worker == 2:
    time.sleep(600)
total()
"""
ONE_RAISES = """\
import os, time
print("up")
while os.environ["TPUFLOW_WORKER"] == "1":
    assert not os.path.exists(os.environ["SHARED"] + "/go"), "out of memory"
    time.sleep(0.05)
time.sleep(600)
"""


def job(bench, source, **fields):
    (bench.folder / "job.py").write_text(source)
    return bench.lease(
        tpu=FOUR_WORKERS, run="python job.py", files=["job.py"], diagnostics=True, **fields
    )


async def until_grouped(bench, lease, printed, groups):
    await until(lambda: "\n".join(bench.said).count(printed) == 4)
    async with asyncio.timeout(PATIENCE):
        while True:
            dumps = await stacks(lease.observer.worker_group)
            if [group.workers for group in group_stacks(dumps)] == groups:
                return


def stored_report(bench, lease):
    last = [event for event in lease.journal.events if isinstance(event, StepEnded)][-1]
    report = Path(last.artifacts, "stacks.txt").read_text().rstrip()
    assert sum(text.endswith(report) for text in bench.said) == 1
    return report.split("\n\n")


async def test_the_worker_that_never_joins_an_all_reduce_stands_first(bench):
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = {"COORDINATOR": f"127.0.0.1:{free.getsockname()[1]}"}
    skipped = 0
    bench.services = replace(bench.services, now=lambda: time.time() + skipped)
    lease = job(bench, ALL_REDUCE, env=env, stall={"timeout": "1s", "startup": "10m"})
    running = bench.start(lease)
    await until_grouped(bench, lease, "total 10", [(2,), (0, 1, 3)])
    skipped = 10 * MINUTE

    result = await running
    assert (result.outcome, result.reason) == ("timed_out", "run showed no progress for 1s")
    odd, rest = stored_report(bench, lease)
    assert odd == 'Worker 2, most recent call first:\n  File "job.py", line 19 in <module>'
    assert rest.startswith("Workers 0-1, 3, most recent call first:\n")
    assert rest.endswith('line 16 in total\n  File "job.py", line 20 in <module>')


async def test_a_worker_that_has_exited_is_not_shown_where_it_once_was(bench):
    lease = job(bench, ONE_RAISES)
    running = bench.start(lease)
    await until_grouped(bench, lease, "] up", [(1,), (0, 2, 3)])
    bench.touch("go")

    assert "AssertionError: out of memory" in (await running).reason
    assert stored_report(bench, lease) == [
        "Worker 1: no Python stack.",
        'Workers 0, 2-3, most recent call first:\n  File "job.py", line 6 in <module>',
    ]
