"""One simulated TPU: what it really is, and what the API shows of it."""

from types import SimpleNamespace

from google.cloud.tpu_v2 import Node

from tests.simulation.scenario import ACCELERATORS, PROJECT
from tests.simulation.workers import Machine
from tpuflow.backends.tpu_api import statuses

STOCKOUT = 'There is no more capacity in the zone "z"; you can try in another zone'
#: Seconds until each step, then the states of the queued resource and the node. None is a 404.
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


class SimulatedTpu:
    def __init__(self, cloud, zone, name, labels, metadata, queued):
        self.cloud, self.clock = cloud, cloud.clock
        self.zone, self.name, self.queued = zone, name, queued
        self.labels, self.metadata = dict(labels), dict(metadata)
        self.uid, self.created_at = next(cloud.uids), self.clock.now()
        self.request = self.node = self.error = self._timer = self._sighting = None
        self.machines, self.powered, self.condemned = [], False, False
        self.unhealthy, self.maintenance, self.endpoints_listed = False, "", None

    def follow(self, steps):
        """Go through these states, in place of any that were still to come."""
        if self._timer:
            self._timer.cancel()
        if steps and steps[0][0] == 0:
            self._enter(steps)
        elif steps:
            self._timer = self.clock.call_later(steps[0][0], self._enter, steps)

    def _enter(self, steps):
        _, request, node = steps[0]
        self.change(request=request if self.queued else None, node=node)
        if node == "READY" and not self.machines:
            now, count = self.clock.now(), self.cloud.workers
            self.machines = [Machine(i, f"key-{self.uid}-{i}", now) for i in range(count)]
            self.powered = True
        if self.request is None and node is None:
            self.cloud.forget(self)
        self.follow(steps[1:])

    def change(self, **fields):
        vars(self).update(fields, _sighting=None)

    def power_off(self):
        self.powered, self.condemned = False, True
        for machine in self.machines:
            machine.end_all(self.clock.now(), None)

    @property
    def is_live(self):
        return self.request not in ("SUSPENDED", "FAILED") and self.node != "PREEMPTED"

    def status(self):
        if self._sighting is None:
            request, nodes = self.request_message(), [self.node_message()]
            self._sighting = (
                statuses.of_queued_resource(request, nodes) if request else statuses.of_nodes(nodes)
            )
        return self._sighting

    def _path(self, collection):
        return f"projects/{PROJECT}/locations/{self.zone}/{collection}/{self.name}"

    def _spec(self):
        tier = Message(spot=True, preemptible=False, reserved=False)
        kind = ACCELERATORS[self.cloud.workers]
        return {"labels": self.labels, "accelerator_type": kind, "scheduling_config": tier}

    def request_message(self):
        failed = Message(error=Message(code=8, message=self.error or "an internal error"))
        return self.request and Message(
            name=self._path("queuedResources"),
            create_time=self.created_at,
            state=Message(state=self.request, failed_data=failed),
            tpu=Message(node_spec=[Message(node=Message(**self._spec()))]),
        )

    def node_message(self):
        # A namesake gets the same addresses, which is the worst case.
        endpoints = [
            Message(ip_address=f"{self.name}/{m.index}", access_config=Message(external_ip=""))
            for m in self.machines[: self.endpoints_listed]
        ]
        return self.node and Message(
            name=self._path("nodes"),
            id=self.uid,
            state=self.node,
            health=Node.Health.UNHEALTHY_MAINTENANCE if self.unhealthy else Node.Health.HEALTHY,
            health_description=self.maintenance,
            queued_resource=self._path("queuedResources") if self.queued else "",
            network_endpoints=endpoints,
            network_configs=[],
            metadata=self.metadata,
            **self._spec(),
        )
