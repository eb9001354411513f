"""A Compute Engine VM, behind the same few calls as a TPU."""

from collections.abc import Callable, Mapping, Sequence

from tpuflow.backends.tpu_api.statuses import ABSENT
from tpuflow.cloud.compute import Compute, fault_of, path_of
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.rest import Json
from tpuflow.core.observation import Phase, TpuStatus, Worker
from tpuflow.core.zones import region_of
from tpuflow.tools.fleet.spec import Vm

_PHASES = {
    "PROVISIONING": Phase.PROVISIONING,
    "STAGING": Phase.PROVISIONING,
    "RUNNING": Phase.READY,
    "STOPPING": Phase.CLOSING,
    "SUSPENDING": Phase.CLOSING,
}
_AT_REST = ("TERMINATED", "STOPPED", "SUSPENDED")
_SCOPE_ALIASES = {
    "compute-ro": "compute.readonly",
    "compute-rw": "compute",
    "logging-write": "logging.write",
    "monitoring-write": "monitoring.write",
    "storage-full": "devstorage.full_control",
    "storage-ro": "devstorage.read_only",
    "storage-rw": "devstorage.read_write",
}
_SPOT = {
    "provisioningModel": "SPOT",
    "instanceTerminationAction": "DELETE",
    "onHostMaintenance": "TERMINATE",
    "automaticRestart": False,
}


class VmMachine:
    def __init__(self, compute: Compute, project: str, zone: str, name: str, vm: Vm) -> None:
        self._compute, self._zone, self._name, self._vm = compute, zone, name, vm
        self._collection = instances(project, zone)
        self._path = f"{self._collection}/{name}"
        self._deleting: str | None = None

    async def observe(self, operation: str | None = None) -> TpuStatus:
        try:
            # The operation is read first: once it is done, an absence is final.
            pending = operation or self._deleting
            progress = await self._compute.get(pending) if pending else None
            instance = await self._compute.get(self._path)
        except CloudError as error:
            return TpuStatus(Phase.UNKNOWN, f"unknown ({error})", fault=error.fault)
        under_way = progress is not None and progress["status"] != "DONE"
        if instance:
            seen = status_of(instance)
            if under_way and not operation:
                return TpuStatus(Phase.DELETING, "DELETING", seen.labels)
            return seen
        if operation and under_way:
            return TpuStatus(Phase.UNKNOWN, "being created")
        return TpuStatus(Phase.ABSENT, ABSENT.detail, fault=fault_of(progress or {}))

    async def request(self, labels: Mapping[str, str], ssh_keys: Callable[[str], str]) -> str:
        vm = self._vm
        metadata = {"enable-guest-attributes": "TRUE", **vm.metadata}  # For its host keys.
        metadata["ssh-keys"] = ssh_keys(metadata.get("ssh-keys", ""))
        body = {
            "name": self._name,
            "machineType": f"zones/{self._zone}/machineTypes/{vm.machine_type}",
            "disks": [self._boot_disk()],
            "networkInterfaces": [self._interface()],
            "serviceAccounts": [{"email": vm.service_account, "scopes": [*map(_scope, vm.scopes)]}],
            "scheduling": _SPOT if vm.tier == "spot" else {},
            "tags": {"items": vm.tags},
            "labels": {**vm.labels, **labels},
            "metadata": {"items": _items(metadata)},
        }
        return path_of(await self._compute.call("POST", self._collection, body))

    async def release(self) -> None:
        operation = await self._compute.delete(self._path)
        self._deleting = path_of(operation) if operation else None

    async def identify(self, workers: Sequence[Worker]) -> list[Worker]:
        try:
            found = await self._compute.get(
                f"{self._path}/getGuestAttributes", queryPath="hostkeys/"
            )
        except CloudError as error:
            if error.fault.kind.is_transient:
                raise
            found = None  # Guest attributes are turned off.
        items = (found or {}).get("queryValue", {}).get("items", [])
        keys = tuple(f"{item['key']} {item['value']}" for item in items)
        return [worker.model_copy(update={"host_keys": keys}) for worker in workers]

    async def edit_ssh_keys(self, edit: Callable[[str], str]) -> None:
        instance = await self._compute.call("GET", self._path)
        metadata = _metadata(instance)
        metadata["ssh-keys"] = edit(metadata.get("ssh-keys", ""))
        body = {"fingerprint": instance["metadata"]["fingerprint"], "items": _items(metadata)}
        await self._compute.finish(
            await self._compute.call("POST", f"{self._path}/setMetadata", body)
        )

    def _boot_disk(self) -> Json:
        vm = self._vm
        project, _, family = vm.image.partition("/")
        image = vm.image if "/" in family else f"projects/{project}/global/images/family/{family}"
        contents = {"sourceImage": image, "diskSizeGb": str(vm.disk_gb)}
        if vm.disk_type:
            contents["diskType"] = f"zones/{self._zone}/diskTypes/{vm.disk_type}"
        return {"boot": True, "autoDelete": True, "initializeParams": contents}

    def _interface(self) -> Json:
        vm = self._vm
        interface: Json = {}
        if vm.network or not vm.subnetwork:
            interface["network"] = network_path(vm.network or "default")
        if vm.subnetwork:
            folder = "" if "/" in vm.subnetwork else f"regions/{region_of(self._zone)}/subnetworks/"
            interface["subnetwork"] = folder + vm.subnetwork
        if vm.external_ips:
            interface["accessConfigs"] = [{"name": "external-nat", "type": "ONE_TO_ONE_NAT"}]
        return interface


def instances(project: str, zone: str) -> str:
    return f"projects/{project}/zones/{zone}/instances"


def network_path(network: str) -> str:
    return network if "/" in network else f"global/networks/{network}"


def status_of(instance: Json) -> TpuStatus:
    """Our spot VMs vanish when preempted, so one at rest was stopped by somebody."""
    status, labels = instance["status"], instance.get("labels", {})
    if status in _AT_REST:
        return TpuStatus(Phase.LOST, "STOPPED", labels)
    interface = instance["networkInterfaces"][0]
    worker = Worker(
        index=0,
        internal_ip=interface.get("networkIP", ""),
        external_ip=next((each.get("natIP") for each in interface.get("accessConfigs", [])), None),
        hostname=instance["name"],
    )
    phase = _PHASES.get(status, Phase.UNSETTLED)
    return TpuStatus(
        phase, status, labels, uid=instance["id"], workers=(worker,), metadata=_metadata(instance)
    )


def _metadata(instance: Json) -> dict[str, str]:
    items = instance.get("metadata", {}).get("items", [])
    return {item["key"]: item.get("value", "") for item in items}


def _items(metadata: Mapping[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in metadata.items()]


def _scope(scope: str) -> str:
    if "/" in scope:
        return scope
    return f"https://www.googleapis.com/auth/{_SCOPE_ALIASES.get(scope, scope)}"
