"""Runs a startup script on a worker, and lives until all that the script started has ended.

It adopts the script's orphans, so `nohup`, `setsid`, `tmux` and `su` hide nothing from it.
Arguments: the script, and optionally a descriptor that is told the script's own exit status.
"""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
TITLE = b"tpuflow-reaper"
#: Processes that end within this many seconds of each other have ended together.
TOGETHER = 10


def become_reaper() -> None:
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    # Scripts for TPUs often end all Python processes by name.
    libc.prctl(PR_SET_NAME, TITLE, 0, 0, 0)
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
    if end - start > len(TITLE):
        ctypes.memmove(start, TITLE.ljust(end - start, b"\0"), end - start)
    for number in (signal.SIGTERM, signal.SIGHUP):  # Handlers, which the script does not inherit.
        signal.signal(number, lambda *_: None)


def exits() -> Iterator[tuple[int, int]]:
    """Yield the id and exit status of each child, until there is none."""
    while True:
        try:
            pid, status = os.wait()
        except ChildProcessError:
            return
        yield pid, 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def judge_leftovers(ends: Iterator[tuple[int, int]]) -> int:
    """Return the status of one that failed among the last to end, or else 0."""
    returned_at = failed_at = time.monotonic()
    failure = 0
    for _, status in ends:
        stopped_by_the_script = status > 128 and time.monotonic() < returned_at + TOGETHER
        if status and not stopped_by_the_script:
            failure, failed_at = status, time.monotonic()
    if not failure or time.monotonic() > failed_at + TOGETHER:
        return 0
    note(f"a process that the startup script left running exited with status {failure}")
    return failure


def note(text: str) -> None:
    with suppress(OSError):  # The disk may be full.
        os.write(1, f"[tpuflow: {text}]\n".encode())


def main(script: str, report: str = "") -> int:
    become_reaper()
    child = subprocess.Popen(["bash", "-c", '"$0"', script])  # As the guest agent runs it.
    ends = exits()
    status = next(status for pid, status in ends if pid == child.pid)
    with suppress(ChildProcessError):
        if not status and os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            note("the startup script has returned, and what it started runs on")
    if report:
        os.write(int(report), b"%d\n" % status)
    elif status:
        return status
    leftovers = judge_leftovers(ends)
    return status or leftovers


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
