"""The Cloud TPU API, in place of the client that `TpuApiBackend` calls."""

from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

from google.cloud.tpu_v2 import Node
from google.rpc import code_pb2 as code

from tests.simulation.errors import error
from tests.simulation.scenario import ACCELERATORS, PROJECT
from tests.simulation.tpus import DELETING_SECONDS, PROVISIONING_SECONDS, SimulatedTpu
from tpuflow.backends.tpu_api.client import Listing, short_name, zone_of

QUOTA = "Quota limit 'TPUV6EPerProjectPerZone' has been exceeded. Limit: 16 in zone z."
STOCKOUT = 'There is no more capacity in the zone "z"; you can try in another zone'
UNDELETABLE = ("CREATING", "PROVISIONING", "SUSPENDING", "DELETING")
PREEMPTIONS = {
    "default": [
        (0, "ACTIVE", "PREEMPTED"),
        (30, "SUSPENDING", "DELETING"),
        (90, "SUSPENDED", None),
    ],
    "failed": [(0, "SUSPENDING", "PREEMPTED"), (90, "FAILED", None)],
    "node_only": [(0, "ACTIVE", "PREEMPTED")],
    "node_first": [(0, "ACTIVE", None), (200, "SUSPENDED", None)],
    "suspended": [(0, "SUSPENDED", None)],
    "vanish": [(0, None, None)],
}


class Message(SimpleNamespace):
    """Reads like one of the client library's messages, and is far cheaper to make."""

    def __contains__(self, name):
        return hasattr(self, name)

    HasField = __contains__


BLANK_NODE = Node()
#: Fields that only adoption reads.
DEFAULTS = {
    name: getattr(BLANK_NODE, name)
    for name in (
        *("network_config", "service_account", "shielded_instance_config", "accelerator_config"),
        *("network_configs", "tags", "data_disks", "description", "cidr_block"),
    )
}
SPOT = Message(spot=True, preemptible=False, reserved=False)


class ApiTpu(SimulatedTpu):
    backend, running, starting, stopped = "tpu_api", "READY", "STARTING", "STOPPED"

    @property
    def is_live(self):
        return self.request not in ("SUSPENDED", "FAILED") and self.node != "PREEMPTED"

    def preemption(self, shape):
        return PREEMPTIONS[shape if self.queued or shape == "vanish" else "node_only"]

    def delete(self, force):
        if self.request in UNDELETABLE or (self.request == "ACTIVE" and not force):
            raise error(code.FAILED_PRECONDITION, f"not supported when state is {self.request}")
        if not self.queued and self.node == "DELETING":
            return
        self.power_off()
        falls_back = self.queued and self.cloud.traps.pop("deleting", None)
        end = (DELETING_SECONDS, "SUSPENDED" if falls_back else None, None)
        self.follow([(0, "DELETING", self.node and "DELETING"), end])

    def _path(self, collection):
        return f"projects/{PROJECT}/locations/{self.zone}/{collection}/{self.name}"

    def _show(self):
        spec = {
            **DEFAULTS,
            "labels": self.labels,
            "accelerator_type": ACCELERATORS[self.cloud.workers],
            "runtime_version": "a-runtime",
            "scheduling_config": SPOT,
            "metadata": {**self.metadata, "ssh-keys": self.keys[0]},
            # The time tells a request from its namesakes, and here two can share an instant.
            "create_time": datetime.fromtimestamp(self.created_at + self.uid / 1000, UTC),
        }
        return self.request and self._request(spec), self.node and self._node(spec)

    def _request(self, spec):
        failed = Message(error=Message(code=8, message=self.error or "an internal error"))
        node = Message(health=0, network_endpoints=(), **spec)
        return Message(
            name=self._path("queuedResources"),
            create_time=spec["create_time"],
            reservation_name="",
            state=Message(state=self.request, failed_data=failed),
            tpu=Message(node_spec=[Message(node_id=self.name, node=node)]),
        )

    def _node(self, spec):
        endpoints = [
            Message(ip_address=self.ip(m.index), access_config=Message(external_ip=""))
            for m in self.machines[: self.endpoints_listed]
        ]
        return Message(
            name=self._path("nodes"),
            id=self.uid,
            state=self.node,
            health=Node.Health.UNHEALTHY_MAINTENANCE if self.unhealthy else Node.Health.HEALTHY,
            health_description=self.maintenance,
            queued_resource=self._path("queuedResources") if self.queued else "",
            network_endpoints=endpoints,
            **spec,
        )


