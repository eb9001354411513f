"""One babysitter per TPU: a claim that its holder keeps renewing."""

import os
import re
import socket
import time
from dataclasses import dataclass
from functools import cached_property

from tpuflow.core.durations import MINUTE, format_duration
from tpuflow.core.errors import TpuflowError
from tpuflow.settings import Settings
from tpuflow.store.claims import Claims
from tpuflow.store.database import Store

#: How long a claim outlives its last renewal.
LAPSE = 3 * MINUTE


class AlreadyWatched(TpuflowError):
    """Another babysitter has the TPU."""


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


@dataclass(frozen=True)
class Claim:
    settings: Settings
    #: The watch's key.
    key: str
    holder: str

    @cached_property
    def _claims(self) -> Claims:
        return Store.open(self.settings).claims

    @property
    def _claim(self) -> str:
        return f"watch:{self.key}"

    def take(self) -> None:
        """Take or renew the claim, or raise `AlreadyWatched`."""
        now = time.time()
        until = now + LAPSE + 2 * self.settings.poll_interval
        while not self._claims.take(self._claim, self.holder, 1, until, now):
            for other in self._claims.holders(self._claim, now):
                if not _has_died(other):
                    raise AlreadyWatched(
                        f"{self.key} already has a babysitter: {other}. If that one has died, "
                        f"another can take over after {format_duration(LAPSE)}."
                    )
                self._claims.give_back(self._claim, other)

    def give_back(self) -> None:
        self._claims.give_back(self._claim, self.holder)


def _has_died(holder: str) -> bool:
    """Only for a process of this machine can it be known before the claim lapses."""
    process = re.fullmatch(rf"process (\d+) on {re.escape(socket.gethostname())}", holder)
    try:
        if process:
            os.kill(int(process[1]), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
