"""What every source of TPUs offers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from tpuflow.backends.deletes import DeleteReply
from tpuflow.backends.inventory import FoundTpu, Inventory
from tpuflow.backends.requirements import Requirements
from tpuflow.core.observation import TpuStatus, Worker
from tpuflow.core.tpu import Place
from tpuflow.remote.channel import Channel


class Backend(Protocol):
    """Belongs to the event loop that it is first used in. Calls fail with `CloudError`."""

    #: What it needs of a project, for the doctor to check.
    requirements: Requirements

    async def close(self) -> None: ...

    async def ensure(
        self,
        place: Place,
        name: str,
        labels: Mapping[str, str],
        metadata: Mapping[str, str],
        wait: float | None,
    ) -> str | None:
        """Make the next missing part of a TPU that may queue for `wait` seconds.

        Return the operation's name after the last part, and None before.
        """

    async def observe(self, place: Place, name: str, operation: str | None = None) -> TpuStatus:
        """Read it directly. It is absent only when every part is gone."""

    async def get_cached(self, place: Place, name: str) -> TpuStatus | None:
        """Look in a shared listing: cheap, but perhaps stale. None if it does not say."""

    async def remove(self, place: Place, name: str, status: TpuStatus) -> Sequence[DeleteReply]:
        """Delete the next of the parts that `status` shows. Only a read tells that it worked."""

    async def list(self, project: str, zone: str | None = None) -> Inventory:
        """Everything in one zone or all, whoever made it."""

    async def describe(self, project: str, zone: str, name: str) -> FoundTpu | None:
        """Read it directly, by the name of any of its parts."""

    def channel(self, place: Place) -> Channel | None:
        """The way to its workers. None stands for SSH, which needs a login."""

    async def identify(
        self, place: Place, name: str, workers: Sequence[Worker]
    ) -> Sequence[Worker]:
        """Add host keys and host names, where the cloud knows them."""

    async def edit_ssh_keys(self, place: Place, name: str, edit: Callable[[str], str]) -> None: ...

    async def set_running(self, place: Place, name: str, running: bool, wait: bool) -> None:
        """Start or stop a TPU with one worker."""

    async def offers(self, project: str, zone: str) -> tuple[Sequence[str], Sequence[str]]:
        """Return a zone's accelerator types and runtime versions."""

    @staticmethod
    def console_pages(place: Place, name: str) -> dict[str, str]:
        """Paths in Google's console: of the `tpu`, and of its `request` if that has one."""
