"""All that the TPU API holds."""

from typing import Generic, Protocol, TypeVar

from tpuflow.emulator.cloud import Cloud
from tpuflow.emulator.tpu.operations import Operation


class Removable(Protocol):
    def remove(self) -> None: ...


# Type parameters, because nodes and queued resources themselves refer to the store.
NodeT = TypeVar("NodeT", bound=Removable)
QueuedT = TypeVar("QueuedT", bound=Removable)


class TpuStore(Generic[NodeT, QueuedT]):
    """Each dict is keyed by full name."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self.nodes: dict[str, NodeT] = {}
        self.queued: dict[str, QueuedT] = {}
        self.operations: dict[str, Operation] = {}
        self.by_request_id: dict[tuple[str, str], Operation] = {}

    def clear(self) -> None:
        for resources in (self.queued, self.nodes):
            for resource in list(resources.values()):
                resource.remove()
        self.operations.clear()
        self.by_request_id.clear()
