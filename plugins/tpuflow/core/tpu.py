"""Which TPU to use, and where."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from tpuflow.core.accelerators import GKE_NAMES, Accelerator, find_accelerator, parse_accelerator
from tpuflow.core.clusters import (
    CHIPS,
    CLUSTER,
    LOCATION,
    NAMESPACE,
    OBJECT_NAME,
    TOPOLOGY,
    Cluster,
    PodPatch,
    at,
    main_container,
)
from tpuflow.core.durations import Timeout
from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.model import Model, OneOrMany, Stored, Text, as_stored, is_stored
from tpuflow.core.names import LABEL_PREFIX, check_label
from tpuflow.core.zones import parse_zone, region_of

MAX_METADATA_VALUE_BYTES = 250 * 1024  # Google allows 256 KiB; a startup script gets a wrapper.
MAX_METADATA_BYTES = 500 * 1024
MAX_LABELS = 56  # Google allows 64, and the rest are ours.
IMAGE = r"^[\w.:-]+(/[\w.:-]+)+$"

ONLY_ON_GKE = (
    *("cluster_location", "namespace", "queue", "priority_class"),
    *("kubernetes_service_account", "pod"),
)
ONLY_ON_VMS = (
    *("existing", "provisioning", "runtime", "boot_image", "boot_disk_gb", "network", "subnetwork"),
    *("external_ips", "service_account", "scopes", "tags", "metadata", "disks", "secure_boot"),
)
_INSTEAD_ON_GKE = {
    "service_account": " Use `kubernetes_service_account`.",
    "disks": " Mount a volume with `pod`.",
}


class Tier(StrEnum):
    ON_DEMAND = "on-demand"
    SPOT = "spot"
    PREEMPTIBLE = "preemptible"
    RESERVED = "reserved"
    FLEX_START = "flex-start"

    @property
    def can_be_preempted(self) -> bool:
        return self in (Tier.SPOT, Tier.PREEMPTIBLE)

    @classmethod
    def parse(cls, text: str) -> "Tier":
        spelled = re.sub(r"^(on|flex)[_ ]?(demand|start)$", r"\1-\2", text.strip().lower())
        if spelled not in list(cls):
            hint = nearest(spelled, map(str, cls)) or f" Choose from {', '.join(cls)}."
            raise BadInput(f"{text!r} is not a tier.{hint}")
        return cls(spelled)


class Disk(Model):
    """A persistent disk to attach. Nothing is formatted or mounted for you."""

    source: str
    """The disk's name in the TPU's zone, or its full `projects/.../disks/...` path."""
    mode: Literal["read-write", "read-only"] = "read-write"
    """How to attach it. A TPU with several workers can attach a disk only as `read-only`."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value


def _zone(text: str, info: ValidationInfo) -> str:
    if is_stored(info):
        return text
    return parse_zone(text, allow_unlisted=info.data.get("allow_unlisted", False))


def _boot_image(text: str, info: ValidationInfo) -> str:
    if not (is_stored(info) or re.fullmatch(IMAGE, text)):
        raise BadInput(
            f"{text!r} is not `PROJECT/FAMILY`, or a path like `projects/.../images/...`."
        )
    return text


def check_labels(labels: dict[str, str], info: ValidationInfo) -> dict[str, str]:
    if is_stored(info):
        return labels
    if len(labels) > MAX_LABELS:
        raise BadInput(f"has {len(labels)} labels, and at most {MAX_LABELS} fit beside tpuflow's.")
    for key, value in labels.items():
        check_label(key, value)
        if key.startswith(LABEL_PREFIX):
            raise BadInput(f"labels that start with {LABEL_PREFIX!r} are tpuflow's own.")
    return labels


def check_metadata(metadata: dict[str, str], info: ValidationInfo) -> dict[str, str]:
    if is_stored(info):
        return metadata
    for key, value in metadata.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,127}", key):
            raise BadInput(f"{key!r} is not a metadata key: use letters, digits, - and _.")
        if len(value.encode()) > MAX_METADATA_VALUE_BYTES:
            raise BadInput(f"the value of {key!r} is over the limit of 250 KiB.")
    if sum(len((key + value).encode()) for key, value in metadata.items()) > MAX_METADATA_BYTES:
        raise BadInput("is over the limit of 500 KiB in all.")
    return metadata


