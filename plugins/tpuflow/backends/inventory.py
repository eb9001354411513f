"""What a project holds, whoever made it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tpuflow.cloud.faults import CloudError
from tpuflow.core.clusters import Cluster
from tpuflow.core.errors import BadInput
from tpuflow.core.names import LeaseLabels
from tpuflow.core.observation import TpuStatus
from tpuflow.core.tpu import Place, Tier


@dataclass(frozen=True)
class ListedTpu:
    """A row of `tpuflow list`: a node, a VM, a slice of VMs or pods, or a request for one."""

    name: str
    project: str
    zone: str
    state: str
    accelerator: str
    tier: Tier
    created_at: float | None
    labels: dict[str, str]
    #: The queued resource that it is, or that it came from.
    queued_resource: str | None = None
    queue_state: str | None = None
    has_node: bool = True
    health: str | None = None
    runtime: str = ""
    addresses: list[str] = field(default_factory=list)
    network: str = ""
    #: The internal addresses that it was given, as a CIDR block.
    range: str = ""
    backend: str = "tpu_api"
    #: The names of a slice's VMs or pods, by rank, where they are resources of their own.
    members: list[str] = field(default_factory=list)
    cluster: Cluster | None = None

    @property
    def lease(self) -> LeaseLabels | None:
        return LeaseLabels.read(self.labels)

    def goes_by(self, name: str) -> bool:
        if self.cluster and not self.members:  # Its pods are members only once they all run.
            return bool(re.fullmatch(rf"{self.name}(-[0-9]+-[a-z0-9]{{5}})?", name))
        return name in (self.name, self.queued_resource, *self.members)


@dataclass(frozen=True)
class FoundTpu:
    """One TPU with all its parts."""

    #: With several slices, what their names start with.
    name: str
    #: The spec that would make it again.
    place: Place
    #: Of the very TPU that the spec was read from.
    status: TpuStatus
    #: Its outermost part, such as `queued_resource`, and that part's state.
    kind: str
    state: str
    rows: tuple[ListedTpu, ...]
    #: Set if it is only remains: of a request that is over, or of a TPU that lost its request.
    remains: Literal["dead", "orphaned"] | None = None

    def is_same(self, status: TpuStatus) -> bool:
        """Tell it from a namesake that was made since."""
        return not set(status.marks).isdisjoint(self.status.marks)

    def refuse_pods(self, why: str) -> None:
        """For what only a VM can do. `why` goes on from "pods", and says what to do instead."""
        if self.place.has_pods:
            raise BadInput(
                f"{self.name} runs on the cluster {self.place.tpu.cluster} as pods, {why}"
            )

    def __str__(self) -> str:
        slices = self.place.tpu.slices
        more = f", all {slices} slices" if slices > 1 else ""
        return f"{self.name} ({self.place}{more}, {self.status.detail})"


class ClusterError(CloudError):
    """A cluster could not be listed. That hides no TPU of any other, and no TPU VM."""


@dataclass
class Inventory:
    """Possibly stale or partial: what it lacks may well exist."""

    tpus: list[FoundTpu] = field(default_factory=list)
    #: Zones that did not answer.
    unreachable: list[str] = field(default_factory=list)
    #: Of backends and clusters that did not answer at all.
    errors: list[CloudError] = field(default_factory=list)
    #: By key: backends that we may not look into, and so have probably never used.
    denials: dict[str, CloudError] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return [
            f"Some TPUs may be missing from this list. {error}" for error in self.denials.values()
        ]

    @property
    def rows(self) -> list[ListedTpu]:
        rows = (row for tpu in self.tpus for row in tpu.rows)
        return sorted(rows, key=lambda row: (row.zone, row.name))

    def check(self) -> None:
        if self.errors:
            raise self.errors[0]


def index_of(name: str) -> int | None:
    number = re.search(r"[0-9]+$", name)
    return int(number[0]) if number else None


def matching(rows: Sequence[ListedTpu], typed: str) -> list[ListedTpu]:
    """A TPU goes by its name, its queued resource's, a VM's or pod's, or its name's number."""
    named = [row for row in rows if row.goes_by(typed)]
    if named or not typed.isdecimal():
        return named
    # The names of tests' TPUs end with a hash, which is no number.
    numbered = (row for row in rows if not row.name.startswith("tpuflow-"))
    return [row for row in numbered if index_of(row.name) == int(typed)]
