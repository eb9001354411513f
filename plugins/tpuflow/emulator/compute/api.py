"""Compute's calls, and the paths they answer at."""

import inspect
import re

from tpuflow.emulator.compute import rules
from tpuflow.emulator.compute.bodies import (
    Metadata,
    Named,
    NewFirewall,
    NewPolicy,
    NewTemplate,
    read,
)
from tpuflow.emulator.compute.errors import OperationError, invalid
from tpuflow.emulator.compute.group import InstanceGroup
from tpuflow.emulator.compute.instance import Instance
from tpuflow.emulator.compute.listings import listing, page
from tpuflow.emulator.compute.machines import TPU_MACHINES
from tpuflow.emulator.compute.operations import ComputeOperation, new_id
from tpuflow.emulator.compute.request import PREFIX, Request
from tpuflow.emulator.compute.store import ComputeStore, Resource, not_found
from tpuflow.emulator.errors import ApiError, Code
from tpuflow.emulator.location import REGION, ZONE, project_number
from tpuflow.emulator.options import Json

IN_ZONE = f"/zones/{ZONE}"
IN_REGION = f"/regions/{REGION}"
IN_REGION_OR_GLOBAL = f"({IN_REGION}|/global)"
ANYWHERE = f"({IN_ZONE}|{IN_REGION}|/global)"
INSTANCE = f"{IN_ZONE}/instances/[^/]+"
GROUP = f"{IN_ZONE}/instanceGroupManagers/[^/]+"

Route = tuple[str, str, str]


def _collection(one: str, many: str, scope: str, insert: str) -> dict[str, Route]:
    path = many[0].lower() + many[1:]
    return {
        f"Insert{one}": ("POST", f"{scope}/{path}", insert),
        f"Get{one}": ("GET", f"{scope}/{path}/[^/]+", "_get"),
        f"List{many}": ("GET", f"({scope}|/aggregated)/{path}", "_list"),
        f"Delete{one}": ("DELETE", f"{scope}/{path}/[^/]+", "_delete"),
    }


# The call's name for faults and the log: its HTTP method, its path below the project, its handler.
ROUTES: dict[str, Route] = {
    "GetProject": ("GET", "", "_get_project"),
    "SetCommonInstanceMetadata": ("POST", "/setCommonInstanceMetadata", "_set_project_metadata"),
    "GetZone": ("GET", IN_ZONE, "_get_zone"),
    "GetImage": ("GET", "/global/images/(family/)?[^/]+", "_get_image"),
    "ListMachineTypes": ("GET", f"{IN_ZONE}/machineTypes", "_list_machine_types"),
    **_collection("Instance", "Instances", IN_ZONE, "_insert_instance"),
    "StopInstance": ("POST", f"{INSTANCE}/stop", "_stop"),
    "StartInstance": ("POST", f"{INSTANCE}/start", "_start"),
    "SetInstanceMetadata": ("POST", f"{INSTANCE}/setMetadata", "_set_metadata"),
    "SetInstanceLabels": ("POST", f"{INSTANCE}/setLabels", "_set_labels"),
    "GetInstanceGuestAttributes": ("GET", f"{INSTANCE}/getGuestAttributes", "_guest_attributes"),
    **_collection("InstanceTemplate", "InstanceTemplates", IN_REGION_OR_GLOBAL, "_insert_template"),
    **_collection("ResourcePolicy", "ResourcePolicies", IN_REGION, "_insert_policy"),
    **_collection("InstanceGroupManager", "InstanceGroupManagers", IN_ZONE, "_insert_group"),
    "ResizeInstanceGroupManager": ("POST", f"{GROUP}/resize", "_resize"),
    "ListManagedInstances": ("POST", f"{GROUP}/listManagedInstances", "_list_members"),
    "ListInstanceGroupManagerErrors": ("GET", f"{GROUP}/listErrors", "_list_errors"),
    # Always empty. gcloud reads it before it deletes or lists a group.
    "ListAutoscalers": ("GET", f"({IN_ZONE}|/aggregated)/autoscalers", "_list"),
    **_collection("Disk", "Disks", IN_ZONE, "_insert_disk"),
    **_collection("Address", "Addresses", IN_REGION_OR_GLOBAL, "_insert_address"),
    **_collection("Firewall", "Firewalls", "/global", "_insert_firewall"),
    "GetComputeOperation": ("GET", f"{ANYWHERE}/operations/[^/]+", "_get_operation"),
    "WaitComputeOperation": ("POST", f"{ANYWHERE}/operations/[^/]+/wait", "_wait"),
    "ListComputeOperations": ("GET", f"({ANYWHERE}|/aggregated)/operations", "_list_operations"),
}


