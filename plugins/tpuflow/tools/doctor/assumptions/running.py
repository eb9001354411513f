"""Assumptions about what a job finds on its workers."""

from collections.abc import Callable
from functools import wraps

from tpuflow.core import journal as j
from tpuflow.tools.doctor.assumptions.verdicts import (
    Answer,
    did_not_hold,
    held,
    name_workers,
    not_checked,
    not_reached,
)
from tpuflow.tools.doctor.evidence import Evidence
from tpuflow.tools.doctor.worker_facts import WorkerFacts

#: Linux's usual limit, which a benchmark's client outgrows.
TOO_FEW_FILES = 1024
MIB = 2**20
ONE_HOST = "this TPU has one host. Add --exact with a larger type, such as v6e-16"

Check = Callable[[Evidence], Answer]


def needs_every_worker(check: Check) -> Check:
    """Nothing holds on the word of only some workers."""

    @wraps(check)
    def checked(seen: Evidence) -> Answer:
        connected = seen.last(j.Connected)
        if not (connected and seen.last(j.StepEnded)):
            return not_reached(seen)
        if silent := {worker.index for worker in connected.workers} - seen.workers.keys():
            return not_checked(f"the doctor's script gave no answer on {name_workers(silent)}")
        return check(seen)

    return checked


def needs_several_hosts(check: Check) -> Check:
    @wraps(check)
    def checked(seen: Evidence) -> Answer:
        if seen.place.tpu.slices > 1:
            return not_checked("the doctor checks this only on a single slice")
        if len(seen.workers) == 1:
            return not_checked(ONE_HOST)
        if not all(facts.asked_for_number for facts in seen.workers.values()):
            return not_checked("these local workers have no metadata server on loopback")
        return check(seen)

    return needs_every_worker(checked)


def _where(seen: Evidence, is_wrong: Callable[[WorkerFacts], object]) -> dict[int, WorkerFacts]:
    return {index: facts for index, facts in seen.workers.items() if is_wrong(facts)}


def _first(workers: dict[int, WorkerFacts]) -> WorkerFacts:
    return next(iter(workers.values()))


@needs_several_hosts
def check_worker_order(seen: Evidence) -> Answer:
    consequence = (
        "TPUFLOW_WORKER and TPUFLOW_HOSTS may not agree with JAX about which worker is which. "
        "In a job, go by jax.process_index()."
    )
    if seen.unnumbered_vms:
        detail = f"the API shows no agent-worker-number for {seen.unnumbered_vms} of the VMs"
        return did_not_hold(detail, consequence)
    numbers = [facts.number for facts in seen.workers.values()]
    if numbers != list(seen.workers):
        told = ", ".join("none" if number is None else str(number) for number in numbers)
        return did_not_hold(f"in tpuflow's order, the workers' numbers are {told}", consequence)
    return held(f"all {len(numbers)} workers have the number that tpuflow gives them")


@needs_several_hosts
def check_peers(seen: Evidence) -> Answer:
    count = len(seen.workers)
    if short := _where(seen, lambda facts: facts.listed_peers != count):
        source = "TPU_WORKER_HOSTNAMES" if seen.place.has_pods else "worker-network-endpoints"
        return did_not_hold(
            f"on {name_workers(short)}, {source} lists {_first(short).listed_peers} of {count}",
            "JAX cannot find the other hosts by itself. Give jax.distributed.initialize() "
            "its arguments from TPUFLOW_HOSTS and TPUFLOW_WORKER.",
        )
    for index, facts in seen.workers.items():
        for peer, result in facts.peers.items():
            if result != "ok":
                return did_not_hold(
                    f"worker {index} tried worker {peer}, but {result}",
                    "A job on several hosts will hang as it starts. Check the network's DNS, and "
                    "that its firewall rules or policies allow traffic between the workers.",
                )
    return held("each worker found and reached the first worker and the next one")


@needs_every_worker
def check_memlock(seen: Evidence) -> Answer:
    low = _where(seen, lambda f: f.memlock.soft is not None and f.memlock.soft < f.memory)
    if not low:
        return held("a job may lock all of its worker's memory")
    fix = (
        "Add the capability IPC_LOCK to the container with `pod`."
        if seen.place.has_pods
        else "Start the script with `sudo prlimit --pid $$ --memlock=unlimited`. "
        "Tests with an `image` are not affected."
    )
    return did_not_hold(
        f"a job may lock {(_first(low).memlock.soft or 0) / MIB:g} MiB on {name_workers(low)}",
        f"libtpu may fail to start, as it locks memory for the chips. {fix}",
    )