class SimulatedTpuApi:
    def __init__(self, cloud):
        self.cloud, self.client, self.operations = cloud, self, {}

    def _find(self, parent, name):
        return self.cloud.tpus.get(("tpu_api", zone_of(parent), name))

    def _read(self, parent, name):
        self.cloud.admit("tpu_api", "reads")
        tpu = self._find(parent, name)
        return tpu.shown() if tpu else (None, None)

    async def call(self, method, cores=0, **request):
        name = await self.cloud.write("tpu_api", "create", partial(method, **request))
        return Message(operation=Message(name=name))

    def create_queued_resource(self, parent, queued_resource_id, queued_resource):
        policy = queued_resource.get("queueing_policy")
        wait = policy["valid_until_duration"]["seconds"] if policy else float("inf")
        node = queued_resource["tpu"]["node_spec"][0]["node"]
        return self._create(parent, queued_resource_id, node, wait, queued=True)

    def create_node(self, parent, node_id, node):
        return self._create(parent, node_id, node, 0, queued=False)

    def _create(self, parent, name, node, wait, queued):
        (shortage, lasts), exists = self.cloud.shortage(zone_of(parent)), self._find(parent, name)
        if shortage == "quota" or (exists and shortage == "quota_for_one"):
            raise error(code.RESOURCE_EXHAUSTED, QUOTA)
        if shortage == "denied":
            raise error(code.PERMISSION_DENIED, "Permission 'tpu.nodes.create' denied")
        if exists:
            raise error(code.ALREADY_EXISTS, "Resource already exists")
        tpu = ApiTpu(self.cloud, zone_of(parent), name, node["labels"], node["metadata"], queued)
        steps = _arrival(shortage, lasts, wait, queued)
        if steps[-1][1] == "FAILED":
            tpu.error = STOCKOUT
            self.operations[str(tpu.uid)] = Message(
                done=True, error=Message(code=8, message=STOCKOUT)
            )
        tpu.follow(steps)
        self.cloud.referee.created(tpu)
        return str(tpu.uid)

    async def get_operation(self, name):
        self.cloud.admit("tpu_api", "reads")
        return self.operations.get(name, Message(done=True))

    async def finish(self, name):
        return None

    async def get_queued_resource(self, parent, name):
        return self._read(parent, name)[0]

    async def get_node(self, parent, name):
        return self._read(parent, name)[1]

    async def list(self, parent):
        pairs = self.cloud.listed("tpu_api", zone_of(parent))
        return Listing([n for _, n in pairs if n], [r for r, _ in pairs if r], [])

    async def guest_attributes(self, parent, name):
        self.cloud.admit("tpu_api", "reads")
        tpu = self._find(parent, name)
        keys = [machine.host_key.split() for machine in tpu.machines] if tpu else []
        return [{"deviceInfo/hostname": "vm", f"hostkeys/{kind}": key} for kind, key in keys]

    async def set_metadata(self, node, metadata):
        def effect():
            if tpu := self._find(node.name, short_name(node.name)):
                tpu.change(keys=[metadata.get("ssh-keys", "")] * len(tpu.keys))

        await self.cloud.write("tpu_api", "update", effect)

    async def delete_queued_resource(self, parent, name, *, force):
        await self.cloud.write(
            "tpu_api", "delete", partial(self._delete, parent, name, True, force)
        )

    async def delete_node(self, parent, name):
        await self.cloud.write(
            "tpu_api", "delete", partial(self._delete, parent, name, False, False)
        )

    def _delete(self, parent, name, queued, force):
        tpu = self._find(parent, name)
        if tpu and (tpu.queued if queued else tpu.node):
            self.cloud.referee.deleting(tpu)
            tpu.delete(force)


def _arrival(shortage, lasts, wait, queued):
    """The states that a new request goes through."""
    creating = (0, "CREATING", None if queued else "CREATING")
    waiting = (5, "WAITING_FOR_RESOURCES", creating[2])
    if shortage == "stockout" or (shortage == "queue" and not queued):
        return [creating, (5, "FAILED", None)]
    if shortage == "slow_stockout":
        return [creating, (5, "PROVISIONING", "CREATING"), (400, "FAILED", None)]
    if shortage == "queue" and lasts > wait:
        return [creating, waiting, (wait, "FAILED", None)]
    in_queue = lasts if shortage == "queue" else 5
    provisioning = lasts if shortage == "slow_provisioning" else PROVISIONING_SECONDS
    return [
        creating,
        waiting,
        (in_queue, "PROVISIONING", "CREATING"),
        (provisioning, "ACTIVE", "READY"),
    ]
