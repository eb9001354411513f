"""VMs and slices of them, reduced to what the decision needs."""

import math
from dataclasses import replace

from tpuflow.backends.compute.parts import TIME_LIMITS, Parts, metadata_of
from tpuflow.cloud.compute import fault_of
from tpuflow.cloud.rest import Json
from tpuflow.core.accelerators import GENERATIONS, Accelerator, find_accelerator
from tpuflow.core.observation import ABSENT, Phase, TpuStatus, Worker
from tpuflow.core.outcomes import Fault, FaultKind

# States that are not listed, new ones included, are never taken for a loss.
_VM_PHASES = {
    "PENDING": Phase.QUEUED,
    "PROVISIONING": Phase.PROVISIONING,
    "STAGING": Phase.PROVISIONING,
    "RUNNING": Phase.READY,
    **dict.fromkeys(("STOPPING", "SUSPENDING", "DEPROVISIONING"), Phase.CLOSING),
    **dict.fromkeys(("TERMINATED", "STOPPED", "SUSPENDED"), Phase.LOST),
}
#: A group tries again for ever, even after these.
_HOPELESS = {
    FaultKind.QUOTA_TOO_SMALL,
    FaultKind.DENIED,
    FaultKind.INVALID,
    FaultKind.NOT_FOUND,
    FaultKind.WRONG_PLACE,
}


def status_of(parts: Parts) -> TpuStatus:
    if not parts.marks:
        return ABSENT
    if parts.vm:
        status = _of_vm(parts.vm, parts.is_tpu)
    elif parts.group:
        status = _of_slice(parts, parts.group)
    else:
        status = TpuStatus(Phase.PARTIAL, "NO_INSTANCE_GROUP")
    status = replace(status, labels=parts.labels, marks=parts.marks, backend="compute")
    if not parts.instances or status.phase not in (Phase.READY, Phase.UNSETTLED):
        return status
    return replace(
        status,
        uid=parts.marks[0],
        accelerator=accelerator_of(parts),
        workers=tuple(_worker(*ranked) for ranked in enumerate(parts.instances)),
        maintenance=max(vm.get("lastStartTimestamp", "") for vm in parts.instances),
        metadata=metadata_of(parts.instances[0]),
        other_metadata=tuple(map(metadata_of, parts.instances[1:])),
    )


def _of_vm(vm: Json, is_tpu: bool = True) -> TpuStatus:
    state, phase = str(vm["status"]), _VM_PHASES.get(vm["status"], Phase.UNSETTLED)
    if phase is Phase.READY and _is_under_maintenance(vm):
        return TpuStatus(Phase.UNSETTLED, "UNHEALTHY_MAINTENANCE")
    words = {Phase.READY: "READY" if is_tpu else state, Phase.LOST: "STOPPED"}
    # A stop, a delete and a preemption all begin with STOPPING. Only the end tells them apart.
    is_stopped = phase in (Phase.CLOSING, Phase.LOST)
    detail = words.get(phase, state)
    return TpuStatus(phase, detail, is_stopped=is_stopped, deletable=phase is not Phase.CLOSING)


