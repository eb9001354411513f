"""Checks what a test needs, in the order it would need it, and says how to mend what is missing."""

import asyncio
import os
import textwrap
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, Self

from google.auth.credentials import AnonymousCredentials, Credentials
from pydantic import ValidationError

from tpuflow.backends.cloud import Cloud
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.os_login import account_of
from tpuflow.cloud.rest import RestApi
from tpuflow.core.accelerators import Accelerator, find_accelerator, parse_accelerator
from tpuflow.core.durations import parse_duration
from tpuflow.core.errors import BadInput, TpuflowError, nearest
from tpuflow.core.names import Owner
from tpuflow.core.outcomes import Outcome
from tpuflow.core.tpu import Tpu
from tpuflow.core.validation import first_error
from tpuflow.core.zones import expand_zone
from tpuflow.engine.services import Services
from tpuflow.remote.routes import choose_routes
from tpuflow.results.artifacts import check_destination
from tpuflow.settings import Settings
from tpuflow.tools.doctor.probe import ProbeResult, visit

CHECKS = (
    *("credentials", "api", "permissions", "service-agent", "artifacts"),
    *("zone", "type", "runtime", "ssh", "internet"),
)
DEFAULT_PROBE = "https://github.com/"
NEEDED = [
    *(f"tpu.nodes.{verb}" for verb in ("create", "get", "list", "update", "delete")),
    "tpu.operations.get",
]
#: Only needed at times, or often granted on one resource, where a project's answer misses it.
WANTED = {
    "tpu.acceleratortypes.list": "roles/tpu.viewer, to check a zone",
    "tpu.runtimeversions.list": "roles/tpu.viewer, to check a zone",
    "iam.serviceAccounts.actAs": "roles/iam.serviceAccountUser, unless it is granted on the "
    "workers' service account itself",
    "compute.projects.get": "roles/compute.viewer, or else set TPUFLOW_OS_LOGIN to on or off",
}
SERVICE_AGENT_ROLES = {"roles/cloudtpu.serviceAgent", "roles/tpu.serviceAgent"}
FOR_IAP = {"iap.tunnelInstances.accessViaIAP": "roles/iap.tunnelResourceAccessor"}
FOR_OS_LOGIN = {"compute.instances.osAdminLogin": "roles/compute.osAdminLogin"}


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        text = "\n".join(filter(None, (self.detail, self.remedy and f"To mend: {self.remedy}")))
        return f"{self.status:<8}{self.check:<13} {textwrap.indent(text, ' ' * 22).lstrip()}"


@dataclass(frozen=True)
class Scope:
    """What to check beyond the project. Each part is optional."""

    zone: str | None = None
    accelerator: str | None = None
    runtime: str | None = None
    #: The TPU to log in to: an existing one, or one to make and release.
    tpu: Tpu | None = None
    #: Seconds for getting that TPU, and as many for logging in.
    wait: float = 600

    @classmethod
    def of(
        cls,
        zone: str | None = None,
        accelerator: str | None = None,
        runtime: str | None = None,
        existing: str | None = None,
        new: Mapping[str, Any] | None = None,
        wait: str | float | timedelta = wait,
    ) -> Self:
        """Read a user's words. `new` asks for a TPU to be made, with these further fields."""
        if not zone and (accelerator or runtime or existing or new is not None):
            raise BadInput("Checking a type, a runtime or a TPU needs a zone.")
        if existing and new is not None:
            raise BadInput("Name an existing TPU or ask to create one, not both.")
        if (seconds := parse_duration(wait)) <= 0:
            raise BadInput("The wait must be longer than zero.")
        zone, tpu = expand_zone(zone) if zone else None, None
        if existing:
            tpu = _tpu(zone, {"existing": existing})
        elif new is not None:
            small = {"accelerator": _smallest_like(accelerator), "runtime": runtime, "tier": "spot"}
            tpu = _tpu(zone, {**small, **new})
        return cls(zone, accelerator, runtime, tpu, seconds)


def _smallest_like(accelerator: str | None) -> str:
    if not accelerator:
        raise BadInput("Creating a TPU needs an accelerator, such as v6e-1.")
    family = parse_accelerator(accelerator).generation
    return Accelerator(family, min(family.sizes)).name


def _tpu(zone: str | None, fields: Mapping[str, Any]) -> Tpu:
    try:
        return Tpu.model_validate({"allow_unlisted": True, "zones": zone, **fields})
    except ValidationError as error:
        location, cause = first_error(error)
        raise BadInput(": ".join(["The TPU", *map(str, location), cause])) from None


async def examine(
    settings: Settings,
    credentials: Callable[[], Credentials],
    scope: Scope,
    owner: Owner,
    log: Callable[[str], None],
) -> list[CheckResult]:
    """Return one finding for each of `CHECKS`. `credentials` may block, and raise `BadInput`."""
    found = {each.check: each async for each in _examine(settings, credentials, scope, owner, log)}
    return [
        found.get(name, CheckResult(name, "skipped", "an earlier check failed")) for name in CHECKS
    ]


