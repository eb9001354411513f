"""Gathering each TPU's parts: by direct reads, or from listings."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import datetime

from tpuflow.backends.compute.parts import (
    COLLECTIONS,
    TPU_MACHINE_TYPE,
    Parts,
    group_of,
    part_path,
    policy_path,
    read_description,
)
from tpuflow.cloud.compute import Compute, path_of
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.rest import Json
from tpuflow.core.outcomes import FaultKind


@dataclass
class Listing:
    #: By zone and name.
    tpus: dict[tuple[str, str], Parts] = field(default_factory=lambda: defaultdict(Parts))
    unreachable: set[str] = field(default_factory=set)
    #: Of the kinds that we may not list.
    denials: list[CloudError] = field(default_factory=list)


async def read_vm(api: Compute, project: str, zone: str, name: str) -> Parts:
    return Parts(vm=await api.get(part_path("vm", project, zone, name)))


async def read_slice(api: Compute, project: str, zone: str, name: str) -> Parts:
    kinds = ("group", "template", "policy")
    reads = (api.get(part_path(kind, project, zone, name)) for kind in kinds)
    group, *others = await asyncio.gather(*reads)
    # A template or policy of that name may be anybody's.
    template, policy = (part if part and read_description(part) else None for part in others)
    parts = _without_strangers(Parts(None, group, template, policy))
    if group:
        parts.members = await _read_members(api, project, zone, group)
        if not parts.members:
            await add_shared_parts(api, parts)
    return parts


async def add_shared_parts(api: Compute, parts: Parts) -> None:
    """What a stranger's group is made from, which its VMs tell only in part."""
    if not parts.group or parts.template or parts.shared_template:
        return
    parts.shared_template = await api.get(path_of(parts.group, "instanceTemplate"))
    if path := policy_path(parts.group):
        parts.shared_policy = await api.get(path)


async def _read_members(api: Compute, project: str, zone: str, group: Json) -> list[Json]:
    """The group says which VMs it has. A listing saves reading those that it has right."""
    # One that is yet to be made has no id.
    if not (members := [each async for each in _managed_instances(api, group) if "id" in each]):
        return []
    named = f"name eq {group['baseInstanceName'].partition('#')[0]}.*"
    listing = api.list(f"projects/{project}/zones/{zone}/instances", filter=named)
    listed = {(vm["id"], vm["status"]): vm async for vm in listing}

    async def read(member: Json) -> Json | None:
        vm = listed.get((member["id"], member.get("instanceStatus")))
        return vm or await api.get(path_of(member, "instance"))

    return [vm for vm in await asyncio.gather(*map(read, members)) if vm]


async def _managed_instances(api: Compute, group: Json) -> AsyncIterator[Json]:
    path = f"{path_of(group)}/listManagedInstances"
    try:
        async for member in api.list(path, verb="POST", key="managedInstances"):
            yield member
    except CloudError as error:
        if error.fault.kind is not FaultKind.NOT_FOUND:  # It has gone since it was read.
            raise


async def was_preempted(api: Compute, vm: Json) -> bool:
    """Of a stopped VM. A person may have started it since, and shut it down from inside."""
    path = f"{path_of(vm, 'zone')}/operations"
    turns = [
        (datetime.fromisoformat(each["insertTime"]), each["operationType"])
        async for each in api.list(path, filter=f"targetId={vm['id']}")
        if each["operationType"].endswith(("start", "stop", "preempted"))
    ]
    return bool(turns) and max(turns)[1] == "compute.instances.preempted"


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
        try:
            return [part async for part in api.list(path, listing.unreachable)]
        except CloudError as error:
            if error.fault.kind is not FaultKind.DENIED:
                raise
            listing.denials.append(error)
            return []

    groups, templates, policies = await asyncio.gather(*map(every, ("group", "template", "policy")))
    _add_slices(listing, groups, templates, policies)
    # Only where it has shown no TPU may a denial pass for a backend that is not in use.
    if listing.denials and not any(
        it.members or (it.marks and it.is_tpu) for it in listing.tpus.values()
    ):
        raise listing.denials[0]
    # In a zone that did not answer, a template would seem to have lost its group.
    listing.tpus = {
        key: _without_strangers(parts)
        for key, parts in listing.tpus.items()
        if zone in (None, key[0]) and key[0] not in listing.unreachable
        if parts.marks and parts.is_tpu
    }
    listing.unreachable = {each for each in listing.unreachable if (zone or each).startswith(each)}
    return listing


def _add_slices(
    listing: Listing, groups: list[Json], templates: list[Json], policies: list[Json]
) -> None:
    for kind, listed in (("template", templates), ("policy", policies)):
        for part in listed:
            if about := read_description(part):
                setattr(listing.tpus[about["zone"], about["name"]], kind, part)
    by_path = {path_of(part): part for part in (*templates, *policies)}
    for group in groups:
        if "zone" in group:
            parts = listing.tpus[_zone_of(group), group["name"]]
            parts.group = group
            parts.shared_template = by_path.get(path_of(group, "instanceTemplate"))
            parts.shared_policy = by_path.get(policy_path(group) or "")


def _without_strangers(parts: Parts) -> Parts:
    """Somebody's VM or group does not own what a request of ours has left under its name."""
    if parts.vm:
        return Parts(vm=parts.vm)
    if parts.group and not parts.description:
        parts.template = parts.policy = None
    return parts


def _zone_of(resource: Json) -> str:
    return str(resource["zone"]).rpartition("/")[2]
