"""The newest run, for `logs` and `follow`. Reading does not move its controller's log cursor."""

from __future__ import annotations

from pathlib import Path

from tpuflow.remote.agent import startup
from tpuflow.remote.agent.forwarding import harmless_lines
from tpuflow.remote.agent.logs import Log
from tpuflow.remote.agent.protocol import KB, MB, Json
from tpuflow.remote.agent.runs import Run

PIECE_BYTES, LONGEST_TAIL_BYTES = 256 * KB, 4 * MB


def of_any_lease(root: Path) -> Run | None:
    """One that is running comes before one that started later."""
    return max(
        _started(root, "*/*/runs/*"),
        key=lambda run: (run.view(None)[0]["state"] == "running", run.state.read()["started_at"]),
        default=None,
    )


def highest_numbered(lease: Path) -> Run | None:
    runs = [run for run in _started(lease, "runs/*") if run.folder.name.isdigit()]
    return max(runs, key=lambda run: int(run.folder.name), default=None)


def describe(run: Run | None, cursor: tuple[str, int] | None, lines: int) -> Json:
    """With no run, describe the startup script. A log that is new to the cursor gives its end."""
    view, end = run.view(None) if run else startup.view()
    log = run.log if run else startup.log()
    size = log.size() if end is None else end
    is_new = not cursor or cursor[0] != str(log.folder) or cursor[1] > size
    start = (
        cursor[1] if cursor and not is_new else max(0, size - min(lines * KB, LONGEST_TAIL_BYTES))
    )
    stop = size if is_new else min(size, start + PIECE_BYTES)
    data, after = _whole_lines(log, start, stop, is_last=end == stop)
    read = harmless_lines(data)
    return {
        "name": run.folder.name if run else "",
        "view": view,
        "lines": read[1 if start else 0 :][-lines:] if is_new else read,
        "cursor": (str(log.folder), after),
        "has_more": stop < size,
    }


def _started(folder: Path, pattern: str) -> list[Run]:
    return [run for run in map(Run, folder.glob(pattern)) if "started_at" in run.state.read()]


def _whole_lines(log: Log, start: int, stop: int, is_last: bool) -> tuple[bytes, int]:
    data = log.read(start, stop)
    if len(data) < stop - start:  # The middle of a huge log is not kept.
        return data, next((first for first, _ in log.segments() if first > start), stop)
    whole = data[: data.rfind(b"\n") + 1]
    data = data if is_last or (not whole and len(data) >= PIECE_BYTES) else whole
    return data, start + len(data)
