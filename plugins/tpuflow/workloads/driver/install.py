"""Installs Docker, which Compute Engine's TPU images come without."""

from __future__ import annotations

import re
import shutil
import subprocess
import time

from .common import Failure, say

#: For all of it, including the wait for apt's locks while a new VM upgrades itself.
SECONDS = 900
LOCK_PAUSE = 1
_TIMED_OUT = (124, 137)
_LOCKED = re.compile(r"Could not get lock")
_OFFLINE = re.compile(r"Temporary failure resolving|Could not (resolve|connect)|Unable to connect")
# needrestart would restart services, which may be ones that a job on a borrowed TPU depends on.
_VARIABLES = ("DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "LC_ALL=C")
_OPTIONS = ("-qy", "-o", "Acquire::Retries=2", "-o", "Acquire::http::Timeout=20")


def ensure_docker() -> None:
    if shutil.which("docker") or not _can_install():
        return
    say("Installing Docker, which this worker's image lacks.")
    deadline = time.monotonic() + SECONDS
    # One source that fails need not be the one that has Docker.
    update = _apt(deadline, "update")
    install = _apt(deadline, "install", "docker.io")
    if install.returncode:
        say(log := update.stdout + install.stdout)
        raise Failure(f"Docker could not be installed: {_cause(install.returncode, log)}")


def _can_install() -> bool:
    """Docker's service needs a running systemd, which a sandbox on somebody's machine lacks."""
    if not all(map(shutil.which, ("apt-get", "sudo", "systemctl"))):
        return False
    systemd = subprocess.run(["systemctl", "show", "--property=Version"], capture_output=True)
    return systemd.returncode == 0 and systemd.stdout.startswith(b"Version=")


def _apt(deadline: float, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Try again while a lock is taken: apt's own wait does not cover all of its locks."""
    while True:
        # Only a process of root's can stop apt.
        limit = ("timeout", "--kill-after=10", str(max(int(deadline - time.monotonic()), 1)))
        done = subprocess.run(
            ["sudo", "-n", "env", *_VARIABLES, *limit, "apt-get", *_OPTIONS, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if not (done.returncode and _LOCKED.search(done.stdout)) or time.monotonic() > deadline:
            return done
        time.sleep(LOCK_PAUSE)


def _cause(status: int, log: str) -> str:
    if _OFFLINE.search(log):
        return (
            "this worker cannot reach its package mirror. Give it an external address or "
            "Cloud NAT, or boot it from an image that has Docker."
        )
    if _LOCKED.search(log):
        return f"another process held apt's lock for {SECONDS}s."
    if status in _TIMED_OUT:
        return f"apt did not finish within {SECONDS}s."
    return log.strip().rpartition("\n")[2] or f"apt ended with status {status}."
