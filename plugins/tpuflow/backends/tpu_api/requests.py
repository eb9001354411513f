"""A place, as the API's request bodies."""

from collections.abc import Mapping
from typing import Any

from google.cloud.tpu_v2 import QueuedResource
from google.protobuf import json_format

from tpuflow.backends.flex_start import run_seconds
from tpuflow.backends.tpu_api.client import location
from tpuflow.core.names import TEST_LABEL
from tpuflow.core.tpu import Disk, Place, Tier

#: Version 2 of the API does not show that a request is flex-start.
TIER_LABEL = "tpuflow-tier"
MOST_LABELS = 64


def node_names(place: Place, name: str) -> list[str]:
    slices = place.tpu.slices
    return [name] if slices == 1 else [f"{name}-{index}" for index in range(slices)]


def cores(place: Place) -> int:
    """How much quota the request takes; 0 for a type that is not in the table."""
    known = place.tpu.known_type
    return known.size * place.tpu.slices if known else 0


def node_spec(
    place: Place, labels: Mapping[str, str], metadata: Mapping[str, str]
) -> dict[str, Any]:
    tpu = place.tpu
    default_runtime = tpu.known_type.generation.runtime if tpu.known_type else None
    spec = {
        "accelerator_type": tpu.accelerator,
        "runtime_version": tpu.runtime or default_runtime,
        "network_config": {
            "network": tpu.network,
            "subnetwork": tpu.subnetwork,
            "enable_external_ips": tpu.external_ips,
        },
        "service_account": {"email": tpu.service_account, "scope": tpu.scopes},
        "tags": tpu.tags,
        "labels": {**tpu.labels, **labels},
        "metadata": dict(metadata),
        "data_disks": [_disk(place, disk) for disk in tpu.disks],
        "shielded_instance_config": tpu.secure_boot and {"enable_secure_boot": True},
    }
    return {field: value for field, value in (spec | place.node_fields).items() if value}


def _disk(place: Place, disk: Disk) -> dict[str, str]:
    folder = "" if "/" in disk.source else f"projects/{place.project}/zones/{place.zone}/disks/"
    return {"source_disk": folder + disk.source, "mode": disk.mode.upper().replace("-", "_")}


def plain_node(place: Place, spec: dict[str, Any]) -> dict[str, Any]:
    tier = place.tpu.tier
    return spec if tier is Tier.ON_DEMAND else {**spec, "scheduling_config": {tier.value: True}}


def queued_resource(
    place: Place, name: str, spec: dict[str, Any], wait: float | None
) -> dict[str, Any]:
    tpu, parent = place.tpu, location(place.project, place.zone)
    naming: dict[str, Any] = {"node_id": name}
    if tpu.slices > 1:
        naming = {"multislice_params": {"node_count": tpu.slices, "node_id_prefix": name}}
    body: dict[str, Any] = {"tpu": {"node_spec": [{"parent": parent, "node": spec, **naming}]}}
    if tpu.tier is Tier.SPOT:
        body["spot"] = {}
    if tpu.tier is Tier.RESERVED:
        reservation = tpu.reservation or "-"
        folder = "" if "/" in reservation else f"{parent}/reservations/"
        body["reservation_name"] = folder + reservation
    if wait is not None:
        body["queueing_policy"] = {"valid_until_duration": {"seconds": int(wait) + 1}}
    return body


def flex_start(place: Place, name: str, spec: dict[str, Any], wait: float | None) -> dict[str, Any]:
    """As JSON for v2alpha1."""
    labels = {**spec.get("labels", {}), TIER_LABEL: Tier.FLEX_START.value}
    if len(labels) > MOST_LABELS:  # This one is only for people, and the name tells the same.
        labels.pop(TEST_LABEL, None)
    message = QueuedResource(queued_resource(place, name, {**spec, "labels": labels}, wait))
    body = json_format.MessageToDict(QueuedResource.pb(message))
    for node_spec in body["tpu"]["nodeSpec"]:
        if "multisliceParams" in node_spec:
            node_spec["multiNodeParams"] = node_spec.pop("multisliceParams")
    duration = {"maxRunDuration": f"{run_seconds(labels)}s"}
    return {**body, "provisioningModel": "FLEX_START", "runDuration": duration}
