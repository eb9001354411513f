"""Ending a watch from outside. Its row is gone by then, so the loop runs on an unsaved journal."""

import asyncio

from tpuflow.core.durations import format_duration
from tpuflow.core.errors import BadInput, TpuflowError
from tpuflow.core.journal import Journal, Leaked
from tpuflow.core.lifecycle import Goal
from tpuflow.core.plan import Plan, Watch
from tpuflow.engine.errors import as_try_again
from tpuflow.engine.lease import Lease
from tpuflow.engine.services import Services
from tpuflow.tools.babysitter.watches import SavedWatch, WatchRecord, find_watch


async def end_watch(services: Services, project: str, zone: str, name: str) -> SavedWatch | None:
    """End any watch of a TPU, and then its job, so that neither is brought back.

    Return the watch as it last stood, if there was one that could be read.
    """
    try:
        with as_try_again():
            saved = await asyncio.to_thread(_take_out, services, project, zone, name)
    except TpuflowError as error:
        services.log(
            f"warning: if it has a babysitter, the watch may not have been ended. {error}\n"
            f"Once that is fixed, run: tpuflow babysit {name} --zone {zone} --forget"
        )
        return None
    if saved:
        await _stop_job(services, saved)
    return saved


async def release(services: Services, plan: Plan, journal: Journal) -> None:
    """See gone whatever TPU an ended watch holds or has asked for."""
    plan = plan.model_copy(update={"watch": Watch(release=True)})
    async with Lease(plan, journal, services) as lease:
        await lease.ask_release()
        await lease.reach(Goal.RELEASED)
    if isinstance(lease.progress.closed, Leaked):
        raise TpuflowError(lease.progress.closed.message)


def _take_out(services: Services, project: str, zone: str, name: str) -> SavedWatch | None:
    if (key := find_watch(services.settings, project, zone, name)) is None:
        return None
    entry, saved = WatchRecord(services.settings, key), None
    try:
        saved = entry.read()
    except BadInput:
        services.log("its watch was saved with another TPUFLOW_SECRET, so a job gets no SIGTERM")
    entry.remove()
    services.log("its babysitter's watch is ended")
    return saved


async def _stop_job(services: Services, saved: SavedWatch) -> None:
    async with Lease(saved.plan, saved.journal, services) as lease:
        if (run := lease.progress.run) and not run.stopped:
            grace = format_duration(run.step.grace)
            services.log(f"stopping {run.step.name}, which has {grace} from SIGTERM to SIGKILL")
            await lease.stop_step()
