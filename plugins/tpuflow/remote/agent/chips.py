"""Checks that a job will get the chips: only one process can have them."""

from __future__ import annotations

import pwd
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tpuflow.remote.agent import disk, forwarding, processes
from tpuflow.remote.agent.protocol import Refused

DEVICES = ("accel[0-9]*", "vfio/[0-9]*")


def check(ours: Callable[[], set[int]]) -> None:
    """Refuse if a stranger holds the chips. If nobody does, remove a stale lock file."""
    holders = _chip_holders()
    for pid in sorted(holders.keys() - ours()) if holders else ():
        with suppress(FileNotFoundError):  # It has just ended.
            raise Refused(f"{holders[pid]} is held by {_describe(pid)}, which is not this job's")
    if not holders and _lock_file().exists():
        _remove(_lock_file())


def remove_unheld_lock() -> None:
    """libtpu leaves its lock file behind, where it keeps the TPU's other users out."""
    with suppress(OSError, Refused):
        if _lock_file().exists() and not _chip_holders():
            _remove(_lock_file())


def _lock_file() -> Path:
    return disk.temporary("libtpu_lockfile")


def _chip_holders() -> dict[int, str]:
    candidates = [_lock_file(), *(path for name in DEVICES for path in Path("/dev").glob(name))]
    paths = {str(path.resolve()) for path in candidates if path.exists()}
    return _holders(paths) if paths else {}


def _holders(paths: set[str]) -> dict[int, str]:
    holders, hidden = {}, []
    for process in processes.everyone():
        try:
            for path in paths & processes.open_files(process.pid):
                holders[process.pid] = path
        except PermissionError:
            hidden.append(f"/proc/{process.pid}/fd")
    if hidden:
        with suppress(FileNotFoundError):
            find = ["sudo", "-n", "find", *hidden, "-type", "l", "-printf", r"%h %l\0"]
            listing = subprocess.run(find, stdin=subprocess.DEVNULL, capture_output=True).stdout
            for entry in listing.decode(errors="replace").split("\0"):
                folder, _, path = entry.partition(" ")
                if path in paths:
                    holders[int(folder.split("/")[2])] = path
    return holders


def _describe(pid: int) -> str:
    uid = Path(f"/proc/{pid}").stat().st_uid
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = str(uid)
    words = forwarding.harmless_lines(processes.read(pid, "cmdline")[:200].replace(b"\0", b" "))
    return f"process {pid} of user {user} ({' '.join(words).strip()})"


def _remove(lock_file: Path) -> None:
    try:
        lock_file.unlink(missing_ok=True)
    except PermissionError:
        if processes.run_quietly(["sudo", "-n", "rm", "-f", "--", str(lock_file)]):
            raise Refused(f"{lock_file} is another user's, and sudo cannot remove it") from None
