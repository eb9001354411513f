"""All that the loop can touch. A simulation swaps these parts, and keeps the loop."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from google.auth.credentials import Credentials

from tpuflow.cloud.os_login import OsLogin
from tpuflow.core.errors import StepRefused
from tpuflow.core.observation import TpuStatus, Worker
from tpuflow.core.secrets import Secret
from tpuflow.core.tpu import Place
from tpuflow.engine.outputs import Outputs
from tpuflow.engine.slots import Slots
from tpuflow.remote import WorkerGroup
from tpuflow.settings import Settings


class Provisioner(Protocol):
    """A source of TPUs. Calls that change something fail with `CloudError`."""

    @property
    def credentials(self) -> Credentials: ...

    @property
    def os_login(self) -> OsLogin: ...

    async def request(
        self,
        place: Place,
        name: str,
        labels: Mapping[str, str],
        metadata: Mapping[str, str],
        wait: float | None,
    ) -> str:
        """Ask for a TPU that may queue for `wait` seconds, and return the operation's name."""

    async def observe(self, place: Place, name: str, operation: str | None = None) -> TpuStatus:
        """Read it directly. A failed read is a sighting too."""

    async def get_cached(self, place: Place, name: str) -> TpuStatus | None:
        """Look in a shared listing: cheap, but perhaps stale. None if it does not say."""

    async def release(self, place: Place, name: str) -> None:
        """Send the delete call. Only `observe` can tell that it worked."""

    async def identify(self, place: Place, name: str, workers: Sequence[Worker]) -> list[Worker]:
        """Add host keys and host names, where the cloud knows them."""

    async def edit_ssh_keys(self, place: Place, name: str, edit: Callable[[str], str]) -> None:
        """Change the TPU's `ssh-keys` metadata."""


def secret_from_environment(secret: Secret) -> str:
    if not secret.env:
        raise StepRefused(f"{secret} can only be read in Airflow.")
    if not (value := os.environ.get(secret.env)):
        raise StepRefused(f"{secret} is not set.")
    return value


@dataclass(frozen=True)
class Services:
    settings: Settings
    cloud: Provisioner
    #: Takes what people should read: events, reasons to wait, the job's output.
    write_log: Callable[[str], None]
    #: Raises `StepRefused` for a secret that is missing.
    resolve_secret: Callable[[Secret], str] = secret_from_environment
    worker_group: Callable[..., WorkerGroup] = WorkerGroup
    slots: Callable[[Settings], Slots] = Slots
    outputs: Callable[[Settings, Callable[[], Credentials]], Outputs] = Outputs
    now: Callable[[], float] = time.time
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep

    def log(self, text: str) -> None:
        """Whether anyone can read the log decides nothing."""
        with suppress(Exception):
            self.write_log(text)
