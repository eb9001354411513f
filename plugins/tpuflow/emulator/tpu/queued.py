"""A queued resource: a request for one or more nodes."""

import asyncio
import time
from datetime import datetime
from math import inf

from tpuflow.emulator.cloud import BRIEFLY
from tpuflow.emulator.errors import ApiError, Code, ControlError, bad_request
from tpuflow.emulator.location import Location
from tpuflow.emulator.options import Json, PreemptionShape
from tpuflow.emulator.tpu import capacity, rules
from tpuflow.emulator.tpu.node import Node, check_free
from tpuflow.emulator.tpu.operations import Operation
from tpuflow.emulator.tpu.resource import Resource
from tpuflow.emulator.tpu.store import TpuStore

DELETABLE = ("ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED")
MAX_SLICES = 256
INTERNAL = ApiError(Code.INTERNAL, "an internal error has occurred")


class QueuedResource(Resource):
    collection = "queuedResources"

    def __init__(
        self,
        store: "TpuStore[Node, QueuedResource]",
        location: Location,
        id_: str,
        spec: Json,
        run_seconds: float | None = None,
    ) -> None:
        """`run_seconds` makes it a flex-start request."""
        super().__init__(store, location, id_)
        if "spot" in spec and spec.get("reservationName"):
            raise bad_request("A spot request cannot use a reservation")
        self.is_flex_start = run_seconds is not None
        self._run_seconds = run_seconds
        self._spec = spec
        self._specs = self._node_specs()
        self._window = _window(spec.get("queueingPolicy", {}))
        self._initiator = "SERVICE"
        self._error = INTERNAL
        tier = {"spot": True} if "spot" in spec else {}
        tier |= {"reserved": True} if spec.get("reservationName") else {}
        self.slices = [
            Node(store, location, node_id, {**node, "schedulingConfig": tier}, owner=self)
            for node_id, node in self._specs
        ]

    @property
    def nodes(self) -> list[Node]:
        """The slices that exist just now."""
        return [node for node in self.slices if self.store.nodes.get(node.name) is node]

    def create(self) -> Operation:
        self.store.queued[self.name] = self
        operation = self._begin("create")
        self._tasks.start(self._create(operation))
        return operation

    def delete(self, force: bool) -> Operation:
        if self.state not in DELETABLE and not (force and self.state == "ACTIVE"):
            raise ApiError(
                Code.FAILED_PRECONDITION,
                f"DeleteQueuedResource is not supported when state is {self.state} "
                f"(must be one of [{' '.join(DELETABLE)}])",
            )
        self.interrupt()
        fallback = "FAILED" if self.state == "FAILED" else "SUSPENDED"
        self._enter("DELETING", by="USER")
        self._begin_deleting_nodes()
        operation = self._begin("delete")
        self._tasks.start(self._delete(operation, fallback))
        return operation

    def suspend_for_user(self) -> None:
        """Someone deleted one of the nodes."""
        if self.state in ("PROVISIONING", "ACTIVE"):
            self.interrupt()
            self._enter("SUSPENDING", by="USER")
            self._tasks.start(self._suspend("SUSPENDED"))

    def preempt(self, shape: PreemptionShape, delay: float, only: Node | None = None) -> None:
        if self.state not in ("PROVISIONING", "ACTIVE"):
            raise ControlError(f"{self.id} is {self.state}: it has no TPU to preempt")
        self.interrupt()
        nodes = [only] if only and shape == "node_only" else self.nodes
        for node in nodes:
            node.kill_workers()
        self._tasks.start(self._report_preemption(nodes, shape, delay))

    def remove(self) -> None:
        self.interrupt()
        self._remove_nodes()
        del self.store.queued[self.name]

    def megascale(self, node: Node) -> Json:
        """What a slice needs to find the others."""
        if len(self.slices) == 1:
            return {}
        return {
            "MEGASCALE_COORDINATOR_ADDRESS": self.slices[0].workers[0].address,
            "MEGASCALE_NUM_SLICES": len(self.slices),
            "MEGASCALE_SLICE_ID": self.slices.index(node),
        }

    def render(self) -> Json:
        state: Json = {"state": self.state, "stateInitiator": self._initiator}
        if self.state == "FAILED":
            state["failedData"] = {"error": self._error.status()}
        elif self.state != "WAITING_FOR_RESOURCES":
            state[f"{self.state.lower()}Data"] = {}
        parent = self.location.numbered_parent
        owned = {"queuedResource": f"{parent}/{self.collection}/{self.id}"}
        specs = [
            {"parent": parent, "nodeId": id_, "node": node | owned} for id_, node in self._specs
        ]
        return {
            **self._spec,
            "name": self.name,
            "createTime": self.create_time,
            "state": state,
            "tpu": {"nodeSpec": specs},
        }

    def summary(self) -> Json:
        return super().summary() | {
            "accelerator": self.slices[0].accelerator.name,
            "labels": self._specs[0][1].get("labels", {}),
            "flex_start": self.is_flex_start,
            "nodes": [node.id for node in self.nodes],
        }

    def _enter(self, state: str, by: str = "SERVICE") -> None:
        self.state = state
        self._initiator = by

    async def _create(self, operation: Operation) -> None:
        await self._stay_in_state(BRIEFLY)
        self._enter("ACCEPTED")
        self._succeed(operation)
        await self._stay_in_state(BRIEFLY)
        try:
            await self._queue()
            await self._provision()
        except ApiError as error:
            self._error = error
            if self.nodes:
                self._enter("SUSPENDING")
                await self._suspend("FAILED")
            self._enter("FAILED")

    async def _queue(self) -> None:
        self._enter("WAITING_FOR_RESOURCES")
        start, end = self._window
        turn = asyncio.create_task(self._wait_for_turn(start))
        expiry = asyncio.create_task(self.cloud.faults.wait(end - time.time()))
        try:
            done, _ = await asyncio.wait((turn, expiry), return_when=asyncio.FIRST_COMPLETED)
        finally:
            turn.cancel()
            expiry.cancel()
        if expiry in done:
            reason = "The request expired before resources became available"
            raise ApiError(Code.DEADLINE_EXCEEDED, reason)

    async def _wait_for_turn(self, start: float) -> None:
        await self.cloud.faults.wait(start - time.time())
        await self._stay_in_state(BRIEFLY)
        await capacity.wait_for(self.cloud, self.location)

    async def _provision(self) -> None:
        capacity.check(self.store, self.location, self.slices)
        check_free(self.store, self.slices)
        self._enter("PROVISIONING")
        for node in self.slices:
            node.register()
        await self._stay_in_state()
        await capacity.check_slowly(self.cloud, self.location)
        for node in self.slices:
            node.power_on()
        self._enter("ACTIVE")
        if self._run_seconds is not None:
            self._tasks.start(self._end_run_after(self._run_seconds))

    async def _end_run_after(self, seconds: float) -> None:
        await self.cloud.faults.wait(seconds)
        self._enter("SUSPENDING")
        await self._suspend("SUSPENDED")

    async def _delete(self, operation: Operation, fallback: str) -> None:
        await self._stay_in_state()
        if self.cloud.faults.failing_deletes:
            self.cloud.faults.failing_deletes -= 1
            self._remove_nodes()
            self._enter(fallback)
            operation.fail(INTERNAL)
        else:
            operation.succeed()
            self.remove()

    async def _report_preemption(
        self, nodes: list[Node], shape: PreemptionShape, delay: float
    ) -> None:
        if delay:
            await asyncio.sleep(delay)
        for node in nodes:
            node.mark_preempted()
        if shape == "vanish":
            self.remove()
        elif shape == "suspended":
            self._remove_nodes()
            self._enter("SUSPENDED")
        elif shape == "node_only":
            self._enter("ACTIVE")
        else:
            if shape == "suspending":
                self._remove_nodes()
            else:
                await self._stay_in_state(0.5, held_as="PREEMPTED")
            self._enter("SUSPENDING")
            await self._suspend("FAILED" if shape == "failed" else "SUSPENDED")

    async def _suspend(self, final_state: str) -> None:
        self._begin_deleting_nodes()
        await self._stay_in_state()
        self._remove_nodes()
        self.state = final_state

    def _begin_deleting_nodes(self) -> None:
        for node in self.nodes:
            if node.state != "DELETING":
                node.begin_deleting()

    def _remove_nodes(self) -> None:
        for node in self.nodes:
            node.remove()

    def _node_specs(self) -> list[tuple[str, Json]]:
        specs = []
        for spec in self._spec.get("tpu", {}).get("nodeSpec", []):
            if self.cloud.projects.parse(spec.get("parent", "")) != (self.location, ""):
                raise bad_request("The parent of a node must be that of its queued resource")
            node = spec.get("node", {})
            if any(node.get("schedulingConfig", {}).values()):
                raise bad_request("Set the tier on the queued resource, not in scheduling_config")
            specs += [(node_id, node) for node_id in self._node_ids(spec)]
        if not specs or len(dict(specs)) < len(specs):
            raise bad_request("A queued resource needs one or more nodes, each with its own id")
        for node_id, _ in specs:
            rules.check_id("NodeId", node_id)
        return specs

    def _node_ids(self, spec: Json) -> list[str]:
        if "multisliceParams" not in spec:
            return [spec.get("nodeId") or self.id]
        count = spec["multisliceParams"].get("nodeCount", 0)
        if not 1 < count <= MAX_SLICES:
            raise bad_request(f"node_count must be from 2 to {MAX_SLICES}")
        prefix = spec["multisliceParams"].get("nodeIdPrefix") or self.id
        return [f"{prefix}-{number}" for number in range(count)]


def _window(policy: Json) -> tuple[float, float]:
    """When provisioning may start, at the earliest and at the latest."""

    def moment(side: str, interval_key: str) -> float | None:
        if duration := policy.get(f"valid{side}Duration"):
            return time.time() + float(duration.removesuffix("s"))
        text = policy.get(f"valid{side}Time") or policy.get("validInterval", {}).get(interval_key)
        return datetime.fromisoformat(text).timestamp() if text else None

    return moment("After", "startTime") or 0, moment("Until", "endTime") or inf
