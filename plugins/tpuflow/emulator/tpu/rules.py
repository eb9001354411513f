"""What the service refuses in a request."""

import re

from tpuflow.emulator.errors import bad_request
from tpuflow.emulator.options import Json
from tpuflow.emulator.place import Place
from tpuflow.emulator.tpu.accelerators import ACCELERATORS, Accelerator

MAX_LABELS = 64
MAX_METADATA_VALUE = 256 * 1024
MAX_METADATA = 512 * 1024
MAX_DESCRIPTION = 512


def check_id(field: str, value: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_.~+%-]{1,63}", value):
        raise bad_request(f'The field "{field}" cannot be "{value}": it is not a valid id')


def check_node(spec: Json, place: Place) -> Accelerator:
    accelerator = _accelerator(spec, place)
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
        _check_disk(disk, place, accelerator)
    return accelerator


def check_labels(labels: dict[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise bad_request(f"There are more than {MAX_LABELS} labels")
    for key, value in labels.items():
        if not (key[:1].isalpha() and _fits_a_label(key)):
            raise bad_request(f'Invalid label key "{key}"')
        if not _fits_a_label(value):
            raise bad_request(f'Invalid value "{value}" for label "{key}"')


def _fits_a_label(text: str) -> bool:
    """Google allows the lower-case letters of any script."""
    return bool(re.fullmatch(r"[\w-]{0,63}", text)) and text == text.lower()


def check_metadata(metadata: dict[str, str]) -> None:
    for key, value in metadata.items():
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,127}", key):
            raise bad_request(f'Invalid metadata key "{key}"')
        if len(value.encode()) > MAX_METADATA_VALUE:
            raise bad_request(f'Metadata "{key}" is larger than {MAX_METADATA_VALUE} bytes')
    if sum(len((key + value).encode()) for key, value in metadata.items()) > MAX_METADATA:
        raise bad_request(f"The metadata is larger than {MAX_METADATA} bytes")


def _accelerator(spec: Json, place: Place) -> Accelerator:
    wanted = spec.get("acceleratorType") or spec.get("acceleratorConfig")
    if not wanted:
        raise bad_request('The field "AcceleratorType" is required')
    for accelerator in ACCELERATORS.values():
        if wanted in (accelerator.name, accelerator.config):
            return accelerator
    raise bad_request(f"the accelerator {wanted} was not found in zone {place.zone}")


def _check_disk(disk: Json, place: Place, accelerator: Accelerator) -> None:
    source = disk.get("sourceDisk", "")
    if not re.search(rf"projects/[^/]+/zones/{place.zone}/disks/[^/]+$", source):
        raise bad_request(
            f'The field "DataDisks" cannot be "{source}": requested resource not found'
        )
    if accelerator.workers > 1 and disk.get("mode") != "READ_ONLY":
        raise bad_request("A disk can be attached to several workers only in READ_ONLY mode")
