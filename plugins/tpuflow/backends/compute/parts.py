"""The objects that one TPU consists of, and how they are told to belong together.

A slice is an instance template, a workload policy and a managed instance group. None of them has
labels, so each has JSON in its description. That and their names are a stored format.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tpuflow.cloud.compute import path_of
from tpuflow.cloud.rest import Json
from tpuflow.core.accelerators import GENERATIONS
from tpuflow.core.names import LABEL_PREFIX
from tpuflow.core.zones import region_of

_SERIES = "|".join(each.series.name for each in GENERATIONS.values() if each.series)
#: For `re`, and for the filter of a listing.
TPU_MACHINE_TYPE = f".*({_SERIES})-[0-9]+t"
LONGEST_NAME = 63
TIME_LIMITS = ("maxRunDuration", "terminationTime")
COLLECTIONS = {
    "vm": "instances",
    "group": "instanceGroupManagers",
    "template": "instanceTemplates",
    "policy": "resourcePolicies",
}


@dataclass
class Parts:
    """Either a VM, or what there is of a slice."""

    vm: Json | None = None
    group: Json | None = None
    template: Json | None = None
    policy: Json | None = None
    members: list[Json] = field(default_factory=list)
    #: What a group that somebody else made uses. These may serve others, and are never deleted.
    shared_template: Json | None = None
    shared_policy: Json | None = None

    def present(self) -> Iterator[tuple[str, Json]]:
        """By kind, the outermost first."""
        return ((kind, part) for kind in COLLECTIONS if (part := getattr(self, kind)))

    @property
    def marks(self) -> tuple[str, ...]:
        return tuple(f"{kind}/{part['id']}" for kind, part in self.present())

    @property
    def instances(self) -> list[Json]:
        """By rank, which has nothing to do with their names."""
        return [self.vm] if self.vm else sorted(self.members, key=_rank)

    @property
    def properties(self) -> Json:
        """What its VMs are like, or would be."""
        return next(iter(self.instances), None) or self.planned_properties

    @property
    def planned_properties(self) -> Json:
        return dict((self.template or self.shared_template or {}).get("properties", {}))

    @property
    def description(self) -> Json:
        """Empty unless it is a slice of tpuflow's."""
        _, outermost = next(self.present())
        return {} if self.vm else read_description(outermost)

    @property
    def labels(self) -> dict[str, str]:
        return {**self.properties.get("labels", {}), **self.description.get("labels", {})}

    @property
    def is_tpu(self) -> bool:
        """A group of several VMs that has no workload policy is a pool of TPUs, and not one."""
        if self.group and self.group.get("targetSize", 0) > 1 and not policy_path(self.group):
            return False
        if "goog-gke-node" in self.properties.get("labels", {}):  # Its cluster would make it again.
            return False
        machine_type = self.properties.get("machineType", "")
        return bool(re.fullmatch(TPU_MACHINE_TYPE, machine_type) or self.description)


def part_path(kind: str, project: str, zone: str, name: str) -> str:
    if kind in ("vm", "group"):
        return f"projects/{project}/zones/{zone}/{COLLECTIONS[kind]}/{name}"
    regional = _regional_name(zone, name)
    return f"projects/{project}/regions/{region_of(zone)}/{COLLECTIONS[kind]}/{regional}"


def _regional_name(zone: str, name: str) -> str:
    """A template and a policy belong to the region, two of whose zones may have namesakes."""
    whole = f"{name}-{zone.rpartition('-')[2]}"
    if len(whole) <= LONGEST_NAME:
        return whole
    return f"{whole[: LONGEST_NAME - 9]}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"


def policy_path(group: Json) -> str | None:
    policies = group.get("resourcePolicies", {})
    return path_of(policies, "workloadPolicy") if policies.get("workloadPolicy") else None


def write_description(name: str, zone: str, accelerator: str, labels: Mapping[str, str]) -> str:
    ours = {key: value for key, value in labels.items() if key.startswith(LABEL_PREFIX)}
    about = {"name": name, "zone": zone, "accelerator": accelerator, "labels": ours}
    return json.dumps({"tpuflow": about}, sort_keys=True)


def read_description(part: Json) -> Json:
    """Empty for a copy under another name too, such as the console's "Create similar" makes."""
    try:
        about = json.loads(part.get("description", ""))["tpuflow"]
        name, zone = about["name"], str(about["zone"])
        if part["name"] not in (name, _regional_name(zone, name)):
            return {}
        return {key: about[key] for key in ("name", "zone", "accelerator", "labels")}
    except (ValueError, LookupError, TypeError):
        return {}


def metadata_of(instance: Json) -> dict[str, str]:
    items = instance.get("metadata", {}).get("items", [])
    return {item["key"]: item.get("value", "") for item in items}


def group_of(instance: Json) -> str | None:
    """The name of the group that made it."""
    folder, _, name = metadata_of(instance).get("created-by", "").rpartition("/")
    return name if folder.endswith("/instanceGroupManagers") else None


def _rank(instance: Json) -> tuple[int, str]:
    return int(metadata_of(instance).get("agent-worker-number", 0)), instance["name"]
