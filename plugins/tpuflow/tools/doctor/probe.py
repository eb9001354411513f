"""The doctor's visit to a TPU: an ordinary lease, whose steps look at the workers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from tpuflow.core import journal as j
from tpuflow.core.durations import MINUTE, format_duration
from tpuflow.core.errors import TpuflowError
from tpuflow.core.images import ResolvedImage
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import LeaseLabels, Owner
from tpuflow.core.observation import Phase, TpuStatus
from tpuflow.core.plan import Plan
from tpuflow.core.specs import LeaseSpec
from tpuflow.core.steps import Step
from tpuflow.core.tpu import Tpu
from tpuflow.engine.lease import Lease
from tpuflow.engine.planning import plan_lease
from tpuflow.engine.services import Services
from tpuflow.settings import Settings
from tpuflow.tools.doctor.evidence import Evidence, Lookup
from tpuflow.tools.doctor.lookups import Lookups
from tpuflow.tools.doctor.recording import RecordedLease
from tpuflow.tools.doctor.worker_facts import inspection
from tpuflow.tools.leasing import InteractiveLease

DEFAULT_PROBE = "https://github.com/"
#: For the doctor's own steps and questions, once it has logged in.
TIME_FOR_CHECKS = 5 * MINUTE

# Any answer, a 404 too, proves that there is a way out.
PROBE = """python3 -I - <<'END'
import os, sys, urllib.error, urllib.request
try:
    urllib.request.urlopen(os.environ["URL"], timeout=20).close()
except urllib.error.HTTPError:
    pass
except OSError as error:
    sys.exit(f"cannot reach {os.environ['URL']}: {getattr(error, 'reason', error)}")
END"""


@dataclass(frozen=True)
class Visit:
    plan: Plan
    journal: j.Journal
    evidence: Evidence
    #: Seconds after which a new TPU is deleted, however far the checks have got. The loop's own
    #: budgets start again after a preemption or a reboot, so they alone would not bound the cost.
    limit: float | None

    @classmethod
    def of(
        cls,
        settings: Settings,
        tpu: Tpu,
        wait: float,
        owner: Owner,
        image: ResolvedImage | None = None,
    ) -> Self:
        waits = {"queue_timeout": wait, "connect_timeout": wait, "setup_timeout": wait}
        spec = LeaseSpec.model_validate({"tpu": (tpu,), "timeout": TIME_FOR_CHECKS, **waits})
        today, versions = datetime.now(UTC).date(), image.versions if image else {}
        # A retried task may have left a TPU behind.
        plan, journal = plan_lease(
            spec, owner, settings.project, today, rerun=True, versions=versions
        )
        place, is_local = plan.places[0], settings.api_is_local
        if not place.borrowed:
            journal = journal.with_step(inspection(on_pods=place.has_pods, is_local=is_local))
        if url := settings.internet_probe or (None if is_local else DEFAULT_PROBE):
            probe = Step(name="probe", kind="work", script=PROBE, env={"URL": url})
            journal = journal.with_step(probe)
        evidence = Evidence(place, plan.tpu_name(0), is_local, url, journal)
        return cls(plan, journal, evidence, None if place.borrowed else 2 * wait + TIME_FOR_CHECKS)

    async def run(self, services: Services) -> None:
        """Get the TPU, look at it, and give it back whatever happens."""
        lookups = None if self.evidence.place.borrowed else Lookups(services, self.evidence)
        async with RecordedLease(self.plan, self.journal, services, self.evidence) as lease:
            try:
                await self._look(lease, lookups)
            finally:
                await _to_the_end(lambda: self._release(lease))
                if lookups:
                    await lookups.once_it_is_gone()

    async def _look(self, lease: Lease, lookups: Lookups | None) -> None:
        try:
            async with asyncio.timeout(self.limit) as limit:
                # Once a lease has concluded, it starts to delete its TPU.
                await lease.reach(Goal.READY)
                if lookups and not lease.progress.ended:
                    await lookups.while_it_runs()
                if self.journal.steps:
                    await lease.reach(Goal.CONCLUDED)
        except TimeoutError:
            if not limit.expired():
                raise
            spent = format_duration(self.limit or 0)
            self.evidence.cut_short = f"the doctor had not finished after {spent}"
            lease.services.log(self.evidence.cut_short)

    async def _release(self, lease: Lease) -> None:
        if not lease.progress.release_asked:
            await lease.ask_release(in_haste=True)
        await lease.reach(Goal.RELEASED)
        if self.evidence.may_have_been_created and not self.evidence.last(j.Leaked):
            await self._make_sure_it_is_gone(lease.services)

    async def _make_sure_it_is_gone(self, services: Services) -> None:
        """A lease leaves alone a TPU without its labels, and the cloud may not have kept them."""
        seen = self.evidence
        status = await self._read(services)
        seen.is_still_there = status.phase is not Phase.ABSENT
        if not status.exists or LeaseLabels.read(status.labels):
            return
        seen.lookups["listing"] = Lookup(False, "the cloud shows it without tpuflow's labels")
        with suppress(TpuflowError):  # It is then reported as leaked.
            removal = InteractiveLease(services, seen.place, seen.name)
            await removal.delete(status, release=self.plan.budgets.release)
            seen.is_still_there = False

    async def _read(self, services: Services) -> TpuStatus:
        """A failed read does not mean that it is gone."""
        place, name = self.evidence.place, self.evidence.name
        deadline = services.now() + self.plan.budgets.release
        while True:
            status = await services.cloud.observe(place, name)
            if status.phase is not Phase.UNKNOWN or services.now() >= deadline:
                return status
            await services.sleep(services.settings.poll_interval)


async def _to_the_end(work: Callable[[], Awaitable[None]]) -> None:
    """Take up the work again if it is cancelled. The cancellation takes effect afterwards."""
    cancellation, task = None, asyncio.current_task()
    assert task
    while True:
        try:
            await work()
            break
        except asyncio.CancelledError as error:
            cancellation = error
            task.uncancel()
    if cancellation:
        raise cancellation
