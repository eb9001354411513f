"""The Cloud TPU API. Every call has a timeout, and fails only with a classified `CloudError`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import grpc
from google.api_core.exceptions import GoogleAPICallError
from google.auth.credentials import Credentials
from google.cloud import tpu_v2
from google.cloud.tpu_v2.services.tpu.transports import TpuGrpcAsyncIOTransport
from google.longrunning.operations_pb2 import Operation
from google.rpc import code_pb2

from tpuflow.cloud.faults import CloudError, classify
from tpuflow.cloud.retries import with_retries
from tpuflow.cloud.tokens import Token
from tpuflow.core.outcomes import Fault, FaultKind
from tpuflow.settings import Settings

T = TypeVar("T")
PAGE_SIZE = 500


def location(project: str, zone: str) -> str:
    return f"projects/{project}/locations/{zone}"


def short_name(path: str) -> str:
    """Full names spell the project as an id or as a number, so only their ends compare."""
    return path.rpartition("/")[2]


def zone_of(path: str) -> str:
    return path.split("/")[3]


@dataclass(frozen=True)
class Listing:
    """Possibly stale or partial: what it lacks may well exist."""

    nodes: list[tpu_v2.Node]
    queued_resources: list[tpu_v2.QueuedResource]
    unreachable: list[str]


class TpuApi:
    """Belongs to the event loop that it is first used in."""

    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        self._settings = settings
        self._credentials = credentials
        self._token = Token(credentials, settings.api_timeout)

    @cached_property
    def client(self) -> tpu_v2.TpuAsyncClient:
        endpoint = self._settings.api_endpoint
        if not self._settings.api_is_local:
            options = {"api_endpoint": endpoint}
            return tpu_v2.TpuAsyncClient(credentials=self._credentials, client_options=options)  # type: ignore[arg-type]
        local = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        channel = grpc.aio.insecure_channel(endpoint, options=local)
        return tpu_v2.TpuAsyncClient(transport=TpuGrpcAsyncIOTransport(channel=channel))

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.transport.close()

    async def call(self, method: Callable[..., Awaitable[T]], cores: int = 0, **request: Any) -> T:
        if not self._settings.api_is_local:
            await self._token.ensure_valid()
        async with _classified(cores):
            return await method(request=request, timeout=self._settings.api_timeout)

    async def get_node(self, parent: str, name: str) -> tpu_v2.Node | None:
        return await _or_none(self.call(self.client.get_node, name=f"{parent}/nodes/{name}"))

    async def get_queued_resource(self, parent: str, name: str) -> tpu_v2.QueuedResource | None:
        path = f"{parent}/queuedResources/{name}"
        return await _or_none(self.call(self.client.get_queued_resource, name=path))

    async def get_operation(self, name: str) -> Operation | None:
        return await _or_none(self.call(self.client.get_operation, name=name))

    async def finish(self, name: str) -> Fault | None:
        """Wait for an operation, and return its error."""
        read = partial(with_retries, self._settings, partial(self.get_operation, name))
        while (operation := await read()) and not operation.done:  # noqa: ASYNC110
            await asyncio.sleep(min(self._settings.poll_interval, 1))
        if operation is None:
            return classify(
                code_pb2.NOT_FOUND, "The TPU API no longer knows the operation that it started."
            )
        error = operation.error
        return classify(error.code, error.message, final=True) if error.code else None

    async def delete_node(self, parent: str, name: str) -> str | None:
        """Return the operation's name, or None if there was nothing to delete."""
        return await self._delete(self.client.delete_node, name=f"{parent}/nodes/{name}")

    async def delete_queued_resource(self, parent: str, name: str, *, force: bool) -> str | None:
        path = f"{parent}/queuedResources/{name}"
        return await self._delete(self.client.delete_queued_resource, name=path, force=force)

    async def _delete(self, method: Callable[..., Awaitable[Any]], **request: Any) -> str | None:
        started = await _or_none(self.call(method, **request))
        return None if started is None else str(started.operation.name)

    async def set_metadata(self, node: tpu_v2.Node, metadata: dict[str, str]) -> str:
        """Replace the whole map, and return the operation's name."""
        operation = await self.call(
            self.client.update_node,
            node={"name": node.name, "metadata": metadata},
            update_mask={"paths": ["metadata"]},
        )
        return str(operation.operation.name)

    async def guest_attributes(self, parent: str, name: str) -> list[dict[str, str]]:
        """Return `namespace/key` to value, for each worker in order."""
        reply = await self.call(self.client.get_guest_attributes, name=f"{parent}/nodes/{name}")
        return [
            {f"{item.namespace}/{item.key}": item.value for item in worker.query_value.items}
            for worker in reply.guest_attributes
        ]

    async def offers(self, parent: str) -> tuple[Sequence[str], Sequence[str]]:
        """Return a zone's accelerator types and runtime versions."""
        types = self._pages(self.client.list_accelerator_types, parent)
        versions = self._pages(self.client.list_runtime_versions, parent)
        return (
            [each.type_ async for page in types for each in page.accelerator_types],
            [each.version async for page in versions for each in page.runtime_versions],
        )

    async def list(self, parent: str) -> Listing:
        """List one zone, or with the zone `-` all of them."""
        listing = Listing([], [], [])
        async for page in self._pages(self.client.list_queued_resources, parent):
            listing.queued_resources.extend(page.queued_resources)
            listing.unreachable.extend(page.unreachable)
        async for page in self._pages(self.client.list_nodes, parent):
            listing.nodes.extend(page.nodes)
            listing.unreachable.extend(page.unreachable)
        return listing

    async def _pages(
        self, method: Callable[..., Awaitable[Any]], parent: str
    ) -> AsyncIterator[Any]:
        token = None
        while token != "":
            page = await self.call(method, parent=parent, page_size=PAGE_SIZE, page_token=token)
            yield page
            token = page.next_page_token


@asynccontextmanager
async def _classified(cores: int) -> AsyncIterator[None]:
    try:
        yield
    except GoogleAPICallError as error:
        status = error.grpc_status_code.value[0] if error.grpc_status_code else code_pb2.UNKNOWN
        raise CloudError(classify(status, error.message, cores=cores)) from error


async def _or_none(call: Awaitable[T]) -> T | None:
    try:
        return await call
    except CloudError as error:
        if error.fault.kind is FaultKind.NOT_FOUND:
            return None
        raise
