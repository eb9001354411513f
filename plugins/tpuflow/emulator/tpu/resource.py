"""What nodes and queued resources have in common."""

from collections.abc import Coroutine
from typing import Any, ClassVar

from tpuflow.emulator.activity import Activity
from tpuflow.emulator.errors import ApiError, Code
from tpuflow.emulator.options import Json
from tpuflow.emulator.place import Place, timestamp
from tpuflow.emulator.tpu.operations import TYPES, Operation
from tpuflow.emulator.tpu.store import TpuStore


class Resource:
    """Something with a state, which one course of events at a time moves along."""

    collection: ClassVar[str]

    def __init__(self, store: TpuStore[Any, Any], place: Place, id_: str) -> None:
        self.store = store
        self.cloud = store.cloud
        self.place = place
        self.id = id_
        self.name = f"{place.parent}/{self.collection}/{id_}"
        self.state = "CREATING"
        self.create_time = timestamp()
        self._course = Activity()
        self._operations: list[Operation] = []

    def render(self) -> Json:
        raise NotImplementedError

    def summary(self) -> Json:
        return {**self.place.summary(self.id, self.name), "state": self.state}

    def interrupt(self, error: ApiError | None = None) -> None:
        """Stop what is under way, and fail its operations."""
        self._course.cancel()
        for operation in self._operations:
            operation.fail(error or ApiError(Code.ABORTED, "The operation was superseded"))
        self._operations.clear()

    def _begin(self, verb: str) -> Operation:
        operation = Operation(self.place, verb, self.name)
        self._operations.append(operation)
        self.store.operations[operation.name] = operation
        return operation

    def _follow(self, course: Coroutine[Any, Any, None]) -> None:
        self._course.start(course)

    def _succeed(self, operation: Operation) -> None:
        operation.succeed({"@type": TYPES + type(self).__name__, **self.render()})

    async def _pass_time(self, operations: float = 1, held_as: str | None = None) -> None:
        await self.cloud.pass_time(held_as or self.state, operations)
