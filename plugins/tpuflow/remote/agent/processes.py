"""Finding, telling apart and signalling processes, by /proc."""

from __future__ import annotations

import ctypes
import os
import resource
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
NOT_FOUND = 127


class Process(NamedTuple):
    pid: int
    parent: int
    started: int


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def read(pid: int, name: str) -> bytes:
    """Return a file of /proc/PID, or nothing if the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def stat(pid: int, name: str = "stat") -> list[bytes]:
    """Return the fields from the third on: the second, a name, may hold anything."""
    return read(pid, name).rpartition(b")")[2].split()


def find(pid: int) -> Process | None:
    fields = stat(pid)
    # A process whose first thread has ended shows as a zombie while the others run.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(pid, parent=int(fields[1]), started=int(fields[19]))


def handles(pid: int, number: int) -> bool:
    """Whether the process has a handler for this signal."""
    caught = read(pid, "status").partition(b"SigCgt:")[2].split()
    return bool(caught and int(caught[0], 16) & (1 << (number - 1)))


def everyone() -> list[Process]:
    found = (find(int(entry.name)) for entry in os.scandir("/proc") if entry.name.isdigit())
    return [process for process in found if process]


def own_identity() -> list[Any]:
    return [os.getpid(), int(stat(os.getpid())[19]), boot_id()]


def is_alive(identity: Sequence[Any] | None) -> bool:
    process = find(identity[0]) if identity else None
    return bool(process and identity == [process.pid, process.started, boot_id()])


def set_label(label: int) -> None:
    """Label this process and all its descendants.

    Linux ignores the limit on resident memory, yet hands it down whatever a child does to its
    session and environment. So a job can be found even if its supervisor was killed.
    """
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_RSS, (label, resource.RLIM_INFINITY))


def family(label: int, ancestor: int | None = None) -> list[int]:
    """Return the processes with the label, their and the ancestor's descendants, oldest first."""
    processes = sorted(everyone(), key=lambda process: (process.started, process.pid))
    marker = b" %d " % label
    members = {each.pid for each in processes if marker in read(each.pid, "limits")}
    while True:
        more = {each.pid for each in processes if each.parent in members or each.parent == ancestor}
        if more <= members:
            return [each.pid for each in processes if each.pid in members]
        members |= more


def send(pids: Iterable[int], number: int) -> None:
    denied = []
    for pid in pids:
        try:
            os.kill(pid, number)
        except PermissionError:
            denied.append(str(pid))
        except ProcessLookupError:
            pass
    if denied:
        run_quietly(["sudo", "-n", "kill", f"-{number:d}", *denied])


def open_files(pid: int) -> set[str]:
    """Raises PermissionError for another user's process."""
    paths = set()
    with suppress(FileNotFoundError, ProcessLookupError):
        for entry in list(os.scandir(f"/proc/{pid}/fd")):
            with suppress(FileNotFoundError, ProcessLookupError):
                paths.add(os.readlink(entry.path))  # noqa: PTH115 (Python 3.9)
    return paths


def run_quietly(argv: Sequence[str]) -> int:
    nothing = subprocess.DEVNULL
    try:
        return subprocess.call(argv, stdin=nothing, stdout=nothing, stderr=nothing)
    except FileNotFoundError:
        return NOT_FOUND


def rename(title: bytes) -> None:
    """Stop looking like Python, since scripts for TPUs often end all Python processes by name."""
    _prctl(PR_SET_NAME, title)
    start, end = map(int, stat(os.getpid())[45:47])
    if end - start > len(title):
        ctypes.memmove(start, title.ljust(end - start, b"\0"), end - start)


def detach(announce: Callable[[], None], work: Callable[[], None]) -> None:
    """Do the work in a daemon that adopts its orphans. Return once it has announced itself."""
    waiting, held = os.pipe()
    if child := os.fork():
        os.close(held)
        os.read(waiting, 1)
        os.close(waiting)
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            rename(b"tpuflow-supervisor")
            _prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
            announce()
            _close_inherited_files()
            work()
    finally:
        os._exit(0)


def _close_inherited_files() -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(nothing, standard)
    os.closerange(3, 1 + max(int(entry.name) for entry in os.scandir("/proc/self/fd")))


def _prctl(option: int, value: object) -> None:
    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
