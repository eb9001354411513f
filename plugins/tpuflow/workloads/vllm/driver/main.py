"""vLLM's commands on a worker."""

from __future__ import annotations

from tpuflow.workloads.driver.common import Config, Failure, forget, recall, remember
from tpuflow.workloads.driver.main import dispatch, run
from tpuflow.workloads.driver.runtimes import runtime_of

from . import caches, devices, server


def serve(config: Config, *arguments: str) -> None:
    try:
        server.launch(runtime_of(config), list(arguments))
    except Failure:
        stop(config)
        raise
    caches.save(config)


def measure(config: Config, *arguments: str) -> int:
    """Run a client of the server."""
    remember("unfinished", True)
    status = run(config, *arguments, wait=server.watch)
    if status == 0:
        forget("unfinished")
    return status


def settle(config: Config) -> None:
    """After a client that failed or was stopped, no other will follow."""
    if recall("unfinished"):
        stop(config)


def stop(config: Config) -> None:
    runtime_of(config).stop()
    server.stop()


def main() -> None:
    config = caches.attached(Config.load())
    dispatch(config, caches.fetch, devices.check, serve, measure, settle, stop)
