"""Every TPU and queued resource of a project, whoever made it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from google.cloud.tpu_v2 import Node, QueuedResource

from tpuflow.backends.tpu_api.client import TpuApi, location, short_name, zone_of
from tpuflow.backends.tpu_api.statuses import state_name, tier_of
from tpuflow.core.names import Stamp
from tpuflow.core.tpu import Tier


@dataclass(frozen=True)
class Entry:
    """A node, or a queued resource that has none."""

    name: str
    project: str
    zone: str
    state: str
    accelerator: str
    tier: Tier
    created_at: float | None
    labels: dict[str, str]
    #: The queued resource that it is, or that it came from.
    queued_resource: str | None = None
    queue_state: str | None = None
    has_node: bool = True
    health: str | None = None
    runtime: str = ""
    addresses: list[str] = field(default_factory=list)
    network: str = ""
    #: The internal addresses that it was given, as a CIDR block.
    range: str = ""

    @property
    def stamp(self) -> Stamp | None:
        return Stamp.read(self.labels)


@dataclass(frozen=True)
class Inventory:
    entries: list[Entry]
    #: Zones that did not answer, so that what they hold is not known.
    unreachable: list[str]


async def take_inventory(api: TpuApi, project: str, zone: str = "-") -> Inventory:
    listing = await api.list(location(project, zone))
    requests = {(zone_of(r.name), short_name(r.name)): r for r in listing.queued_resources}
    entries = [
        _of_node(
            project, node, requests.get((zone_of(node.name), short_name(node.queued_resource)))
        )
        for node in listing.nodes
    ]
    fulfilled = {(entry.zone, entry.queued_resource) for entry in entries}
    entries += [_of_request(project, r) for key, r in requests.items() if key not in fulfilled]
    entries.sort(key=lambda entry: (entry.zone, entry.name))
    return Inventory(entries, sorted({short_name(zone) for zone in listing.unreachable}))


def index_of(name: str) -> int | None:
    number = re.search(r"[0-9]+$", name)
    return int(number[0]) if number else None


def matching(entries: Sequence[Entry], typed: str) -> list[Entry]:
    """A TPU goes by its name, its queued resource's, or the number that its name ends with."""
    named = [entry for entry in entries if typed in (entry.name, entry.queued_resource)]
    if named or not typed.isdecimal():
        return named
    # The names of tests' TPUs end with a hash, which is no number.
    numbered = (entry for entry in entries if not entry.name.startswith("tpuflow-"))
    return [entry for entry in numbered if index_of(entry.name) == int(typed)]


def _of_node(project: str, node: Node, request: QueuedResource | None) -> Entry:
    return Entry(
        name=short_name(node.name),
        project=project,
        zone=zone_of(node.name),
        state=state_name(node.state),
        accelerator=node.accelerator_type,
        tier=tier_of(node, request),
        created_at=node.create_time.timestamp() if node.create_time else None,  # type: ignore[attr-defined]
        labels=dict(node.labels),
        queued_resource=short_name(node.queued_resource) or None,
        queue_state=None if request is None else state_name(request.state.state),
        health=state_name(node.health) if node.health else None,
        runtime=node.runtime_version,
        addresses=[e.access_config.external_ip or e.ip_address for e in node.network_endpoints],
        network=short_name(node.network_config.network),
        range=node.cidr_block,
    )


def _of_request(project: str, request: QueuedResource) -> Entry:
    node = request.tpu.node_spec[0].node if request.tpu.node_spec else Node()
    return Entry(
        name=short_name(request.name),
        project=project,
        zone=zone_of(request.name),
        state=state_name(request.state.state),
        accelerator=node.accelerator_type,
        tier=tier_of(node, request),
        created_at=request.create_time.timestamp() if request.create_time else None,  # type: ignore[attr-defined]
        labels=dict(node.labels),
        queued_resource=short_name(request.name),
        queue_state=state_name(request.state.state),
        has_node=False,
        runtime=node.runtime_version,
    )
