"""Whether the workers let us in, and whether they reach the internet."""

from tpuflow.core import journal as j
from tpuflow.core.outcomes import Outcome
from tpuflow.remote.routes import choose_routes
from tpuflow.settings import Settings
from tpuflow.tools.doctor.evidence import Evidence
from tpuflow.tools.doctor.findings import CheckResult


def check_workers(settings: Settings, seen: Evidence) -> list[CheckResult]:
    connected = seen.last(j.Connected)
    login = _check_login(settings, seen, connected)
    return [login, _check_internet(seen, connected)] if connected else [login]


def how_to_delete(seen: Evidence) -> str:
    place = seen.place
    if place.cluster:
        return f"kubectl delete job,service {seen.name} --namespace {place.cluster.namespace}"
    verb = "release" if place.borrowed else "delete"
    return f"tpuflow {verb} {seen.name} --zone {place.zone} --project {place.project}"


def _check_login(settings: Settings, seen: Evidence, connected: j.Connected | None) -> CheckResult:
    check = "pods" if seen.place.has_pods else "ssh"
    if seen.leak:
        return CheckResult(check, "failed", seen.leak, f"Run `{how_to_delete(seen)}`.")
    if not connected:
        ended = seen.last(j.Ended)
        if ended and ended.outcome is Outcome.CANCELLED and not seen.cut_short:
            return CheckResult(check, "skipped", "the doctor was stopped first")
        return CheckResult(check, "failed", seen.reason, _remedy_for_login(seen))
    count = f"{len(connected.workers)} worker(s)"
    if seen.place.has_pods:
        return CheckResult(check, "ok", f"{count} started, and took commands")
    route = " or ".join(choose_routes(settings, connected.workers[0]))
    granted = seen.last(j.Granted)
    user = f"{granted.user} (OS Login)" if granted else settings.ssh_user
    return CheckResult(check, "ok", f"{count}, route {route}, user {user}")


def _remedy_for_login(seen: Evidence) -> str:
    was_ready = seen.last(j.Ready) is not None
    if seen.place.has_pods:
        if was_ready:
            return "Check that the image has bash and python3, and that you may use pods/exec."
        return (
            "Check that the cluster can pull the image, and has or may create nodes of this type "
            "and tier. To use an existing node pool, name its type with --exact, and its --tier."
        )
    if was_ready:
        return "Follow the hint above, or choose another TPUFLOW_SSH_ROUTE."
    if seen.place.borrowed:
        return "Check the TPU's name, zone and state with `tpuflow list`."
    return "Check your quota, try another --zone or --tier, or allow more time with --wait."


def _check_internet(seen: Evidence, connected: j.Connected) -> CheckResult:
    if seen.probe_url is None:
        detail = "the TPU API is local, and internet_probe is not set"
        return CheckResult("internet", "skipped", detail)
    probe = seen.last(j.StepEnded)
    if probe is None or probe.step != "probe":
        return CheckResult("internet", "warning", f"not known: {seen.reason}", "Try again later.")
    if probe.outcome is Outcome.PASSED:
        return CheckResult("internet", "ok", f"every worker reaches {seen.probe_url}")
    if seen.place.has_pods:
        remedy = "Check the namespace's network policies, and that private nodes have Cloud NAT."
    elif connected.workers[0].external_ip:
        remedy = "Check the network's egress firewall rules, its default route and its DNS."
    else:
        remedy = "Add Cloud NAT to the subnetwork's region, or give the TPU `external_ips: true`."
    return CheckResult("internet", "failed", seen.reason, remedy)
