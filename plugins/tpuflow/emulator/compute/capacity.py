"""Stockouts and quotas: why well-formed VMs are not made."""

from collections.abc import Iterator
from dataclasses import dataclass

from tpuflow.emulator.cloud import Cloud
from tpuflow.emulator.compute.errors import OperationError
from tpuflow.emulator.compute.machines import TpuMachine
from tpuflow.emulator.location import Location

STOCKOUT = "ZONE_RESOURCE_POOL_EXHAUSTED"
QUOTA_EXCEEDED = "QUOTA_EXCEEDED"


@dataclass(frozen=True)
class Demand:
    """What one VM takes."""

    location: Location
    machine: TpuMachine | None
    provisioning_model: str
    addresses: int

    @property
    def quota(self) -> tuple[str, str, str, str]:
        """The TPU quota that it counts against: metric, family, project and region."""
        prefix = "PREEMPTIBLE_" if self.provisioning_model in ("SPOT", "FLEX_START") else ""
        family = self.machine.quota_family if self.machine else ""
        metric = "TPU_V5P" if family == "CT5P" else "TPUS_PER_TPU_FAMILY"
        return prefix + metric, family, self.location.project, self.location.region


class Capacity:
    def __init__(self, cloud: Cloud) -> None:
        self.allocated: dict[str, Demand] = {}  # By the VM's full name.
        self._cloud = cloud

    def release(self, name: str) -> None:
        if self.allocated.pop(name, None):
            self._cloud.faults.notify_waiters()  # Another request may wait for this quota.

    def errors(self, demand: Demand, count: int = 1) -> list[OperationError]:
        """Why `count` such VMs cannot be made now."""
        return [*self._stockout(demand), *self._over_quota(demand, count)]

    def _stockout(self, demand: Demand) -> Iterator[OperationError]:
        location = demand.location
        mode = self._cloud.faults.stockout("compute", location.zone).mode
        if mode == "reservation" and demand.provisioning_model == "RESERVATION_BOUND":
            yield OperationError(404, "RESOURCE_NOT_FOUND", "Specified reservation does not exist.")
        elif mode != "off":
            reason = (
                f"The zone 'projects/{location.project}/zones/{location.zone}' does not have "
                "enough resources available to fulfill the request.  Try a different zone, or try "
                "again later."
            )
            yield OperationError(503, STOCKOUT, reason)

    def _over_quota(self, demand: Demand, count: int) -> Iterator[OperationError]:
        quota = self._cloud.faults.quota(demand.location.zone)
        if demand.machine and quota.cores is not None:
            alike = [each for each in self.allocated.values() if each.quota == demand.quota]
            used = sum(each.machine.cores for each in alike if each.machine)
            if used + count * demand.machine.cores > quota.cores:
                yield _exceeded(demand.quota[0], quota.cores, demand.location)
        if demand.addresses and quota.addresses is not None:
            used = self._cloud.addresses_in_use(demand.location)
            if used + count * demand.addresses > quota.addresses:
                yield _exceeded("IN_USE_ADDRESSES", quota.addresses, demand.location)


def _exceeded(metric: str, limit: int, location: Location) -> OperationError:
    reason = f"Quota '{metric}' exceeded.  Limit: {limit}.0 in region {location.region}."
    return OperationError(403, QUOTA_EXCEEDED, reason)
