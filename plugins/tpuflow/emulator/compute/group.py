"""A managed instance group. With a workload policy, its VMs are one TPU slice."""

import asyncio
import random
import re
import string
from collections import Counter

from tpuflow.emulator.cloud import BRIEFLY
from tpuflow.emulator.compute import rules
from tpuflow.emulator.compute.bodies import NewGroup, VmProperties, read
from tpuflow.emulator.compute.capacity import STOCKOUT
from tpuflow.emulator.compute.errors import OperationError, invalid, not_ready
from tpuflow.emulator.compute.instance import PREEMPTIBLE_STATES, Instance
from tpuflow.emulator.compute.operations import ComputeOperation
from tpuflow.emulator.compute.store import ComputeStore, Resource, full_name
from tpuflow.emulator.errors import ControlError
from tpuflow.emulator.location import Location, timestamp
from tpuflow.emulator.options import Json, PreemptionShape

# These states are the emulator's own. The others are also those of the slice in the API.
EMPTY, WAITING = "EMPTY", "WAITING_FOR_RESOURCES"


class InstanceGroup(Resource):
    def __init__(self, store: ComputeStore, location: Location, body: Json) -> None:
        self._spec = read(NewGroup, body)
        zone = f"projects/{location.project}/zones/{location.zone}"
        super().__init__(store, f"{zone}/instanceGroupManagers/{self._spec.name}", body)
        self.location = location
        self.state = EMPTY
        self._template = self._linked("instanceTemplate", self._spec.instance_template)
        self._properties = read(VmProperties, self._template.fields["properties"])
        self._topology: str | None = None
        self.uses = [self._template.name]
        self.fields["instanceTemplate"] = store.url + self._template.name
        self.fields["instanceGroup"] = f"{store.url}{zone}/instanceGroups/{self.id}"
        self.fields["baseInstanceName"] = self._spec.base_instance_name or self.id[:58]
        if link := self._spec.resource_policies.workload_policy:
            policy = self._linked("resourcePolicies.workloadPolicy", link)
            self._topology = policy.fields["workloadPolicy"].get("acceleratorTopology")
            self.uses = [self._template.name, policy.name]
            self.fields["resourcePolicies"] = {"workloadPolicy": store.url + policy.name}
        rules.check_group(self._spec, self._properties, self._topology)
        self._members: list[Instance] = []  # By rank. They exist only once there is capacity.
        self._errors: dict[OperationError, str] = {}  # With when each was last seen.
        self._blocking: list[OperationError] = []
        self._failure = ""
        self._is_deleted = False

    @property
    def instances(self) -> list[Instance]:
        """The VMs that exist just now, by rank."""
        return [each for each in self._members if each.exists]

    def insert(self) -> ComputeOperation:
        operation = super().insert()
        self._grow(self._spec.target_size)
        return operation

    def delete(self) -> ComputeOperation:
        if self._is_deleted and self._operation:
            return self._operation
        self._is_deleted = True
        return self._shrink("delete")

    def resize(self, size: int) -> ComputeOperation:
        rules.check_size(self._properties, self._topology, size)
        if self.state == "DEACTIVATING":
            raise not_ready(self.name)
        if size == 0:
            return self._shrink("resize")
        if self.state == EMPTY:
            self._grow(size)
        elif size != len(self._members):
            raise invalid("targetSize", "The emulator resizes a group only from or to 0.")
        return self.record("resize")

    def preempt(self, shape: PreemptionShape, delay: float) -> None:
        running = [each for each in self.instances if each.state in PREEMPTIBLE_STATES]
        if not running:
            raise ControlError(f"{self.id} is {self.state}: it has no TPU to preempt")
        self._interrupt()
        for instance in running:
            instance.preempt(shape, delay)
        self._tasks.start(self._fail_after(delay))

    def maintain(self, seconds: float) -> None:
        self._require_active()
        self.state = "REACTIVATING"
        for instance in self.instances:
            instance.begin_repair()
        self._tasks.start(self._repair(seconds))

    def fail(self) -> None:
        if not self._topology:
            raise ControlError(f"{self.id} is not a slice: it has no accelerator topology")
        self._require_active()
        self.state, self._failure = "FAILED", "A link between the slice's chips has failed."

    def remove(self) -> None:
        super().remove()
        self._empty()

    def render(self) -> Json:
        actions = Counter(self._action(each).lower() for each in self._listed())
        states = Counter(each.state.lower() for each in self._listed())
        status: Json = {"isStable": actions.keys() <= {"none"}, "currentInstanceStatuses": states}
        if self._spec.target_size_policy.mode == "BULK":
            status["bulkInstanceOperation"] = self._render_progress()
        if self._topology and self.state not in (EMPTY, WAITING):
            status["appliedAcceleratorTopologies"] = [self._render_topology()]
        return self.fields | {
            "targetSize": self._target_size,
            "currentActions": {"none": 0, "creating": 0, "deleting": 0, **actions},
            "status": status,
        }

    def managed_instances(self) -> dict[str, Json]:
        return {each.id: self._render_member(each) for each in self._listed()}

    def errors(self) -> dict[str, Json]:
        return {
            f"{seen} {error.message}": {
                "error": error.render(),
                "timestamp": seen,
                "instanceActionDetails": {"action": "CREATING"},
            }
            for error, seen in self._errors.items()
        }

    def summary(self) -> Json:
        return super().summary() | {
            "labels": self._properties.labels,
            "machine_type": self._properties.machine_name,
            "topology": self._topology,
            "target_size": self._target_size,
            "instances": [each.id for each in self.instances],
            "workers": [each.worker.summary() for each in self.instances],
        }

    @property
    def _target_size(self) -> int:
        """A group that does not repair shrinks with each VM that is deleted."""
        return 0 if self.state == "DEACTIVATING" else len(self._listed())

    def _listed(self) -> list[Instance]:
        return self._members if self.state == WAITING else self.instances

    def _linked(self, field: str, link: str) -> Resource:
        name = full_name(link, self.project)
        collection = "instanceTemplates" if field == "instanceTemplate" else "resourcePolicies"
        scope = f"(global|regions/{self.location.region})"
        if not re.fullmatch(f"projects/[^/]+/{scope}/{collection}/[^/]+", name):
            raise invalid(field, f"'{link}'. The URL is malformed, or in another region.")
        resource = self.store.find(Resource, name)
        resource.check_ready()
        return resource

    def _require_active(self) -> None:
        if self.state != "ACTIVE" or not all(each.worker.is_on for each in self._members):
            raise ControlError(f"{self.id} is not running: it is {self.state}")

    def _action(self, member: Instance) -> str:
        if self.state == "DEACTIVATING":
            return "DELETING"
        return "CREATING" if member.state in ("PENDING", "PROVISIONING") else "NONE"

    def _render_member(self, member: Instance) -> Json:
        errors = [each.render() for each in self._blocking]
        return {
            "name": member.id,
            "instance": self.store.url + member.name,
            "instanceStatus": member.state,
            "currentAction": self._action(member),
            "version": {"instanceTemplate": self.fields["instanceTemplate"]},
            **({"id": member.uid} if member.exists else {}),
            **({"lastAttempt": {"errors": {"errors": errors}}} if errors else {}),
        }

    def _render_progress(self) -> Json:
        progress: Json = {"inProgress": self.state in (WAITING, "INCOMPLETE")}
        if errors := [each.render() for each in self._blocking]:
            progress["lastProgressCheck"] = {"timestamp": timestamp(), "error": {"errors": errors}}
        return progress

    def _render_topology(self) -> Json:
        topology: Json = {"acceleratorTopology": self._topology, "state": self.state}
        if self.state == "FAILED":
            error = {"code": "ACCELERATOR_TOPOLOGY_FAILED", "message": self._failure}
            topology["stateDetails"] = {"error": {"errors": [error]}}
        return topology

    def _grow(self, size: int) -> None:
        if not size:
            return
        names = _by_rank(_instance_names(self.fields["baseInstanceName"], size))
        self._members = [self._make_member(name) for name in names]
        if self._topology:
            for member in self._members:
                member.join_slice(self._topology, self._members)
        self.state = WAITING
        self._tasks.start(self._provision())

    def _make_member(self, name: str) -> Instance:
        creator = self.name.replace(f"/{self.project}/", f"/{self.location.number}/", 1)
        added = {"created-by": creator, "instance-template": self._template.name}
        metadata = self._properties.metadata.as_dict() | added
        zone = self.location.zone
        body = self._template.fields["properties"] | {
            "name": name,
            "machineType": f"zones/{zone}/machineTypes/{self._properties.machine_name}",
            "metadata": {"items": [{"key": key, "value": text} for key, text in metadata.items()]},
        }
        return Instance(self.store, self.location, body, group=self.name)

    def _shrink(self, verb: str) -> ComputeOperation:
        self._interrupt()
        self.state, self._blocking = "DEACTIVATING", []
        for instance in self.instances:
            instance.begin_stopping()
        operation = self._begin(verb)
        self._tasks.start(self._remove_members(operation))
        return operation

    def _empty(self) -> None:
        for instance in self.instances:
            instance.remove()
        self.state, self._members = EMPTY, []

    def _can_start(self) -> bool:
        """Check once, and keep the errors for those who ask why it waits."""
        errors = self.store.capacity.errors(self._members[0].demand, len(self._members))
        errors += [error for member in self._members for error in member.conflicts()]
        self._blocking = [
            each._replace(message=f"Waiting for resources. {each.message}")
            if each.code == STOCKOUT
            else each
            for each in dict.fromkeys(errors)
        ]
        self._errors |= dict.fromkeys(self._blocking, timestamp())
        return not errors

    async def _provision(self) -> None:
        await self.cloud.stay_in_state(WAITING, BRIEFLY)
        await self.cloud.faults.until(self._can_start)
        self.state = "INCOMPLETE"
        for member in self._members:
            member.register()
            member.allocate()
        await self.cloud.stay_in_state("PROVISIONING")
        for member in self._members:
            member.boot()
        self._tasks.start(self._empty_at_time_limit())
        self.state = "ACTIVATING"
        await self._activate()

    async def _activate(self) -> None:
        await self.cloud.stay_in_state("ACTIVATING", 0.5)
        self.state = "ACTIVE"

    async def _empty_at_time_limit(self) -> None:
        if (seconds := self._properties.scheduling.seconds_left()) is not None:
            await self.cloud.faults.wait(seconds)
            self._interrupt()
            self.state = "DEACTIVATING"  # Each VM has the same limit, and deletes itself.
            await self.cloud.faults.until(lambda: not self.instances)
            self._empty()

    async def _repair(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self.cloud.stay_in_state("UNHEALTHY_MAINTENANCE", 0)
        for instance in self.instances:
            instance.end_repair()
        await self._activate()

    async def _fail_after(self, delay: float) -> None:
        if delay:
            await asyncio.sleep(delay)
        self.state, self._failure = "FAILED", "The slice's VMs were terminated."

    async def _remove_members(self, operation: ComputeOperation) -> None:
        await self.cloud.stay_in_state("DELETING")
        operation.succeed()
        if self._is_deleted:
            self.remove()
        else:
            self._empty()


def _instance_names(base: str, count: int) -> list[str]:
    if numbered := re.fullmatch(r"(.*-)(#+)(?:\[(\d+)\])?", base):
        prefix, digits, first = numbered[1], len(numbered[2]), int(numbered[3] or 1)
        return [f"{prefix}{number:0{digits}}" for number in range(first, first + count)]
    names: set[str] = set()
    while len(names) < count:
        names.add(f"{base}-{''.join(random.choices(string.ascii_lowercase + string.digits, k=4))}")
    return sorted(names)


def _by_rank(names: list[str]) -> list[str]:
    """Nothing promises that the first name is worker 0, so here it never is."""
    ranked = random.sample(names[1:], len(names) - 1)
    ranked.insert(random.randint(1, len(names)), names[0])
    return ranked