async def _examine(
    settings: Settings,
    get_credentials: Callable[[], Credentials],
    scope: Scope,
    owner: Owner,
    log: Callable[[str], None],
) -> AsyncIterator[CheckResult]:
    try:
        credentials = get_credentials()
        account = await asyncio.to_thread(account_of, credentials)
    except TpuflowError as error:
        remedy = "Run `gcloud auth application-default login`, or in Airflow mend the connection."
        yield CheckResult("credentials", "failed", str(error), remedy)
        return
    anonymous = isinstance(credentials, AnonymousCredentials)
    yield CheckResult("credentials", "ok", account or ("anonymous" if anonymous else "they work"))
    if not (project := settings.project):
        yield CheckResult("api", "failed", "No Google Cloud project.", "Set TPUFLOW_PROJECT.")
        return
    cloud = Cloud(settings, credentials)
    try:
        async for finding in _check_cloud(
            cloud, Services(settings, cloud, log), project, scope, owner
        ):
            yield finding
    finally:
        await cloud.close()


async def _check_cloud(
    cloud: Cloud, services: Services, project: str, scope: Scope, owner: Owner
) -> AsyncIterator[CheckResult]:
    settings = services.settings
    yield (api := await _check_api(cloud, settings, project))
    yield (permissions := await _check_permissions(cloud, settings, project))
    yield await _check_service_agent(cloud, settings, project)
    yield await _check_artifacts(settings, cloud.credentials)
    if api.status == "failed":
        return
    offered = [finding async for finding in _check_offers(cloud, project, scope)]
    for finding in offered:
        yield finding
    if scope.tpu is None:
        for name in ("ssh", "internet"):
            yield CheckResult(name, "skipped", "name an existing TPU, or ask to create one")
    # Above all, no TPU is made that could not be deleted.
    elif scope.tpu.existing or all(each.status != "failed" for each in (permissions, *offered)):
        url = settings.internet_probe or (None if settings.api_is_local else DEFAULT_PROBE)
        seen = await visit(services, scope.tpu, scope.wait, owner, url)
        yield _judge_ssh(settings, seen)
        if seen.workers:
            yield _judge_internet(seen, url)


async def _check_api(cloud: Cloud, settings: Settings, project: str) -> CheckResult:
    try:
        await cloud.backends["tpu_api"].list(project)
    except CloudError as error:
        remedy = (
            f"Try again. If it lasts, check that this machine reaches {settings.api_endpoint}."
            if error.fault.kind.is_transient
            else "Check the project's id, grant roles/tpu.admin, and run "
            f"`gcloud services enable tpu.googleapis.com --project {project}`."
        )
        return CheckResult("api", "failed", str(error), remedy)
    return CheckResult("api", "ok", f"{settings.api_endpoint} answers for {project}")


async def _check_permissions(cloud: Cloud, settings: Settings, project: str) -> CheckResult:
    endpoint = settings.resource_manager_endpoint
    async with RestApi("Resource Manager", endpoint, settings, cloud.credentials) as api:
        if api.is_off_limits:
            return CheckResult("permissions", "skipped", "the TPU API is local")
        wanted = WANTED | (FOR_IAP if settings.ssh_route == "iap" else {})
        if settings.os_login == "on" or await cloud.os_login.is_on_in(project):
            wanted |= FOR_OS_LOGIN
        asked = {"permissions": [*NEEDED, *wanted]}
        try:
            reply = await api.call("POST", f"projects/{project}:testIamPermissions", asked)
        except CloudError as error:
            remedy = f"Enable cloudresourcemanager.googleapis.com in {project}."
            return CheckResult("permissions", "warning", f"not known: {error}", remedy)
    missing = [name for name in asked["permissions"] if name not in reply.get("permissions", [])]
    if not missing:
        return CheckResult("permissions", "ok", f"all {len(asked['permissions'])} are granted")
    roles = dict.fromkeys(wanted.get(name, "roles/tpu.admin") for name in missing)
    status: Literal["failed", "warning"] = "failed" if set(missing) & set(NEEDED) else "warning"
    remedy = f"Grant {'; '.join(roles)}."
    return CheckResult("permissions", status, f"missing: {', '.join(missing)}", remedy)


