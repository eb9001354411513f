"""Checks what a test needs, in the order it would need it, and says how to fix what is missing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from google.auth.credentials import AnonymousCredentials, Credentials

from tpuflow.backends.cloud import Cloud
from tpuflow.cloud.os_login import account_of
from tpuflow.core.clusters import Cluster
from tpuflow.core.errors import TpuflowError
from tpuflow.core.images import ResolvedImage
from tpuflow.core.names import Owner
from tpuflow.core.tpu import Tpu
from tpuflow.engine.errors import describe
from tpuflow.engine.services import Services
from tpuflow.settings import Settings
from tpuflow.tools.doctor.artifacts import check_artifacts
from tpuflow.tools.doctor.assumptions import judge_assumptions
from tpuflow.tools.doctor.cluster import CLUSTER_CHECKS, examine_cluster
from tpuflow.tools.doctor.evidence import Evidence
from tpuflow.tools.doctor.findings import CheckResult, not_reached
from tpuflow.tools.doctor.image import find_image
from tpuflow.tools.doctor.offers import check_offers
from tpuflow.tools.doctor.probe import Visit
from tpuflow.tools.doctor.project import (
    check_api,
    check_permissions,
    check_service_agent,
    check_vms_unused,
)
from tpuflow.tools.doctor.quote import quote
from tpuflow.tools.doctor.scope import Scope
from tpuflow.tools.doctor.workers import check_workers

CHECKS = (
    *("credentials", "api", "permissions", "service-agent", "artifacts"),
    *("zone", "type", "runtime", "ssh", "internet"),
)
POD_CHECKS = ("credentials", "artifacts", *CLUSTER_CHECKS, "image", "pods", "internet")

#: Is told what a new TPU will cost, and answers whether to create it.
Approve = Callable[[str], Awaitable[bool]]


class Examination:
    """One run of the doctor. What it has found can be read at any time, also after an error."""

    def __init__(
        self,
        settings: Settings,
        scope: Scope,
        owner: Owner,
        log: Callable[[str], None],
        approve: Approve | None = None,
    ) -> None:
        self.settings, self.scope = settings, scope
        self._owner, self._log, self._approve = owner, log, approve
        self._clusters = scope.clusters(settings)
        self._found: list[CheckResult] = []
        self._why_skipped = "the doctor was stopped first"
        self._cancel: Callable[[], object] | None = None
        self.started_at = time.time()
        self.ending = "not yet"
        self.quote = ""
        self.is_declined = self.is_stopped = False
        #: Of the TPU that it has created or borrowed.
        self.evidence: Evidence | None = None

    @property
    def findings(self) -> list[CheckResult]:
        """One for each of `CHECKS`, then those of each cluster, then the assumptions.

        With a cluster named, the checks of TPU VMs are left out.
        """
        seen, found = self.evidence, self._found
        if seen:
            found = [*found, *check_workers(self.settings, seen)]
        assumed = judge_assumptions(seen) if seen and self.scope.creates else []
        if self.scope.gke.name and not self.scope.creates:
            return list(found)
        names = POD_CHECKS if self.scope.gke.name else CHECKS
        by_name = {each.check: each for each in found}
        expected = (by_name.get(name) or not_reached(name, self._why_skipped) for name in names)
        return [*expected, *(each for each in found if each.check not in names), *assumed]

    async def run(self, get_credentials: Callable[[], Credentials]) -> None:
        """`get_credentials` may block, and raise `BadInput`."""
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        self._cancel = lambda: loop.call_soon_threadsafe(task.cancel)
        try:
            if not self.is_stopped:
                await self._examine(get_credentials)
        except asyncio.CancelledError:
            self.ending = "it was stopped, as by Ctrl-C"
            if not self.is_stopped:
                raise
        except BaseException as error:
            self.ending = f"with an error: {describe(error)}"
            raise
        else:
            self.ending = "normally"
            self._why_skipped = (
                "you chose not to create a TPU" if self.is_declined else "an earlier check failed"
            )
        finally:
            self._cancel = None

    def stop(self) -> None:
        """Make `run` give its TPU back and return. A signal handler may call this."""
        was_stopped, self.is_stopped = self.is_stopped, True
        if self._cancel and not was_stopped:
            self._cancel()

    async def _examine(self, get_credentials: Callable[[], Credentials]) -> None:
        if not (credentials := await self._log_in(get_credentials)):
            return
        if not (project := self.settings.project):
            detail, remedy = "No Google Cloud project.", "Set TPUFLOW_PROJECT."
            self._found.append(CheckResult("api", "failed", detail, remedy))
            return
        async with Cloud(self.settings, credentials) as cloud:
            if self.scope.gke.name:
                self._found.append(await check_artifacts(self.settings, credentials))
            elif not await self._skips_vms(cloud, project):
                await self._check_vms(cloud, project)
            for cluster in self._clusters:
                await self._check_cluster(cloud, cluster)

    async def _log_in(self, get_credentials: Callable[[], Credentials]) -> Credentials | None:
        try:
            credentials = get_credentials()
            account = await asyncio.to_thread(account_of, credentials)
        except TpuflowError as error:
            remedy = "Run `gcloud auth application-default login`. In Airflow, fix the connection."
            self._found.append(CheckResult("credentials", "failed", str(error), remedy))
            return None
        nameless = "anonymous" if isinstance(credentials, AnonymousCredentials) else "they work"
        self._found.append(CheckResult("credentials", "ok", account or nameless))
        return credentials

    async def _skips_vms(self, cloud: Cloud, project: str) -> bool:
        """Those who run on GKE need no TPU VM, unless they ask about one."""
        if self.scope.needs_vms or not self.settings.clusters:
            return False
        if not (unused := await check_vms_unused(cloud, project, self.scope.backend)):
            return False
        self._found += [unused, await check_artifacts(self.settings, cloud.credentials)]
        rest = (name for name in CHECKS if name not in ("credentials", "api", "artifacts"))
        self._found += [not_reached(name, "it is for TPU VMs") for name in rest]
        return True

    async def _check_vms(self, cloud: Cloud, project: str) -> None:
        scope, add = self.scope, self._found.append
        key, api = await check_api(cloud, project, scope.backend)
        backend = cloud.backends[key]
        add(api)
        add(permissions := await check_permissions(cloud, project, backend.requirements))
        add(await check_service_agent(cloud, project, backend.requirements))
        add(await check_artifacts(self.settings, cloud.credentials))
        if api.status == "failed":
            return
        types, offered = await check_offers(backend, project, scope)
        self._found += offered
        if scope.tpu is None:
            why = "name an existing TPU, or ask to create one"
            self._found += [not_reached(name, why) for name in ("ssh", "internet")]
        # Above all, no TPU is made that could not be deleted.
        elif scope.tpu.existing or _none_failed([permissions, *offered]):
            await self._visit(cloud, scope.tpu_in(backend.requirements, types))

    async def _check_cluster(self, cloud: Cloud, cluster: Cluster) -> None:
        found = await examine_cluster(cloud, cluster, self.scope, self._owner)
        self._found += found
        if self.scope.gke.name and self.scope.creates and _none_failed(found):
            image, finding = await find_image(cloud, self.scope.image)
            self._found.append(finding)
            if image:
                await self._visit(cloud, self.scope.tpu_on(cluster), image)

    async def _visit(self, cloud: Cloud, tpu: Tpu, image: ResolvedImage | None = None) -> None:
        def plan() -> Visit:
            return Visit.of(self.settings, tpu, self.scope.wait, self._owner, image)

        if not tpu.existing and not await self._may_create(plan()):
            return
        visit = plan()  # Its clocks start now, however long the answer took.
        self.evidence = visit.evidence
        await visit.run(Services(self.settings, cloud, self._log))

    async def _may_create(self, visit: Visit) -> bool:
        self.quote = quote(self.settings, visit)
        if self._approve:
            self.is_declined = not await self._approve(self.quote)
        else:
            self._log(self.quote)
        return not self.is_declined


def _none_failed(findings: Sequence[CheckResult]) -> bool:
    return all(each.status != "failed" for each in findings)
