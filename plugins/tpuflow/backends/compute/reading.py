"""Gathering each TPU's parts: by direct reads, or from listings."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from tpuflow.backends.compute.parts import (
    COLLECTIONS,
    TPU_MACHINE_TYPE,
    Parts,
    group_of,
    part_path,
    read_description,
)
from tpuflow.cloud.compute import Compute, path_of
from tpuflow.cloud.rest import Json


@dataclass
class Listing:
    #: By zone and name.
    tpus: dict[tuple[str, str], Parts] = field(default_factory=lambda: defaultdict(Parts))
    unreachable: set[str] = field(default_factory=set)


async def read_vm(api: Compute, project: str, zone: str, name: str) -> Parts:
    return Parts(vm=await api.get(part_path("vm", project, zone, name)))


async def read_slice(api: Compute, project: str, zone: str, name: str) -> Parts:
    kinds = ("group", "template", "policy")
    reads = (api.get(part_path(kind, project, zone, name)) for kind in kinds)
    group, *others = await asyncio.gather(*reads)
    # A template or policy of that name may be anybody's.
    template, policy = (part if part and read_description(part) else None for part in others)
    parts = Parts(None, group, template, policy)
    if group:
        named = f"name eq {group['baseInstanceName'].partition('#')[0]}.*"
        listed = api.list(f"projects/{project}/zones/{zone}/instances", filter=named)
        parts.members = [vm async for vm in listed if group_of(vm) == name]
    return _without_strangers(parts)


async def list_vms(api: Compute, project: str, zone: str | None, **query: str) -> Listing:
    listing, scope = Listing(), f"zones/{zone}" if zone else "aggregated"
    async for vm in api.list(f"projects/{project}/{scope}/instances", listing.unreachable, **query):
        if group := group_of(vm):
            listing.tpus[_zone_of(vm), group].members.append(vm)
        else:
            listing.tpus[_zone_of(vm), vm["name"]].vm = vm
    return listing


async def list_tpus(api: Compute, project: str, zone: str | None) -> Listing:
    """A group that waits has no VMs, and a template may have no group, so each kind is listed."""
    listing = await list_vms(api, project, zone, filter=f'machineType eq "{TPU_MACHINE_TYPE}"')

    async def every(kind: str) -> list[Json]:
        path = f"projects/{project}/aggregated/{COLLECTIONS[kind]}"
        return [part async for part in api.list(path, listing.unreachable)]

    groups, templates, policies = await asyncio.gather(*map(every, ("group", "template", "policy")))
    for kind, listed in (("template", templates), ("policy", policies)):
        for part in listed:
            if about := read_description(part):
                setattr(listing.tpus[about["zone"], about["name"]], kind, part)
    by_path = {path_of(template): template for template in templates}
    for group in groups:
        if "zone" in group:
            parts = listing.tpus[_zone_of(group), group["name"]]
            parts.group = group
            parts.shared_template = by_path.get(path_of(group, "instanceTemplate"))
    listing.tpus = {
        key: _without_strangers(parts)
        for key, parts in listing.tpus.items()
        if zone in (None, key[0]) and parts.marks and parts.is_tpu
    }
    listing.unreachable = {each for each in listing.unreachable if (zone or each).startswith(each)}
    return listing


def _without_strangers(parts: Parts) -> Parts:
    """Somebody's VM or group does not own what a request of ours has left under its name."""
    if parts.vm:
        return Parts(vm=parts.vm)
    if parts.group and not parts.description:
        parts.template = parts.policy = None
    return parts


def _zone_of(resource: Json) -> str:
    return str(resource["zone"]).rpartition("/")[2]
