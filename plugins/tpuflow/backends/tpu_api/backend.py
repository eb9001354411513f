"""Request, observe and release a TPU, as a queued resource or as a plain node."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from google.auth.credentials import Credentials
from google.cloud.tpu_v2 import Node

from tpuflow.backends.listings import SharedListings
from tpuflow.backends.tpu_api import requests, statuses
from tpuflow.backends.tpu_api.client import TpuApi, location
from tpuflow.cloud.faults import CloudError, classify
from tpuflow.cloud.os_login import OsLogin
from tpuflow.core.observation import Phase, TpuStatus, Worker
from tpuflow.core.tpu import Place
from tpuflow.settings import Settings

UPDATE_TIMEOUT = 120


class TpuApiBackend:
    """The engine's `Provisioner` for the Cloud TPU API."""

    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        self.api = TpuApi(settings, credentials)
        self.credentials = credentials
        self.os_login = OsLogin(settings, credentials)
        self._pause = min(settings.poll_interval, 1)
        self._listings = SharedListings(self.api, max_age=settings.poll_interval / 2)

    async def close(self) -> None:
        await self.api.close()
        await self.os_login.close()

    async def request(
        self,
        place: Place,
        name: str,
        labels: Mapping[str, str],
        metadata: Mapping[str, str],
        wait: float | None,
    ) -> str:
        client, parent, cores = self.api.client, _parent(place), requests.cores(place)
        spec = requests.node_spec(place, labels, metadata)
        if place.tpu.queued:
            operation = await self.api.call(
                client.create_queued_resource,
                cores,
                parent=parent,
                queued_resource_id=place.request_name or name,
                queued_resource=requests.queued_resource(place, name, spec, wait),
            )
        else:
            node = requests.plain_node(place, spec)
            operation = await self.api.call(
                client.create_node, cores, parent=parent, node_id=name, node=node
            )
        return str(operation.operation.name)

    async def release(self, place: Place, name: str) -> None:
        parent, request = _parent(place), place.request_name or name
        if _is_queued(place) and await self.api.get_queued_resource(parent, request) is not None:
            await self.api.delete_queued_resource(parent, request, force=True)
            return
        for node_name in requests.node_names(place, name):
            await self.api.delete_node(parent, node_name)

    async def observe(self, place: Place, name: str, operation: str | None = None) -> TpuStatus:
        try:
            seen = await self._read(place, name)
            if seen.phase is Phase.ABSENT and operation:
                return await self._explain_absence(place, name, operation)
        except CloudError as error:
            return _unknown(error)
        return seen

    async def get_cached(self, place: Place, name: str) -> TpuStatus | None:
        index = await self._listings.get(_parent(place))
        if isinstance(index, CloudError):
            return _unknown(index) if index.fault.kind.is_transient else None
        nodes = [index.nodes.get(node) for node in requests.node_names(place, name)]
        request_name = place.request_name or name
        request = index.queued_resources.get(request_name) if _is_queued(place) else None
        if request is not None:
            return statuses.of_queued_resource(request, nodes, requests.cores(place))
        return None if _is_queued(place) or None in nodes else statuses.of_nodes(nodes)

    async def _read(self, place: Place, name: str) -> TpuStatus:
        # The request is read first: if it was ACTIVE then, missing nodes mean a loss.
        request = None
        if _is_queued(place):
            request = await self.api.get_queued_resource(_parent(place), place.request_name or name)
        nodes = await self._nodes(place, name)
        if request is not None:
            return statuses.of_queued_resource(request, nodes, requests.cores(place))
        return statuses.of_nodes(nodes)

    async def _nodes(self, place: Place, name: str) -> list[Node | None]:
        names = requests.node_names(place, name)
        return await asyncio.gather(*(self.api.get_node(_parent(place), node) for node in names))

    async def _explain_absence(self, place: Place, name: str, operation_name: str) -> TpuStatus:
        """A node that could not be made leaves its reason only in the operation."""
        operation = await self.api.get_operation(operation_name)
        if operation is None:
            return statuses.ABSENT
        if not operation.done:
            return TpuStatus(Phase.UNKNOWN, "being created")
        if not operation.HasField("error"):
            return await self._read(place, name)  # It may have appeared since the first read.
        error = operation.error
        fault = classify(error.code, error.message, final=True, cores=requests.cores(place))
        return TpuStatus(Phase.ABSENT, "not found", fault=fault)

    async def identify(self, place: Place, name: str, workers: Sequence[Worker]) -> list[Worker]:
        attributes: list[dict[str, str]] = []
        try:
            for node_name in requests.node_names(place, name):
                attributes += await self.api.guest_attributes(_parent(place), node_name)
        except CloudError as error:
            if error.fault.kind.is_transient:
                raise
        if len(attributes) != len(workers):  # They are matched by position alone.
            return list(workers)
        return [_identified(*pair) for pair in zip(workers, attributes, strict=True)]

    async def edit_ssh_keys(self, place: Place, name: str, edit: Callable[[str], str]) -> None:
        """Metadata is replaced whole, so read it at the last moment and never resend a copy."""
        for node_name in requests.node_names(place, name):
            node = await self.api.get_node(_parent(place), node_name)
            if node is None:
                continue
            before = node.metadata.get("ssh-keys", "")
            if (keys := edit(before)) != before:
                metadata = {**node.metadata, "ssh-keys": keys}
                if not keys:
                    del metadata["ssh-keys"]
                await self._settle(await self.api.set_metadata(node, metadata))

    async def _settle(self, operation_name: str) -> None:
        """Wait for an update, so that a later read does not miss a key that is on its way."""
        with suppress(TimeoutError):
            async with asyncio.timeout(UPDATE_TIMEOUT):
                while (update := await self.api.get_operation(operation_name)) and not update.done:  # noqa: ASYNC110
                    await asyncio.sleep(self._pause)


def _parent(place: Place) -> str:
    return location(place.project, place.zone)


def _is_queued(place: Place) -> bool:
    return place.tpu.queued and not place.borrowed


def _unknown(error: CloudError) -> TpuStatus:
    return TpuStatus(Phase.UNKNOWN, f"unknown ({error.fault.message})", fault=error.fault)


def _identified(worker: Worker, attributes: Mapping[str, str]) -> Worker:
    host_keys = tuple(
        f"{path.removeprefix('hostkeys/')} {key}"
        for path, key in attributes.items()
        if path.startswith("hostkeys/")
    )
    hostname = attributes.get("deviceInfo/hostname")
    return worker.model_copy(update={"host_keys": host_keys, "hostname": hostname})
