"""All that Compute holds, and what its resources have in common."""

import re
from collections.abc import Collection
from typing import TypeVar

from tpuflow.emulator.cloud import BRIEFLY, Cloud
from tpuflow.emulator.compute.capacity import Capacity
from tpuflow.emulator.compute.errors import OperationError, in_use, not_ready
from tpuflow.emulator.compute.operations import ComputeOperation, new_id, scope_fields
from tpuflow.emulator.errors import ApiError, Code
from tpuflow.emulator.location import Location, timestamp
from tpuflow.emulator.options import Json
from tpuflow.emulator.tasks import TaskSet

KINDS = {"addresses": "address", "resourcePolicies": "resourcePolicy"}


class Resource:
    """A resource that is only stored, such as a template. Subclasses add behaviour."""

    def __init__(self, store: "ComputeStore", name: str, fields: Json) -> None:
        self.store = store
        self.cloud = store.cloud
        self.name = name  # From "projects/" on.
        _, self.project, *self._scope, self.collection, self.id = name.split("/")
        self.kind = KINDS.get(self.collection, self.collection.removesuffix("s"))
        self.uid = new_id()
        self.state = "READY"
        self.uses: Collection[str] = ()  # The resources that cannot be deleted before this one.
        self.fields: Json = fields | {
            "kind": f"compute#{self.kind}",
            "id": self.uid,
            "creationTimestamp": timestamp(),
            **scope_fields(store.url, name),
        }
        self._tasks = TaskSet()
        self._operation: ComputeOperation | None = None

    @property
    def exists(self) -> bool:
        return self.store.resources.get(self.name) is self

    def users(self) -> list[str]:
        return [each.name for each in self.store.resources.values() if self.name in each.uses]

    def insert(self) -> ComputeOperation:
        self.store.add(self)
        return self.record("insert")

    def insert_slowly(self) -> ComputeOperation:
        """It can be read at once, but not used until the operation is done."""
        self.store.add(self)
        self.state = "CREATING"
        operation = self._begin("insert")
        self._tasks.start(self._become_ready(operation))
        return operation

    def delete(self) -> ComputeOperation:
        self.check_ready()
        if users := self.fields.get("users") or self.users():
            raise in_use(re.sub("([A-Z])", r"_\1", self.kind).lower(), self.name, users[0])
        self.remove()
        return self.record("delete")

    def check_ready(self) -> None:
        if self.state != "READY":
            raise not_ready(self.name)

    def remove(self) -> None:
        self._interrupt()
        del self.store.resources[self.name]
        self.cloud.faults.notify_waiters()  # A group may wait for this name.

    def record(self, verb: str) -> ComputeOperation:
        """Log an operation that has already succeeded."""
        operation = self.store.start_operation(verb, self.name, self.uid)
        operation.succeed()
        return operation

    def render(self) -> Json:
        users = [self.store.url + name for name in self.users()] if self.kind == "disk" else []
        return self.fields | ({"users": users} if users else {})

    def summary(self) -> Json:
        return {
            "name": self.id,
            "full_name": self.name,
            "project": self.project,
            "zone": self._scope[1] if self._scope[0] == "zones" else None,
            "state": self.state,
            "labels": self.fields.get("properties", self.fields).get("labels", {}),
            "description": self.fields.get("description", ""),
            "users": self.users(),
        }

    def _begin(self, verb: str) -> ComputeOperation:
        self._operation = self.store.start_operation(verb, self.name, self.uid)
        return self._operation

    def _interrupt(self) -> None:
        """Stop what is under way, and fail its operation."""
        self._tasks.cancel()
        if self._operation:
            reason = not_ready(self.name).message
            self._operation.fail(OperationError(400, "RESOURCE_NOT_READY", reason))

    async def _become_ready(self, operation: ComputeOperation) -> None:
        await self.cloud.stay_in_state("CREATING", BRIEFLY)
        self.state = "READY"
        operation.succeed()


R = TypeVar("R", bound=Resource)


class ComputeStore:
    """Each dict is keyed by full name."""

    def __init__(self, cloud: Cloud, url: str) -> None:
        self.cloud = cloud
        self.url = url
        self.capacity = Capacity(cloud)
        self.resources: dict[str, Resource] = {}
        self.operations: dict[str, ComputeOperation] = {}
        self.by_request_id: dict[tuple[str, str], ComputeOperation] = {}
        cloud.address_counters.append(self._addresses_in_use)

    def add(self, resource: Resource) -> None:
        self.check_free(resource.name)
        self.resources[resource.name] = resource

    def check_free(self, name: str) -> None:
        if name in self.resources:
            raise ApiError(Code.ALREADY_EXISTS, f"The resource '{name}' already exists")

    def all(self, kind: type[R]) -> list[R]:
        return [each for each in self.resources.values() if isinstance(each, kind)]

    def find(self, kind: type[R], name: str) -> R:
        found = self.resources.get(name)
        if not isinstance(found, kind):
            raise not_found(name)
        return found

    def start_operation(self, verb: str, target: str, target_id: str) -> ComputeOperation:
        operation = ComputeOperation(self.url, verb, target, target_id)
        self.operations[operation.path] = operation
        return operation

    def clear(self) -> None:
        for resource in list(self.resources.values()):
            if resource.exists:  # A group takes its VMs with it, and a VM its disks.
                resource.remove()
        self.operations.clear()
        self.by_request_id.clear()

    def _addresses_in_use(self, location: Location) -> int:
        """Those of the zone's VMs, and those reserved in its region."""
        region = f"projects/{location.project}/regions/{location.region}/addresses/"
        reserved = sum(name.startswith(region) for name in self.resources)
        vms = self.capacity.allocated.values()
        return reserved + sum(each.addresses for each in vms if each.location == location)


def not_found(name: str) -> ApiError:
    return ApiError(Code.NOT_FOUND, f"The resource '{name}' was not found")


def full_name(link: str, project: str) -> str:
    """The name, from "projects/" on, that a full or partial URL stands for."""
    match = re.search(r"(?:^|/)(projects/.*)", link)
    return match[1] if match else f"projects/{project}/{link}"
