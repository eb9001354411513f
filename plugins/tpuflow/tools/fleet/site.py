"""A fleet in its project: which of its hosts are there, and whose they are."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from functools import partial

from google.auth.credentials import Credentials

from tpuflow.backends.compute import vms
from tpuflow.backends.tpu_api import statuses
from tpuflow.backends.tpu_api.backend import TpuApiBackend
from tpuflow.backends.tpu_api.client import location, short_name
from tpuflow.backends.tpu_api.inventory import take_inventory
from tpuflow.cloud.compute import Compute
from tpuflow.cloud.faults import CloudError
from tpuflow.core.errors import TpuflowError
from tpuflow.core.names import DEPLOYMENT_LABEL, OWNER_LABEL
from tpuflow.core.observation import Phase, TpuStatus
from tpuflow.core.outcomes import FaultKind
from tpuflow.core.tpu import Place
from tpuflow.settings import Settings
from tpuflow.tools.fleet.firewall import Firewall, network_tag
from tpuflow.tools.fleet.machines import NOT_OURS, Driver, Machine, Pace, TpuMachine, persistently
from tpuflow.tools.fleet.report import Answer
from tpuflow.tools.fleet.spec import FleetSpec, Host
from tpuflow.tools.tpus.access import Access, Login, Porter


class Site:
    """Belongs to one event loop."""

    def __init__(
        self, spec: FleetSpec, settings: Settings, credentials: Credentials, project: str
    ) -> None:
        self.spec, self.settings, self.project = spec, settings, project
        self._owner = spec.owner(settings.identity()[0])
        self._tpus = TpuApiBackend(settings, credentials)
        self._compute = Compute(settings, credentials)
        self._paces = defaultdict[bool, Pace](partial(Pace, spec.calls_per_minute))
        self._porter = Porter(settings, self._tpus.os_login, project)
        self.firewall = Firewall(self._compute, project, self._owner)

    async def aclose(self) -> None:
        await self._tpus.close()
        await self._compute.close()

    def labels(self) -> dict[str, str]:
        expires = self.spec.expires
        return self._owner.labels(0, 0, expires and time.time() + expires)

    def made(self, seen: TpuStatus) -> bool:
        return seen.labels.get(OWNER_LABEL) == self._owner.digest

    def is_ours(self, seen: TpuStatus) -> bool:
        unclaimed = seen.labels.keys().isdisjoint((OWNER_LABEL, DEPLOYMENT_LABEL))
        return self.made(seen) or (self.spec.adopt and unclaimed)

    def may_cost(self, seen: TpuStatus) -> bool:
        is_there = seen.phase is not Phase.ABSENT and self.is_ours(seen)
        return is_there or seen.phase is Phase.UNKNOWN

    def check(self, seen: TpuStatus) -> None:
        """Refuse to act on what is unknown or somebody else's."""
        if seen.phase is Phase.UNKNOWN:
            raise TpuflowError(f"{seen.detail}, so it was left alone")
        if seen.phase is not Phase.ABSENT and not self.is_ours(seen):
            raise TpuflowError(NOT_OURS)

    def machine(self, host: Host) -> Machine:
        tpu, vm, tag = host.group.tpu, host.group.vm, network_tag(self._owner)
        if vm:
            vm = vm.model_copy(update={"tags": (*vm.tags, tag)})
            return vms.VmMachine(self._compute, self.project, host.zone, host.name, vm)
        assert tpu
        tpu = tpu.model_copy(update={"tags": (*tpu.tags, tag)})
        place = Place(project=self.project, zone=host.zone, tpu=tpu)
        return TpuMachine(self._tpus, place, host.name)

    def driver(self, host: Host) -> Driver:
        return Driver(self.settings.poll_interval, self.is_ours, self._paces[not host.group.vm])

    async def access(
        self, host: Host, seen: TpuStatus, login: Login, is_new: bool = False
    ) -> Access:
        self.check(seen)
        if seen.phase is not Phase.READY:
            raise TpuflowError(f"not ready ({seen.detail})")
        return await self._porter.admit(login, self.machine(host), seen, host.zone, is_new)

    async def survey(self, hosts: Sequence[Host]) -> dict[Host, TpuStatus]:
        """One listing for each zone and API. A zone that cannot be listed is unknown."""
        parts = defaultdict(list)
        for host in hosts:
            parts[host.zone, bool(host.group.vm)].append(host)
        found = await asyncio.gather(*map(self._survey_zone, parts.values()))
        return {host: seen for part in found for host, seen in part.items()}

    async def strays(self) -> list[Answer]:
        """Name the machines that the fleet made, and that an edit of its file has left out."""
        wanted = {(host.zone, host.name) for host in self.spec.select()}
        try:
            found = [each async for each in self._everything_made() if each not in wanted]
        except CloudError as error:
            return [Answer(True, f"Could not look for hosts that the file has dropped: {error}")]
        return [
            Answer(
                False, f"{name} in {zone} is this fleet's and costs money, but is not in its file."
            )
            for zone, name in found
        ]

    async def _everything_made(self) -> AsyncIterator[tuple[str, str]]:
        for entry in (await take_inventory(self._tpus.api, self.project)).entries:
            if entry.labels.get(OWNER_LABEL) == self._owner.digest:
                yield entry.zone, entry.queued_resource or entry.name
        ours = f"labels.{OWNER_LABEL}={self._owner.digest}"
        try:
            path = f"projects/{self.project}/aggregated/instances"
            async for instance in self._compute.list(path, filter=ours):
                yield short_name(instance["zone"]), instance["name"]
        except CloudError as error:
            if error.fault.kind is not FaultKind.DENIED:  # Who may not list VMs has made none.
                raise

    async def _survey_zone(self, hosts: Sequence[Host]) -> dict[Host, TpuStatus]:
        zone, listing = hosts[0].zone, self._list_vms if hosts[0].group.vm else self._list_tpus
        try:
            listed = await persistently(lambda: listing(zone), self.settings.poll_interval)
        except TpuflowError as error:
            unknown = TpuStatus(Phase.UNKNOWN, f"unknown: {zone} could not be read ({error})")
            return dict.fromkeys(hosts, unknown)
        seen = await asyncio.gather(*(self._confirm(host, listed.get(host.name)) for host in hosts))
        return dict(zip(hosts, seen, strict=True))

    async def _confirm(self, host: Host, listed: TpuStatus | None) -> TpuStatus:
        """A listing may be stale, so bad news is checked by a direct read."""
        if listed and listed.phase is Phase.READY:
            return listed

        async def read() -> TpuStatus:
            seen = await self.machine(host).observe()
            if seen.phase is Phase.UNKNOWN and seen.fault:
                raise CloudError(seen.fault)
            return seen

        try:
            return await persistently(read, self.settings.poll_interval)
        except CloudError as error:
            return TpuStatus(Phase.UNKNOWN, f"unknown ({error})")

    async def _list_tpus(self, zone: str) -> dict[str, TpuStatus]:
        listing = await self._tpus.api.list(location(self.project, zone))
        if listing.unreachable:
            raise TpuflowError("it did not answer")
        return {short_name(node.name): statuses.of_nodes([node]) for node in listing.nodes}

    async def _list_vms(self, zone: str) -> dict[str, TpuStatus]:
        listing = self._compute.list(vms.instances(self.project, zone))
        return {instance["name"]: vms.status_of(instance) async for instance in listing}
