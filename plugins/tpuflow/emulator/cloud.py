"""What the emulated APIs share."""

import asyncio
from collections.abc import Callable

from tpuflow.emulator.faults import Faults
from tpuflow.emulator.location import Location, Projects
from tpuflow.emulator.options import Json, Options
from tpuflow.emulator.workers.host import Host

BRIEFLY = 0.1  # In operations.


class Cloud:
    def __init__(self, options: Options, faults: Faults, host: Host) -> None:
        self.options = options
        self.faults = faults
        self.host = host
        self.projects = Projects()
        self.history: list[Json] = []
        #: One for each API, because they draw on the same quota of external addresses.
        self.address_counters: list[Callable[[Location], int]] = []

    async def stay_in_state(self, state: str, operations: float = 1) -> None:
        """Stay in a state for its usual time, and for as long as it is held."""
        await asyncio.sleep(operations * self.options.operation_seconds)
        await self.faults.until(lambda: state not in self.faults.held)

    def addresses_in_use(self, location: Location) -> int:
        return sum(count(location) for count in self.address_counters)
