"""A node: one slice, with its workers."""

import asyncio
import random
import time
from typing import Any, Protocol

from tpuflow.emulator.errors import ApiError, Code, ControlError, already_exists, bad_request
from tpuflow.emulator.location import Location, timestamp
from tpuflow.emulator.options import Json, PreemptionShape
from tpuflow.emulator.tpu import capacity, rules
from tpuflow.emulator.tpu.operations import Operation
from tpuflow.emulator.tpu.resource import Resource
from tpuflow.emulator.tpu.store import TpuStore
from tpuflow.emulator.workers.worker import Worker

UPDATABLE = ("description", "tags", "labels", "metadata", "dataDisks")
EXTERNAL_IPS = "networkConfig.enableExternalIps"
OUTPUT_ONLY = ("health", "healthDescription", "networkEndpoints", "queuedResource", "symptoms")


class Owner(Protocol):
    """What a node needs of its queued resource."""

    id: str
    is_flex_start: bool
    slices: "list[Node]"

    def suspend_for_user(self) -> None: ...
    def preempt(self, shape: PreemptionShape, delay: float, only: "Node") -> None: ...
    def megascale(self, node: "Node") -> Json: ...


class Node(Resource):
    collection = "nodes"

    def __init__(
        self,
        store: "TpuStore[Node, Any]",
        location: Location,
        id_: str,
        spec: Json,
        owner: Owner | None = None,
    ) -> None:
        super().__init__(store, location, id_)
        self.spec = {key: value for key, value in spec.items() if key not in OUTPUT_ONLY}
        self.owner = owner
        self.accelerator = rules.check_node(spec, location)
        self.uid = random.randrange(2**60, 2**63)
        self.workers: list[Worker] = []
        self._health: Json = {}
        self._update: Operation | None = None
        self._deletion: Operation | None = None
        self._lifetime: Json = {}

    @property
    def is_spot(self) -> bool:
        scheduling = self.spec.get("schedulingConfig", {})
        return bool(scheduling.get("spot") or scheduling.get("preemptible"))

    @property
    def uses_preemptible_quota(self) -> bool:
        return self.is_spot or bool(self.owner and self.owner.is_flex_start)

    @property
    def networks(self) -> list[Json]:
        return list(self.spec.get("networkConfigs") or [self.spec.get("networkConfig", {})])

    @property
    def external_addresses(self) -> int:
        external = sum(bool(network.get("enableExternalIps")) for network in self.networks)
        return external * self.accelerator.workers

    def register(self) -> None:
        self.store.nodes[self.name] = self
        self._lifetime = {
            **self.location.summary(self.id, self.name),
            "id": str(self.uid),
            "labels": self.spec.get("labels", {}),
            "created": time.time(),
            "ready": None,
            "deleted": None,
        }
        self.cloud.history.append(self._lifetime)

    def power_on(self, new_host_keys: bool = False) -> None:
        self.workers = self.workers or self._make_workers()
        self._publish_metadata()
        for worker in self.workers:
            worker.power_on(new_host_keys)
        self.state = "READY"
        self._health["health"] = "HEALTHY"
        self._lifetime["ready"] = self._lifetime["ready"] or time.time()

    def power_off(self, wipe: bool = True) -> None:
        for worker in self.workers:
            worker.power_off(wipe)

    def remove(self) -> None:
        if self._deletion:
            self._deletion.succeed()
        self.interrupt()
        self.power_off()
        del self.store.nodes[self.name]
        self._lifetime["deleted"] = time.time()

    def create(self) -> Operation:
        self.register()
        operation = self._begin("create")
        self._tasks.start(self._create(operation))
        return operation

    def delete(self) -> Operation:
        if self.state == "DELETING":
            raise ApiError(Code.FAILED_PRECONDITION, self._unsupported("delete"))
        self.begin_deleting()
        self._deletion = self._begin("delete")
        if self.owner:
            self.owner.suspend_for_user()
        self._tasks.start(self._delete())
        return self._deletion

    def begin_deleting(self) -> None:
        self.interrupt()
        self.power_off()
        self.state = "DELETING"

    def stop(self) -> Operation:
        self._require("stop", "READY")
        if self.owner or self.accelerator.workers > 1:
            raise bad_request("Only a single TPU made without a queued resource can be stopped")
        self.interrupt()
        self.power_off(wipe=False)
        self.state = "STOPPING"
        operation = self._begin("stop")
        self._tasks.start(self._stop(operation))
        return operation

    def start(self) -> Operation:
        self._require("start", "STOPPED")
        if self.is_spot:
            raise bad_request("Spot and preemptible TPUs cannot be restarted")
        self.state = "STARTING"
        operation = self._begin("start")
        self._tasks.start(self._start(operation))
        return operation

    def update(self, changes: Json, paths: list[str]) -> Operation:
        self._require("update", "READY", "STOPPED")
        if self._update and not self._update.done:
            raise ApiError(Code.ABORTED, f"unable to queue the operation on {self.name}")
        spec = self._changed_spec(changes, paths)
        rules.check_node(spec, self.location)
        self._update = self._begin("update")
        self._tasks.start(self._apply(spec, self._update))
        return self._update

    def preempt(self, shape: PreemptionShape, delay: float) -> None:
        if self.state in ("PREEMPTED", "DELETING"):
            raise ControlError(f"{self.id} is already {self.state}")
        if self.owner:
            self.owner.preempt(shape, delay, only=self)
            return
        self.kill_workers()
        self._tasks.start(self._report_preemption(shape, delay))

    def kill_workers(self) -> None:
        self.interrupt(bad_request("update is not supported while in state PREEMPTED"))
        self.power_off()

    def mark_preempted(self) -> None:
        self.state = "PREEMPTED"
        self._health = {"healthDescription": _maintenance_note()}

    def maintain(self, seconds: float) -> None:
        if self.state != "READY" or not self.workers[0].is_on:
            raise ControlError(f"{self.id} is not running: it is {self.state}")
        self.power_off(wipe=False)
        self._health = {"health": "UNHEALTHY_MAINTENANCE", "healthDescription": _maintenance_note()}
        self._tasks.start(self._resume_after(seconds))

    def render(self) -> Json:
        node = {
            **self.spec,
            **self._health,
            "name": self.name,
            "id": str(self.uid),
            "state": self.state,
            "createTime": self.create_time,
            "apiVersion": "V2",
            "acceleratorType": self.accelerator.name,
            "acceleratorConfig": self.accelerator.config,
            "networkEndpoints": [
                _endpoint(worker, network) for worker in self.workers for network in self.networks
            ],
        }
        if "networkConfigs" not in node:
            defaults = {"network": "default", "subnetwork": "default"}
            node["networkConfig"] = defaults | self.networks[0]
        if self.owner:
            node["queuedResource"] = (
                f"{self.location.numbered_parent}/queuedResources/{self.owner.id}"
            )
            node["multisliceNode"] = len(self.owner.slices) > 1
        return node

    def summary(self) -> Json:
        return super().summary() | {
            "id": str(self.uid),
            "accelerator": self.accelerator.name,
            "health": self._health.get("health"),
            "labels": self.spec.get("labels", {}),
            "metadata": self.spec.get("metadata", {}),
            "queued_resource": self.owner.id if self.owner else None,
            "workers": [worker.summary() for worker in self.workers],
        }

    async def _create(self, operation: Operation) -> None:
        try:
            await capacity.wait_for(self.cloud, self.location)
            capacity.check(self.store, self.location, [self])
            await self._stay_in_state(held_as="PROVISIONING")
            await capacity.check_slowly(self.cloud, self.location)
        except ApiError as error:
            operation.fail(error)
            self.remove()
        else:
            self.power_on()
            self._succeed(operation)

    async def _delete(self) -> None:
        await self._stay_in_state()
        self.remove()

    async def _stop(self, operation: Operation) -> None:
        await self._stay_in_state()
        self.state = "STOPPED"
        self._health.pop("health", None)
        self._succeed(operation)

    async def _start(self, operation: Operation) -> None:
        await self._stay_in_state()
        self.power_on()
        self._succeed(operation)

    async def _apply(self, spec: Json, operation: Operation) -> None:
        await self._stay_in_state(held_as="UPDATING")
        self.spec = spec
        self._publish_metadata()
        self._succeed(operation)

    async def _report_preemption(self, shape: PreemptionShape, delay: float) -> None:
        if delay:
            await asyncio.sleep(delay)
        if shape == "vanish":
            self.remove()
        else:
            self.mark_preempted()

    async def _resume_after(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self._stay_in_state(0, held_as="UNHEALTHY_MAINTENANCE")
        self.power_on(new_host_keys=True)

    def _require(self, verb: str, *states: str) -> None:
        if self.state not in states:
            raise bad_request(self._unsupported(verb))

    def _unsupported(self, verb: str) -> str:
        return f"{verb} is not supported while in state {self.state}"

    def _changed_spec(self, changes: Json, paths: list[str]) -> Json:
        """A map or list in the mask is replaced whole, so writers that overlap lose entries."""
        spec = dict(self.spec)
        for path in paths:
            if path == EXTERNAL_IPS:
                enabled = changes.get("networkConfig", {}).get("enableExternalIps", False)
                spec["networkConfig"] = self.networks[0] | {"enableExternalIps": enabled}
            elif path not in UPDATABLE:
                raise bad_request(f'The field "{path}" cannot be updated')
            elif path in changes:
                spec[path] = changes[path]
            else:
                spec.pop(path, None)
        return spec

    def _make_workers(self) -> list[Worker]:
        names = (f"t1v-n-{self.uid % 2**32:08x}-w-{n}" for n in range(self.accelerator.workers))
        workers = [Worker(self.cloud.host, name, self.location.identity()) for name in names]
        peers = {worker.hostname: worker.address for worker in workers}
        for worker in workers:
            worker.peers = peers
        return workers

    def _publish_metadata(self) -> None:
        endpoints = ",".join(f"unknown:unknown:{worker.address}" for worker in self.workers)
        for number, worker in enumerate(self.workers):
            tpu_env = {
                "ACCELERATOR_TYPE": self.accelerator.name,
                "NODE_ID": self.id,
                "TOPOLOGY": self.accelerator.topology,
                "WORKER_ID": number,
                "ZONE": self.location.zone,
                **(self.owner.megascale(self) if self.owner else {}),
            }
            provided = {
                "accelerator-type": self.accelerator.name,
                "agent-worker-number": str(number),
                "instance-id": self.id,
                "tpu-env": "".join(f"{key}: '{value}'\n" for key, value in tpu_env.items()),
                "worker-network-endpoints": endpoints,
            }
            worker.set_attributes(self.spec.get("metadata", {}) | provided)


def check_free(store: TpuStore[Node, Any], nodes: list[Node]) -> None:
    for node in nodes:
        if node.name in store.nodes:
            raise already_exists(node.name)


def _endpoint(worker: Worker, network: Json) -> Json:
    access = {"externalIp": worker.address} if network.get("enableExternalIps") else {}
    return {"ipAddress": worker.address, "port": 8470, "accessConfig": access}


def _maintenance_note() -> str:
    return f"The TPU had a maintenance event at {timestamp()}"
