"""One named TPU or VM, and the two loops that make it and remove it."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Protocol, TypeVar

from tpuflow.backends.tpu_api.backend import TpuApiBackend
from tpuflow.cloud.faults import CloudError
from tpuflow.core.errors import TpuflowError
from tpuflow.core.observation import Phase, TpuStatus, Worker
from tpuflow.core.outcomes import FaultKind
from tpuflow.core.tpu import Place

T = TypeVar("T")

#: Failed calls in a row, before giving up.
TRIES = 6
#: Listings can lag, so every so many looks one is a direct read.
LOOKS_PER_READ = 6
_UNDER_WAY = {Phase.QUEUED, Phase.PROVISIONING, Phase.CLOSING, Phase.DELETING}
NOT_OURS = "a machine of this name is somebody else's, and was left alone"


class NotOurs(TpuflowError):
    pass


class Removable(Protocol):
    async def observe(self, operation: str | None = None) -> TpuStatus:
        """A failed read is a sighting too. Only a direct read reports an absence or a loss."""

    async def release(self) -> None:
        """Send the delete call."""


class Machine(Removable, Protocol):
    async def request(self, labels: Mapping[str, str], ssh_keys: Callable[[str], str]) -> str:
        """Send the create call, and return its operation's name."""

    async def identify(self, workers: Sequence[Worker]) -> list[Worker]:
        """Add host keys and host names, where the cloud knows them."""

    async def edit_ssh_keys(self, edit: Callable[[str], str]) -> None: ...


class TpuMachine:
    def __init__(self, cloud: TpuApiBackend, place: Place, name: str) -> None:
        self._cloud, self._place, self._name = cloud, place, name
        self._looks = count()

    async def observe(self, operation: str | None = None) -> TpuStatus:
        if next(self._looks) % LOOKS_PER_READ:
            listed = await self._cloud.get_cached(self._place, self._name)
            if listed and listed.phase in _UNDER_WAY:
                return listed
        return await self._cloud.observe(self._place, self._name, operation)

    async def request(self, labels: Mapping[str, str], ssh_keys: Callable[[str], str]) -> str:
        tpu = self._place.tpu
        keys = ssh_keys(tpu.metadata.get("ssh-keys", ""))
        metadata = tpu.metadata | ({"ssh-keys": keys} if keys else {})
        return await self._cloud.request(self._place, self._name, labels, metadata, tpu.wait)

    async def release(self) -> None:
        await self._cloud.release(self._place, self._name)

    async def identify(self, workers: Sequence[Worker]) -> list[Worker]:
        return await self._cloud.identify(self._place, self._name, workers)

    async def edit_ssh_keys(self, edit: Callable[[str], str]) -> None:
        await self._cloud.edit_ssh_keys(self._place, self._name, edit)


class Pace:
    """Lets at most `calls` through in any `window` seconds."""

    def __init__(self, calls: int, window: float = 60) -> None:
        self._free, self._window = asyncio.Semaphore(calls), window

    async def turn(self) -> None:
        await self._free.acquire()
        asyncio.get_running_loop().call_later(self._window, self._free.release)


def is_stopped(seen: TpuStatus) -> bool:
    """Somebody stopped it, and its disk may hold their work."""
    return seen.phase is Phase.LOST and seen.is_parked


def is_lost(seen: TpuStatus) -> bool:
    return seen.phase in (Phase.LOST, Phase.FAILED) and not is_stopped(seen)


async def persistently(call: Callable[[], Awaitable[T]], pause: float) -> T:
    """Repeat a call that is safe to repeat, while the API is in passing trouble."""
    for failures in range(1, TRIES):
        try:
            return await call()
        except CloudError as error:
            if not error.fault.kind.is_transient:
                raise
        await _back_off(pause / 10, failures)
    return await call()


async def _back_off(pause: float, failures: int) -> None:
    await asyncio.sleep(min(pause * 2**failures, 60) * random.uniform(0.5, 1))


@dataclass
class Driver:
    """Takes one machine up or down from whatever state it is in. Callers set the deadline."""

    poll: float
    is_ours: Callable[[TpuStatus], bool]
    pace: Pace | None = None
    on_state: Callable[[str], None] = lambda _: None
    state: str = ""
    #: Whether a create or a delete call was sent, and may have taken effect.
    asked: bool = False
    removed: bool = False
    _refusals: int = 0

    async def up(
        self,
        machine: Machine,
        labels: Mapping[str, str],
        ssh_keys: Callable[[str], str],
        wait: bool = True,
    ) -> TpuStatus:
        """Make it if it is missing or lost. What fails after we asked for it is cleared away."""
        operation = None
        while True:
            seen = await self._look(machine, operation)
            if seen.phase is Phase.READY:
                return seen
            if is_stopped(seen):
                raise TpuflowError("it is stopped: start it, or delete it to have it made anew")
            if is_lost(seen):
                await self.down(machine)
            if is_lost(seen) or seen.phase is Phase.ABSENT:
                if operation:
                    raise CloudError(seen.fault) if seen.fault else TpuflowError(_lost_early(seen))
                await self._turn()
                self.asked = True
                operation = await self._send(machine.request(labels, ssh_keys), FaultKind.EXISTS)
            if operation and not wait:
                return seen
            await asyncio.sleep(self.poll)

    async def down(self, machine: Removable, wait: bool = True) -> None:
        """Return once a direct read finds nothing, or without `wait` once the delete is taken."""
        has_turn = self.pace is None
        while (seen := await self._look(machine)).phase is not Phase.ABSENT:
            if seen.deletable and seen.phase not in (Phase.DELETING, Phase.UNKNOWN):
                if not has_turn:  # The wait may be long, so look again after it.
                    await self._turn()
                    has_turn = True
                    continue
                self.removed, has_turn = True, self.pace is None
                await self._send(machine.release(), FaultKind.WRONG_STATE)
                if not (wait or self._refusals):
                    return
            await asyncio.sleep(self.poll)

    async def _look(self, machine: Removable, operation: str | None = None) -> TpuStatus:
        for failures in range(1, TRIES + 1):
            seen = await machine.observe(operation)
            if seen.phase is not Phase.UNKNOWN or not seen.fault:
                break
            if failures == TRIES:
                raise TpuflowError(f"its state is {seen.detail}")
            await _back_off(self.poll / 2, failures)
        if seen.phase not in (Phase.ABSENT, Phase.UNKNOWN) and not self.is_ours(seen):
            raise NotOurs(NOT_OURS)
        if seen.detail != self.state:
            self.state = seen.detail
            self.on_state(seen.detail)
        return seen

    async def _turn(self) -> None:
        if self.pace:
            await self.pace.turn()

    async def _send(self, call: Awaitable[T], expected: FaultKind) -> T | None:
        """After a refusal that may pass, the next look tells whether to send it again."""
        try:
            result = await call
        except CloudError as error:
            kind = error.fault.kind
            self._refusals += 1
            worth_waiting = kind in (expected, FaultKind.RATE_LIMITED)
            if not (worth_waiting or (kind.is_transient and self._refusals < TRIES)):
                raise
            await _back_off(self.poll / 2, min(self._refusals, TRIES))
            return None
        self._refusals = 0
        return result


def _lost_early(seen: TpuStatus) -> str:
    return f"it was lost before it was ready ({seen.detail})"
