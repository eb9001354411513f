"""What Compute refuses in a VM, a template or a group."""

from tpuflow.emulator.compute.bodies import NewGroup, NewInstance, Scheduling, VmProperties
from tpuflow.emulator.compute.errors import invalid
from tpuflow.emulator.compute.machines import tpu_machine
from tpuflow.emulator.limits import check_labels, check_metadata

DAY = 24 * 3600
RESERVATION_KEY = "compute.googleapis.com/reservation-name"
ACTION = "scheduling.instanceTerminationAction"
RUN_DURATION = "scheduling.maxRunDuration"


def check_instance(vm: NewInstance, zone: str) -> None:
    _check_properties(vm)
    _require(f"zones/{zone}/" in vm.machine_type, "machineType", f"It must be in zone {zone}.")
    for disk in vm.disks:
        kind = disk.initialize_params.disk_type
        is_url = f"zones/{zone}/diskTypes/" in kind
        _require(is_url or not kind, "disks.initializeParams.diskType", "The URL is malformed.")
    if wait := vm.params.request_valid_for_duration:
        field = "params.requestValidForDuration"
        _require(vm.scheduling.provisioning_model == "FLEX_START", field, "It needs FLEX_START.")
        in_range = wait.seconds == 0 or 90 <= wait.seconds <= 7200
        _require(in_range, field, "It must be 0, or from 90 to 7200 seconds.")


def check_template(vm: VmProperties) -> None:
    _check_properties(vm)
    for disk in vm.disks:
        field = "properties.disks.initializeParams.diskType"
        _require("/" not in disk.initialize_params.disk_type, field, "It must be a bare name.")


def check_group(group: NewGroup, vm: VmProperties, topology: str | None) -> None:
    scheduling, field = vm.scheduling, "instanceTemplate"
    model, action = scheduling.provisioning_model, scheduling.instance_termination_action
    if model == "SPOT":
        _require(action != "DELETE", field, "Spot VMs in a group need termination action STOP.")
    if scheduling.seconds_left() is not None:
        allowed = model in ("STANDARD", "FLEX_START")
        _require(allowed, field, f"{model} VMs in a group cannot have a time limit.")
        _require(action == "DELETE", field, "A time limit in a group needs action DELETE.")
    if topology or model == "FLEX_START":
        repairs = group.instance_lifecycle_policy.default_action_on_failure == "REPAIR"
        field = "instanceLifecyclePolicy.defaultActionOnFailure"
        _require(not repairs, field, "It must be DO_NOTHING for these VMs.")
    if topology:
        _check_slice(group, vm, topology)
    check_size(vm, topology, group.target_size)


def check_size(vm: VmProperties, topology: str | None, size: int) -> None:
    if topology and (machine := tpu_machine(vm.machine_name)):
        whole = machine.vms_in(topology)
        _require(size in (0, whole), "targetSize", f"Topology {topology} needs 0 or {whole} VMs.")
    if size > 1:
        shared = all(disk.mode == "READ_ONLY" for disk in vm.disks if disk.source)
        _require(shared, "instanceTemplate", "A disk that several VMs share must be READ_ONLY.")


def _check_slice(group: NewGroup, vm: VmProperties, topology: str) -> None:
    machine = tpu_machine(vm.machine_name)
    _require(
        machine is not None and topology in machine.topologies.split(),
        "resourcePolicies.workloadPolicy",
        f"Machine type {vm.machine_name} does not support topology {topology}.",
    )
    is_bulk = group.target_size_policy.mode == "BULK"
    _require(is_bulk, "targetSizePolicy.mode", "An accelerator topology needs BULK.")
    # Spot VMs never restart, so for them false is only the default spelled out.
    if vm.scheduling.provisioning_model != "SPOT":
        restarts = vm.scheduling.automatic_restart is not False
        _require(restarts, "instanceTemplate", "automaticRestart cannot be false in a slice.")


def _check_properties(vm: VmProperties) -> None:
    check_labels(vm.labels)
    check_metadata(vm.metadata.as_dict())
    for disk in vm.disks:
        check_labels(disk.initialize_params.labels)
    if tpu_machine(vm.machine_name):
        _check_tpu(vm)
    _check_time_limit(vm.scheduling)
    _check_tier(vm)


def _check_tpu(vm: VmProperties) -> None:
    terminates = vm.scheduling.on_host_maintenance == "TERMINATE"
    _require(terminates, "scheduling.onHostMaintenance", "It must be TERMINATE for a TPU.")
    if vm.machine_name == "ct6e-standard-8t":
        threads = vm.advanced_machine_features.threads_per_core
        _require(threads == 1, "advancedMachineFeatures.threadsPerCore", "It must be 1.")
    boot, params = vm.disks[0], vm.disks[0].initialize_params
    bootable = boot.boot and bool(boot.source or params.source_image)
    _require(bootable, "disks", "The first disk must be a boot disk with an image.")
    large = params.disk_size_gb is None or params.disk_size_gb >= 10
    _require(large, "disks.initializeParams.diskSizeGb", "It is smaller than the image (10 GB).")
    for disk in vm.disks if vm.machine_name.startswith("tpu7x") else []:
        kind = disk.initialize_params.disk_type.rpartition("/")[2]
        _require(
            kind in ("", "hyperdisk-balanced") or (kind == "hyperdisk-ml" and not disk.boot),
            "disks.initializeParams.diskType",
            f"{kind} disk type cannot be used by {vm.machine_name} machine type.",
        )


def _check_time_limit(scheduling: Scheduling) -> None:
    seconds, action = scheduling.seconds_left(), scheduling.instance_termination_action
    if seconds is None:
        allowed = not action or scheduling.provisioning_model != "STANDARD"
        _require(allowed, ACTION, "A STANDARD VM takes one only with a time limit.")
        return
    field = "scheduling.terminationTime" if scheduling.termination_time else RUN_DURATION
    both = scheduling.termination_time and scheduling.max_run_duration
    _require(not both, field, "It cannot be set together with maxRunDuration.")
    _require(30 <= seconds <= 120 * DAY, field, "It must be from 30 seconds to 120 days ahead.")
    _require(action is not None, ACTION, "It is required with a time limit.")


def _check_tier(vm: VmProperties) -> None:
    scheduling, affinity = vm.scheduling, vm.reservation_affinity
    model = scheduling.provisioning_model
    if model in ("FLEX_START", "RESERVATION_BOUND"):
        deletes = scheduling.instance_termination_action == "DELETE"
        _require(deletes, ACTION, f"It must be DELETE for {model}.")
    if model == "FLEX_START":
        seconds = scheduling.max_run_duration.seconds if scheduling.max_run_duration else 0
        _require(600 <= seconds <= 7 * DAY, RUN_DURATION, "FLEX_START needs 600 to 604800 seconds.")
    if model == "SPOT":
        restarts = scheduling.automatic_restart
        _require(not restarts, "scheduling.automaticRestart", "A spot VM cannot restart.")
    field = "reservationAffinity"
    if affinity.is_specific:
        _require(model not in ("SPOT", "FLEX_START"), field, f"{model} cannot use a reservation.")
        named = affinity.key == RESERVATION_KEY and bool(affinity.values)
        _require(named, field, f"It needs the key {RESERVATION_KEY} and a value.")
    else:
        _require(model != "RESERVATION_BOUND", field, f"{model} needs a SPECIFIC_RESERVATION.")


def _require(holds: bool, field: str, reason: str) -> None:
    if not holds:
        raise invalid(field, reason)
