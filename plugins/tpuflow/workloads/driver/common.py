"""What the driver's commands share: the job's description, and notes from one step to the next."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).absolute().parents[1]
#: The server has no login, so it listens on loopback only.
HOST = "127.0.0.1"
PASSWORD = "TPUFLOW_REGISTRY_PASSWORD"


class Failure(Exception):
    """Ends the step, with this as the last line of its log."""


@dataclass(frozen=True)
class Config:
    #: With a digest. None runs the job on the host.
    image: str | None
    docker_args: list[str]
    registry: str
    #: Its password comes in `PASSWORD`.
    username: str | None
    google_login: bool
    venv: str | None
    #: The test's `env`. It is meant for the job, and could derail the driver or Docker.
    env: dict[str, str]
    #: Variables of the step, such as secrets, that a container is given by name.
    inherited: list[str]
    #: Where each cache is kept, by kind.
    caches: dict[str, str]

    @classmethod
    def load(cls) -> Config:
        return cls(**json.loads((FOLDER / "job.json").read_text(encoding="utf-8")))


def count_after(arguments: Sequence[str], *options: str) -> int | None:
    """Return the whole number that the last of these options is given. vLLM takes `_` for `-`."""
    words = [part for word in arguments for part in word.replace("_", "-").split("=", 1)]
    values = [words[at + 1] for at in range(len(words) - 1) if words[at] in options]
    return int(values[-1]) if values and values[-1].isdecimal() else None


def output_folder() -> Path:
    return Path(os.environ["TPUFLOW_OUTPUT"])


def say(message: str) -> None:
    print(message, flush=True)


def remember(name: str, value: object) -> None:
    draft = FOLDER / f"{name}.new"
    draft.write_text(str(value))
    draft.replace(FOLDER / name)


def recall(name: str) -> str:
    try:
        return (FOLDER / name).read_text().strip()
    except FileNotFoundError:
        return ""


def forget(name: str) -> None:
    (FOLDER / name).unlink(missing_ok=True)
