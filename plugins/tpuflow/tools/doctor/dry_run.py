"""Whether a cluster would take a test's Job: its server checks one, and stores nothing."""

import time

from tpuflow.backends.gke.backend import GkeBackend
from tpuflow.cloud.faults import CloudError
from tpuflow.core.clusters import Cluster
from tpuflow.core.durations import HOUR
from tpuflow.core.errors import BadInput
from tpuflow.core.names import Owner
from tpuflow.core.outcomes import FaultKind
from tpuflow.core.tpu import Place
from tpuflow.core.zones import ZONES
from tpuflow.tools.doctor.findings import CheckResult
from tpuflow.tools.doctor.scope import Scope, checked_tpu

#: Where no type was named. With several hosts, its Job has all that any has.
USUAL_TYPE = "v6e-16"
#: It is never pulled.
IMAGE = "python:3.12"

_REMEDIES = {
    FaultKind.DENIED: "Fix the rights, or ask the cluster's admin about the policy that it names.",
    FaultKind.NOT_FOUND: "Check the namespace's name, or have the cluster's admin create it.",
    FaultKind.QUOTA_IN_USE: "Wait for other Jobs to go, or have the namespace's quota raised.",
    FaultKind.INVALID: "Check the type, or ask the cluster's admin about the policy that it names.",
}


async def check_dry_run(
    gke: GkeBackend, cluster: Cluster, scope: Scope, owner: Owner
) -> CheckResult:
    try:
        place = _place(cluster, scope)
    except BadInput as error:
        if not scope.gke.name:  # The zone or type was meant for a TPU VM, or for another cluster.
            return CheckResult("dry-run", "skipped", str(error))
        return CheckResult("dry-run", "failed", str(error), "Name what a test there would.")
    job = f"a Job for {place.tpu.accelerator} in {place.zone}"
    labels = owner.labels(0, 0, time.time() + HOUR)
    try:
        await gke.submit(place, owner.tpu_name, labels, {}, dry_run=True)
    except CloudError as error:
        remedy = _REMEDIES.get(error.fault.kind, "Try again.")
        return CheckResult("dry-run", "failed", f"{job}: {error}", remedy)
    return CheckResult("dry-run", "ok", f"it would take {job}")


def _place(cluster: Cluster, scope: Scope) -> Place:
    zone = scope.zone or _some_zone(cluster)
    if scope.gke.name and scope.creates:  # The Job that the doctor is about to create.
        tpu = scope.tpu_on(cluster)
        return Place(project=str(cluster.project), zone=zone, tpu=tpu, image=IMAGE)
    where = {"cluster_location": cluster.location, "namespace": cluster.namespace}
    what = {"accelerator": scope.accelerator or USUAL_TYPE, "queue": scope.gke.queue}
    tpu = checked_tpu(zone, {"cluster": cluster.name, **where, **what})
    return Place(project=str(cluster.project), zone=zone, tpu=tpu, image=IMAGE)


def _some_zone(cluster: Cluster) -> str:
    if cluster.location != cluster.region:
        return cluster.location
    return next((zone for zone in ZONES if cluster.can_hold(zone)), f"{cluster.location}-a")
