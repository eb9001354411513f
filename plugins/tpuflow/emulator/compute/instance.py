"""A Compute Engine VM: one worker, with or without TPUs."""

import asyncio
import secrets
import time

from tpuflow.emulator.cloud import BRIEFLY
from tpuflow.emulator.compute.bodies import Metadata, NewInstance, NewLabels, read
from tpuflow.emulator.compute.capacity import QUOTA_EXCEEDED, Demand
from tpuflow.emulator.compute.disks import Disks
from tpuflow.emulator.compute.errors import OperationError, not_ready, stale_fingerprint
from tpuflow.emulator.compute.machines import tpu_machine
from tpuflow.emulator.compute.operations import ComputeOperation
from tpuflow.emulator.compute.store import ComputeStore, Resource
from tpuflow.emulator.errors import HTTP_STATUS, ApiError, Code, ControlError
from tpuflow.emulator.limits import check_labels, check_metadata
from tpuflow.emulator.location import Location, timestamp
from tpuflow.emulator.options import Json, PreemptionShape
from tpuflow.emulator.workers.worker import Worker

PREEMPTIBLE_STATES = ("PROVISIONING", "RUNNING", "REPAIRING")


class Instance(Resource):
    def __init__(
        self, store: ComputeStore, location: Location, body: Json, group: str = ""
    ) -> None:
        """`group` is the full name of the instance group that makes it."""
        self.spec = read(NewInstance, body)
        name = f"projects/{location.project}/zones/{location.zone}/instances/{self.spec.name}"
        super().__init__(store, name, {key: body[key] for key in body if key != "params"})
        self.location = location
        self.group = group
        self.rank = 0
        self.state = "PENDING"
        self.machine = tpu_machine(self.spec.machine_name)
        addresses = int(bool(self.spec.network_interfaces[0].access_configs))
        self.demand = Demand(
            location, self.machine, self.spec.scheduling.provisioning_model, addresses
        )
        self.worker = Worker(self.cloud.host, self.id, location.identity())
        self.workers = [self.worker]
        self._disks = Disks(store, location, self.spec)
        self.uses = self._disks.attached
        self._lifetime: Json = {"ready": None}
        self._termination_time: str | None = None
        self._store_labels(self.spec.labels)
        self._store_metadata(self.spec.metadata.as_dict())
        if self.machine:
            self.worker.env["JAX_NUM_CPU_DEVICES"] = str(self.machine.devices)
            self.join_slice(self.machine.own_topology, [self])

    def join_slice(self, topology: str, members: "list[Instance]") -> None:
        assert self.machine
        self.rank = members.index(self)
        self.worker.peers = {each.id: each.worker.address for each in members}
        added = self.machine.metadata(
            topology, list(self.worker.peers), self.rank, self.location.zone
        )
        self._store_metadata(self._metadata | added)

    def insert(self) -> ComputeOperation:
        self._check_names()
        self.register()
        if self.spec.scheduling.provisioning_model != "FLEX_START":
            self.state = "PROVISIONING"
        operation = self._begin("insert")
        self._tasks.start(self._provision(operation))
        return operation

    def delete(self) -> ComputeOperation:
        self._refuse_in_group("deleted")
        if self._operation and self._operation.verb == "delete":
            return self._operation
        self.begin_stopping()
        operation = self._begin("delete")
        self._tasks.start(self._delete(operation))
        return operation

    def stop(self) -> ComputeOperation:
        self._refuse_in_group("stopped")
        if self.state == "TERMINATED":
            return self.record("stop")
        self._require("RUNNING")
        self.begin_stopping()
        operation = self._begin("stop")
        self._tasks.start(self._stop(operation))
        return operation

    def start(self) -> ComputeOperation:
        self._refuse_in_group("started")
        if self.state == "RUNNING":
            return self.record("start")
        self._require("TERMINATED")
        self.state = "PROVISIONING"
        operation = self._begin("start")
        self._tasks.start(self._provision(operation))
        return operation

    def set_metadata(self, body: Json) -> ComputeOperation:
        metadata = read(Metadata, body)
        if metadata.fingerprint != self._fingerprint:
            raise stale_fingerprint("metadata")
        check_metadata(metadata.as_dict())
        self._store_metadata(metadata.as_dict())
        return self.record("setMetadata")

    def set_labels(self, body: Json) -> ComputeOperation:
        change = read(NewLabels, body)
        if change.label_fingerprint != self.fields["labelFingerprint"]:
            raise stale_fingerprint("labels")
        check_labels(change.labels)
        self._store_labels(change.labels)
        return self.record("setLabels")

    def preempt(self, shape: PreemptionShape, delay: float) -> None:
        if self.state not in PREEMPTIBLE_STATES:
            raise ControlError(f"{self.id} is already {self.state}")
        self._interrupt()
        self.worker.power_off(wipe=False)
        self.record("compute.instances.preempted")
        self._tasks.start(self._terminate(shape == "vanish" or self._is_deleted_at_end, delay))

    def maintain(self, seconds: float) -> None:
        if self.state != "RUNNING" or not self.worker.is_on:
            raise ControlError(f"{self.id} is not running: it is {self.state}")
        self.begin_repair()
        self._tasks.start(self._repair(seconds))

    def conflicts(self) -> list[OperationError]:
        """What `insert` would refuse, in the form in which a group reports it."""
        try:
            self._check_names()
        except ApiError as error:
            return [
                OperationError(
                    HTTP_STATUS[error.code], f"RESOURCE_{error.code.name}", error.message
                )
            ]
        return []

    def register(self) -> None:
        self.store.add(self)
        self._disks.create()

    def allocate(self) -> None:
        self.state = "PROVISIONING"
        self.store.capacity.allocated[self.name] = self.demand
        if self.machine and "created" not in self._lifetime:
            self._lifetime |= self.location.summary(self.id, self.name) | {"id": self.uid}
            self._lifetime |= {"labels": self.spec.labels, "created": time.time(), "deleted": None}
            self.cloud.history.append(self._lifetime)

    def boot(self) -> None:
        self._power_on()
        self._lifetime["ready"] = self._lifetime["ready"] or time.time()
        if (seconds := self.spec.scheduling.seconds_left()) is not None:
            self._termination_time = timestamp(seconds)
            self._tasks.start(self._expire_after(seconds))

    def begin_repair(self) -> None:
        self.worker.power_off(wipe=False)
        self.state = "REPAIRING"
        self.record("compute.instances.hostError")

    def end_repair(self) -> None:
        if self.state == "REPAIRING":
            self.record("compute.instances.automaticRestart")
            self._power_on()

    def begin_stopping(self) -> None:
        self._interrupt()
        self.worker.power_off(wipe=False)
        self.state = "STOPPING"

    def remove(self) -> None:
        super().remove()
        self.worker.power_off(wipe=True)
        self._disks.delete(never_used=not self._lifetime["ready"])
        self.store.capacity.release(self.name)
        self._lifetime["deleted"] = time.time()

    def is_enabled(self, key: str) -> bool:
        """Whether a flag is on in its metadata, or else in its project's."""
        inherited = self.cloud.host.accounts.project_metadata[self.project]
        return (inherited | self._metadata).get(key, "").lower() in ("true", "1", "yes", "y")

    def render(self) -> Json:
        items = [{"key": key, "value": value} for key, value in self._metadata.items()]
        return self.fields | {
            "status": self.state,
            "machineType": f"{self.fields['zone']}/machineTypes/{self.spec.machine_name}",
            "disks": self._disks.render(),
            "scheduling": self._render_scheduling(),
            "networkInterfaces": [self._render_interface()],
            "metadata": {"fingerprint": self._fingerprint, **({"items": items} if items else {})},
            "resourceStatus": self._render_status(),
        }

    def summary(self) -> Json:
        return super().summary() | {
            "id": self.uid,
            "machine_type": self.spec.machine_name,
            "accelerator": self._metadata.get("accelerator-type"),
            "instance_group_manager": self.group.rpartition("/")[2] or None,
            "rank": self.rank,
            "metadata": self._metadata,
            "workers": [self.worker.summary()],
        }

    @property
    def _is_deleted_at_end(self) -> bool:
        return self.spec.scheduling.instance_termination_action == "DELETE"

    def _render_scheduling(self) -> Json:
        scheduling = self.spec.scheduling
        limit = scheduling.max_run_duration
        return {
            "provisioningModel": scheduling.provisioning_model,
            **self.fields.get("scheduling", {}),
            **({"maxRunDuration": {"seconds": str(limit.seconds)}} if limit else {}),
        }

    def _render_interface(self) -> Json:
        address = self.worker.address
        interface: Json = self.fields["networkInterfaces"][0] | {
            "name": "nic0",
            "networkIP": address,
        }
        if self.demand.addresses:
            access = {k: v for k, v in interface["accessConfigs"][0].items() if k != "natIP"}
            external = {"natIP": address} if self.state == "RUNNING" else {}
            interface["accessConfigs"] = [access | external]
        return interface

    def _render_status(self) -> Json:
        status: Json = {
            "effectiveInstanceMetadata": {
                "enableOsloginMetadataValue": self.is_enabled("enable-oslogin"),
                "enableGuestAttributesMetadataValue": self.is_enabled("enable-guest-attributes"),
            }
        }
        if self._termination_time:
            status["scheduling"] = {"terminationTimestamp": self._termination_time}
        if self.state == "REPAIRING":
            status["upcomingMaintenance"] = {"maintenanceStatus": "ONGOING"}
        return status

    def _store_metadata(self, metadata: dict[str, str]) -> None:
        self._metadata = metadata
        self._fingerprint = secrets.token_urlsafe(9)
        self.worker.set_attributes(metadata)

    def _store_labels(self, labels: dict[str, str]) -> None:
        self.fields |= {"labels": labels, "labelFingerprint": secrets.token_urlsafe(9)}
        if not labels:
            del self.fields["labels"]

    def _check_names(self) -> None:
        self.store.check_free(self.name)
        self._disks.check()

    def _require(self, state: str) -> None:
        if self.state != state:
            raise not_ready(self.name)

    def _refuse_in_group(self, done: str) -> None:
        if self.group:
            reason = f"The instance '{self.name}' belongs to '{self.group}' and cannot be {done}."
            raise ApiError(Code.INVALID_ARGUMENT, reason)

    def _power_on(self) -> None:
        self.worker.power_on()
        self.state = "RUNNING"
        self.fields["lastStartTimestamp"] = timestamp()

    def _become_terminated(self) -> None:
        self.state = "TERMINATED"
        self._termination_time = None
        self.store.capacity.release(self.name)

    async def _provision(self, operation: ComputeOperation) -> None:
        error = await (self._queue() if self.state == "PENDING" else self._try_once())
        if error is None:
            self.boot()
            operation.succeed()
            return
        operation.fail(error)
        if operation.verb == "insert":
            self.remove()
        else:
            self._become_terminated()

    async def _try_once(self) -> OperationError | None:
        await self.cloud.stay_in_state("PROVISIONING")
        stockout = self.cloud.faults.stockout("compute", self.location.zone)
        if stockout.mode == "slow":
            await asyncio.sleep(stockout.seconds)
        return self._try_to_allocate()

    async def _queue(self) -> OperationError | None:
        limit = self.spec.params.request_valid_for_duration
        await self.cloud.faults.wait(limit.seconds if limit else 0, unless=self._has_answer)
        await self.cloud.stay_in_state("WAITING_FOR_RESOURCES", BRIEFLY)
        if error := self._try_to_allocate():
            return error
        await self.cloud.stay_in_state("PROVISIONING")
        return None

    def _has_answer(self) -> bool:
        """Flex-start waits for quota too, and says nothing of it."""
        mode = self.cloud.faults.stockout("compute", self.location.zone).mode
        codes = [error.code for error in self.store.capacity.errors(self.demand)]
        return mode != "wait" and QUOTA_EXCEEDED not in codes

    def _try_to_allocate(self) -> OperationError | None:
        if errors := self.store.capacity.errors(self.demand):
            return errors[0]
        self.allocate()
        return None

    async def _delete(self, operation: ComputeOperation) -> None:
        await self.cloud.stay_in_state("DELETING")
        operation.succeed()
        self.remove()

    async def _stop(self, operation: ComputeOperation) -> None:
        await self.cloud.stay_in_state("STOPPING")
        self._become_terminated()
        operation.succeed()

    async def _repair(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self.cloud.stay_in_state("UNHEALTHY_MAINTENANCE", 0)
        self.end_repair()

    async def _expire_after(self, seconds: float) -> None:
        await self.cloud.faults.wait(seconds)
        self.begin_stopping()
        self.record(f"compute.instances.deferred{'Delete' if self._is_deleted_at_end else 'Stop'}")
        await self._terminate(self._is_deleted_at_end, held_as="DELETING")

    async def _terminate(self, delete: bool, delay: float = 0, held_as: str = "PREEMPTED") -> None:
        if delay:
            await asyncio.sleep(delay)
        self.state = "STOPPING"
        await self.cloud.stay_in_state(held_as, 0.5)
        if delete:
            self.remove()
        else:
            self._become_terminated()
