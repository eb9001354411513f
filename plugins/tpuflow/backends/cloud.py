"""All backends as one. A project need not have every API switched on."""

import asyncio
from collections.abc import Mapping
from typing import Self

from google.auth.credentials import Credentials

from tpuflow.backends.base import Backend
from tpuflow.backends.compute.backend import ComputeBackend, VmBackend
from tpuflow.backends.inventory import FoundTpu, Inventory
from tpuflow.backends.tpu_api.backend import TpuApiBackend
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.os_login import OsLogin
from tpuflow.core.observation import ABSENT, TpuStatus
from tpuflow.core.outcomes import FaultKind
from tpuflow.core.tpu import Place
from tpuflow.settings import Settings

BACKENDS: Mapping[str, type[TpuApiBackend | ComputeBackend]] = {
    "tpu_api": TpuApiBackend,
    "compute": ComputeBackend,
    "vm": VmBackend,
}
#: Where a TPU is looked for, in order.
TPU_BACKENDS = ("tpu_api", "compute")


class Cloud:
    """Belongs to the event loop that it is first used in."""

    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        self.settings, self.credentials = settings, credentials
        self.os_login = OsLogin(settings, credentials)
        self.backends: dict[str, Backend] = {
            name: backend(settings, credentials) for name, backend in BACKENDS.items()
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for backend in self.backends.values():
            await backend.close()
        await self.os_login.close()

    def backend(self, place: Place) -> Backend:
        return self.backends[place.backend or TPU_BACKENDS[0]]

    async def observe(self, place: Place, name: str, operation: str | None = None) -> TpuStatus:
        """Read it directly. A failed read is a status too."""
        for key in [place.backend] if place.backend else TPU_BACKENDS:
            try:
                status = await self.backends[key].observe(place, name, operation)
            except CloudError as error:
                if place.backend or not _is_unused(key, error):
                    return TpuStatus.unknown(error.fault)
            else:
                if place.backend or status != ABSENT:
                    return status
        return ABSENT

    async def get_cached(self, place: Place, name: str) -> TpuStatus | None:
        try:
            return await self.backend(place).get_cached(place, name)
        except CloudError as error:
            return TpuStatus.unknown(error.fault) if error.fault.kind.is_transient else None

    async def describe(self, project: str, zone: str, name: str) -> FoundTpu | None:
        for key in TPU_BACKENDS:
            try:
                if found := await self.backends[key].describe(project, zone, name):
                    return found
            except CloudError as error:
                if not _is_unused(key, error):
                    raise
        return None

    async def list(
        self, project: str, zone: str | None = None, backends: tuple[str, ...] = TPU_BACKENDS
    ) -> Inventory:
        """One backend's trouble hides nothing of another's."""
        whole = Inventory()
        unused: list[CloudError] = []

        async def add(key: str) -> None:
            try:
                part = await self.backends[key].list(project, zone)
            except CloudError as error:
                (unused if _is_unused(key, error) else whole.errors).append(error)
            else:
                whole.tpus += part.tpus
                whole.unreachable = sorted({*whole.unreachable, *part.unreachable})

        await asyncio.gather(*map(add, backends))
        if len(unused) == len(backends):  # More likely the wrong project than an empty one.
            whole.errors = unused
        denied = (error for error in unused if not (error.fault.api_disabled or whole.errors))
        whole.warnings = [f"TPUs on Compute Engine are left out: {error}" for error in denied]
        return whole


def _is_unused(backend: str, error: CloudError) -> bool:
    """Roles that are enough for the TPU API give no look into any other backend."""
    is_denied = error.fault.kind is FaultKind.DENIED
    return error.fault.api_disabled or (is_denied and backend != "tpu_api")
