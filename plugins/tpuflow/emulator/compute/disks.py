"""A VM's disks, as resources. They hold no data: a worker's files go with its VM."""

from tpuflow.emulator.compute.bodies import AttachedDisk, NewInstance
from tpuflow.emulator.compute.store import ComputeStore, Resource, full_name
from tpuflow.emulator.location import Location
from tpuflow.emulator.options import Json

BOOT_GB = 10
DATA_GB = 500


class Disks:
    def __init__(self, store: ComputeStore, location: Location, vm: NewInstance) -> None:
        self._store = store
        self._location = location
        self._zone = f"projects/{location.project}/zones/{location.zone}"
        is_tpu7x = vm.machine_name.startswith("tpu7x")
        self._default_type = "hyperdisk-balanced" if is_tpu7x else "pd-balanced"
        self.attached = {self._name(vm, n, disk): disk for n, disk in enumerate(vm.disks)}

    def check(self) -> None:
        for name, disk in self.attached.items():
            if disk.source:
                self._store.find(Resource, name)
            else:
                self._store.check_free(name)

    def create(self) -> None:
        for name, disk in self.attached.items():
            if not disk.source and name not in self._store.resources:
                self._store.add(Resource(self._store, name, self._fields(name, disk)))

    def delete(self, never_used: bool) -> None:
        """Those without `autoDelete` stay behind, unless the VM failed to be made."""
        for name, disk in self.attached.items():
            if disk.auto_delete or (never_used and not disk.source):
                self._store.resources.pop(name, None)

    def render(self) -> list[Json]:
        return [
            {
                "index": index,
                "type": "PERSISTENT",
                "deviceName": f"persistent-disk-{index}",
                "source": self._store.url + name,
                "boot": disk.boot,
                "mode": disk.mode,
                "autoDelete": disk.auto_delete,
                **({} if disk.source else {"diskSizeGb": _size(disk)}),
            }
            for index, (name, disk) in enumerate(self.attached.items())
        ]

    def _name(self, vm: NewInstance, index: int, disk: AttachedDisk) -> str:
        if "/" in disk.source:
            return full_name(disk.source, self._location.project)
        default = f"{vm.name}-{index}" if index else vm.name
        return f"{self._zone}/disks/{disk.source or disk.initialize_params.disk_name or default}"

    def _fields(self, name: str, disk: AttachedDisk) -> Json:
        params = disk.initialize_params
        kind = params.disk_type.rpartition("/")[2] or self._default_type
        optional = {"labels": params.labels, "sourceImage": params.source_image}
        return {
            "name": name.rpartition("/")[2],
            "status": "READY",
            "sizeGb": _size(disk),
            "type": f"{self._store.url}{self._zone}/diskTypes/{kind}",
            **{key: value for key, value in optional.items() if value},
        }


def _size(disk: AttachedDisk) -> str:
    return str(disk.initialize_params.disk_size_gb or (BOOT_GB if disk.boot else DATA_GB))
