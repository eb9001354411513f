"""Who may log in, by a VM's `ssh-keys` metadata."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from math import inf

LINE = re.compile(r"(?P<user>\w[\w.-]{0,31}):(?P<key>\S+ \S+)(?: google-ssh (?P<extra>.*)| .*)?")


@dataclass(frozen=True)
class Login:
    user: str
    key: str
    expiry: float


class AuthorizedKeys:
    def __init__(self) -> None:
        self._valid_from: dict[Login, float] = {}

    @property
    def users(self) -> list[str]:
        return list(dict.fromkeys(login.user for login in self._valid_from))

    def update(self, metadata: Mapping[str, str], delay: float) -> None:
        """Take in the metadata as the guest agent does. New keys work after `delay` seconds."""
        lines = metadata.get("ssh-keys", "").splitlines()
        self._valid_from = {
            login: self._valid_from.get(login, time.time() + delay)
            for login in map(_parse, lines)
            if login
        }

    def is_authorized(self, user: str, key: str) -> bool:
        return any(
            (login.user, login.key) == (user, key) and start <= time.time() < login.expiry
            for login, start in self._valid_from.items()
        )


def _parse(line: str) -> Login | None:
    if match := LINE.fullmatch(line.strip()):
        with suppress(ValueError, KeyError, TypeError):
            extra = match["extra"]
            expiry = datetime.fromisoformat(json.loads(extra)["expireOn"]) if extra else None
            return Login(match["user"], match["key"], expiry.timestamp() if expiry else inf)
    return None
