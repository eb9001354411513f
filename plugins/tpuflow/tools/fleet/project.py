"""A fleet in its project: which of its hosts are there, and whose they are."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from tpuflow.backends.cloud import VM_BACKENDS, Cloud
from tpuflow.backends.inventory import FoundTpu, Inventory
from tpuflow.cloud.compute import Compute
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.retries import with_retries
from tpuflow.core.errors import TpuflowError
from tpuflow.core.names import OWNER_LABEL
from tpuflow.core.observation import Phase, TpuStatus
from tpuflow.core.policy import FLEET
from tpuflow.core.tpu import Place
from tpuflow.engine.services import Pace, Services
from tpuflow.tools.fleet.firewall import Firewall, network_tag
from tpuflow.tools.fleet.report import Answer
from tpuflow.tools.fleet.spec import FleetSpec, Group, Host
from tpuflow.tools.leasing import InteractiveLease


class FleetProject:
    """Belongs to one event loop."""

    def __init__(self, spec: FleetSpec, cloud: Cloud, project_id: str) -> None:
        self.spec, self.settings, self.id = spec, cloud.settings, project_id
        self._cloud, self._compute = cloud, Compute(cloud.settings, cloud.credentials)
        self._owner = spec.owner(self.settings.identity()[0])
        self._paces = defaultdict[bool, Pace](partial(Pace, spec.calls_per_minute))
        self._places = {id(group): self._place_of(group) for group in spec.groups}
        self.firewall = Firewall(self._compute, project_id, self._owner)

    async def aclose(self) -> None:
        await self._cloud.close()
        await self._compute.close()

    def lease(self, host: Host) -> InteractiveLease:
        place, spec = self._places[id(host.group)], self.spec
        pace = self._paces[place.tpu.provisioning == "compute"]
        services = Services(self.settings, self._cloud, write_log=lambda _: None, pace=pace)
        policy = FLEET.model_copy(update={"claims": "unlabelled"}) if spec.adopt else FLEET
        labels = self._owner.labels(0, 0, spec.expires and time.time() + spec.expires)
        return InteractiveLease(services, place, host.name, policy, labels)

    def made(self, status: TpuStatus) -> bool:
        """Rather than adopted."""
        return status.labels.get(OWNER_LABEL) == self._owner.digest

    async def survey(self, hosts: Sequence[Host]) -> dict[Host, TpuStatus]:
        """One listing for each zone and backend. A zone that cannot be listed is unknown."""
        parts = defaultdict(list)
        for host in hosts:
            parts[host.zone, self._places[id(host.group)].backend].append(host)
        found = await asyncio.gather(*map(self._survey_zone, parts.values()))
        return {host: status for part in found for host, status in part.items()}

    async def strays(self) -> list[Answer]:
        """Name the machines that the fleet made, and that an edit of its file has left out."""
        inventory = await self._cloud.list(self.id, backends=VM_BACKENDS)
        unknown = "Could not look for hosts that were removed from the file"
        notes = [Answer(True, f"{unknown}: {error}") for error in inventory.errors[:1]]
        for (zone, name), tpu in sorted(self._left_out(inventory).items()):
            cost = f"{name} in {zone} is this fleet's and costs money"
            notes.append(Answer(False, f"{cost}, but is not in its file as {tpu.place}."))
        return notes

    async def made_otherwise(self) -> dict[tuple[str, str], FoundTpu]:
        return self._left_out(await self._cloud.list(self.id, backends=VM_BACKENDS))

    def _left_out(self, inventory: Inventory) -> dict[tuple[str, str], FoundTpu]:
        """By zone and name."""
        wanted = {(h.zone, h.name): self._places[id(h.group)] for h in self.spec.select()}
        made = (
            ((tpu.place.zone, tpu.name), tpu) for tpu in inventory.tpus if self.made(tpu.status)
        )
        return {key: tpu for key, tpu in made if not (key in wanted and _fits(tpu, wanted[key]))}

    def _place_of(self, group: Group) -> Place:
        place = group.place(self.id)
        tags = (*place.tpu.tags, network_tag(self._owner))
        return place.model_copy(update={"tpu": place.tpu.model_copy(update={"tags": tags})})

    async def _survey_zone(self, hosts: Sequence[Host]) -> dict[Host, TpuStatus]:
        place = self._places[id(hosts[0].group)]
        try:
            listing = partial(self._cloud.backend(place).list, self.id, place.zone)
            inventory = await with_retries(self.settings, listing)
            inventory.check()
            if inventory.unreachable:
                raise TpuflowError("it did not answer")
        except TpuflowError as error:
            unknown = TpuStatus(Phase.UNKNOWN, f"unknown: {place.zone} could not be read ({error})")
            return dict.fromkeys(hosts, unknown)
        listed = {tpu.name: tpu.status for tpu in inventory.tpus}
        found = await asyncio.gather(
            *(self._confirm(host, listed.get(host.name)) for host in hosts)
        )
        return dict(zip(hosts, found, strict=True))

    async def _confirm(self, host: Host, listed: TpuStatus | None) -> TpuStatus:
        """A listing may be stale, so bad news is checked by a direct read."""
        if listed and listed.phase is Phase.READY:
            return listed
        place = self._places[id(host.group)]
        try:
            read = partial(self._cloud.backend(place).observe, place, host.name)
            return await with_retries(self.settings, read)
        except CloudError as error:
            return TpuStatus.unknown(error.fault)


def _fits(tpu: FoundTpu, place: Place) -> bool:
    """A `vm` may have a TPU's machine type."""
    is_that_vm = place.machine_type and place.machine_type == tpu.place.node_fields.get(
        "machine_type"
    )
    return bool(is_that_vm or tpu.place.backend == place.backend)
