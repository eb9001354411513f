"""Deleting a TPU and making it again. Its spec is on disk for as long as the cloud lacks it."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Self

from pydantic import ValidationError

from tpuflow.backends.inventory import FoundTpu, index_of
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.retries import with_retries
from tpuflow.core.errors import BadInput, TpuflowError, nearest
from tpuflow.core.model import Stored
from tpuflow.core.names import EXPIRES_LABEL, LABEL_PREFIX, LeaseLabels
from tpuflow.core.tpu import Place
from tpuflow.settings import Settings
from tpuflow.tools.encryption import seal, unseal
from tpuflow.tools.tpus.admin import TpuAdmin


class SavedSpec(Stored):
    name: str
    place: Place
    #: tpuflow's own, so that a fleet's host stays in its fleet and an expiry stays in force.
    labels: dict[str, str]
    #: It was deleted on purpose, so only an outright request brings it back.
    unwanted: bool = False
    #: On disk, this stands for the TPU's metadata.
    sealed_metadata: str | None = None

    @classmethod
    def of(cls, target: FoundTpu, unwanted: bool = False) -> Self:
        labels = {k: v for k, v in target.status.labels.items() if k.startswith(LABEL_PREFIX)}
        return cls(name=target.name, place=target.place, labels=labels, unwanted=unwanted)

    def with_runtime(self, runtime: str | None) -> Self:
        if runtime and self.place.backend == "compute":
            raise BadInput(f"{self.name} is on Compute Engine, which has no runtime versions.")
        return self._with_tpu(runtime=runtime or self.place.tpu.runtime)

    def _with_tpu(self, **fields: Any) -> Self:
        tpu = self.place.tpu.model_copy(update=fields)
        return self.model_copy(update={"place": self.place.model_copy(update={"tpu": tpu})})

    def unsealed(self, settings: Settings) -> Self:
        if self.sealed_metadata is None:
            return self
        if (metadata := unseal(settings, self.sealed_metadata)) is None:
            raise BadInput(f"{self.path(settings)} was saved with another TPUFLOW_SECRET.")
        return self._with_tpu(metadata=metadata)

    def labels_at(self, now: float) -> dict[str, str]:
        """An expiry that has passed would have the new TPU swept at once."""
        lease = LeaseLabels.read(self.labels)
        passed = lease and lease.expires_at and lease.expires_at <= now
        return {k: v for k, v in self.labels.items() if not (passed and k == EXPIRES_LABEL)}

    def path(self, settings: Settings) -> Path:
        return _folder(settings, self.place.project) / self.place.zone / f"{self.name}.json"

    def save(self, settings: Settings) -> None:
        path, sealed = self.path(settings), seal(settings, self.place.tpu.metadata)
        saved = self._with_tpu(metadata={}).model_copy(update={"sealed_metadata": sealed})
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile("w", dir=path.parent, delete=False, encoding="utf-8") as draft:
                draft.write(saved.model_dump_json(indent=2))
            Path(draft.name).replace(path)
        except OSError as error:
            raise TpuflowError(f"Cannot save the spec to {path}: {error.strerror}.") from None


def saved_spec(settings: Settings, project: str, typed: str, zone: str | None) -> SavedSpec | None:
    """Return the spec of a TPU that `delete` or `recreate` removed."""
    found = [
        plan
        for plan in _saved(_folder(settings, project), zone)
        if typed in (plan.name, plan.place.request_name, str(index_of(plan.name)))
    ]
    if len(found) > 1:
        raise BadInput(f"Several saved specs match {typed!r}. Give the whole name and --zone.")
    return found[0].unsealed(settings) if found else None


async def check_runtime(admin: TpuAdmin, place: Place) -> None:
    """Refuse a mistyped version while the TPU is still there."""
    backend, runtime = admin.services.cloud.backend(place), place.tpu.runtime or ""
    try:
        read = partial(backend.offers, place.project, place.zone)
        _, offered = await with_retries(admin.services.settings, read)
    except CloudError as error:
        raise TpuflowError(
            f"Cannot check {runtime!r}, which --allow-unlisted skips: {error}"
        ) from None
    if runtime not in offered:
        hint = nearest(runtime, offered) or " If it is right, pass --allow-unlisted."
        raise BadInput(f"{place.zone} offers no version {runtime!r}. Nothing was changed.{hint}")


async def recreate(
    admin: TpuAdmin, plan: SavedSpec, old: FoundTpu | None, *, retry: float | None, wait: bool
) -> None:
    plan.save(admin.services.settings)
    if old:
        await admin.delete(old, wait=True)
    try:
        await admin.make(plan.place, plan.name, plan.labels_at(time.time()), wait, retry)
    except TpuflowError as error:
        raise TpuflowError(
            f"{plan.name} was not made again: {str(error).rstrip('.')}. Its spec is kept, "
            f"so `tpuflow recreate {plan.name}` can try again."
        ) from None
    if wait:  # Otherwise the request may yet fail.
        plan.path(admin.services.settings).unlink(missing_ok=True)


def _folder(settings: Settings, project: str) -> Path:
    return settings.home / "deleted" / project


def _saved(folder: Path, zone: str | None) -> Iterator[SavedSpec]:
    for path in folder.glob(f"{zone or '*'}/*.json"):
        try:
            yield SavedSpec.model_validate_json(path.read_bytes())
        except ValidationError:
            raise BadInput(f"The saved spec {path} cannot be read. Fix or remove it.") from None
