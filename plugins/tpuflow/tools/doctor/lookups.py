"""What the doctor asks the cloud beyond what a lease does: while the TPU runs, and once it is gone.

No answer and no error here changes what becomes of the TPU.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from tpuflow.backends.compute.parts import part_path
from tpuflow.cloud.compute import Compute
from tpuflow.cloud.faults import CloudError
from tpuflow.core import journal as j
from tpuflow.core.clusters import at
from tpuflow.core.names import LeaseLabels
from tpuflow.core.observation import Worker
from tpuflow.engine.services import Services
from tpuflow.tools.doctor.evidence import Evidence, Lookup
from tpuflow.tools.tpus.projects import listed_clusters

SECONDS_PER_LOOKUP = 60
#: Listings and disks may lag behind the TPU, so they get a few polls.
TRIES = 6


class Lookups:
    def __init__(self, services: Services, evidence: Evidence) -> None:
        self._services, self._evidence = services, evidence
        self._place, self._name = evidence.place, evidence.name
        self._backend = services.cloud.backend(evidence.place)
        self._disks: list[str] = []

    async def while_it_runs(self) -> None:
        if not (connected := self._evidence.last(j.Connected)):
            return
        await self._ask("listing", self._find_in_listing())
        if self._place.has_pods:
            await self._ask("node-names", self._compare_node_name(str(connected.workers[0].node)))
        if self._place.backend == "compute":
            with suppress(CloudError):
                self._disks = await self._existing([self._disk_of(w) for w in connected.workers])

    async def once_it_is_gone(self) -> None:
        evidence = self._evidence
        with suppress(CloudError, TimeoutError):
            async with asyncio.timeout(SECONDS_PER_LOOKUP):
                await self._read_operations()
        if evidence.deletes and not evidence.leak:
            await self._ask("delete-again", self._delete_again())
            if self._place.backend == "compute":
                await self._ask("boot-disks", self._look_for_disks())

    async def _ask(self, name: str, question: Awaitable[Lookup]) -> None:
        try:
            async with asyncio.timeout(SECONDS_PER_LOOKUP):
                answer = await question
        except (CloudError, TimeoutError) as error:
            answer = Lookup(None, f"the cloud could not be asked: {str(error) or 'no answer'}")
        self._evidence.lookups[name] = answer

    async def _pause(self) -> None:
        await self._services.sleep(self._services.settings.poll_interval)

    async def _find_in_listing(self) -> Lookup:
        """It lists all zones at once, as the sweeper does."""
        cluster = self._place.cluster
        if cluster and cluster not in listed_clusters(self._services.settings):
            return Lookup(None, "the setting `clusters` does not name this namespace")
        for _ in range(TRIES):
            inventory = await self._backend.list(self._place.project)
            if found := next((tpu for tpu in inventory.tpus if tpu.name == self._name), None):
                lease = LeaseLabels.read(found.status.labels)
                if lease and lease.expires_at:
                    return Lookup(True, "the project's listing shows it, with its owner and expiry")
                return Lookup(False, "the project's listing shows it without tpuflow's labels")
            inventory.check()
            await self._pause()
        return Lookup(False, f"it was in none of {TRIES} listings of the project")

    async def _compare_node_name(self, node: str) -> Lookup:
        assert self._place.cluster
        server = self._services.cloud.gke.server(self._place.cluster)
        try:
            found = await server.call("GET", f"/api/v1/nodes/{node}")
        except CloudError as error:
            if error.fault.kind.is_transient:
                raise
            return Lookup(None, "this account cannot read the node, which tests do not need")
        if at(found, "metadata", "labels", "kubernetes.io/hostname") == node:
            return Lookup(True, "the label kubernetes.io/hostname is the node's name")
        return Lookup(False, "the label kubernetes.io/hostname is not the node's name")

    async def _read_operations(self) -> None:
        for call in self._evidence.deletes:
            faults = [await reply.finish() for reply in call.replies if reply.finish]
            call.operation_errors = [fault for fault in faults if fault]

    async def _delete_again(self) -> Lookup:
        """This is safe, as the name is this run's alone and its TPU is confirmed gone."""
        status = self._evidence.deletes[0].status
        try:
            replies = await self._backend.remove(self._place, self._name, status)
        except CloudError as error:
            if error.fault.kind.is_transient:
                raise
            return Lookup(False, f"it was refused: {error}")
        if any(reply.found for reply in replies):
            return Lookup(False, "it was accepted, as if the TPU were still there")
        return Lookup(True, 'a second delete call was answered with "not found"')

    async def _look_for_disks(self) -> Lookup:
        if not self._disks:
            return Lookup(None, "no boot disk was seen while the TPU ran")
        for _ in range(TRIES):
            if not (left := await self._existing(self._disks)):
                return Lookup(True, "every boot disk went with its VM")
            await self._pause()
        names = ", ".join(path.rpartition("/")[2] for path in left)
        return Lookup(False, f"these disks are still there: {names}")

    def _disk_of(self, worker: Worker) -> str:
        """A boot disk has its VM's name."""
        vm = part_path("vm", self._place.project, self._place.zone, str(worker.hostname))
        return vm.replace("/instances/", "/disks/")

    async def _existing(self, paths: list[str]) -> list[str]:
        async with Compute(self._services.settings, self._services.cloud.credentials) as compute:
            return [path for path in paths if await compute.get(path)]
