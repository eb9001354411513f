"""One listing per project and zone, shared by all who wait there."""

import asyncio
import time
from dataclasses import dataclass

from google.cloud.tpu_v2 import Node, QueuedResource

from tpuflow.backends.tpu_api.client import TpuApi, short_name
from tpuflow.cloud.faults import CloudError


@dataclass(frozen=True)
class Index:
    nodes: dict[str, Node]
    queued_resources: dict[str, QueuedResource]


class SharedListings:
    def __init__(self, api: TpuApi, max_age: float) -> None:
        self._api = api
        self._max_age = max_age
        self._latest: dict[str, tuple[float, asyncio.Task[Index | CloudError]]] = {}

    async def get(self, parent: str) -> Index | CloudError:
        """A failure is shared too, so that an API in trouble is not asked once per waiter."""
        asked_at, task = self._latest.get(parent, (0.0, None))
        if task is None or (task.done() and time.monotonic() - asked_at >= self._max_age):
            task = asyncio.create_task(self._fetch(parent))
            self._latest[parent] = (time.monotonic(), task)
        return await asyncio.shield(task)

    async def _fetch(self, parent: str) -> Index | CloudError:
        try:
            listing = await self._api.list(parent)
        except CloudError as error:
            return error
        return Index(
            {short_name(node.name): node for node in listing.nodes},
            {short_name(request.name): request for request in listing.queued_resources},
        )
