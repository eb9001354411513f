"""The RPCs of google.cloud.tpu.v2.Tpu and google.longrunning.Operations, for both transports."""

import re
import uuid
from collections.abc import Callable, Mapping
from typing import TypeVar

from tpuflow.emulator.errors import already_exists, bad_request, not_found
from tpuflow.emulator.location import Location
from tpuflow.emulator.options import Json
from tpuflow.emulator.pages import page_of
from tpuflow.emulator.tpu import alpha, capacity, rules
from tpuflow.emulator.tpu.accelerators import ACCELERATORS, RUNTIMES
from tpuflow.emulator.tpu.node import Node, check_free
from tpuflow.emulator.tpu.operations import Operation
from tpuflow.emulator.tpu.queued import QueuedResource
from tpuflow.emulator.tpu.store import TpuStore

T = TypeVar("T")


class TpuApi:
    """Each public method but `call` is the RPC of that name."""

    def __init__(self, store: TpuStore[Node, QueuedResource]) -> None:
        self._store = store
        self._cloud = store.cloud
        self._cloud.address_counters.append(self._addresses_in_use)

    async def call(self, method: str, request: Json) -> Json:
        async def effect() -> Json:
            self._cloud.faults.check_enabled("tpu", _subject(request))
            reply: Json = getattr(self, METHODS[method])(request)
            return reply

        return await self._cloud.faults.call(method, _subject(request), effect)

    def create_node(self, request: Json) -> Json:
        location = self._parent(request)
        node_id = request.get("nodeId") or f"tpu-{uuid.uuid4().hex[:8]}"
        rules.check_id("NodeId", node_id)
        node = Node(self._store, location, node_id, request.get("node", {}))
        check_free(self._store, [node])
        capacity.check_call(self._store, location, [node], is_queued=False)
        return node.create().render()

    def get_node(self, request: Json) -> Json:
        return self._find(self._store.nodes, request).render()

    def list_nodes(self, request: Json) -> Json:
        return self._list("nodes", self._store.nodes, request)

    def delete_node(self, request: Json) -> Json:
        return self._find(self._store.nodes, request).delete().render()

    def stop_node(self, request: Json) -> Json:
        return self._find(self._store.nodes, request).stop().render()

    def start_node(self, request: Json) -> Json:
        return self._find(self._store.nodes, request).start().render()

    def update_node(self, request: Json) -> Json:
        changes = request.get("node", {})
        node = self._find(self._store.nodes, changes)
        if not request.get("updateMask"):
            raise bad_request('The field "UpdateMask" is required')
        return node.update(changes, request["updateMask"].split(",")).render()

    def get_guest_attributes(self, request: Json) -> Json:
        workers = self._find(self._store.nodes, request).workers
        by_id = {str(number): worker for number, worker in enumerate(workers)}
        wanted = [each for each in request.get("workerIds", []) if each] or list(by_id)
        if unknown := set(wanted) - set(by_id):
            raise bad_request(f"There is no worker {min(unknown)}")
        path = request.get("queryPath", "")
        return {"guestAttributes": [by_id[each].query_guest_attributes(path) for each in wanted]}

    def create_queued_resource(self, request: Json) -> Json:
        def create() -> Operation:
            location = self._parent(request)
            id_ = request.get("queuedResourceId") or f"qr-{uuid.uuid4().hex[:8]}"
            rules.check_id("QueuedResourceId", id_)
            spec = request.get("queuedResource", {})
            run_seconds = alpha.run_seconds(request.get("alphaFields", {}), spec)
            queued = QueuedResource(self._store, location, id_, spec, run_seconds)
            if queued.name in self._store.queued:
                raise already_exists(queued.name)
            check_free(self._store, queued.slices)
            capacity.check_call(self._store, location, queued.slices, is_queued=True)
            return queued.create()

        return self._once(request, create)

    def get_queued_resource(self, request: Json) -> Json:
        return self._find(self._store.queued, request).render()

    def list_queued_resources(self, request: Json) -> Json:
        return self._list("queuedResources", self._store.queued, request)

    def delete_queued_resource(self, request: Json) -> Json:
        force = request.get("force", False)
        return self._once(request, lambda: self._find(self._store.queued, request).delete(force))

    def get_accelerator_type(self, request: Json) -> Json:
        return self._find(_accelerator_types(self._location(request)), request)

    def list_accelerator_types(self, request: Json) -> Json:
        types = _accelerator_types(self._parent(request))
        return self._page("acceleratorTypes", types, dict, request)

    def get_runtime_version(self, request: Json) -> Json:
        return self._find(_runtime_versions(self._location(request)), request)

    def list_runtime_versions(self, request: Json) -> Json:
        versions = _runtime_versions(self._parent(request))
        return self._page("runtimeVersions", versions, dict, request)

    def get_operation(self, request: Json) -> Json:
        return self._find(self._store.operations, request).render()

    def list_operations(self, request: Json) -> Json:
        prefix = f"{self._location(request).parent}/"
        here = {name: op for name, op in self._store.operations.items() if name.startswith(prefix)}
        return self._page("operations", here, Operation.render, request)

    def _addresses_in_use(self, location: Location) -> int:
        nodes = self._store.nodes.values()
        return sum(node.external_addresses for node in nodes if node.location == location)

    def _location(self, request: Json) -> Location:
        return self._cloud.projects.parse(request.get("name", ""))[0]

    def _parent(self, request: Json, any_zone: bool = False) -> Location:
        location, rest = self._cloud.projects.parse(request.get("parent", ""), any_zone=any_zone)
        if rest:
            raise bad_request(f"Malformed parent: {request['parent']!r}")
        return location

    def _find(self, resources: Mapping[str, T], request: Json) -> T:
        location, rest = self._cloud.projects.parse(request.get("name", ""))
        if location.parent + rest not in resources:
            raise not_found(location.parent + rest)
        return resources[location.parent + rest]

    def _once(self, request: Json, act: Callable[[], Operation]) -> Json:
        """A repeated request id gives the first operation again, whatever has happened since."""
        request_id = request.get("requestId")
        if not request_id:
            return act().render()
        if not re.fullmatch(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}", request_id):
            raise bad_request('The field "RequestId" must be a UUID')
        key = _subject(request), request_id
        if key not in self._store.by_request_id:
            self._store.by_request_id[key] = act()
        return self._store.by_request_id[key].render()

    def _list(
        self, collection: str, live: Mapping[str, Node | QueuedResource], request: Json
    ) -> Json:
        location = self._parent(request, any_zone=True)
        faults = self._cloud.faults
        unreachable = sorted(zone for zone in faults.unreachable if location.zone in (zone, "-"))

        def shown(name: str) -> bool:
            if "/locations/" not in name:  # Frozen listings hold Compute's resources too.
                return False
            _, project, _, zone, kind, _ = name.split("/")
            here = project == location.project and location.zone in (zone, "-")
            return here and kind == collection and zone not in unreachable

        stale = faults.stale_listings
        names = {name: name for name in (live if stale is None else stale) if shown(name)}
        page = self._page(
            collection, names, lambda name: stale[name] if stale else live[name].render(), request
        )
        return page | ({"unreachable": unreachable} if unreachable else {})

    def _page(
        self, key: str, items: Mapping[str, T], render: Callable[[T], Json], request: Json
    ) -> Json:
        names, token = page_of(
            items,
            request.get("pageToken", ""),
            asked=request.get("pageSize", 0),
            most=self._cloud.options.page_size,
        )
        page = {key: [render(items[name]) for name in names], "nextPageToken": token}
        return {field: value for field, value in page.items() if value}


METHODS = {
    name.title().replace("_", ""): name
    for name in vars(TpuApi)
    if not name.startswith("_") and name != "call"
}


def _subject(request: Json) -> str:
    """The name of what a request is about."""
    for field, collection in (("nodeId", "nodes"), ("queuedResourceId", "queuedResources")):
        if field in request:
            return f"{request.get('parent')}/{collection}/{request[field]}"
    return str(request.get("name") or request.get("parent") or request.get("node", {}).get("name"))


def _accelerator_types(location: Location) -> dict[str, Json]:
    types = {
        f"{location.parent}/acceleratorTypes/{name}": each for name, each in ACCELERATORS.items()
    }
    return {
        name: {"name": name, "type": each.name, "acceleratorConfigs": [each.config]}
        for name, each in types.items()
    }


def _runtime_versions(location: Location) -> dict[str, Json]:
    versions = {f"{location.parent}/runtimeVersions/{version}": version for version in RUNTIMES}
    return {name: {"name": name, "version": version} for name, version in versions.items()}
