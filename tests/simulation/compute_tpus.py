"""A lone VM, a slice's group, and its template and policy, as Compute Engine shows them."""

import json
from datetime import UTC, datetime

from tests.simulation.scenario import PROJECT
from tests.simulation.tpus import DELETING_SECONDS, PROVISIONING_SECONDS, SimulatedTpu

HOST = "https://compute.invalid/compute/v1/"
STOCKOUT = {"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "Waiting for resources."}
QUOTA = {"code": "QUOTA_EXCEEDED", "message": "Quota 'TPUS_PER_TPU_FAMILY' exceeded. Limit: 16.0"}
VALID_FOR = "requestValidForDuration"
#: How long a template and a policy still count as used by a group that is gone.
IN_USE_SECONDS, LONG_IN_USE_SECONDS = 10, 50
SLICE_PREEMPTIONS = {
    "default": [(0, "ACTIVE", "STOPPING"), (30, "FAILED", "TERMINATED")],
    "failed": [(0, "FAILED", "STOPPING"), (90, "FAILED", "TERMINATED")],
    "node_only": [(0, "ACTIVE", "TERMINATED")],
    "node_first": [(0, "INCOMPLETE", None), (200, "FAILED", None)],
    "suspended": [(0, "FAILED", "TERMINATED")],
    "vanish": [(0, None, None)],
}


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Part:
    """A template or a policy."""

    def __init__(self, cloud, path, body):
        about = json.loads(body["description"])["tpuflow"]
        self.path, self.name, self.labels = path, about["name"], about["labels"]
        self.created_at, self.in_use_until = cloud.clock.now(), 0
        identity = {"id": str(next(cloud.uids)), "selfLink": HOST + path}
        self.body = {**body, **identity, "creationTimestamp": timestamp(self.created_at)}
        cloud.parts[path] = self

    def __str__(self):
        return self.path


class ComputeTpu(SimulatedTpu):
    backend, running, starting, stopped = "compute", "RUNNING", "STAGING", "TERMINATED"

    def __init__(self, cloud, zone, name, properties, queued):
        metadata = {item["key"]: item["value"] for item in properties["metadata"]["items"]}
        super().__init__(cloud, zone, name, properties.get("labels", {}), metadata, queued)
        self.properties, self.started_at = properties, self.created_at
        self.was_preempted = self.restarts = self.is_deleting = False

    @property
    def is_live(self):
        return self.request not in ("FAILED", "EMPTY") and self.node != "TERMINATED"

    def boot(self):
        super().boot()
        scheduling, now = self.properties.get("scheduling", {}), self.clock.now()
        if end := scheduling.get("terminationTime"):
            self.clock.call_later(datetime.fromisoformat(end).timestamp() - now, self._time_out)
        if limit := scheduling.get("maxRunDuration"):
            self.clock.call_later(int(limit["seconds"]), self._time_out)

    def _time_out(self):
        if not self.condemned:
            self.cloud.referee.timing_out(self)
            self.power_off()
            self.follow([(0, "ACTIVE", "STOPPING"), (30, "EMPTY", None)])

    def maintain(self, seconds, reboots):
        super().maintain(seconds, reboots)
        self.change(restarts=reboots)
        if reboots:
            self.change(started_at=self.clock.now())

    def delete(self):
        if not self.is_deleting:
            self.is_deleting = True
            self.power_off()
            seconds = DELETING_SECONDS if self.machines else 5
            self.follow([(0, "DEACTIVATING", self.node and "STOPPING"), (seconds, None, None)])

    @property
    def in_repair(self):
        return self.unhealthy and self.restarts and self.node == "RUNNING"

    def path(self, collection, name):
        return f"projects/{PROJECT}/zones/{self.zone}/{collection}/{name}"

    def vms(self):
        """All of them, even while a listing lacks some."""
        self.shown()
        return self._vms

    def _vm(self, rank, **more):
        metadata = {**self.metadata, "ssh-keys": self.keys[rank], **more}
        items = [{"key": key, "value": value} for key, value in metadata.items()]
        notice = {"upcomingMaintenance": {"maintenanceStatus": "ONGOING"}}
        return {
            **self.properties,
            "id": f"{self.uid}{rank:03}" if self.queued else str(self.uid),
            "name": self.vm_name(rank),
            "selfLink": HOST + self.path("instances", self.vm_name(rank)),
            "zone": f"{HOST}projects/{PROJECT}/zones/{self.zone}",
            "status": "REPAIRING" if self.in_repair else self.node,
            "creationTimestamp": timestamp(self.created_at),
            "lastStartTimestamp": timestamp(self.started_at),
            "resourceStatus": notice if self.unhealthy else {},
            "networkInterfaces": [{"networkIP": self.ip(rank)}],
            "metadata": {"fingerprint": self.keys[rank], "items": items},
        }


class LoneVm(ComputeTpu):
    def __init__(self, cloud, zone, body):
        super().__init__(cloud, zone, body["name"], body, queued=False)

    def vm_name(self, rank):
        return self.name

    def arrive(self, shortage, lasts):
        """Only flex-start waits, and only for as long as it asked to."""
        wait = int(self.properties.get("params", {}).get(VALID_FOR, {}).get("seconds", 0))
        refusal = {"stockout": STOCKOUT, "queue": STOCKOUT, "quota": QUOTA}.get(shortage)
        first = (0, None, "PENDING" if wait else "PROVISIONING")
        if shortage == "slow_stockout":
            self.error, steps = STOCKOUT, [(5, None, "STAGING"), (400, None, None)]
        elif refusal and (shortage == "stockout" or lasts > wait):
            self.error, steps = refusal, [(5 if shortage == "stockout" else wait + 5, None, None)]
        else:
            staging = lasts if shortage == "slow_provisioning" else PROVISIONING_SECONDS
            steps = [(lasts if refusal else 5, None, "STAGING"), (staging, None, "RUNNING")]
        self.follow([first, *steps])

    def preemption(self, shape):
        self.was_preempted = True
        stays = self.properties["scheduling"].get("instanceTerminationAction") != "DELETE"
        end = (30, None, "TERMINATED" if stays else None)
        return [(0, None, None)] if shape == "vanish" else [(0, None, "STOPPING"), end]

    def _show(self):
        self._vms = [self._vm(0)]
        return None, self._vms


class Slice(ComputeTpu):
    def __init__(self, cloud, zone, body, parts):
        super().__init__(cloud, zone, body["name"], parts[0].body["properties"], queued=True)
        self.body, self.parts = body, parts

    def vm_name(self, rank):
        """Names do not sort by rank."""
        return f"{self.name}-{(self.uid - rank) % self.cloud.workers}x{self.uid}"

    def arrive(self, shortage, lasts):
        """It waits without limit, and its VMs come as soon as there is room."""
        waits = shortage in ("stockout", "slow_stockout", "queue", "quota")
        self.error = waits and (QUOTA if shortage == "quota" else STOCKOUT)
        false_start = [(5, "FILLING", "STAGING"), (400, "FILLING", None)]
        staging = lasts if shortage == "slow_provisioning" else PROVISIONING_SECONDS - 20
        self.follow(
            [
                (0, "FILLING", None),
                *(false_start if shortage == "slow_stockout" else ()),
                (lasts if waits else 5, "FILLING", "STAGING"),
                (staging, "ACTIVATING", "RUNNING"),
                (20, "ACTIVE", "RUNNING"),
            ]
        )

    def preemption(self, shape):
        return SLICE_PREEMPTIONS[shape]

    def vanish(self):
        super().vanish()
        lingers = self.cloud.traps.pop("deleting", None)
        for part in self.parts:
            seconds = LONG_IN_USE_SECONDS if lingers else IN_USE_SECONDS
            part.in_use_until = self.clock.now() + seconds

    def _show(self):
        path = self.path("instanceGroupManagers", self.name)
        ranks = range(self.cloud.workers if self.node else 0)
        self._vms = [
            self._vm(r, **{"created-by": path, "agent-worker-number": str(r)}) for r in ranks
        ]
        self._vms.sort(key=lambda vm: vm["name"])
        group = {
            **self.body,
            "id": str(self.uid),
            "selfLink": HOST + path,
            "zone": f"{HOST}projects/{PROJECT}/zones/{self.zone}",
            "creationTimestamp": timestamp(self.created_at),
            "instanceTemplate": HOST + self.body["instanceTemplate"],
            "targetSize": 0 if self.request == "EMPTY" else self.cloud.workers,
            "status": self._status(),
        }
        return group, self._vms[: self.endpoints_listed]

    def _status(self):
        if self.request == "FILLING":
            check = {"error": {"errors": [self.error]}} if self.error else {}
            return {"bulkInstanceOperation": {"inProgress": True, "lastProgressCheck": check}}
        if self.request == "EMPTY":
            return {}
        state = "REACTIVATING" if self.in_repair and self.request == "ACTIVE" else self.request
        return {"appliedAcceleratorTopologies": [{"state": state}]}
