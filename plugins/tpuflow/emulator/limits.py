"""The limits on labels and metadata, which the TPU API and Compute share."""

import re

from tpuflow.emulator.errors import bad_request

MAX_LABELS = 64
MAX_METADATA_VALUE = 256 * 1024
MAX_METADATA = 512 * 1024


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
