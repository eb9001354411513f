"""TPU machine types, the slices that they form, and the metadata that describes one to a VM."""

from dataclasses import dataclass
from math import prod

from tpuflow.emulator.compute.errors import invalid
from tpuflow.emulator.errors import ApiError, Code

_CUBES = "2x2x1 2x2x2 2x2x4 2x4x4 4x4x4 4x4x8 4x8x8 8x8x8 8x8x16 8x16x16"


@dataclass(frozen=True)
class TpuMachine:
    family: str
    quota_family: str
    cores: int  # What the number in an accelerator's name counts.
    devices: int  # What JAX counts.
    topologies: str  # The first is that of one VM.

    @property
    def own_topology(self) -> str:
        return self.topologies.split()[0]

    def vms_in(self, topology: str) -> int:
        return prod(_bounds(topology)) // prod(_bounds(self.own_topology))

    def metadata(self, topology: str, names: list[str], rank: int, zone: str) -> dict[str, str]:
        """What Compute adds to a VM's metadata. `names` are the slice's VMs, by rank."""
        accelerator = f"{self.family}-{self.cores * len(names)}"
        chips = _bounds(self.own_topology)
        hosts = [whole // part for whole, part in zip(_bounds(topology), chips, strict=True)]
        tpu_env = {
            "ALT": "false",
            "CHIPS_PER_HOST_BOUNDS": ",".join(map(str, chips)),
            "HOST_BOUNDS": ",".join(map(str, hosts)),
            "NODE_ID": names[rank],
            "TOPOLOGY": topology,
            "TPU_ACCELERATOR_TYPE": accelerator,
            "TPU_WORKER_ID": rank,
            "WRAP": "false,false,false",
            "ZONE": zone,
        }
        return {
            "accelerator-type": accelerator,
            "agent-worker-number": str(rank),
            "tpu-env": "".join(f"{key}: '{value}'\n" for key, value in tpu_env.items()),
            "worker-network-endpoints": ",".join(names),
        }


TPU_MACHINES = {
    "ct5p-hightpu-4t": TpuMachine("v5p", "CT5P", 8, 4, _CUBES),
    "ct6e-standard-1t": TpuMachine("v6e", "CT6E", 1, 1, "1x1"),
    "ct6e-standard-4t": TpuMachine("v6e", "CT6E", 4, 4, "2x2 2x4 4x4 4x8 8x8 8x16 16x16"),
    "ct6e-standard-8t": TpuMachine("v6e", "CT6E", 8, 8, "2x4"),
    "tpu7x-standard-1t": TpuMachine("tpu7x", "tpu7x", 2, 2, "1x1x1"),
    "tpu7x-standard-4t": TpuMachine("tpu7x", "tpu7x", 8, 8, _CUBES),
}


def tpu_machine(machine_type: str) -> TpuMachine | None:
    """None for a machine type without TPUs."""
    if machine_type.startswith("ct5l"):
        reason = f"This user agent is not allowed to use the machine type [{machine_type}]."
        raise ApiError(Code.INVALID_ARGUMENT, reason)
    if machine_type.startswith(("ct", "tpu")) and machine_type not in TPU_MACHINES:
        raise invalid("machineType", f"Machine type with name '{machine_type}' does not exist.")
    return TPU_MACHINES.get(machine_type)


def _bounds(topology: str) -> list[int]:
    return [*map(int, topology.split("x")), 1][:3]
