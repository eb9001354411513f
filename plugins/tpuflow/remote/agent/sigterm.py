"""Whether a job handles SIGTERM. Only then can it exit 0 on a signal that nobody else saw."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterable

from tpuflow.remote.agent import processes

#: Listing a job's processes reads all of /proc, so it is done less often as the job ages.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.05, 30


class SigtermHandlers:
    def __init__(self, list_processes: Callable[[], Iterable[int]]) -> None:
        self.found = False
        self._list_processes = list_processes
        self._began = self._due = time.monotonic()

    @property
    def pause(self) -> float:
        return min(SHORTEST_PAUSE + (time.monotonic() - self._began) / 10, LONGEST_PAUSE)

    def look(self, script: int) -> None:
        """The script's handlers still show after its end, until it is reaped."""
        if self.found:
            return
        pids = [script]
        if time.monotonic() >= self._due:
            pids += self._list_processes()
            self._due = time.monotonic() + self.pause
        self.found = any(processes.handles(pid, signal.SIGTERM) for pid in pids)
