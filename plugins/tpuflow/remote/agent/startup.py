"""Reads what the wrapper of a startup script leaves."""

from __future__ import annotations

from tpuflow.remote.agent import disk, forwarding, processes
from tpuflow.remote.agent.logs import Log
from tpuflow.remote.agent.protocol import Json

FOLDER = "tpuflow-startup"


def log() -> Log:
    return Log(disk.temporary(FOLDER) / "log")


def view() -> tuple[Json, int | None]:
    """Return the fields of a RunView, and where its log ends if it is over."""
    marker = disk.Record(disk.temporary(FOLDER) / "marker")
    written = marker.read()
    if written.get("boot_id") != processes.boot_id():
        return {"state": "missing"}, None
    full = disk.is_full(marker.path)
    if "exit_code" not in written:
        return {"state": "running", "disk_full": full}, None
    code, end = written["exit_code"], written["log_size"]
    return {
        "state": "exited",
        "exit_code": code,
        "ended_at": disk.modified(marker.path),
        "tail": forwarding.tail(log(), end) if code else "",
        "disk_full": full and code != 0,
    }, end
