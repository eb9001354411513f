"""Stockouts and quotas: why a well-formed request gets no TPU."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

from tpuflow.emulator.cloud import Cloud
from tpuflow.emulator.errors import ApiError, Code, no_capacity, out_of_addresses, over_quota
from tpuflow.emulator.location import Location
from tpuflow.emulator.tpu.accelerators import Accelerator
from tpuflow.emulator.tpu.store import TpuStore


class Slice(Protocol):
    """A node, as quotas see it."""

    name: str
    location: Location
    accelerator: Accelerator

    @property
    def uses_preemptible_quota(self) -> bool: ...
    @property
    def external_addresses(self) -> int: ...


def check_call(
    store: TpuStore[Any, Any], location: Location, wanted: Sequence[Slice], *, is_queued: bool
) -> None:
    """The quotas that refuse the create call itself."""
    cloud = store.cloud
    quota = cloud.faults.quota(location.zone)
    if is_queued and quota.queued_resources is not None:
        count = sum(each.location == location for each in store.queued.values())
        if count >= quota.queued_resources:
            raise over_quota(
                "QueuedResourcePerProjectPerZone", quota.queued_resources, location.zone
            )
    if not quota.late:
        # A queued resource uses quota in every state, until it is deleted.
        queued = [node for each in store.queued.values() for node in each.slices]
        _check_cores(cloud, location, wanted, {*store.nodes.values(), *queued})


async def wait_for(cloud: Cloud, location: Location) -> None:
    await cloud.faults.until(lambda: cloud.faults.stockout("tpu", location.zone).mode != "wait")


def check(store: TpuStore[Any, Any], location: Location, wanted: Sequence[Slice]) -> None:
    """What fails a request when its turn comes."""
    cloud = store.cloud
    mode = cloud.faults.stockout("tpu", location.zone).mode
    if mode == "fail":
        raise no_capacity(location.zone)
    if mode == "reservation":
        raise ApiError(Code.NOT_FOUND, "Reservation not found")
    quota = cloud.faults.quota(location.zone)
    if quota.late:
        _check_cores(cloud, location, wanted, set(store.nodes.values()))
    if quota.addresses is not None and wanted[0].external_addresses:
        needed = sum(node.external_addresses for node in wanted if node.name not in store.nodes)
        if cloud.addresses_in_use(location) + needed > quota.addresses:
            raise out_of_addresses()


async def check_slowly(cloud: Cloud, location: Location) -> None:
    """The stockout that shows only after a time spent provisioning."""
    stockout = cloud.faults.stockout("tpu", location.zone)
    if stockout.mode == "slow":
        await asyncio.sleep(stockout.seconds)
        raise no_capacity(location.zone)


def _check_cores(
    cloud: Cloud, location: Location, wanted: Sequence[Slice], others: set[Slice]
) -> None:
    limit = cloud.faults.quota(location.zone).cores
    if limit is None:
        return
    name = _quota_name(wanted[0])
    counted = (n for n in {*others, *wanted} if n.location == location and _quota_name(n) == name)
    if sum(node.accelerator.cores for node in counted) > limit:
        raise over_quota(name, limit, location.zone)


def _quota_name(node: Slice) -> str:
    family = node.accelerator.family.upper().replace("V5LITEPOD", "V5sLitepod")
    tier = "Preemptible" if node.uses_preemptible_quota else ""
    return f"TPU{family}{tier}PerProjectPerZoneForTPUAPI"