def _of_slice(parts: Parts, group: Json) -> TpuStatus:
    state, members = _topology(group).get("state", ""), [_of_vm(vm) for vm in parts.members]
    progress = group.get("status", {}).get("bulkInstanceOperation", {})
    if state == "FAILED":
        was_taken = not members or any(member.is_stopped for member in members)
        return TpuStatus(Phase.LOST, "PREEMPTED" if was_taken else "FAILED")
    if progress.get("inProgress"):  # Meanwhile VMs may come and go, until there is room for all.
        return _while_filling(progress, members, chips_of(accelerator_of(parts)))
    if state == "DEACTIVATING" or group.get("currentActions", {}).get("deleting"):
        return TpuStatus(Phase.DELETING, "DELETING")
    if not group.get("targetSize"):
        # Without a time limit, it was a person who resized it.
        is_stopped = not _has_time_limit(parts.properties)
        return TpuStatus(Phase.LOST, "STOPPED" if is_stopped else "EMPTY", is_stopped=is_stopped)
    if members and all(member.phase is Phase.LOST for member in members):
        is_stopped = parts.properties.get("scheduling", {}).get("provisioningModel") != "SPOT"
        return TpuStatus(
            Phase.LOST, "STOPPED" if is_stopped else "PREEMPTED", is_stopped=is_stopped
        )
    if len(members) < group["targetSize"] or state in ("INCOMPLETE", "ACTIVATING"):
        return TpuStatus(Phase.PROVISIONING, "PROVISIONING")
    if odd := next((member for member in members if member.phase is not Phase.READY), None):
        is_new = odd.phase in (Phase.QUEUED, Phase.PROVISIONING)
        return TpuStatus(Phase.PROVISIONING if is_new else Phase.UNSETTLED, odd.detail)
    if state in ("ACTIVE", "ACTIVE_DEGRADED") or len(members) == 1:
        return TpuStatus(Phase.READY, "READY")
    return TpuStatus(Phase.UNSETTLED, state) if state else TpuStatus(Phase.PROVISIONING, "STAGING")


def _while_filling(progress: Json, members: list[TpuStatus], chips: int) -> TpuStatus:
    if any(member.phase is not Phase.QUEUED for member in members):
        return TpuStatus(Phase.PROVISIONING, "PROVISIONING")
    fault = _reason_to_wait(progress.get("lastProgressCheck", {}), chips)
    if fault and fault.kind in _HOPELESS:
        return TpuStatus(Phase.FAILED, "FAILED", fault=fault)
    return TpuStatus(Phase.QUEUED, "WAITING_FOR_RESOURCES", fault=fault)


def _reason_to_wait(check: Json, chips: int) -> Fault | None:
    """The schema and the manual differ on where the errors are. A quota outranks a stockout."""
    errors = check.get("error", check).get("errors", [])
    faults = filter(None, (fault_of({"error": {"errors": [error]}}, chips) for error in errors))
    return min(faults, key=lambda fault: fault.kind is FaultKind.NO_CAPACITY, default=None)


def accelerator_of(parts: Parts) -> str:
    series, _, chips = parts.properties.get("machineType", "").rpartition("/")[2].rpartition("-")
    generation = next(
        (g for g in GENERATIONS.values() if g.series and g.series.name == series), None
    )
    if parts.description or not generation:
        return str(parts.description.get("accelerator", ""))
    # A group shrinks as its VMs are deleted, but its policy still tells the shape.
    shape = (parts.shared_policy or {}).get("workloadPolicy", {}).get("acceleratorTopology")
    vms = max((parts.group or {}).get("targetSize", 1), 1)
    total = math.prod(map(int, shape.split("x"))) if shape else int(chips[:-1]) * vms
    return Accelerator(generation, total * generation.units_per_chip).name


def chips_of(accelerator: str | None) -> int:
    known = find_accelerator(accelerator or "")
    return known.chips if known else 0


def health_of(parts: Parts) -> str | None:
    return "DEGRADED" if _topology(parts.group or {}).get("state") == "ACTIVE_DEGRADED" else None


def _topology(group: Json) -> Json:
    return next(iter(group.get("status", {}).get("appliedAcceleratorTopologies", [])), {})


def _has_time_limit(properties: Json) -> bool:
    return any(key in properties.get("scheduling", {}) for key in TIME_LIMITS)


def _is_under_maintenance(vm: Json) -> bool:
    notice = vm.get("resourceStatus", {}).get("upcomingMaintenance", {})
    return bool(notice.get("maintenanceStatus") == "ONGOING")


def _worker(index: int, vm: Json) -> Worker:
    interface = vm["networkInterfaces"][0]
    return Worker(
        index=index,
        internal_ip=interface.get("networkIP", ""),
        external_ip=next((each.get("natIP") for each in interface.get("accessConfigs", [])), None),
        hostname=vm["name"],
    )
