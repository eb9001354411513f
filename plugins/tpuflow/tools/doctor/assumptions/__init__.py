"""What tpuflow depends on though Google does not document it, and whether a real TPU agrees."""

from collections.abc import Callable
from dataclasses import dataclass

from tpuflow.backends.cloud import TPU_BACKENDS
from tpuflow.tools.doctor.assumptions import deleting, running, starting
from tpuflow.tools.doctor.assumptions.verdicts import Answer, from_lookup
from tpuflow.tools.doctor.evidence import Evidence
from tpuflow.tools.doctor.findings import AssumptionResult, Status, Verdict

ALL = (*TPU_BACKENDS, "gke")
#: One that does not hold only warns: most tests still run, and scripts go by the exit code.
STATUSES: dict[Verdict, Status] = {
    "held": "ok",
    "did not hold": "warning",
    "not checked": "skipped",
}


@dataclass(frozen=True)
class Assumption:
    name: str
    backends: tuple[str, ...]
    statement: str
    check: Callable[[Evidence], Answer]

    def judge(self, seen: Evidence) -> AssumptionResult:
        answer = self.check(seen)
        found = self.name, STATUSES[answer.verdict], answer.detail, answer.consequence
        return AssumptionResult(*found, assumption=self.statement, verdict=answer.verdict)


ASSUMPTIONS = (
    Assumption(
        "states",
        ALL,
        "A new TPU goes through states that tpuflow knows, and is ready only with all its workers.",
        starting.check_states,
    ),
    Assumption(
        "listing",
        ALL,
        "A listing of the whole project shows the TPU with its labels.",
        from_lookup(
            "listing",
            "`tpuflow list` and the sweeper may miss a TPU that a run leaves behind. "
            "Without the labels, a test cannot use or delete its own TPU either.",
        ),
    ),
    Assumption(
        "host-keys",
        TPU_BACKENDS,
        "The cloud publishes each worker's SSH host key, in the order of the workers.",
        starting.check_host_keys,
    ),
    Assumption(
        "worker-order",
        ALL,
        "tpuflow numbers the workers as the cloud does for JAX.",
        running.check_worker_order,
    ),
    Assumption(
        "peers",
        ALL,
        "Each worker is told where the others are, and can reach them.",
        running.check_peers,
    ),
    Assumption(
        "node-names",
        ("gke",),
        "A node's label kubernetes.io/hostname is its name.",
        from_lookup(
            "node-names",
            "To compare two images, tpuflow asks for the same nodes by that label. "
            "It will wait for them in vain, and then take any.",
        ),
    ),
    Assumption("memlock", ALL, "A job may lock as much memory as it needs.", running.check_memlock),
    Assumption("open-files", ALL, "A job may open over 1,024 files.", running.check_open_files),
    Assumption("devices", ALL, "A job may open each chip's device file.", running.check_devices),
    Assumption("sudo", TPU_BACKENDS, "A job may use sudo without a password.", running.check_sudo),
    Assumption(
        "programs",
        TPU_BACKENDS,
        "Workers have git, and either Docker or the means to install it.",
        running.check_programs,
    ),
    Assumption("apt", TPU_BACKENDS, "tpuflow can set apt to wait for its lock.", running.check_apt),
    Assumption(
        "delete",
        ALL,
        "The cloud accepts a delete call, and the TPU then goes without an error.",
        deleting.check_delete,
    ),
    Assumption(
        "delete-again",
        ALL,
        'Deleting a TPU that is gone gives "not found".',
        from_lookup(
            "delete-again",
            "A release or a sweep that repeats a delete may log errors. "
            "Check with `tpuflow list` that nothing is left.",
        ),
    ),
    Assumption(
        "boot-disks",
        ("compute",),
        "A VM's boot disk is deleted with it.",
        from_lookup(
            "boot-disks",
            "Every test leaves disks that cost money. "
            "Remove them with `gcloud compute disks delete`.",
        ),
    ),
)


def judge_assumptions(seen: Evidence) -> list[AssumptionResult]:
    return [each.judge(seen) for each in ASSUMPTIONS if seen.place.backend in each.backends]
