"""From what was typed to one TPU."""

import re
from dataclasses import dataclass

from tpuflow.backends.tpu_api import adoption
from tpuflow.backends.tpu_api.backend import TpuApiBackend
from tpuflow.backends.tpu_api.inventory import index_of, matching, take_inventory
from tpuflow.core.errors import BadInput, TpuflowError, nearest
from tpuflow.core.observation import Phase, TpuStatus
from tpuflow.core.tpu import Place
from tpuflow.core.zones import short_zone
from tpuflow.tools.fleet.machines import TpuMachine, persistently

NAME = r"[A-Za-z0-9_.~+%-]+"


class NoSuchTpu(BadInput):
    """Every zone that could hold it has answered."""


@dataclass(frozen=True)
class Target:
    name: str
    place: Place
    #: As it was when it was found.
    seen: TpuStatus

    def machine(self, cloud: TpuApiBackend) -> TpuMachine:
        return TpuMachine(cloud, self.place, self.name)

    def is_same(self, seen: TpuStatus) -> bool:
        """Tell it from a namesake that was made since."""
        return not (seen.marks and self.seen.marks and set(seen.marks).isdisjoint(self.seen.marks))

    def __str__(self) -> str:
        slices = self.place.tpu.slices
        more = f", all {slices} slices" if slices > 1 else ""
        return f"{self.name} ({self.place}{more}, {self.seen.detail})"


async def find_tpu(
    cloud: TpuApiBackend, project: str, typed: str, zone: str | None, pause: float
) -> Target:
    if not re.fullmatch(NAME, typed):
        raise BadInput(f"{typed!r} cannot be the name of a TPU.")
    name = typed
    if zone is None or typed.isdecimal():
        name, zone = await persistently(lambda: _look_up(cloud, project, typed, zone), pause)
    where = zone
    found = await persistently(lambda: adoption.find(cloud.api, project, where, name), pause)
    seen = found and await cloud.observe(found.place, found.name)
    if not (found and seen) or seen.phase is Phase.ABSENT:
        raise NoSuchTpu(f"There is no TPU {name!r} in {zone} of {project}.")
    if seen.phase is Phase.UNKNOWN and seen.fault:
        raise TpuflowError(f"The state of {name} is {seen.detail}.")
    return Target(found.name, found.place, seen)


async def _look_up(
    cloud: TpuApiBackend, project: str, typed: str, zone: str | None
) -> tuple[str, str]:
    inventory = await take_inventory(cloud.api, project, zone or "-")
    entries = matching(inventory.entries, typed)
    distinct = {(entry.zone, entry.queued_resource or entry.name): entry for entry in entries}
    if len(distinct) > 1:
        choices = ", ".join(f"{entry.name} in {entry.zone}" for entry in distinct.values())
        raise BadInput(f"{typed!r} could be {choices}. Give the whole name and --zone.")
    if inventory.unreachable and (not entries or typed.isdecimal()):
        silent = ", ".join(inventory.unreachable)
        raise TpuflowError(f"{typed!r} may be in {silent}, which did not answer. Pass --zone.")
    if not entries:
        hint = nearest(typed, (entry.name for entry in inventory.entries))
        raise NoSuchTpu(f"There is no TPU {typed!r} in {zone or 'any zone'} of {project}.{hint}")
    return entries[0].name, entries[0].zone


async def choose_name(cloud: TpuApiBackend, place: Place, typed: str) -> str:
    """A number stands for a name that ends with it, and `N+` for the first free one from N."""
    number = re.fullmatch(r"([0-9]{1,6})(\+?)", typed)
    if not number:
        if not re.fullmatch(r"[a-z]([a-z0-9_-]{0,61}[a-z0-9])?", typed):
            raise BadInput(f"{typed!r} is not a name: start with a-z, then use a-z, 0-9 and -.")
        return typed
    index = int(number[1])
    if number[2]:
        inventory = await take_inventory(cloud.api, place.project)
        taken = {index_of(entry.name) for entry in inventory.entries}
        while index in taken:
            index += 1
    return f"tpu-{place.tpu.accelerator}-{short_zone(place.zone)}-{index}"