class ComputeApi:
    def __init__(self, store: ComputeStore) -> None:
        self._store = store
        self._cloud = store.cloud

    async def call(self, request: Request) -> Json:
        method, handler = _route(request)
        faults = self._cloud.faults
        subject = request.inserted if method.startswith("Insert") else request.path
        faults.log_request(method, request.verb, PREFIX + request.path, request.body)

        async def effect() -> Json:
            faults.check_enabled("compute", request.path)
            request_id = request.query.get("requestId", "")
            if repeated := self._store.by_request_id.get((subject, request_id)):
                return repeated.render()
            reply = getattr(self, handler)(request)
            if not isinstance(reply, ComputeOperation):
                return dict(await reply if inspect.isawaitable(reply) else reply)
            if request_id:
                self._store.by_request_id[subject, request_id] = reply
            return reply.render_as_started()

        return await faults.call(method, subject, effect)

    def _get(self, request: Request) -> Json:
        return self._store.find(Resource, request.path).render()

    def _list(self, request: Request) -> Json:
        everything = self._cloud.faults.stale_listings
        if everything is None:
            collection = request.path.rpartition("/")[2]
            alike = (each for each in self._store.all(Resource) if each.collection == collection)
            everything = {each.name: each.render() for each in alike}
        return listing(self._cloud, request, everything)

    def _delete(self, request: Request) -> ComputeOperation:
        return self._store.find(Resource, request.path).delete()

    def _set_project_metadata(self, request: Request) -> ComputeOperation:
        project, metadata = request.project, read(Metadata, request.body).as_dict()
        self._cloud.host.accounts.project_metadata[project] = metadata
        verb, target = "setCommonInstanceMetadata", f"projects/{project}/global/projects/{project}"
        operation = self._store.start_operation(verb, target, project_number(project))
        operation.succeed()
        return operation

    def _get_project(self, request: Request) -> Json:
        metadata = self._cloud.host.accounts.project_metadata[request.project]
        items = [{"key": key, "value": value} for key, value in metadata.items()]
        return {
            "kind": "compute#project",
            "id": project_number(request.project),
            "name": request.project,
            "selfLink": self._store.url + request.path,
            "commonInstanceMetadata": {"kind": "compute#metadata"}
            | ({"items": items} if items else {}),
        }

    def _get_zone(self, request: Request) -> Json:
        url = self._store.url
        return {
            "kind": "compute#zone",
            "name": request.location.zone,
            "status": "UP",
            "region": f"{url}projects/{request.project}/regions/{request.location.region}",
            "selfLink": url + request.path,
        }

    def _get_image(self, request: Request) -> Json:
        name = request.path.rpartition("/")[2]
        link = f"{self._store.url}projects/{request.project}/global/images/{name}"
        return {"kind": "compute#image", "name": name, "status": "READY", "selfLink": link}

    def _list_machine_types(self, request: Request) -> Json:
        """The catalogue has v5e too, although it is refused."""
        names = (*TPU_MACHINES, "ct5lp-hightpu-1t", "e2-small")
        about = {"kind": "compute#machineType", "zone": request.location.zone}
        return page(
            self._cloud, request, "items", {name: {**about, "name": name} for name in names}
        )

    def _insert_instance(self, request: Request) -> ComputeOperation:
        instance = Instance(self._store, request.location, request.body)
        rules.check_instance(instance.spec, request.location.zone)
        return instance.insert()

    def _stop(self, request: Request) -> ComputeOperation:
        return self._store.find(Instance, request.parent).stop()

    def _start(self, request: Request) -> ComputeOperation:
        return self._store.find(Instance, request.parent).start()

    def _set_metadata(self, request: Request) -> ComputeOperation:
        return self._store.find(Instance, request.parent).set_metadata(request.body)

    def _set_labels(self, request: Request) -> ComputeOperation:
        return self._store.find(Instance, request.parent).set_labels(request.body)

    def _guest_attributes(self, request: Request) -> Json:
        instance = self._store.find(Instance, request.parent)
        key, path = request.query.get("variableKey"), request.query.get("queryPath", "")
        found = instance.worker.query_guest_attributes(key or path)
        items = found["queryValue"]["items"]
        if not (items and instance.is_enabled("enable-guest-attributes")):
            reason = f"The resource '{key or path}' of type 'Guest Attribute' was not found."
            raise ApiError(Code.NOT_FOUND, reason)
        return {"variableKey": key, "variableValue": items[0]["value"]} if key else found

    def _insert_template(self, request: Request) -> ComputeOperation:
        properties = read(NewTemplate, request.body).properties
        rules.check_template(properties)
        if "/" not in properties.machine_type:
            return Resource(self._store, request.inserted, request.body).insert_slowly()
        # The service does not say that it wants a bare name.
        operation = self._store.start_operation("insert", request.inserted, new_id())
        operation.fail(OperationError(503, "INTERNAL_ERROR", "Internal error. Please try again."))
        return operation

    def _insert_policy(self, request: Request) -> ComputeOperation:
        policy = read(NewPolicy, request.body).workload_policy
        if policy.accelerator_topology and policy.type != "HIGH_THROUGHPUT":
            raise invalid("workloadPolicy.type", "An accelerator topology needs HIGH_THROUGHPUT.")
        return Resource(self._store, request.inserted, request.body).insert_slowly()

    def _insert_group(self, request: Request) -> ComputeOperation:
        return InstanceGroup(self._store, request.location, request.body).insert()

    def _resize(self, request: Request) -> ComputeOperation:
        size = request.query.get("size", "")
        if not size.isdecimal():
            raise ApiError(Code.INVALID_ARGUMENT, f"Invalid value for field 'size': '{size}'.")
        return self._store.find(InstanceGroup, request.parent).resize(int(size))

    def _list_members(self, request: Request) -> Json:
        members = self._store.find(InstanceGroup, request.parent).managed_instances()
        return page(self._cloud, request, "managedInstances", members)

    def _list_errors(self, request: Request) -> Json:
        errors = self._store.find(InstanceGroup, request.parent).errors()
        return page(self._cloud, request, "items", errors)

    def _insert_disk(self, request: Request) -> ComputeOperation:
        read(Named, request.body)
        return Resource(self._store, request.inserted, request.body | {"status": "READY"}).insert()

    def _insert_address(self, request: Request) -> ComputeOperation:
        read(Named, request.body)
        address = next(self._cloud.host.addresses)
        fields = {"addressType": "EXTERNAL", **request.body, "address": address}
        # A caller may list `users`, which the real service would not take, to stage one in use.
        fields["status"] = "IN_USE" if fields.get("users") else "RESERVED"
        return Resource(self._store, request.inserted, fields).insert()

    def _insert_firewall(self, request: Request) -> ComputeOperation:
        read(NewFirewall, request.body)
        network = f"{self._store.url}projects/{request.project}/global/networks/default"
        defaults = {"network": network, "direction": "INGRESS", "priority": 1000, "disabled": False}
        return Resource(self._store, request.inserted, defaults | request.body).insert()

    def _get_operation(self, request: Request) -> Json:
        return self._operation(request.path).render()

    async def _wait(self, request: Request) -> Json:
        operation = self._operation(request.parent)
        await operation.wait()
        return operation.render()

    def _list_operations(self, request: Request) -> Json:
        everything = {name: each.render() for name, each in self._store.operations.items()}
        return listing(self._cloud, request, everything)

    def _operation(self, name: str) -> ComputeOperation:
        if name not in self._store.operations:
            raise not_found(name)
        return self._store.operations[name]


def _route(request: Request) -> tuple[str, str]:
    for method, (verb, pattern, handler) in ROUTES.items():
        if verb == request.verb and re.fullmatch(f"projects/[^/]+{pattern}", request.path):
            return method, handler
    raise ApiError(Code.NOT_FOUND, f"The emulator does not serve {request.verb} {request.path}")
