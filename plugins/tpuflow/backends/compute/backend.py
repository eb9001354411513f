"""TPUs on Compute Engine, as one VM or as a slice of them, and VMs without a TPU."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from google.auth.credentials import Credentials
from google.rpc import code_pb2 as code

from tpuflow.backends.compute import access, reading, requests
from tpuflow.backends.compute.adoption import found_tpu
from tpuflow.backends.compute.parts import Parts, group_of, part_path, read_description
from tpuflow.backends.compute.requirements import requirements
from tpuflow.backends.compute.statuses import chips_of, status_of
from tpuflow.backends.deletes import DeleteReply
from tpuflow.backends.inventory import FoundTpu, Inventory
from tpuflow.cloud.compute import Compute, fault_of, path_of
from tpuflow.cloud.faults import CloudError, classify
from tpuflow.cloud.rest import Json
from tpuflow.cloud.sharing import SharedCalls
from tpuflow.core.accelerators import GENERATIONS, Accelerator
from tpuflow.core.names import EXPIRES_LABEL, is_resource_name
from tpuflow.core.observation import ABSENT, Phase, TpuStatus, Worker
from tpuflow.core.outcomes import Fault, FaultKind
from tpuflow.core.tpu import Place
from tpuflow.settings import Settings


class ComputeBackend:
    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        self.api = Compute(settings, credentials)
        self.requirements = requirements(settings)
        self._ssh_user = settings.ssh_user
        self._listings = SharedCalls[reading.Listing](settings.poll_interval / 2)

    async def close(self) -> None:
        await self.api.close()

    async def ensure(
        self,
        place: Place,
        name: str,
        labels: Mapping[str, str],
        metadata: Mapping[str, str],
        wait: float | None,
    ) -> str | None:
        if not requests.is_slice(place):
            body = requests.instance(place, name, labels, metadata, wait)
            return path_of(await self._insert("vm", place, name, body))
        bodies = requests.slice_parts(place, name, labels, metadata)
        made = {}
        with _unless_denied():  # The insert then tells whether it is the request that is refused.
            made = dict((await self._read(place.project, place.zone, name)).present())
        # A template cannot be edited, so an earlier request's must not serve this one.
        ours = _request_of(bodies["group"])
        if "group" in made or any(_request_of(part) != ours for part in made.values()):
            raise CloudError(classify(code.ALREADY_EXISTS, f"{name} exists already."))
        kind = next(kind for kind in bodies if kind not in made)
        if kind == "group":
            return path_of(await self._insert(kind, place, name, bodies[kind]))
        await self._make_part(kind, place, name, bodies[kind])
        return None

    async def _make_part(self, kind: str, place: Place, name: str, body: Json) -> None:
        try:
            operation = await self._insert(kind, place, name, body)
        except CloudError as error:
            if error.fault.kind is FaultKind.EXISTS:
                with _unless_denied():
                    await self._refuse_a_strangers(_path(kind, place, name))
            raise
        try:
            operation = await self.api.wait(operation)
        except CloudError as error:  # Not a refusal: the part may well have been made.
            raise CloudError(Fault(kind=FaultKind.TRANSIENT, message=str(error))) from error
        if fault := fault_of(operation):
            raise CloudError(fault)

    async def _refuse_a_strangers(self, path: str) -> None:
        """It will never be cleared away, so asking again is of no use."""
        if (part := await self.api.get(path)) and not read_description(part):
            message = (
                f"The slice needs the name {path}, "
                "but a resource that it does not own has that name."
            )
            raise CloudError(Fault(kind=FaultKind.WRONG_PLACE, message=message))

    async def _insert(self, kind: str, place: Place, name: str, body: Json) -> Json:
        collection = _path(kind, place, name).rpartition("/")[0]
        return await self.api.call("POST", collection, body)

    async def observe(self, place: Place, name: str, operation: str | None = None) -> TpuStatus:
        # The operation is read first: once it is done, an absence is final.
        progress = await self.api.get(operation) if operation else None
        parts = await self._read(place.project, place.zone, name)
        if place.borrowed and not _is_whole_tpu(parts):
            return ABSENT
        status = await self._explain_stop(parts, status_of(parts))
        if progress is None or status.phase not in (Phase.ABSENT, Phase.PARTIAL):
            return status
        if progress["status"] != "DONE":
            return TpuStatus(Phase.UNKNOWN, "being created")
        return replace(status, fault=fault_of(progress, chips_of(place.tpu.accelerator)))

    async def _read(self, project: str, zone: str, name: str) -> Parts:
        """Either shape is looked for, as the type may have been edited since it was made."""
        if not is_resource_name(name):  # The TPU API takes more, and Compute would answer 400.
            return Parts()
        parts = await reading.read_vm(self.api, project, zone, name)
        return parts if parts.vm else await reading.read_slice(self.api, project, zone, name)

    async def _explain_stop(self, parts: Parts, status: TpuStatus) -> TpuStatus:
        """A spot VM that somebody else made may stop when it is preempted."""
        vm = parts.vm or {}
        is_spot = vm.get("scheduling", {}).get("provisioningModel") == "SPOT"
        if is_spot and status.detail == "STOPPED" and await reading.was_preempted(self.api, vm):
            return replace(status, detail="PREEMPTED", is_stopped=False)
        return status

    async def get_cached(self, place: Place, name: str) -> TpuStatus | None:
        where = place.project, place.zone
        listing = await self._listings.get(where, lambda: self._list(*where))
        parts = None if listing.denials else listing.tpus.get((place.zone, name))
        status = status_of(parts) if parts else None
        # Why a VM is stopped takes a read of its own.
        return None if status and status.detail == "STOPPED" else status

    async def _list(self, project: str, zone: str | None) -> reading.Listing:
        return await reading.list_tpus(self.api, project, zone)

    async def list(self, project: str, zone: str | None = None) -> Inventory:
        listing = await self._list(project, zone)
        tpus = [
            found_tpu(project, *key, parts, self._ssh_user) for key, parts in listing.tpus.items()
        ]
        return Inventory(tpus, sorted(listing.unreachable), listing.denials[:1])

    async def describe(self, project: str, zone: str, name: str) -> FoundTpu | None:
        parts = await self._read(project, zone, name)
        if parts.vm and (group := group_of(parts.vm)):
            name, parts = group, await reading.read_slice(self.api, project, zone, group)
        await reading.add_shared_parts(self.api, parts)
        if not _is_whole_tpu(parts):
            return None
        if parts.vm:
            await self._add_boot_image(parts.vm)
        found = found_tpu(project, zone, name, parts, self._ssh_user)
        return replace(found, status=await self._explain_stop(parts, found.status))

    async def _add_boot_image(self, vm: Json) -> None:
        """Only its disk remembers it."""
        for attached in vm.get("disks", []):
            if attached.get("boot") and "source" in attached:
                disk = await self.api.get(path_of(attached, "source")) or {}
                attached["sourceImage"] = disk.get("sourceImage")

    async def remove(self, place: Place, name: str, status: TpuStatus) -> Sequence[DeleteReply]:
        """A template and a policy cannot be deleted while a group uses them."""
        kinds = [mark.partition("/")[0] for mark in status.marks]
        if kinds and kinds[0] in ("vm", "group"):
            return [self._reply(kinds[0], await self.api.delete(_path(kinds[0], place, name)))]
        replies = []
        # The template goes last: from it alone, the slice can be described and made again.
        for kind in reversed(kinds):
            operation = await self.api.delete(_path(kind, place, name))
            await self.api.finish(operation)
            replies.append(self._reply(kind, operation))
        return replies

    def _reply(self, part: str, operation: Json | None) -> DeleteReply:
        if operation is None:
            return DeleteReply(part, found=False)

        async def finish() -> Fault | None:
            return fault_of(await self.api.wait(operation))

        return DeleteReply(part, found=True, finish=finish)

    def channel(self, place: Place) -> None:
        return None

    async def identify(
        self, place: Place, name: str, workers: Sequence[Worker]
    ) -> Sequence[Worker]:
        async def identified(worker: Worker) -> Worker:
            keys = await access.host_keys(self.api, _path("vm", place, str(worker.hostname)))
            return worker.model_copy(update={"host_keys": keys})

        return await asyncio.gather(*map(identified, workers))

    async def edit_ssh_keys(self, place: Place, name: str, edit: Callable[[str], str]) -> None:
        parts = await self._read(place.project, place.zone, name)
        await access.edit_ssh_keys(self.api, parts.instances, edit)

    async def set_running(self, place: Place, name: str, running: bool, wait: bool) -> None:
        verb = "start" if running else "stop"
        operation = await self.api.call("POST", f"{_path('vm', place, name)}/{verb}")
        if wait:
            await self.api.finish(operation)

    async def offers(self, project: str, zone: str) -> tuple[Sequence[str], Sequence[str]]:
        path = f"projects/{project}/zones/{zone}/machineTypes"
        listed = {each["name"] async for each in self.api.list(path, filter="name eq .*-[0-9]+t")}
        types = (Accelerator(each, size) for each in GENERATIONS.values() for size in each.sizes)
        on_compute = (each for each in types if each.is_on_compute)
        return [each.name for each in on_compute if requests.machine_type_of(each) in listed], []

    @staticmethod
    def console_pages(place: Place, name: str) -> dict[str, str]:
        if requests.is_slice(place):
            return {"tpu": f"compute/instanceGroups/details/{place.zone}/{name}"}
        return {"tpu": f"compute/instancesDetail/zones/{place.zone}/instances/{name}"}


class VmBackend(ComputeBackend):
    """VMs of any machine type, for fleets."""

    async def _read(self, project: str, zone: str, name: str) -> Parts:
        return await reading.read_vm(self.api, project, zone, name)

    async def _list(self, project: str, zone: str | None) -> reading.Listing:
        listing = await reading.list_vms(self.api, project, zone)
        listing.tpus = {key: it for key, it in listing.tpus.items() if it.vm and not it.is_tpu}
        return listing


@contextmanager
def _unless_denied() -> Iterator[None]:
    try:
        yield
    except CloudError as error:
        if error.fault.kind is not FaultKind.DENIED:
            raise


def _path(kind: str, place: Place, name: str) -> str:
    return part_path(kind, place.project, place.zone, name)


def _request_of(part: Json) -> Json:
    """The same command, given twice, differs only in the expiry. Either may finish the slice."""
    about = read_description(part)
    labels = {k: v for k, v in about.get("labels", {}).items() if k != EXPIRES_LABEL}
    return {**about, "labels": labels}


def _is_whole_tpu(parts: Parts) -> bool:
    """Neither a VM without a TPU, nor one VM out of a slice."""
    return bool(parts.marks and parts.is_tpu and not (parts.vm and group_of(parts.vm)))
