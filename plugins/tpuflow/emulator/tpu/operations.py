"""Long-running operations."""

import uuid

from tpuflow.emulator.errors import ApiError
from tpuflow.emulator.location import Location, timestamp
from tpuflow.emulator.options import Json

TYPES = "type.googleapis.com/google.cloud.tpu.v2."
EMPTY = {"@type": "type.googleapis.com/google.protobuf.Empty"}


class Operation:
    def __init__(self, location: Location, verb: str, target: str) -> None:
        self.name = f"{location.parent}/operations/operation-{uuid.uuid4()}"
        self.verb = verb
        self._metadata = {
            "@type": TYPES + "OperationMetadata",
            "createTime": timestamp(),
            "target": target,
            "verb": verb,
            "apiVersion": "v2",
        }
        self._result: Json = {}

    @property
    def done(self) -> bool:
        return bool(self._result)

    def succeed(self, response: Json = EMPTY) -> None:
        self._end({"response": response})

    def fail(self, error: ApiError) -> None:
        self._end({"error": error.status()})

    def render(self) -> Json:
        return {"name": self.name, "metadata": self._metadata, "done": self.done, **self._result}

    def _end(self, result: Json) -> None:
        if not self.done:
            self._result = result
            self._metadata["endTime"] = timestamp()
