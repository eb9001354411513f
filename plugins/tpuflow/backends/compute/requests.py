"""A place, as Compute Engine's request bodies."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime

from tpuflow.backends.compute.parts import part_path, write_description
from tpuflow.backends.flex_start import run_seconds
from tpuflow.cloud.compute import network_path
from tpuflow.cloud.rest import Json
from tpuflow.core.accelerators import Accelerator
from tpuflow.core.durations import DAY, HOUR, MINUTE
from tpuflow.core.names import LeaseLabels
from tpuflow.core.tpu import Disk, Place, Tier
from tpuflow.core.zones import region_of

TPU_IMAGES = "ubuntu-os-accelerator-images"
PROVISIONING_MODELS = {
    Tier.SPOT: "SPOT",
    Tier.FLEX_START: "FLEX_START",
    Tier.RESERVED: "RESERVATION_BOUND",
}
#: The range of a lone flex-start VM's wait, and of a termination time.
SHORTEST_WAIT, LONGEST_WAIT = 90, 2 * HOUR
NEAREST_END, FARTHEST_END = 5 * MINUTE, 119 * DAY
LONGEST_BASE_NAME = 58
_SCOPE_ALIASES = {
    "compute-ro": "compute.readonly",
    "compute-rw": "compute",
    "logging-write": "logging.write",
    "monitoring-write": "monitoring.write",
    "storage-full": "devstorage.full_control",
    "storage-ro": "devstorage.read_only",
    "storage-rw": "devstorage.read_write",
}


def is_slice(place: Place) -> bool:
    return _count_vms(place) > 1


def _count_vms(place: Place) -> int:
    known = place.tpu.known_type
    return known.chips // int(_machine_type(place).rpartition("-")[2][:-1]) if known else 1


def instance(
    place: Place,
    name: str,
    labels: Mapping[str, str],
    metadata: Mapping[str, str],
    wait: float | None,
) -> Json:
    body = {"name": name, **_properties(place, labels, metadata)}
    if place.tpu.tier is Tier.FLEX_START:
        seconds = min(max(LONGEST_WAIT if wait is None else wait + 1, SHORTEST_WAIT), LONGEST_WAIT)
        body["params"] = {"requestValidForDuration": {"seconds": str(int(seconds))}}
    return body


def slice_parts(
    place: Place, name: str, labels: Mapping[str, str], metadata: Mapping[str, str]
) -> dict[str, Json]:
    """By kind, in the order in which they must be made."""
    known = place.tpu.known_type
    assert known
    template, policy = (
        part_path(kind, place.project, place.zone, name) for kind in ("template", "policy")
    )
    bodies: dict[str, Json] = {
        "template": {"properties": _properties(place, labels, metadata)},
        "policy": {
            "workloadPolicy": {"type": "HIGH_THROUGHPUT", "acceleratorTopology": known.topology}
        },
        "group": {
            "baseInstanceName": name[:LONGEST_BASE_NAME].rstrip("-"),
            "instanceTemplate": template,
            "targetSize": _count_vms(place),
            "targetSizePolicy": {"mode": "BULK"},
            "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
            "resourcePolicies": {"workloadPolicy": policy},
        },
    }
    for kind, body in bodies.items():
        body["name"] = part_path(kind, place.project, place.zone, name).rpartition("/")[2]
        body["description"] = write_description(name, place.zone, known.name, labels)
    return bodies


def machine_type_of(accelerator: Accelerator) -> str:
    series = accelerator.generation.series
    assert series
    return f"{series.name}-{accelerator.chips // accelerator.workers}t"


def metadata_items(metadata: Mapping[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in metadata.items()]


def _properties(place: Place, ours: Mapping[str, str], metadata: Mapping[str, str]) -> Json:
    tpu, machine_type, labels = place.tpu, _machine_type(place), {**place.tpu.labels, **ours}
    scopes = [_scope(scope) for scope in tpu.scopes or ["cloud-platform"]]
    fields = {
        "description": place.node_fields.get("description"),
        "machineType": _in_zone(place, "machineTypes", machine_type),
        "scheduling": _scheduling(place, ours),
        "reservationAffinity": tpu.reservation and _affinity(tpu.reservation),
        "advancedMachineFeatures": machine_type == "ct6e-standard-8t" and {"threadsPerCore": 1},
        "shieldedInstanceConfig": tpu.secure_boot and {"enableSecureBoot": True},
        "disks": [_boot_disk(place, labels), *(_data_disk(place, disk) for disk in tpu.disks)],
        "networkInterfaces": [_interface(place)],
        "serviceAccounts": [{"email": tpu.service_account or "default", "scopes": scopes}],
        "tags": {"items": list(tpu.tags)},
        "labels": labels,
        # Host keys are published as guest attributes.
        "metadata": {"items": metadata_items({"enable-guest-attributes": "TRUE", **metadata})},
    }
    return {field: value for field, value in fields.items() if value}


def _machine_type(place: Place) -> str:
    if given := place.machine_type or place.node_fields.get("machine_type"):
        return str(given)
    assert place.tpu.known_type
    return machine_type_of(place.tpu.known_type)


def _in_zone(place: Place, collection: str, name: str) -> str:
    """A template belongs to no zone, and takes bare names."""
    return name if is_slice(place) else f"zones/{place.zone}/{collection}/{name}"


def _scheduling(place: Place, labels: Mapping[str, str]) -> Json:
    lease = LeaseLabels.read(labels)
    tier, expires_at = place.tpu.tier, lease and lease.expires_at
    if place.machine_type and tier is Tier.ON_DEMAND:
        return {}
    scheduling: Json = {"onHostMaintenance": "TERMINATE"}
    if tier in PROVISIONING_MODELS:
        action = "STOP" if tier is Tier.SPOT and is_slice(place) else "DELETE"
        model = PROVISIONING_MODELS[tier]
        scheduling |= {"provisioningModel": model, "instanceTerminationAction": action}
    takes_an_end = tier is Tier.ON_DEMAND or (tier is Tier.SPOT and not is_slice(place))
    if tier is Tier.FLEX_START:
        scheduling["maxRunDuration"] = {"seconds": str(run_seconds(labels))}
    elif takes_an_end and expires_at and expires_at < time.time() + FARTHEST_END:
        end = datetime.fromtimestamp(int(max(expires_at, time.time() + NEAREST_END)), UTC)
        scheduling |= {"terminationTime": end.isoformat(), "instanceTerminationAction": "DELETE"}
    return scheduling | _adopted_time_limit(place)


def _adopted_time_limit(place: Place) -> Json:
    """A time that has passed would be refused."""
    limit = place.node_fields.get("time_limit", {})
    end = limit.get("terminationTime")
    if not limit or (end and datetime.fromisoformat(end).timestamp() < time.time() + NEAREST_END):
        return {}
    return {**limit, "instanceTerminationAction": place.node_fields["at_time_limit"] or "DELETE"}


def _affinity(reservation: str) -> Json:
    key = "compute.googleapis.com/reservation-name"
    return {"consumeReservationType": "SPECIFIC_RESERVATION", "key": key, "values": [reservation]}


def _boot_disk(place: Place, labels: Mapping[str, str]) -> Json:
    tpu = place.tpu
    series = tpu.known_type.generation.series if tpu.known_type else None
    image = tpu.boot_image or f"{TPU_IMAGES}/{series and series.image_family}"
    project, _, family = image.partition("/")
    source = image if "/" in family else f"projects/{project}/global/images/family/{family}"
    contents: Json = {"sourceImage": source, "diskSizeGb": str(tpu.boot_disk_gb)}
    if disk_type := place.node_fields.get("disk_type"):
        contents["diskType"] = _in_zone(place, "diskTypes", disk_type)
    if series:  # For billing reports.
        contents["labels"] = labels
    return {"boot": True, "autoDelete": True, "initializeParams": contents}


def _data_disk(place: Place, disk: Disk) -> Json:
    source = disk.source if "/" in disk.source else _in_zone(place, "disks", disk.source)
    source = source.rpartition("/")[2] if is_slice(place) else source
    return {"source": source, "mode": disk.mode.upper().replace("-", "_")}


def _interface(place: Place) -> Json:
    tpu = place.tpu
    interface: Json = {} if place.machine_type else {"nicType": "GVNIC"}
    if tpu.network or not tpu.subnetwork:
        interface["network"] = network_path(tpu.network or "default")
    if tpu.subnetwork:
        folder = "" if "/" in tpu.subnetwork else f"regions/{region_of(place.zone)}/subnetworks/"
        interface["subnetwork"] = folder + tpu.subnetwork
    if tpu.external_ips:
        interface["accessConfigs"] = [{"name": "external-nat", "type": "ONE_TO_ONE_NAT"}]
    return interface


def _scope(scope: str) -> str:
    if "/" in scope:
        return scope
    return f"https://www.googleapis.com/auth/{_SCOPE_ALIASES.get(scope, scope)}"
