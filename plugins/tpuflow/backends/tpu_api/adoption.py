"""A live TPU, read back as the spec that would make it again."""

from collections.abc import Iterator, Sequence
from typing import Any

from google.cloud.tpu_v2 import AttachedDisk, NetworkConfig, Node, QueuedResource

from tpuflow.backends.adoption import users_labels, users_metadata
from tpuflow.backends.inventory import FoundTpu, ListedTpu
from tpuflow.backends.tpu_api import statuses
from tpuflow.backends.tpu_api.client import Listing, short_name, zone_of
from tpuflow.backends.tpu_api.statuses import state_name, tier_of
from tpuflow.core.tpu import Disk, Place, Tpu


def node_names(request: QueuedResource) -> list[str]:
    return [spec.node_id or short_name(request.name) for spec in request.tpu.node_spec]


def paired(listing: Listing) -> Iterator[tuple[QueuedResource | None, Sequence[Node | None]]]:
    """Each queued resource with its nodes, and then each node that has none."""
    nodes = {
        (zone_of(node.name), short_name(node.queued_resource), short_name(node.name)): node
        for node in listing.nodes
    }
    for request in listing.queued_resources:
        origin = zone_of(request.name), short_name(request.name)
        yield request, [nodes.pop((*origin, name), None) for name in node_names(request)]
    yield from ((None, [node]) for node in nodes.values())


def found_tpu(
    project: str, request: QueuedResource | None, nodes: Sequence[Node | None], ssh_user: str
) -> FoundTpu:
    live = [node for node in nodes if node is not None]
    rows = [_row(project, node, node, request) for node in live]
    if request is None:
        node, name, kind, state = live[0], rows[0].name, "node", rows[0].state
        status = statuses.of_nodes(nodes)
        # A lease goes on using a sound node whose queued resource has disappeared.
        remains: Any = "orphaned" if node.queued_resource and state in statuses.DEAD_NODES else None
    else:
        # A live node knows of later changes, such as a new disk.
        node = next(iter([*live, *(spec.node for spec in request.tpu.node_spec)]), Node())
        rows = rows or [_row(project, request, node, request)]
        first, *others = node_names(request) or [rows[0].name]
        name, kind = first.removesuffix("-0") if others else first, "queued_resource"
        status, state = statuses.of_queued_resource(request, nodes), state_name(request.state.state)
        remains = "dead" if state in statuses.DEAD_REQUESTS else None
    zone, request_name = rows[0].zone, rows[0].queued_resource
    place = Place(
        project=project,
        zone=zone,
        tpu=_tpu(project, zone, node, request, ssh_user, queued=bool(request_name)),
        request_name=None if request_name == name else request_name,
        node_fields=_further_fields(node),
    )
    return FoundTpu(name, place, status, kind, state, tuple(rows), remains)


def _row(
    project: str, listed: Node | QueuedResource, node: Node, request: QueuedResource | None
) -> ListedTpu:
    queue_state = None if request is None else state_name(request.state.state)
    return ListedTpu(
        name=short_name(listed.name),
        project=project,
        zone=zone_of(listed.name),
        state=state_name(node.state) if listed is node else str(queue_state),
        accelerator=node.accelerator_type,
        tier=tier_of(node, request),
        created_at=listed.create_time.timestamp() if listed.create_time else None,  # type: ignore[attr-defined]
        labels=dict(node.labels),
        queued_resource=short_name(node.queued_resource if listed is node else listed.name) or None,
        queue_state=queue_state,
        has_node=listed is node,
        health=state_name(node.health) if node.health else None,
        runtime=node.runtime_version,
        addresses=[e.access_config.external_ip or e.ip_address for e in node.network_endpoints],
        network=short_name(node.network_config.network),
        range=node.cidr_block,
    )


def _tpu(
    project: str, zone: str, node: Node, request: QueuedResource | None, user: str, *, queued: bool
) -> Tpu:
    network = node.network_configs[0] if node.network_configs else node.network_config
    reservation = request.reservation_name if request is not None else ""
    fields = {
        "allow_unlisted": True,
        "accelerator": node.accelerator_type or _topology(node),
        "zones": (zone,),
        "project": project,
        "tier": tier_of(node, request),
        "reservation": None if short_name(reservation) in ("", "-") else reservation,
        "provisioning": "queued" if queued else "node",
        "slices": max(len(request.tpu.node_spec), 1) if request is not None else 1,
        "runtime": node.runtime_version,
        "network": network.network or None,
        "subnetwork": network.subnetwork or None,
        "external_ips": network.enable_external_ips,
        "service_account": node.service_account.email or None,
        "scopes": tuple(node.service_account.scope),
        "tags": tuple(node.tags),
        "labels": users_labels(node.labels),
        "metadata": users_metadata(node.metadata, user),
        "disks": tuple(map(_disk, node.data_disks)),
    }
    return Tpu.from_stored(fields)  # The cloud has accepted it, whatever a suite may say.


def _topology(node: Node) -> str:
    """A request that gave a topology has no type name until its node exists."""
    config = node.accelerator_config
    return f"{config.type_.name.lower()}:{config.topology}"


def _disk(disk: AttachedDisk) -> Disk:
    read_only = disk.mode == AttachedDisk.DiskMode.READ_ONLY
    return Disk(source=disk.source_disk, mode="read-only" if read_only else "read-write")


def _further_fields(node: Node) -> dict[str, Any]:
    """None takes a field out of the request, where the API allows only one of two."""
    fields: dict[str, Any] = {}
    if node.description:
        fields["description"] = node.description
    if node.shielded_instance_config.enable_secure_boot:
        fields["shielded_instance_config"] = {"enable_secure_boot": True}
    config = node.accelerator_config
    # One type name covers several three-dimensional shapes.
    if config.topology.count("x") == 2 or not node.accelerator_type:
        shape = {"type_": config.type_.name, "topology": config.topology}
        fields |= {"accelerator_config": shape, "accelerator_type": None}
    if networks := [NetworkConfig.to_dict(network) for network in node.network_configs]:
        fields |= {"network_configs": networks, "network_config": None}
    elif node.network_config.can_ip_forward or node.network_config.queue_count:
        fields["network_config"] = NetworkConfig.to_dict(node.network_config)
    return fields
