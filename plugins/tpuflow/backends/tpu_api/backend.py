"""TPUs of the Cloud TPU API, as queued resources or as plain nodes."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from google.auth.credentials import Credentials
from google.cloud.tpu_v2 import Node, QueuedResource

from tpuflow.backends.deletes import DeleteReply
from tpuflow.backends.inventory import FoundTpu, Inventory
from tpuflow.backends.tpu_api import adoption, requests, statuses
from tpuflow.backends.tpu_api.client import TpuApi, location, short_name
from tpuflow.backends.tpu_api.requirements import requirements
from tpuflow.cloud.faults import CloudError, classify
from tpuflow.cloud.rest import RestApi
from tpuflow.cloud.sharing import SharedCalls
from tpuflow.core.observation import ABSENT, Phase, TpuStatus, Worker
from tpuflow.core.tpu import Place, Tier
from tpuflow.settings import Settings

UPDATE_TIMEOUT = 120
#: A zone's nodes and queued resources, by name.
Index = tuple[dict[str, Node], dict[str, QueuedResource]]


class TpuApiBackend:
    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        self.api = TpuApi(settings, credentials)
        #: Only this version takes flex-start, and the client library does not have it.
        self._alpha = RestApi("The TPU API", settings.tpu_alpha_endpoint, settings, credentials)
        self.requirements = requirements(settings)
        self._ssh_user = settings.ssh_user
        self._listings = SharedCalls[Index](settings.poll_interval / 2)

    async def close(self) -> None:
        await self.api.close()
        await self._alpha.close()

    async def ensure(
        self,
        place: Place,
        name: str,
        labels: Mapping[str, str],
        metadata: Mapping[str, str],
        wait: float | None,
    ) -> str:
        client, parent, cores = self.api.client, _parent(place), requests.cores(place)
        spec, request_id = requests.node_spec(place, labels, metadata), place.request_name or name
        if place.tpu.tier is Tier.FLEX_START:
            body = requests.flex_start(place, name, spec, wait)
            path = f"{parent}/queuedResources"
            reply = await self._alpha.call("POST", path, body, queuedResourceId=request_id)
            return str(reply["name"])
        if place.tpu.queued:
            operation = await self.api.call(
                client.create_queued_resource,
                cores,
                parent=parent,
                queued_resource_id=request_id,
                queued_resource=requests.queued_resource(place, name, spec, wait),
            )
        else:
            node = requests.plain_node(place, spec)
            operation = await self.api.call(
                client.create_node, cores, parent=parent, node_id=name, node=node
            )
        return str(operation.operation.name)

    async def remove(self, place: Place, name: str, status: TpuStatus) -> Sequence[DeleteReply]:
        if statuses.has_request(status):
            # Without `force`, the API spares a live namesake that was made since the read.
            force = status.detail not in statuses.DEAD_REQUESTS or len(status.marks) > 1
            request = place.request_name or name
            operation = await self.api.delete_queued_resource(_parent(place), request, force=force)
            return [self._reply("queued resource", operation)]
        return [
            self._reply("node", await self.api.delete_node(_parent(place), node_name))
            for node_name in requests.node_names(place, name)
        ]

    def _reply(self, part: str, operation: str | None) -> DeleteReply:
        if operation is None:
            return DeleteReply(part, found=False)
        return DeleteReply(part, found=True, finish=partial(self.api.finish, operation))

    async def observe(self, place: Place, name: str, operation: str | None = None) -> TpuStatus:
        status = await self._read(place, name)
        if status.phase is Phase.ABSENT and operation:
            return await self._explain_absence(place, name, operation)
        return status

    async def get_cached(self, place: Place, name: str) -> TpuStatus | None:
        parent = _parent(place)
        listed_nodes, listed_requests = await self._listings.get(
            parent, lambda: self._index(parent)
        )
        nodes = [listed_nodes.get(node) for node in requests.node_names(place, name)]
        request = listed_requests.get(place.request_name or name) if _is_queued(place) else None
        if request is not None:
            return statuses.of_queued_resource(request, nodes, requests.cores(place))
        return None if _is_queued(place) or None in nodes else statuses.of_nodes(nodes)

    async def _index(self, parent: str) -> Index:
        listing = await self.api.list(parent)
        return (
            {short_name(node.name): node for node in listing.nodes},
            {short_name(request.name): request for request in listing.queued_resources},
        )

    async def _read(self, place: Place, name: str) -> TpuStatus:
        # The request is read first: if it was ACTIVE then, missing nodes mean a loss.
        request, parent = None, _parent(place)
        if _is_queued(place):
            request = await self.api.get_queued_resource(parent, place.request_name or name)
        nodes = await self._nodes(parent, requests.node_names(place, name))
        if request is not None:
            return statuses.of_queued_resource(request, nodes, requests.cores(place))
        return statuses.of_nodes(nodes)

    async def _nodes(self, parent: str, names: Sequence[str]) -> Sequence[Node | None]:
        return await asyncio.gather(*(self.api.get_node(parent, name) for name in names))

    async def _explain_absence(self, place: Place, name: str, operation_name: str) -> TpuStatus:
        """A node that could not be made leaves its reason only in the operation."""
        operation = await self.api.get_operation(operation_name)
        if operation is None:
            return ABSENT
        if not operation.done:
            return TpuStatus(Phase.UNKNOWN, "being created")
        if not operation.HasField("error"):
            return await self._read(place, name)  # It may have appeared since the first read.
        error = operation.error
        fault = classify(error.code, error.message, final=True, cores=requests.cores(place))
        return TpuStatus(Phase.ABSENT, "not found", fault=fault)

    async def list(self, project: str, zone: str | None = None) -> Inventory:
        listing = await self.api.list(location(project, zone or "-"))
        tpus = [
            adoption.found_tpu(project, request, nodes, self._ssh_user)
            for request, nodes in adoption.paired(listing)
        ]
        return Inventory(tpus, sorted({short_name(zone) for zone in listing.unreachable}))

    async def describe(self, project: str, zone: str, name: str) -> FoundTpu | None:
        parent = location(project, zone)
        node = await self.api.get_node(parent, name)
        request_name = name if node is None else short_name(node.queued_resource)
        request = await self.api.get_queued_resource(parent, request_name) if request_name else None
        if request is None or not request.tpu.node_spec:
            return adoption.found_tpu(project, None, [node], self._ssh_user) if node else None
        nodes = await self._nodes(parent, adoption.node_names(request))
        return adoption.found_tpu(project, request, nodes, self._ssh_user)

    def channel(self, place: Place) -> None:
        return None

    async def identify(
        self, place: Place, name: str, workers: Sequence[Worker]
    ) -> Sequence[Worker]:
        attributes = []
        try:
            for node_name in requests.node_names(place, name):
                attributes += await self.api.guest_attributes(_parent(place), node_name)
        except CloudError as error:
            if error.fault.kind.is_transient:
                raise
        if len(attributes) != len(workers):  # They are matched by position alone.
            return workers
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
                update = await self.api.set_metadata(node, metadata)
                # A later read must not miss a key that is on its way.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.api.finish(update), UPDATE_TIMEOUT)

    async def set_running(self, place: Place, name: str, running: bool, wait: bool) -> None:
        method = self.api.client.start_node if running else self.api.client.stop_node
        started = await self.api.call(method, name=f"{_parent(place)}/nodes/{name}")
        if wait and (fault := await self.api.finish(started.operation.name)):
            raise CloudError(fault)

    async def offers(self, project: str, zone: str) -> tuple[Sequence[str], Sequence[str]]:
        return await self.api.offers(location(project, zone))

    @staticmethod
    def console_pages(place: Place, name: str) -> dict[str, str]:
        node = quote(requests.node_names(place, name)[0])
        pages = {"tpu": f"compute/tpus/details/{place.zone}/{node}"}
        if _is_queued(place):
            pages["request"] = f"compute/tpus/queuedResources/details/{place.zone}/{name}"
        return pages


def _parent(place: Place) -> str:
    return location(place.project, place.zone)


def _is_queued(place: Place) -> bool:
    return place.tpu.queued and not place.borrowed


def _identified(worker: Worker, attributes: Mapping[str, str]) -> Worker:
    host_keys = tuple(
        f"{path.removeprefix('hostkeys/')} {key}"
        for path, key in attributes.items()
        if path.startswith("hostkeys/")
    )
    hostname = attributes.get("deviceInfo/hostname")
    return worker.model_copy(update={"host_keys": host_keys, "hostname": hostname})
