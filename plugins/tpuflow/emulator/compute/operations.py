"""Compute's operations."""

import asyncio
import random
import uuid
from contextlib import suppress

from tpuflow.emulator.compute.errors import OperationError
from tpuflow.emulator.location import timestamp
from tpuflow.emulator.options import Json

WAIT_SECONDS = 120


def new_id() -> str:
    return str(random.randrange(2**60, 2**63))


def scope_fields(base_url: str, path: str) -> Json:
    """The `selfLink` of projects/P/SCOPE/COLLECTION/NAME, and its `zone` or `region`."""
    scope = path.rsplit("/", 2)[0]
    kind = {"zones": "zone", "regions": "region"}.get(scope.split("/")[2])
    return {"selfLink": base_url + path, **({kind: base_url + scope} if kind else {})}


class ComputeOperation:
    def __init__(self, base_url: str, verb: str, target: str, target_id: str) -> None:
        name = f"operation-{uuid.uuid4()}"
        self.path = f"{target.rsplit('/', 2)[0]}/operations/{name}"
        self.verb = verb
        self._ended = asyncio.Event()
        self._fields: Json = {
            "kind": "compute#operation",
            "id": new_id(),
            "name": name,
            "operationType": verb,
            "targetLink": base_url + target,
            "targetId": target_id,
            "insertTime": timestamp(),
            "status": "RUNNING",
            **scope_fields(base_url, self.path),
        }
        self._result: Json = {}

    def succeed(self) -> None:
        self._end({})

    def fail(self, error: OperationError) -> None:
        self._end({"error": {"errors": [error.render()]}, "httpErrorStatusCode": error.http_status})

    async def wait(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), WAIT_SECONDS)

    def render(self) -> Json:
        return self._fields | self._result

    def render_as_started(self) -> Json:
        """The reply to the call that made it, which never tells how it ended."""
        return dict(self._fields)

    def _end(self, result: Json) -> None:
        if not self._ended.is_set():
            self._result = {"status": "DONE", "progress": 100, "endTime": timestamp(), **result}
            self._ended.set()