class Tpu(Model):
    """A TPU to create, or with `existing` one to borrow. Its zones are tried in order."""

    allow_unlisted: bool = False
    """Accept a zone or accelerator type that tpuflow does not know yet."""
    accelerator: str | None = None
    """The accelerator type, such as `v6e-16`."""
    existing: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_.~+%-]+$")
    """The name of a running TPU to borrow. It is never deleted."""
    zones: Annotated[
        tuple[Annotated[str, AfterValidator(_zone)], ...], OneOrMany, Field(min_length=1)
    ]
    """The zones to try, in order."""
    project: str | None = None
    """The Google Cloud project. Default: the `project` setting."""
    tier: Tier = Tier.ON_DEMAND
    """How the capacity is paid for."""
    reservation: str | None = None
    """With `tier: reserved`, the name of the reservation. It is optional on the Cloud TPU API."""
    provisioning: Literal["queued", "node", "compute"] = "queued"
    """How to create the TPU: as a queued resource or a plain node of the Cloud TPU API, or on
    Compute Engine. TPU7x uses `compute` without being told."""
    wait: Timeout | None = None
    """How long to wait for capacity in each zone. Default: an equal share of `queue_timeout`."""
    slices: int = Field(default=1, ge=1, le=256)
    """How many slices one job runs across."""
    runtime: str | None = None
    """On the Cloud TPU API: the software version. Default: the usual one for the accelerator."""
    boot_image: Annotated[str, AfterValidator(_boot_image)] | None = None
    """On Compute Engine: the boot image, as `PROJECT/FAMILY` or a full path. Default: Google's
    image for the accelerator."""
    boot_disk_gb: int = Field(default=500, ge=10, le=65536)
    """On Compute Engine: the size of each worker's boot disk."""
    network: str | None = None
    """The VPC network."""
    subnetwork: str | None = None
    """The subnetwork, by name or full path."""
    external_ips: bool = True
    """Give each worker an external address."""
    service_account: str | None = None
    """The e-mail address of the account that the workers run as."""
    scopes: Annotated[tuple[str, ...], OneOrMany] = ()
    """The OAuth scopes of that service account. Default: all."""
    tags: Annotated[tuple[str, ...], OneOrMany] = ()
    """Network tags, for firewall rules."""
    labels: dict[str, Text] = {}
    """Labels to add to tpuflow's own."""
    metadata: dict[str, Text] = {}
    """Instance metadata. Anyone who can see the TPU can read it. If it has a `startup-script`,
    tpuflow waits for that to finish."""
    disks: Annotated[tuple[Disk, ...], OneOrMany] = ()
    """Data disks to attach."""
    secure_boot: bool = False
    """Turn on Secure Boot, for projects that require Shielded VMs."""
    cluster: str | None = Field(default=None, pattern=CLUSTER)
    """The GKE cluster to run on. The test runs as pods, in its `image`."""
    cluster_location: str | None = Field(default=None, pattern=LOCATION)
    """On GKE: the cluster's region or zone. Default: the region of the zone being tried."""
    namespace: str = Field(default="default", pattern=NAMESPACE)
    """On GKE: the namespace."""
    queue: str | None = Field(default=None, pattern=OBJECT_NAME)
    """On GKE: a Kueue LocalQueue to wait in."""
    priority_class: str | None = Field(default=None, pattern=OBJECT_NAME)
    """On GKE: the pods' PriorityClass."""
    kubernetes_service_account: str | None = Field(default=None, pattern=OBJECT_NAME)
    """On GKE: the service account that the pods run as."""
    pod: PodPatch = {}
    """On GKE: extra `metadata` and `spec` to merge into each pod."""

    @field_validator("accelerator")
    @classmethod
    def _known_accelerator(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text is None or is_stored(info):
            return text
        if info.data.get("allow_unlisted") and not find_accelerator(text):
            return text
        return parse_accelerator(text).name

    @field_validator("cluster", mode="before")
    @classmethod
    def _only_a_name(cls, text: Any) -> Any:
        """gcloud prints a path, and kubectl a context."""
        if isinstance(text, str) and ("/" in text or text.startswith("gke_")):
            name = re.split("[/_]", text)[-1]
            raise BadInput(f"takes the name alone, as in {name!r}. See also `cluster_location`.")
        return text

    @field_validator("tier", mode="before")
    @classmethod
    def _known_tier(cls, value: Any) -> Tier:
        return Tier.parse(str(value))

    _valid_labels = field_validator("labels")(check_labels)
    _valid_metadata = field_validator("metadata")(check_metadata)

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if "provisioning" not in self.model_fields_set and _implies_compute(vars(self)):
            # It stays unset, so that an override of the type decides anew.
            vars(self)["provisioning"] = "compute"
        if is_stored(info):
            return self
        self._check_fields_apply()
        if self.existing:
            return self
        if not self.accelerator:
            raise BadInput("needs `accelerator`, or `existing` to borrow a running TPU.")
        if self.reservation and self.tier is not Tier.RESERVED:
            raise BadInput("`reservation` needs `tier: reserved`.")
        if self.cluster:
            self._check_for_gke()
        elif self.provisioning == "compute":
            self._check_for_compute()
        else:
            self._check_for_tpu_api()
        multi_host = self.workers and self.workers * self.slices > 1
        if multi_host and any(disk.mode == "read-write" for disk in self.disks):
            raise BadInput("a TPU with several workers takes only disks with `mode: read-only`.")
        return self

    def _check_fields_apply(self) -> None:
        for name in ONLY_ON_VMS if self.cluster else ONLY_ON_GKE:
            if getattr(self, name) == Tpu.model_fields[name].default:
                continue
            if not self.cluster:
                raise BadInput(f"`{name}` needs `cluster`.")
            hint = _INSTEAD_ON_GKE.get(name, "")
            raise BadInput(f"`{name}` is for TPU VMs, and `cluster` runs pods.{hint}")

    def _check_for_gke(self) -> None:
        if not (self.known_type and self.known_type.generation.name in GKE_NAMES):
            raise BadInput(f"GKE has no {self.accelerator}. It offers v4, v5e, v5p, v6e and tpu7x.")
        if not (self.known_type.topology or at(self.pod, "spec", "nodeSelector", TOPOLOGY)):
            where = f"`pod.spec.nodeSelector`, as `{TOPOLOGY}`"
            raise BadInput(f"{self.accelerator} has no usual topology. Give one in {where}.")
        if self.slices > 1:
            raise BadInput("on GKE, `slices` must be 1: several slices need a JobSet.")
        if self.tier is Tier.PREEMPTIBLE:
            raise BadInput("GKE has no preemptible TPUs. Use `tier: spot`.")
        if self.tier is Tier.RESERVED and not self.reservation:
            raise BadInput("on GKE, `tier: reserved` needs the `reservation`'s name.")
        self._check_zones_and_labels_for_gke()

    def _check_zones_and_labels_for_gke(self) -> None:
        for place in self.places("any"):
            if (cluster := place.cluster) and not cluster.can_hold(place.zone):
                raise BadInput(
                    f"a cluster in {cluster.location} can have no nodes in {place.zone}."
                )
        for text in (text for pair in self.labels.items() for text in pair):
            if text != text.strip("-_"):
                raise BadInput(f"on GKE, no label may start or end with - or _, as {text!r} does.")

    def _check_for_tpu_api(self) -> None:
        generation = self.known_type.generation if self.known_type else None
        if not (self.runtime or (generation and generation.runtime)):
            other = ", or `provisioning: compute`" if generation else ""
            raise BadInput(f"needs `runtime`{other}: there is no default for {self.accelerator}.")
        if not self.queued and (self.reservation or self.slices > 1):
            raise BadInput("only a queued resource can name a `reservation` or have `slices`.")
        if self.tier is Tier.FLEX_START and not self.queued:
            raise BadInput("a plain node cannot be flex-start: use `queued` or `compute`.")
        if self.tier is Tier.FLEX_START and generation and not generation.flex_start_price:
            raise BadInput(f"{generation.name} has no flex-start tier.")
        if self.boot_image or self.boot_disk_gb != Tpu.model_fields["boot_disk_gb"].default:
            raise BadInput("`boot_image` and `boot_disk_gb` need `provisioning: compute`.")

    def _check_for_compute(self) -> None:
        if not (self.known_type and self.known_type.is_on_compute):
            offered = "v5p, v6e and tpu7x, in sizes that are powers of two"
            raise BadInput(f"Compute Engine has no {self.accelerator}. It offers {offered}.")
        if self.slices > 1:
            raise BadInput("Compute Engine has no multislice, so `slices` must be 1.")
        if self.tier is Tier.PREEMPTIBLE:
            raise BadInput("Compute Engine has no preemptible TPUs. Use `tier: spot`.")
        if self.tier is Tier.RESERVED and not self.reservation:
            raise BadInput("on Compute Engine, `tier: reserved` needs the `reservation`'s name.")
        if self.runtime:
            raise BadInput("Compute Engine has no `runtime`. Its counterpart is `boot_image`.")

    @property
    def known_type(self) -> Accelerator | None:
        return find_accelerator(self.accelerator or "")

    @property
    def workers(self) -> int | None:
        """Of one slice. On GKE, eight chips come as one node or as two, which `pod` can say."""
        if not (kind := self.known_type):
            return None
        each = at(main_container(self.pod), "resources", "limits", CHIPS)
        return max(kind.chips // int(each), 1) if each else kind.workers

    @property
    def queued(self) -> bool:
        """Queued resources have no preemptible tier, so that one is always a plain node."""
        return self.provisioning == "queued" and self.tier is not Tier.PREEMPTIBLE

    def places(self, default_project: str) -> tuple["Place", ...]:
        project = self.project or default_project
        return tuple(Place(project=project, zone=zone, tpu=self) for zone in self.zones)


def _implies_compute(fields: Mapping[str, Any]) -> bool:
    """Some projects get TPU7x from the Cloud TPU API by arrangement, and name its `runtime`."""
    known = find_accelerator(str(fields.get("accelerator")))
    has_a_home = fields.get("runtime") or fields.get("cluster")
    return bool(known and not (known.generation.runtime or has_a_home))


def unqueued_by_default(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Ask for a plain node, unless the fields say otherwise or there can be none."""
    is_flex_start = str(fields.get("tier")).strip().lower().startswith("flex")
    has_no_nodes = is_flex_start or _implies_compute(fields) or fields.get("cluster")
    default = {} if has_no_nodes else {"provisioning": "node"}
    return {**default, **fields}


class Place(Stored):
    """One project and zone to get a TPU in."""

    project: str
    zone: str
    tpu: Annotated[Tpu, as_stored(Tpu)]
    #: The queued resource's name, where it is not the node's. Only an adopted TPU has these two.
    request_name: str | None = None
    #: Fields of the backend's resource that `Tpu` has no word for, such as its description.
    node_fields: dict[str, Any] = {}
    #: Makes it a VM without a TPU, as in a fleet.
    machine_type: str | None = None
    #: The backend in which a borrowed TPU has been found.
    found_in: str | None = None
    #: For one request on GKE: the image that its pods run, and the only nodes that they may use.
    image: str | None = None
    nodes: tuple[str, ...] = ()

    @property
    def cluster(self) -> Cluster | None:
        if not (tpu := self.tpu).cluster:
            return None
        location = tpu.cluster_location or region_of(self.zone)
        where = {"location": location, "namespace": tpu.namespace, "project": self.project}
        return Cluster.model_construct(None, name=tpu.cluster, **where)

    @property
    def has_pods(self) -> bool:
        """Its workers are containers of the test's image, and not VMs."""
        return self.tpu.cluster is not None

    @property
    def borrowed(self) -> bool:
        return self.tpu.existing is not None

    @property
    def backend(self) -> str | None:
        """None for a borrowed TPU that may be in any."""
        if self.machine_type:
            return "vm"
        if self.has_pods:
            return "gke"
        if self.tpu.provisioning == "compute":
            return "compute"
        return self.found_in if self.borrowed else "tpu_api"

    @property
    def name_scope(self) -> tuple[object, ...]:
        """Places with the same one cannot both hold a TPU of one name."""
        if self.has_pods:
            return (self.cluster,)
        shape = self.tpu.accelerator if self.backend == "compute" else None
        return self.project, self.zone, self.backend, shape

    def __str__(self) -> str:
        kind = self.machine_type or self.tpu.accelerator
        wheres = {"compute": " (Compute Engine)", "gke": f" (cluster {self.tpu.cluster})"}
        where = wheres.get(self.backend or "", "")
        return f"{self.tpu.existing or f'{self.tpu.tier} {kind}'} in {self.zone}{where}"
