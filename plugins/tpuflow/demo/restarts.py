"""A bound on restarts, so that a crash loop ends in an error."""

import time
from collections import defaultdict
from collections.abc import Callable

from tpuflow.core.errors import TpuflowError

LIMIT = 5
WINDOW_MINUTES = 10


class Restarts:
    def __init__(self, log: Callable[[str], None], clock: Callable[[], float] = time.monotonic):
        self._log, self._clock = log, clock
        self._deaths: defaultdict[str, list[float]] = defaultdict(list)

    def allow(self, what: str, details: str) -> None:
        """Say that `what` has died and will be restarted, or raise if it keeps dying."""
        now = self._clock()
        recent = [at for at in self._deaths[what] if now - at < WINDOW_MINUTES * 60]
        self._deaths[what] = [*recent, now]
        if len(self._deaths[what]) >= LIMIT:
            raise TpuflowError(
                f"{what} has stopped {LIMIT} times in {WINDOW_MINUTES} minutes, "
                f"so it is not restarted. {details}"
            )
        self._log(f"{what} has stopped, and is being restarted. {details}")
