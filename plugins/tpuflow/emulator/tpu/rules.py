"""What the service refuses in a request."""

import re

from tpuflow.emulator.errors import bad_request
from tpuflow.emulator.limits import check_labels, check_metadata
from tpuflow.emulator.location import Location
from tpuflow.emulator.options import Json
from tpuflow.emulator.tpu.accelerators import ACCELERATORS, Accelerator

MAX_DESCRIPTION = 512


def check_id(field: str, value: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_.~+%-]{1,63}", value):
        raise bad_request(f'The field "{field}" cannot be "{value}": it is not a valid id')


def check_node(spec: Json, location: Location) -> Accelerator:
    accelerator = _accelerator(spec, location)
    if not spec.get("runtimeVersion"):
        raise bad_request('The field "RuntimeVersion" is required')
    if "networkConfig" in spec and "networkConfigs" in spec:
        raise bad_request("Only one of network_config and network_configs can be set")
    if sum(map(bool, spec.get("schedulingConfig", {}).values())) > 1:
        raise bad_request("Only one of spot, preemptible and reserved can be set")
    if len(spec.get("description", "")) > MAX_DESCRIPTION:
        raise bad_request(f"The description is longer than {MAX_DESCRIPTION} characters")
    check_labels(spec.get("labels", {}))
    check_metadata(spec.get("metadata", {}))
    for disk in spec.get("dataDisks", []):
        _check_disk(disk, location, accelerator)
    return accelerator


def _accelerator(spec: Json, location: Location) -> Accelerator:
    wanted = spec.get("acceleratorType") or spec.get("acceleratorConfig")
    if not wanted:
        raise bad_request('The field "AcceleratorType" is required')
    for accelerator in ACCELERATORS.values():
        if wanted in (accelerator.name, accelerator.config):
            return accelerator
    raise bad_request(f"the accelerator {wanted} was not found in zone {location.zone}")


def _check_disk(disk: Json, location: Location, accelerator: Accelerator) -> None:
    source = disk.get("sourceDisk", "")
    if not re.search(rf"projects/[^/]+/zones/{location.zone}/disks/[^/]+$", source):
        raise bad_request(
            f'The field "DataDisks" cannot be "{source}": requested resource not found'
        )
    if accelerator.workers > 1 and disk.get("mode") != "READ_ONLY":
        raise bad_request("A disk can be attached to several workers only in READ_ONLY mode")
