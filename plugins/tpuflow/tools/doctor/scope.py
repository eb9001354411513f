"""What the doctor is asked to check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from pydantic import ValidationError

from tpuflow.backends.requirements import Requirements
from tpuflow.core.accelerators import Accelerator, parse_accelerator
from tpuflow.core.clusters import Cluster
from tpuflow.core.durations import parse_duration
from tpuflow.core.errors import BadInput
from tpuflow.core.images import Image
from tpuflow.core.tpu import Place, Tpu
from tpuflow.core.validation import first_error
from tpuflow.core.zones import ZONES, expand_zone
from tpuflow.settings import Settings
from tpuflow.tools.doctor.cluster_scope import ClusterScope

ALL_CLUSTERS = ClusterScope()


@dataclass(frozen=True)
class Scope:
    """What to check beyond the project. Each part is optional."""

    zone: str | None = None
    accelerator: str | None = None
    runtime: str | None = None
    #: The TPU to log in to: an existing one, or one to make and release.
    tpu: Tpu | None = None
    #: Seconds for getting that TPU, and as many for logging in.
    wait: float = 600
    #: None stands for the first that the project uses.
    backend: str | None = None
    #: The user chose the type of the TPU to make.
    is_exact: bool = False
    #: If it names a cluster, nothing about TPU VMs is checked.
    gke: ClusterScope = ALL_CLUSTERS
    #: The user asked for something that only a TPU VM has.
    needs_vms: bool = False
    #: What new pods run. None stands for the default.
    image: Image | None = None

    @classmethod
    def of(
        cls,
        zone: str | None = None,
        accelerator: str | None = None,
        runtime: str | None = None,
        existing: str | None = None,
        new: Mapping[str, Any] | None = None,
        wait: str | float | timedelta = wait,
        provisioning: str | None = None,
        gke: ClusterScope = ALL_CLUSTERS,
        image: str | None = None,
    ) -> Self:
        """Read a user's words. `new` asks for a TPU to be made, with these further fields."""
        creates = new is not None
        needs_vms = bool(runtime or existing or provisioning)
        if (seconds := parse_duration(wait)) <= 0:
            raise BadInput("The wait must be longer than zero.")
        if image and not (gke.name and creates):
            raise BadInput("An image is only used when the doctor creates pods on a cluster.")
        if gke.name and needs_vms:
            raise BadInput(
                "A runtime, an existing TPU and Compute Engine are for TPU VMs, "
                "and not for a cluster."
            )
        if not zone and (creates or (not gke.name and (accelerator or runtime or existing))):
            raise BadInput("Checking a type, a runtime or a TPU needs a zone.")
        if existing and creates:
            raise BadInput("Name an existing TPU or ask to create one, not both.")
        zone = expand_zone(zone) if zone else None
        is_exact = "accelerator" in (new or {})
        if gke.name:
            known = parse_accelerator(accelerator).name if accelerator else None
            pods = None if new is None else _new_pods(zone, known, gke, new)
            more: dict[str, Any] = {"is_exact": is_exact, "image": _checked_image(image)}
            return cls(zone, known, tpu=pods, wait=seconds, gke=gke, **more)
        asked = {"accelerator": accelerator, "runtime": runtime}
        chosen = {"provisioning": provisioning} if provisioning else {}
        tpu = checked_tpu(zone, {"existing": existing, **chosen}) if existing else None
        if new is not None:
            small = {"accelerator": _smallest_like(accelerator), "tier": "spot"}
            tpu = checked_tpu(zone, {**asked, **small, **chosen, **new})
        backend = _backend_implied({**asked, **chosen}, tpu)
        needs_vms |= creates
        return cls(zone, accelerator, runtime, tpu, seconds, backend, is_exact, gke, needs_vms)

    @property
    def creates(self) -> bool:
        return bool(self.tpu and not self.tpu.existing)

    def clusters(self, settings: Settings) -> list[Cluster]:
        clusters = self.gke.clusters(settings, self.zone)
        if self.gke.name and self.creates:
            if len(clusters) > 1:
                raise BadInput(
                    f"The setting `clusters` names {self.gke.name!r} more than once. "
                    "Give the namespace and the location in which to create the pods."
                )
            self.tpu_on(clusters[0])  # It refuses a zone in which the cluster can have no nodes.
        return clusters

    def tpu_in(self, needs: Requirements, offered: Sequence[str]) -> Tpu:
        """One that is to be made comes from the backend under check, in a size that it offers."""
        assert self.tpu
        if self.tpu.existing:
            return self.tpu
        fields = {**self.tpu.model_dump(exclude_unset=True), **needs.tpu_fields}
        if not self.is_exact:
            fields["accelerator"] = _smallest_like(self.accelerator, offered)
        return checked_tpu(self.zone, fields)

    def tpu_on(self, cluster: Cluster) -> Tpu:
        assert self.tpu
        where = {"cluster_location": cluster.location, "namespace": cluster.namespace}
        fields = {**self.tpu.model_dump(exclude_unset=True), **where, "project": cluster.project}
        return checked_tpu(self.zone, fields)


def _new_pods(
    zone: str | None, accelerator: str | None, gke: ClusterScope, new: Mapping[str, Any]
) -> Tpu:
    small = {"accelerator": _smallest_like(accelerator, on_gke=True), "tier": "spot"}
    return checked_tpu(zone, {**small, "cluster": gke.name, "queue": gke.queue, **new})


def _checked_image(text: str | None) -> Image | None:
    try:
        image = Image.model_validate(text) if text else None
    except ValidationError as error:
        location, cause = first_error(error)
        raise BadInput(": ".join(["The image", *map(str, location), cause])) from None
    if image and not image.name:
        raise BadInput("The image needs a name, as in python:3.12-slim.")
    return image


def _backend_implied(fields: Mapping[str, Any], tpu: Tpu | None) -> str | None:
    if tpu and not tpu.existing and "provisioning" in tpu.model_fields_set:
        return tpu.places("")[0].backend
    # A TPU to borrow has a backend only if its fields leave no choice.
    return Place(
        project="", zone="", tpu=checked_tpu(ZONES[0], {"existing": "any", **fields})
    ).backend


def _smallest_like(
    accelerator: str | None, offered: Sequence[str] = (), *, on_gke: bool = False
) -> str:
    if not accelerator:
        raise BadInput("Creating a TPU needs an accelerator, such as v6e-1.")
    family = parse_accelerator(accelerator).generation
    # Google documents no one-chip TPU7x outside GKE.
    sizes = sorted(size for size in family.sizes if on_gke or size != 2)
    names = [Accelerator(family, size).name for size in sizes]
    return next((name for name in names if name in offered), names[0])


def checked_tpu(zone: str | None, fields: Mapping[str, Any]) -> Tpu:
    try:
        return Tpu.model_validate({"allow_unlisted": True, "zones": zone, **fields})
    except ValidationError as error:
        location, cause = first_error(error)
        raise BadInput(": ".join(["The TPU", *map(str, location), cause])) from None
