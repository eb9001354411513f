"""What of a live TPU is its user's own, and so belongs in the spec that would make it again."""

import re
from collections.abc import Mapping

from tpuflow.core.names import LABEL_PREFIX
from tpuflow.core.startup import unwrap_startup_script


def users_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if not key.startswith(LABEL_PREFIX)}


def users_metadata(live: Mapping[str, str], ssh_user: str) -> dict[str, str]:
    metadata = dict(live)
    if script := metadata.get("startup-script"):
        metadata["startup-script"] = unwrap_startup_script(script)
    name = re.escape(ssh_user)
    ours = re.compile(rf"{name}:ssh-ed25519 \S+ ({name}|google-ssh .*)")
    lines = metadata.pop("ssh-keys", "").split("\n")
    if keys := "\n".join(line for line in lines if not ours.fullmatch(line)):
        metadata["ssh-keys"] = keys
    return metadata
