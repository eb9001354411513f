"""The driver's commands. Each takes the job's description and its own arguments."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Callable

from . import caches, devices, server
from .common import Config, Failure, forget, recall, remember, say
from .venues import Container, start, venue_of


def create(config: Config, image: str) -> None:
    Container(config, image).create()


def remove(config: Config, image: str) -> None:
    Container(config, image).remove()


def check(config: Config, device: str, chips: str, groups: str, *tools: str) -> None:
    devices.check(venue_of(config), device, int(chips), int(groups), tools)


def run(config: Config, *arguments: str) -> int:
    return _run(config, list(arguments), subprocess.Popen.wait)


def serve(config: Config, *arguments: str) -> None:
    try:
        server.launch(venue_of(config), list(arguments))
    except Failure:
        stop(config)
        raise
    caches.save(config)


def measure(config: Config, *arguments: str) -> int:
    """Run a client of the server."""
    remember("unfinished", True)
    status = _run(config, list(arguments), server.watch)
    if status == 0:
        forget("unfinished")
    return status


def settle(config: Config) -> None:
    """After a client that failed or was stopped, no other will follow."""
    if recall("unfinished"):
        stop(config)


def stop(config: Config) -> None:
    venue_of(config).stop()
    server.stop()


def _run(
    config: Config, arguments: list[str], wait: Callable[[subprocess.Popen[bytes]], int]
) -> int:
    venue = venue_of(config)
    process = start(venue, arguments)
    signal.signal(signal.SIGTERM, lambda *_: venue.interrupt())
    try:
        status = wait(process)
    finally:
        venue.hand_back_files()
    return 128 - status if status < 0 else status


_COMMANDS: dict[str, Callable[..., int | None]] = {
    command.__name__: command
    for command in (caches.fetch, create, remove, check, run, serve, measure, settle, stop)
}


def main() -> None:
    try:
        sys.exit(_COMMANDS[sys.argv[1]](Config.load(), *sys.argv[2:]))
    except Failure as failure:
        say(str(failure))
        sys.exit(1)
