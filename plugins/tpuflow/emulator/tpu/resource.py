"""What nodes and queued resources have in common."""

from typing import Any, ClassVar

from tpuflow.emulator.errors import ApiError, Code
from tpuflow.emulator.location import Location, timestamp
from tpuflow.emulator.options import Json
from tpuflow.emulator.tasks import TaskSet
from tpuflow.emulator.tpu.operations import TYPES, Operation
from tpuflow.emulator.tpu.store import TpuStore


class Resource:
    """Something with a state, which background tasks move along."""

    collection: ClassVar[str]

    def __init__(self, store: TpuStore[Any, Any], location: Location, id_: str) -> None:
        self.store = store
        self.cloud = store.cloud
        self.location = location
        self.id = id_
        self.name = f"{location.parent}/{self.collection}/{id_}"
        self.state = "CREATING"
        self.create_time = timestamp()
        self._tasks = TaskSet()
        self._operations: list[Operation] = []

    def render(self) -> Json:
        raise NotImplementedError

    def summary(self) -> Json:
        return {**self.location.summary(self.id, self.name), "state": self.state}

    def interrupt(self, error: ApiError | None = None) -> None:
        """Stop what is under way, and fail its operations."""
        self._tasks.cancel()
        for operation in self._operations:
            operation.fail(error or ApiError(Code.ABORTED, "The operation was superseded"))
        self._operations.clear()

    def _begin(self, verb: str) -> Operation:
        operation = Operation(self.location, verb, self.name)
        self._operations.append(operation)
        self.store.operations[operation.name] = operation
        return operation

    def _succeed(self, operation: Operation) -> None:
        operation.succeed({"@type": TYPES + type(self).__name__, **self.render()})

    async def _stay_in_state(self, operations: float = 1, held_as: str | None = None) -> None:
        await self.cloud.stay_in_state(held_as or self.state, operations)