@needs_every_worker
def check_open_files(seen: Evidence) -> Answer:
    low = _where(
        seen, lambda f: f.open_files.soft is not None and f.open_files.soft <= TOO_FEW_FILES
    )
    limit = _first(low or seen.workers).open_files
    if not low:
        return held(f"a job may open {limit.soft or 'any number of'} files")
    if limit.hard is None or limit.hard > TOO_FEW_FILES:
        fix = f"Start the script with `ulimit -n {limit.hard or 65536}`."
    elif seen.place.has_pods:
        fix = "Ask the cluster's admin to raise the limit on its nodes."
    else:
        fix = "Start the script with `sudo prlimit --pid $$ --nofile=65536`."
    return did_not_hold(
        f"a job may open {limit.soft} files on {name_workers(low)}",
        f'A benchmark with many requests at once fails with "Too many open files". {fix}',
    )


@needs_every_worker
def check_devices(seen: Evidence) -> Answer:
    kind = seen.place.tpu.known_type
    chips = max(kind.chips * seen.place.tpu.slices // len(seen.workers), 1) if kind else 1
    if few := _where(seen, lambda facts: _count_chips(facts) < chips):
        return did_not_hold(
            f"/dev/accel* and /dev/vfio have {_count_chips(_first(few))} of {chips} chips "
            f"on {name_workers(few)}",
            "Jobs may not find the chips, and tpuflow cannot tell whether another process holds "
            "them. Check that the runtime or boot image is one for this type.",
        )
    if closed := _where(seen, lambda facts: not all(each.is_usable for each in facts.devices)):
        device = next(each for each in _first(closed).devices if not each.is_usable)
        fix = (
            "Run the container as root, with `pod`."
            if seen.place.has_pods
            else f"Run `sudo chmod a+rw` on the files like {device.path} in `setup`."
        )
        return did_not_hold(
            f"a job may not open {device.path} ({device.mode}) on {name_workers(closed)}",
            f"JAX will find no TPU. {fix}",
        )
    return held(f"a job may read and write the files of all {chips} chips of its worker")


def _count_chips(facts: WorkerFacts) -> int:
    return sum(device.is_chip for device in facts.devices)


@needs_every_worker
def check_sudo(seen: Evidence) -> Answer:
    if lacking := _where(seen, lambda facts: not facts.has_sudo):
        return did_not_hold(
            f"`sudo -n -E true` failed on {name_workers(lacking)}",
            "Tests with an `image` cannot use Docker, and tpuflow cannot stop what a job runs as "
            "root. With OS Login, grant roles/compute.osAdminLogin.",
        )
    return held("sudo asks for no password")


@needs_every_worker
def check_programs(seen: Evidence) -> Answer:
    if lacking := _where(seen, lambda facts: "git" not in facts.programs):
        return did_not_hold(
            f"git is missing on {name_workers(lacking)}",
            "Tests with a `source` will fail. Install git in the TPU's `startup-script`.",
        )
    without_docker = _where(seen, lambda facts: "docker" not in facts.programs)
    if any({"apt-get", "systemctl"} - {*facts.programs} for facts in without_docker.values()):
        return did_not_hold(
            f"Docker is missing on {name_workers(without_docker)}, and so is apt or systemd",
            "Tests with an `image` will fail. Install Docker in `host_setup`.",
        )
    return held("git is there, and " + ("apt to install Docker" if without_docker else "Docker"))


@needs_every_worker
def check_apt(seen: Evidence) -> Answer:
    if seen.is_local:
        return not_checked("the TPU API is local, so tpuflow leaves apt's settings alone")
    if lacking := _where(seen, lambda facts: not facts.has_apt_settings):
        return did_not_hold(
            f"/etc/apt/apt.conf.d/99tpuflow is missing on {name_workers(lacking)}",
            "`apt-get` in a setup may fail while the new VM upgrades itself. "
            "Give it `-o DPkg::Lock::Timeout=900`.",
        )
    return held("apt is set to wait for its lock")
