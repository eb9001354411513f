"""Creating, deleting, starting and stopping one TPU."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tpuflow.backends.tpu_api.backend import TpuApiBackend
from tpuflow.backends.tpu_api.client import location
from tpuflow.cloud.faults import CloudError, classify
from tpuflow.core.errors import BadInput, TpuflowError
from tpuflow.core.names import OWNER_LABEL, Owner
from tpuflow.core.observation import Phase, TpuStatus
from tpuflow.core.tpu import Place
from tpuflow.engine.services import Services
from tpuflow.settings import Settings
from tpuflow.tools.babysitter.stop import end_watch, release
from tpuflow.tools.fleet.machines import Driver, TpuMachine, persistently
from tpuflow.tools.tpus.access import Login
from tpuflow.tools.tpus.find import Target


@dataclass(frozen=True)
class TpuAdmin:
    settings: Settings
    cloud: TpuApiBackend
    #: Takes each new state, and other news.
    log: Callable[[str], None]

    async def create(self, place: Place, name: str, expires: float | None, wait: bool) -> None:
        owner = Owner(deployment=self.settings.identity()[0], dag="create", run="cli", test=name)
        labels = owner.labels(0, 0, expires and time.time() + expires)
        seen = await self.cloud.observe(place, name)
        if seen.phase is Phase.UNKNOWN:
            raise TpuflowError(f"Whether {name} exists is {seen.detail}.")
        if seen.phase is not Phase.ABSENT:
            raise BadInput(f"{name} exists already in {place.zone} ({seen.detail}).")

        def is_ours(seen: TpuStatus) -> bool:
            return seen.labels.get(OWNER_LABEL) == owner.digest

        await self.make(place, name, labels, is_ours, wait)

    async def make(
        self,
        place: Place,
        name: str,
        labels: Mapping[str, str],
        is_ours: Callable[[TpuStatus], bool],
        wait: bool,
    ) -> None:
        machine, login = TpuMachine(self.cloud, place, name), Login.of(self.settings)
        await self._driver(is_ours).up(machine, labels, login.add_to, wait)

    async def delete(self, target: Target, wait: bool) -> None:
        place = target.place
        if watch := await end_watch(self._services, place.project, place.zone, target.name):
            seen = await self.cloud.observe(place, target.name)
            if seen.phase is Phase.ABSENT or not target.is_same(seen):
                # The babysitter has moved on since the TPU was found, and may have the next.
                await release(self._services, watch.plan, watch.journal)
        await self._driver(target.is_same).down(target.machine(self.cloud), wait)

    async def call_off(self, project: str, zone: str, name: str) -> None:
        """End a watch that had no TPU at the last look, and delete any that it has asked for."""
        if watch := await end_watch(self._services, project, zone, name):
            await release(self._services, watch.plan, watch.journal)

    async def start(self, target: Target, wait: bool) -> None:
        await self._switch(target, on=True, wait=wait)

    async def stop(self, target: Target, wait: bool) -> None:
        await end_watch(self._services, target.place.project, target.place.zone, target.name)
        await self._switch(target, on=False, wait=wait)

    @property
    def _services(self) -> Services:
        return Services(self.settings, self.cloud, self.log)

    async def _switch(self, target: Target, on: bool, wait: bool) -> None:
        api, place = self.cloud.api, target.place
        if not target.is_same(await self.cloud.observe(place, target.name)):
            raise TpuflowError(f"Another TPU has taken the name {target.name}.")
        method = api.client.start_node if on else api.client.stop_node
        path = f"{location(place.project, place.zone)}/nodes/{target.name}"
        started = await api.call(method, name=path)
        self.log("STARTING" if on else "STOPPING")
        if wait:
            await self._finish(started.operation.name)

    async def _finish(self, name: str) -> None:
        poll = self.settings.poll_interval
        while True:
            operation = await persistently(lambda: self.cloud.api.get_operation(name), poll)
            if operation is None:
                raise TpuflowError("The API has lost the operation. See `tpuflow list`.")
            if operation.HasField("error"):
                error = operation.error
                raise CloudError(classify(error.code, error.message, final=True))
            if operation.done:
                return
            await asyncio.sleep(poll)

    def _driver(self, is_ours: Callable[[TpuStatus], bool]) -> Driver:
        return Driver(self.settings.poll_interval, is_ours, on_state=self.log)


def check_can_stop(target: Target) -> None:
    """Refuse before its watch is ended, and where it could never be started again."""
    tpu = target.place.tpu
    if tpu.queued or tpu.tier.can_be_preempted or target.seen.workers[1:]:
        raise BadInput(
            f"{target} cannot be stopped and started again: only a plain node with one worker "
            "can, unless it is spot or preemptible. Use `tpuflow delete`."
        )