async def _check_service_agent(cloud: Cloud, settings: Settings, project: str) -> CheckResult:
    """Google's own account makes the VMs. A policy that was overwritten may have lost its role."""
    endpoint = settings.resource_manager_endpoint
    async with RestApi("Resource Manager", endpoint, settings, cloud.credentials) as api:
        if api.is_off_limits:
            return CheckResult("service-agent", "skipped", "the TPU API is local")
        try:
            policy = await api.call("POST", f"projects/{project}:getIamPolicy", {})
        except CloudError as error:
            return CheckResult(
                "service-agent", "skipped", f"the IAM policy cannot be read: {error}"
            )
    agents = [
        member.removeprefix("serviceAccount:")
        for binding in policy.get("bindings", [])
        if binding.get("role") in SERVICE_AGENT_ROLES
        for member in binding.get("members", [])
        if member.endswith(("@cloud-tpu.iam.gserviceaccount.com", "-tpu.iam.gserviceaccount.com"))
    ]
    if agents:
        return CheckResult("service-agent", "ok", agents[0])
    remedy = (
        f"Run `gcloud beta services identity create --service tpu.googleapis.com --project "
        f"{project}`, and grant that account roles/cloudtpu.serviceAgent."
    )
    return CheckResult("service-agent", "warning", f"none has its role in {project}", remedy)


async def _check_artifacts(settings: Settings, credentials: Credentials) -> CheckResult:
    in_bucket = (settings.artifacts or "").startswith(("gs://", "gcs://"))
    if in_bucket and settings.api_is_local and not os.getenv("STORAGE_EMULATOR_HOST"):
        return CheckResult("artifacts", "skipped", "the TPU API is local")
    try:
        root = await asyncio.to_thread(check_destination, settings, lambda: credentials)
    except Exception as error:  # Each file system has errors of its own.
        remedy = (
            "Check the bucket's name, and grant these credentials roles/storage.objectUser on it."
            if in_bucket
            else "Set TPUFLOW_ARTIFACTS to a folder that this user can write to."
        )
        where = settings.artifacts or settings.home
        return CheckResult(
            "artifacts", "failed", f"cannot keep files in {where}: {error!r}", remedy
        )
    return CheckResult("artifacts", "ok", f"{root} can be written and read")


async def _check_offers(cloud: Cloud, project: str, scope: Scope) -> AsyncIterator[CheckResult]:
    if not (zone := scope.zone):
        for name in ("zone", "type", "runtime"):
            yield CheckResult(name, "skipped", "no zone was named")
        return
    elsewhere = "Choose a zone from https://cloud.google.com/tpu/docs/regions-zones."
    try:
        types, runtimes = await cloud.backends["tpu_api"].offers(project, zone)
    except CloudError as error:
        lacks_permission = ".list' denied" in str(error)
        remedy = "Grant roles/tpu.viewer." if lacks_permission else elsewhere
        yield CheckResult("zone", "failed", str(error), remedy)
        return
    if not types:
        yield CheckResult("zone", "failed", f"{zone} offers this project no TPU", elsewhere)
        return
    yield CheckResult("zone", "ok", f"{zone} offers {len(types)} types")
    known = find_accelerator(scope.accelerator or "")
    yield _judge_offer("type", known.name if known else scope.accelerator, types, zone)
    runtime = scope.runtime or (known.generation.runtime if known else None)
    yield _judge_offer("runtime", runtime, runtimes, zone)


def _judge_offer(check: str, wanted: str | None, offered: Sequence[str], zone: str) -> CheckResult:
    if not wanted:
        return CheckResult(check, "skipped", "none was named")
    if wanted in offered:
        return CheckResult(check, "ok", wanted)
    kind = "accelerator-types" if check == "type" else "versions"
    listing = f"See `gcloud compute tpus tpu-vm {kind} list --zone {zone}`."
    return CheckResult(
        check, "failed", f"{zone} has no {wanted}", listing + nearest(wanted, offered)
    )


def _judge_ssh(settings: Settings, seen: ProbeResult) -> CheckResult:
    if seen.leak:
        return CheckResult(
            "ssh", "failed", seen.leak, "See `tpuflow list`, and remove what is left."
        )
    if seen.workers:
        route = " or ".join(choose_routes(settings, seen.workers[0]))
        user = f"{seen.os_login_user} (OS Login)" if seen.os_login_user else settings.ssh_user
        return CheckResult(
            "ssh", "ok", f"{len(seen.workers)} worker(s), route {route}, user {user}"
        )
    remedy = (
        "Follow the hint above, or choose another TPUFLOW_SSH_ROUTE."
        if seen.had_tpu
        else "Check the name and quota, or try another zone or tier, or wait longer."
    )
    return CheckResult("ssh", "failed", seen.reason, remedy)


def _judge_internet(seen: ProbeResult, url: str | None) -> CheckResult:
    if url is None:
        return CheckResult(
            "internet", "skipped", "the TPU API is local, and internet_probe is not set"
        )
    if seen.probe is None:
        return CheckResult("internet", "warning", f"not known: {seen.reason}", "Try again later.")
    if seen.probe is Outcome.PASSED:
        return CheckResult("internet", "ok", f"every worker reaches {url}")
    remedy = (
        "Check the network's egress firewall rules, its default route and its DNS."
        if seen.workers[0].external_ip
        else "Add Cloud NAT to the subnetwork's region, or give the TPU `external_ips: true`."
    )
    return CheckResult("internet", "failed", seen.reason, remedy)
