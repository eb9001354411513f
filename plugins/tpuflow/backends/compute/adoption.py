"""A live TPU, read back as the spec that would make it again."""

import time
from datetime import datetime
from typing import Any

from tpuflow.backends.adoption import users_labels, users_metadata
from tpuflow.backends.compute.parts import TIME_LIMITS, Parts, metadata_of
from tpuflow.backends.compute.requests import PROVISIONING_MODELS
from tpuflow.backends.compute.statuses import accelerator_of, health_of, status_of
from tpuflow.backends.inventory import FoundTpu, ListedTpu
from tpuflow.cloud.rest import Json
from tpuflow.core.durations import HOUR
from tpuflow.core.names import LeaseLabels
from tpuflow.core.observation import Phase
from tpuflow.core.tpu import Place, Tier, Tpu

#: Compute Engine sets these on each VM. On another they would be wrong.
SET_BY_COMPUTE = {
    *("accelerator-type", "agent-worker-number", "worker-network-endpoints", "tpu-env"),
    *("created-by", "instance-template"),
}
KINDS = {
    "vm": "instance",
    "group": "instance_group",
    "template": "instance_template",
    "policy": "resource_policy",
}
#: A younger template or policy may be about to get its group.
ORPHANED_AFTER = HOUR


def found_tpu(project: str, zone: str, name: str, parts: Parts, ssh_user: str) -> FoundTpu:
    status, (kind, outermost) = status_of(parts), next(parts.present())
    tpu = Tpu.from_stored({"zones": (zone,), "project": project, **_fields(parts, ssh_user)})
    more = _further_fields(parts)
    row = ListedTpu(
        name=name,
        project=project,
        zone=zone,
        state=status.detail,
        accelerator=tpu.accelerator or "",
        tier=tpu.tier,
        created_at=(made_at := datetime.fromisoformat(outermost["creationTimestamp"]).timestamp()),
        labels=parts.labels,
        has_node=bool(parts.instances),
        health=health_of(parts),
        runtime=(tpu.boot_image or "").rpartition("/")[2],
        addresses=[worker.external_ip or worker.internal_ip for worker in status.workers],
        network=(tpu.network or "").rpartition("/")[2],
        backend="compute",
        members=[vm["name"] for vm in parts.instances if parts.group],
    )
    machine_type = None if parts.is_tpu else more["machine_type"]
    place = Place(project=project, zone=zone, tpu=tpu, node_fields=more, machine_type=machine_type)
    remains: Any = "dead" if parts.group and status.is_dead else None
    if status.phase is Phase.PARTIAL and made_at < time.time() - ORPHANED_AFTER:
        remains = "orphaned"
    return FoundTpu(name, place, status, KINDS[kind], status.detail, (row,), remains)


def _fields(parts: Parts, ssh_user: str) -> Json:
    vm = parts.properties
    # A VM no longer tells what its disks were made from, but its template does.
    disks = (parts.planned_properties or vm).get("disks", [])
    boot: Json = next((disk for disk in disks if disk.get("boot")), {})
    contents = {**boot, **boot.get("initializeParams", {})}
    interface, account = _first(vm, "networkInterfaces"), _first(vm, "serviceAccounts")
    metadata = {key: text for key, text in metadata_of(vm).items() if key not in SET_BY_COMPUTE}
    return {
        "allow_unlisted": True,
        "provisioning": "compute",
        "accelerator": accelerator_of(parts),
        "tier": _tier(vm.get("scheduling", {})),
        "reservation": next(iter(vm.get("reservationAffinity", {}).get("values", [])), None),
        "boot_image": _path(contents.get("sourceImage")),
        **({"boot_disk_gb": int(contents["diskSizeGb"])} if "diskSizeGb" in contents else {}),
        "network": _path(interface.get("network")),
        "subnetwork": _path(interface.get("subnetwork")),
        "external_ips": bool(interface.get("accessConfigs")),
        "service_account": account.get("email"),
        "scopes": tuple(account.get("scopes", ())),
        "tags": tuple(vm.get("tags", {}).get("items", ())),
        "labels": users_labels(vm.get("labels", {})),
        "metadata": users_metadata(metadata, ssh_user),
        "disks": [_disk(disk) for disk in disks if disk is not boot and _outlives_its_vm(disk)],
        "secure_boot": vm.get("shieldedInstanceConfig", {}).get("enableSecureBoot", False),
    }


def _further_fields(parts: Parts) -> Json:
    vm, lease = parts.properties, LeaseLabels.read(parts.labels)
    scheduling = {} if lease and lease.expires_at else vm.get("scheduling", {})
    limit = {key: scheduling[key] for key in TIME_LIMITS if key in scheduling}
    return {
        "description": vm.get("description"),
        # One type's name may stand for one VM or for two.
        "machine_type": vm.get("machineType", "").rpartition("/")[2],
        "time_limit": limit,
        "at_time_limit": scheduling.get("instanceTerminationAction"),
    }


def _tier(scheduling: Json) -> Tier:
    tiers = {model: tier for tier, model in PROVISIONING_MODELS.items()}
    otherwise = Tier.SPOT if scheduling.get("preemptible") else Tier.ON_DEMAND
    return tiers.get(scheduling.get("provisioningModel", ""), otherwise)


def _outlives_its_vm(disk: Json) -> bool:
    return "source" in disk and not disk.get("autoDelete")


def _disk(disk: Json) -> Json:
    mode = "read-only" if disk.get("mode") == "READ_ONLY" else "read-write"
    return {"source": _path(disk["source"]), "mode": mode}


def _first(vm: Json, field: str) -> Json:
    return next(iter(vm.get(field, [])), {})


def _path(link: str | None) -> str | None:
    return link and link[max(link.find("projects/"), 0) :]
