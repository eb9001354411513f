"""A live TPU, read back as the spec that would make it again."""

import re
from dataclasses import dataclass
from typing import Any

from google.cloud.tpu_v2 import AttachedDisk, NetworkConfig, Node, QueuedResource

from tpuflow.backends.tpu_api.client import TpuApi, location, short_name
from tpuflow.backends.tpu_api.statuses import of_nodes, of_queued_resource, tier_of
from tpuflow.core.names import LABEL_PREFIX
from tpuflow.core.observation import TpuStatus
from tpuflow.core.startup import unwrap_startup_script
from tpuflow.core.tpu import Disk, Place, Tpu


@dataclass(frozen=True)
class Found:
    #: The node's name; with several slices, what their names start with.
    name: str
    place: Place
    #: The very instance that the spec was read from.
    seen: TpuStatus


async def find(api: TpuApi, project: str, zone: str, name: str) -> Found | None:
    """`name` is a node's or a queued resource's. None means that a direct read found neither."""
    parent = location(project, zone)
    node = await api.get_node(parent, name)
    request_name = name if node is None else short_name(node.queued_resource)
    request = await api.get_queued_resource(parent, request_name) if request_name else None
    specs = list(request.tpu.node_spec) if request is not None else []
    seen = of_nodes([node])
    if request is not None and specs:
        names = [spec.node_id or request_name for spec in specs]
        name = names[0] if len(names) == 1 else names[0].removesuffix("-0")
        nodes = [await api.get_node(parent, each) for each in names]
        seen = of_queued_resource(request, nodes)
        node = nodes[0] or specs[0].node  # A live node knows of later changes, such as a new disk.
    if node is None:
        return None
    tpu = _tpu(project, zone, node, request, api.ssh_user, queued=bool(request_name))
    place = Place(
        project=project,
        zone=zone,
        tpu=tpu,
        request_name=request_name if request_name not in ("", name) else None,
        node_fields=_further_fields(node),
    )
    return Found(name, place, seen)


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
        "labels": {k: v for k, v in node.labels.items() if not k.startswith(LABEL_PREFIX)},
        "metadata": _metadata(node, user),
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


def _metadata(node: Node, user: str) -> dict[str, str]:
    metadata = dict(node.metadata)
    if script := metadata.get("startup-script"):
        metadata["startup-script"] = unwrap_startup_script(script)
    name = re.escape(user)
    ours = re.compile(rf"{name}:ssh-ed25519 \S+ ({name}|google-ssh .*)")
    lines = metadata.pop("ssh-keys", "").split("\n")
    if keys := "\n".join(line for line in lines if not ours.fullmatch(line)):
        metadata["ssh-keys"] = keys
    return metadata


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
