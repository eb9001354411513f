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
from contextlib import suppress
from pathlib import Path

PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
TITLE = b"tpuflow-reaper"
#: Processes that end within this many seconds of each other have ended together.
TOGETHER = 10
#: By exit status, how long after the script's end a process may die of the script's own `kill`.
#: SIGKILL acts at once, and is also what a trainer gets when memory runs out.
SECONDS_TO_DIE = {
    128 + signal.SIGKILL: 1,
    **{128 + n: TOGETHER for n in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)},
}
#: Daemons that serve a job, and would keep a finished one's TPU for ever.
HELPERS = {"gcsfuse", "tensorboard", "tail", "ssh-agent", "gpg-agent", "dirmngr", "keyboxd"}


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


def reap(options: int = 0) -> tuple[int, int]:
    """Return the id and exit status of a child that has ended. The id is 0 if there is none."""
    try:
        pid, status = os.waitpid(-1, options)
    except ChildProcessError:
        return 0, 0
    return pid, 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def leftovers() -> set[str]:
    """Return the names of our children, apart from helpers that never end by themselves."""
    names = set()
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            start, _, rest = path.read_text(errors="replace").rpartition(")")
            if int(rest.split()[1]) == os.getpid():
                names.add(start.partition("(")[2])
    return names - HELPERS


def await_leftovers() -> int:
    """Return the status of one that failed among the last to end, or else 0."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    returned_at = failed_at = time.monotonic()
    failure = 0
    while leftovers():
        pid, status = reap(os.WNOHANG)
        stopped_by_the_script = time.monotonic() < returned_at + SECONDS_TO_DIE.get(status, 0)
        if status and not stopped_by_the_script:
            failure, failed_at = status, time.monotonic()
            note(f"a process that the startup script left running exited with status {status}")
        if not pid:
            signal.sigtimedwait([signal.SIGCHLD], 5)
    return failure if time.monotonic() <= failed_at + TOGETHER else 0


def note(text: str) -> None:
    with suppress(OSError):  # The disk may be full.
        os.write(1, f"[tpuflow: {text}]\n".encode())


def main(script: str, report: str = "") -> int:
    become_reaper()
    child = subprocess.Popen(["bash", "-c", '"$0"', script])  # As the guest agent runs it.
    pid = status = 0
    while pid != child.pid:
        pid, status = reap()
    if not status and (names := ", ".join(sorted(leftovers()))):
        note(f"the startup script has returned, and what it started runs on: {names}")
    if report:
        os.write(int(report), b"%d\n" % status)
    elif status:
        return status
    last = await_leftovers()
    return status or last


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
