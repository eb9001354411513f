"""Runs on each worker, as a job would, and writes what it finds to the file named first.

It needs only Python 3.8. It records no names, addresses or variables, as its output goes into a
report that people share.
"""

from __future__ import annotations

import http.client
import ipaddress
import json
import os
import platform
import resource
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

#: Where libtpu listens for its peers.
PEER_PORT = 8471
SECONDS_PER_CALL = 5
#: A pod's name takes a moment to get into DNS.
SECONDS_FOR_DNS = 20
SECONDS_IN_ALL = 120
PROGRAMS = ("git", "docker", "apt-get", "systemctl")


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def is_local(env: Mapping[str, str]) -> bool:
    """An emulated worker is somebody's own machine, and must call nothing beyond loopback."""
    return env["DOCTOR_CLOUD"] != "google" or is_loopback(env["TPUFLOW_HOSTS"].split(",")[0])


def metadata_server(env: Mapping[str, str]) -> str | None:
    """The one that JAX would ask."""
    named = env.get("GCE_METADATA_HOST", "")
    if is_local(env):
        return named if is_loopback(named.partition(":")[0]) else None
    return named or "metadata.google.internal"


def read_metadata(server: str, key: str) -> str | None:
    """Unlike urllib, this heeds no proxy and follows no redirect."""
    connection = http.client.HTTPConnection(server, timeout=SECONDS_PER_CALL)
    try:
        path = f"/computeMetadata/v1/instance/attributes/{key}"
        connection.request("GET", path, headers={"Metadata-Flavor": "Google"})
        reply = connection.getresponse()
        return reply.read().decode(errors="replace").strip() if reply.status == 200 else None
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def placement(env: Mapping[str, str]) -> tuple[str | None, str | None] | None:
    """This worker's number and the list of its peers, from where JAX takes them."""
    if env["DOCTOR_WORKERS"] == "pods":
        return env.get("TPU_WORKER_ID"), env.get("TPU_WORKER_HOSTNAMES")
    if not (server := metadata_server(env)):
        return None
    number = read_metadata(server, "agent-worker-number")
    return number, read_metadata(server, "worker-network-endpoints")


def resolve(name: str, local: bool) -> str | None:
    with suppress(ValueError):
        return str(ipaddress.ip_address(name))
    if local:
        lines = (line.split() for line in read("/etc/hosts").splitlines())
        return next((words[0] for words in lines if name in words[1:]), None)
    deadline = time.monotonic() + SECONDS_FOR_DNS
    while time.monotonic() < deadline:
        with suppress(OSError, UnicodeError):
            return socket.gethostbyname(name)
        time.sleep(1)
    return None


def try_peer(entry: str, hosts: list[str], local: bool) -> str:
    """An entry is a name, or `name:id:address`."""
    address = resolve(entry.rpartition(":")[2], local)
    if address is None:
        return "its name does not resolve"
    if address not in hosts:
        return "its name leads to a machine outside the TPU"
    try:
        socket.create_connection((address, PEER_PORT), SECONDS_PER_CALL).close()
    except ConnectionRefusedError:
        pass  # Nothing listens yet. A firewall would have given no answer at all.
    except OSError as error:
        return f"port {PEER_PORT} cannot be reached ({error.strerror or 'no answer'})"
    return "ok"


def slice_facts(env: Mapping[str, str]) -> dict[str, Any]:
    if (told := placement(env)) is None:
        return {"asked_for_number": False}
    number, listed = told
    entries = listed.split(",") if listed else []
    hosts = env["TPUFLOW_HOSTS"].split(",")
    # The first worker coordinates. With each one's successor, every worker is tried once.
    tried = {0, (int(env["TPUFLOW_WORKER"]) + 1) % len(entries)} if len(entries) > 1 else set()
    return {
        "asked_for_number": True,
        "number": int(number) if number and number.isdecimal() else None,
        "listed_peers": len(entries),
        "peers": {index: try_peer(entries[index], hosts, is_local(env)) for index in sorted(tried)},
    }


def limit(kind: int) -> dict[str, int | None]:
    soft, hard = (None if n == resource.RLIM_INFINITY else n for n in resource.getrlimit(kind))
    return {"soft": soft, "hard": hard}


def devices(folder: Path) -> list[dict[str, Any]]:
    """They are not opened, as only one process can have a chip."""
    return [
        {
            "path": str(path),
            "mode": stat.filemode(path.stat().st_mode),
            "is_chip": path.name != "vfio",
            "is_usable": os.access(path, os.R_OK | os.W_OK),
        }
        for pattern in ("accel[0-9]*", "vfio/[0-9]*", "vfio/vfio")
        for path in sorted(folder.glob(pattern))
    ]


def has_sudo() -> bool:
    """With `-E`, as that is how secrets reach a container."""
    try:
        command = ["sudo", "-n", "-E", "true"]
        return subprocess.run(command, capture_output=True, timeout=30).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def read(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def system() -> str:
    release = dict(line.partition("=")[::2] for line in read("/etc/os-release").splitlines())
    return release.get("PRETTY_NAME", "").strip('"')


def facts(env: Mapping[str, str]) -> dict[str, Any]:
    return {
        "system": system(),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "memory": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "memlock": limit(resource.RLIMIT_MEMLOCK),
        "open_files": limit(resource.RLIMIT_NOFILE),
        "devices": devices(Path("/dev")),
        "has_sudo": env["DOCTOR_WORKERS"] != "pods" and has_sudo(),
        "programs": [name for name in PROGRAMS if shutil.which(name)],
        "has_apt_settings": Path("/etc/apt/apt.conf.d/99tpuflow").exists(),
        **slice_facts(env),
    }


if __name__ == "__main__":
    signal.alarm(SECONDS_IN_ALL)
    Path(sys.argv[1]).write_text(json.dumps(facts(os.environ)))
