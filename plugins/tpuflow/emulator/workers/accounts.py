"""Who may log in under OS Login: each account's profile, and each project's metadata."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping

from tpuflow.emulator.options import Json


class Accounts:
    def __init__(self) -> None:
        #: By e-mail address, then by fingerprint.
        self.keys: dict[str, dict[str, Json]] = {}
        self.project_metadata: dict[str, dict[str, str]] = defaultdict(dict)

    def clear(self) -> None:
        self.keys.clear()
        self.project_metadata.clear()

    def is_on(self, project: str, metadata: Mapping[str, str]) -> bool:
        value = {**self.project_metadata[project], **metadata}.get("enable-oslogin", "")
        return value.lower() in ("true", "1", "yes", "y")

    def is_authorized(self, user: str, key: str) -> bool:
        return any(
            known["key"].split()[:2] == key.split()
            and float(known.get("expirationTimeUsec", "inf")) > time.time() * 1e6
            for account, keys in self.keys.items()
            if user_name(account) == user
            for known in keys.values()
        )


def user_name(account: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", account.lower())[:32]
