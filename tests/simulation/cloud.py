"""A simulated Cloud TPU API: the engine's `Provisioner`, and the calls that the sweeper makes.

States and errors pass through the real `statuses` and `faults`.
"""

import asyncio
import itertools

from google.rpc import code_pb2 as code

from tests.simulation.scenario import ZONES
from tests.simulation.tpus import STOCKOUT, SimulatedTpu
from tpuflow.backends.tpu_api import statuses
from tpuflow.backends.tpu_api.client import Listing, zone_of
from tpuflow.cloud.faults import CloudError, classify
from tpuflow.core.observation import Phase, TpuStatus

QUOTA = "Quota limit 'TPUV6EPerProjectPerZone' has been exceeded. Limit: 16 in zone z."
ERRORS = {
    "503": (code.UNAVAILABLE, "The service is currently unavailable."),
    "429": (code.RESOURCE_EXHAUSTED, "Quota exceeded for 'requests per minute'"),
    "403": (code.PERMISSION_DENIED, "Permission 'tpu.nodes.get' denied"),
    "timeout": (code.DEADLINE_EXCEEDED, "Deadline Exceeded"),
}
PROVISIONING_SECONDS, DELETING_SECONDS, LATE_SECONDS = 120, 100, 50
UNDELETABLE = ("CREATING", "PROVISIONING", "SUSPENDING", "DELETING")


def _error(status, message):
    return CloudError(classify(status, message))


class NoOsLogin:
    async def is_on_in(self, project):
        return False


class SimulatedCloud:
    os_login = NoOsLogin()

    def __init__(self, history):
        self.history, self.clock, self.referee = history, history.clock, history.referee
        self.workers, self.uids = history.scenario.workers, itertools.count(1)
        self.tpus = {}
        self.failed_operations = {}
        self.outages = {"reads": (0, None), "writes": (0, None)}
        self.shortages = dict.fromkeys(ZONES, (0, None))
        self.stale_until, self.stale = 0, {}
        #: What happens to the next call of each kind.
        self.traps = {}

    def add(self, zone, name, labels, metadata, queued):
        tpu = self.tpus[zone, name] = SimulatedTpu(self, zone, name, labels, metadata, queued)
        return tpu

    def forget(self, tpu):
        tpu.power_off()
        del self.tpus[tpu.zone, tpu.name]

    def freeze_listings(self, seconds):
        self.stale_until = self.clock.now() + seconds
        self.stale = {
            key: (tpu.status(), tpu.request_message(), tpu.node_message())
            for key, tpu in self.tpus.items()
        }

    def _admit(self, kind):
        until, error = self.outages[kind]
        if self.clock.now() < until:
            raise _error(*ERRORS[error])

    async def _write(self, kind, effect):
        self._admit("writes")
        trap = self.traps.pop(kind, None)
        with self.history.controller.call():
            if trap == "late":
                self.clock.call_later(LATE_SECONDS, self._take_effect_late, effect)
                raise _error(*ERRORS["timeout"])
            reply = effect()
        await asyncio.sleep(1)
        if trap == "lost_reply":
            raise _error(*ERRORS["timeout"])
        if trap == "conflict":
            raise _error(code.ALREADY_EXISTS, "Resource already exists")
        return reply

    def _take_effect_late(self, effect):
        try:
            effect()
        except CloudError:
            return

    async def request(self, place, name, labels, metadata, wait):
        return await self._write(
            "create", lambda: self._create(place, name, labels, metadata, wait)
        )

    def _create(self, place, name, labels, metadata, wait):
        until, shortage = self.shortages[place.zone]
        lasts = until - self.clock.now()
        shortage, exists = lasts > 0 and shortage, (place.zone, name) in self.tpus
        if shortage == "quota" or (exists and shortage == "quota_for_one"):
            raise _error(code.RESOURCE_EXHAUSTED, QUOTA)
        if shortage == "denied":
            raise _error(code.PERMISSION_DENIED, "Permission 'tpu.nodes.create' denied")
        if exists:
            raise _error(code.ALREADY_EXISTS, "Resource already exists")
        tpu = self.add(place.zone, name, labels, metadata, place.tpu.queued)
        steps = _arrival(shortage, lasts, wait, tpu.queued)
        if steps[-1][1] == "FAILED":
            tpu.error = self.failed_operations[str(tpu.uid)] = STOCKOUT
        tpu.follow(steps)
        self.referee.created(tpu)
        return str(tpu.uid)

    async def observe(self, place, name, operation=None):
        self.referee.note_read()
        if self.history.controller.pausing:
            await asyncio.sleep(0)  # Let the fault that was waiting strike before this read.
        try:
            self._admit("reads")
        except CloudError as error:
            self.referee.note_failed_read(name, error.fault)
            return TpuStatus(Phase.UNKNOWN, "unknown", fault=error.fault)
        if tpu := self.tpus.get((place.zone, name)):
            return tpu.status()
        if message := self.failed_operations.get(operation):
            return TpuStatus(Phase.ABSENT, "not found", fault=classify(8, message, final=True))
        return statuses.ABSENT

    async def get_cached(self, place, name):
        if self.clock.now() < self.stale_until:
            return self.stale.get((place.zone, name), [None])[0]
        seen = await self.observe(place, name)
        return None if seen.phase is Phase.ABSENT else seen

    async def release(self, place, name):
        await self._write("delete", lambda: self._delete(place.zone, name, force=True))

    def _delete(self, zone, name, force):
        if (tpu := self.tpus.get((zone, name))) is None:
            return
        self.referee.deleting(tpu)
        if tpu.request in UNDELETABLE or (tpu.request == "ACTIVE" and not force):
            raise _error(code.FAILED_PRECONDITION, f"not supported when state is {tpu.request}")
        if not tpu.queued and tpu.node == "DELETING":
            return
        tpu.power_off()
        falls_back = tpu.queued and self.traps.pop("deleting", None)
        end = (DELETING_SECONDS, "SUSPENDED" if falls_back else None, None)
        tpu.follow([(0, "DELETING", tpu.node and "DELETING"), end])

    async def identify(self, place, name, workers):
        self._admit("reads")
        tpu = self.tpus.get((place.zone, name))
        if not (tpu and tpu.machines):
            return list(workers)
        return [
            w.model_copy(update={"hostname": "vm", "host_keys": (tpu.machines[w.index].host_key,)})
            for w in workers
        ]

    async def edit_ssh_keys(self, place, name, edit):
        def effect():
            if tpu := self.tpus.get((place.zone, name)):
                keys = edit(tpu.metadata.get("ssh-keys", ""))
                tpu.change(metadata={**tpu.metadata, "ssh-keys": keys})

        await self._write("update", effect)

    async def list(self, parent):
        self._admit("reads")
        pairs = [(tpu.request_message(), tpu.node_message()) for tpu in self.tpus.values()]
        if self.clock.now() < self.stale_until:
            pairs = [frozen[1:] for frozen in self.stale.values()]
        return Listing([n for _, n in pairs if n], [r for r, _ in pairs if r], [])

    async def get_queued_resource(self, parent, name):
        self._admit("reads")
        tpu = self.tpus.get((zone_of(parent), name))
        return tpu and tpu.request_message()

    async def get_node(self, parent, name):
        self._admit("reads")
        tpu = self.tpus.get((zone_of(parent), name))
        return tpu and tpu.node_message()

    async def delete_queued_resource(self, parent, name, *, force):
        await self._write("delete", lambda: self._delete(zone_of(parent), name, force))

    async def delete_node(self, parent, name):
        await self.delete_queued_resource(parent, name, force=False)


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
