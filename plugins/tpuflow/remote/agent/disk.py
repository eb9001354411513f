"""Files that several processes share, on a disk that may be full."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tpuflow.remote.agent.processes import run_quietly
from tpuflow.remote.agent.protocol import MB, Json

BLOCK = 4096
TIMED_OUT = 124


class Record:
    """A JSON object that is rewritten in place, so that once made it needs no more space."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> Json:
        try:
            with self.path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
                return _parse(file.read())
        except FileNotFoundError:
            return {}

    def update(self, **fields: object) -> None:
        with os.fdopen(os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            old = file.read()
            file.seek(0)
            file.write(json.dumps({**_parse(old), **fields}).encode().ljust(max(BLOCK, len(old))))


def _parse(data: bytes) -> Json:
    try:
        return dict(json.loads(data))
    except ValueError:
        return {}


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def for_all_users() -> Iterator[None]:
    umask = os.umask(0)
    try:
        yield
    finally:
        os.umask(umask)


def temporary(name: str) -> Path:
    return Path(os.environ.get("TMPDIR") or "/tmp", name)


def children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def is_full(folder: Path) -> bool:
    usage = os.statvfs(folder)
    return usage.f_bavail * usage.f_frsize < MB or usage.f_favail == 0 < usage.f_files


def remove_some(folder: Path) -> bool:
    """Spend a moment removing a folder. Return whether no more of it can be removed."""
    if _holds_a_mount(folder):  # It may be somebody's bucket.
        return True
    remove = ["timeout", "0.5", "rm", "-rf", "--one-file-system", "--", str(folder)]
    status = run_quietly(remove)
    if status not in (0, TIMED_OUT):  # A container's files, or read-only folders.
        status = run_quietly(["sudo", "-n", *remove])
    if status not in (0, TIMED_OUT):
        run_quietly(["chmod", "-R", "u+rwX", "--", str(folder)])
        status = run_quietly(remove)
    return status != TIMED_OUT


def _holds_a_mount(folder: Path) -> bool:
    prefix = os.fsencode(folder.resolve()).replace(b" ", b"\\040") + b"/"
    mounts = Path("/proc/self/mounts").read_bytes().splitlines()
    return any((line.split()[1] + b"/").startswith(prefix) for line in mounts)
