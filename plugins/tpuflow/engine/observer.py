"""Looking at a lease's TPU and workers. Nothing here changes either."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from tpuflow.cloud.faults import CloudError
from tpuflow.core.durations import MINUTE
from tpuflow.core.errors import TryAgain
from tpuflow.core.lifecycle import Goal
from tpuflow.core.lifecycle.health import GONE, OUT_OF_SERVICE
from tpuflow.core.lifecycle.needs import needs_workers
from tpuflow.core.lifecycle.situation import place_of
from tpuflow.core.observation import (
    Observation,
    Phase,
    RunState,
    TpuStatus,
    Trouble,
    WorkerView,
)
from tpuflow.core.plan import Limit, Plan
from tpuflow.core.progress import Hold, Progress
from tpuflow.core.text import JobOutput
from tpuflow.core.tpu import Place
from tpuflow.engine.access import Login, SshAccess
from tpuflow.engine.errors import as_try_again
from tpuflow.engine.failures import note_call, worst_failure
from tpuflow.engine.host_keys import HostKeys
from tpuflow.engine.memory import Memory
from tpuflow.engine.services import Services
from tpuflow.remote import WorkerGroup

#: A longer pause between two looks, such as a laptop's sleep, starts the doubt from zero.
LONGEST_GAP_IN_WATCHING = 3 * MINUTE
#: A listing is not trusted for longer than this without a direct read.
LONGEST_WITHOUT_A_READ = 10 * MINUTE


class Observer:
    def __init__(self, plan: Plan, services: Services, memory: Memory, login: Login | None) -> None:
        self.plan, self.services, self.memory = plan, services, memory
        self.access = SshAccess(plan, services, login)
        #: The latest of the TPU that the lease held.
        self.status = TpuStatus(Phase.UNKNOWN, "not looked at")
        #: What the caller has just read, which stands in for the first read.
        self.fresh_status: TpuStatus | None = None
        self.worker_group: WorkerGroup | None = None
        self._worker_group_is_for: object = None
        self._host_keys = HostKeys(plan, services, memory)
        self._read_at = services.now()
        self._last_seen = Observation()

    async def close(self) -> None:
        worker_group, self.worker_group, self._worker_group_is_for = self.worker_group, None, None
        if worker_group:
            with suppress(TryAgain), as_try_again():
                await worker_group.close()

    async def observe(self, progress: Progress, goal: Goal, *, direct: bool) -> Observation:
        """With `direct`, the cloud's part comes from reads that are safe to act on."""
        if progress.hold is None:
            await self.close()
            self._last_seen = await self._observe_unplaced(progress, direct)
        else:
            self._last_seen = await self._observe_held(progress, goal, direct)
        return self._last_seen

    async def pause(self, progress: Progress, seconds: float) -> None:
        """Wait before the next look, but less where a TPU would be paid for meanwhile."""
        hold, run, seen = progress.hold, progress.run, self._last_seen
        running = [view.index for view in seen.workers if view.run.state is RunState.RUNNING]
        # A step cannot pass before any one worker has ended.
        if run and running and self.worker_group:
            with suppress(TryAgain), as_try_again():
                await self.worker_group.await_end(run.id(self.plan.generation), running[0], seconds)
                return
        nearly_ready = any(tpu.phase is Phase.PROVISIONING for tpu in seen.tpus.values())
        if nearly_ready and hold and not hold.ready:
            seconds = min(seconds, self.services.settings.poll_interval / 2)
        await self.services.sleep(seconds)

    async def _observe_held(self, progress: Progress, goal: Goal, direct: bool) -> Observation:
        hold = progress.held
        tpu = await self.get(hold, direct or self.memory.doubt_in is not None)
        workers: tuple[WorkerView, ...] = ()
        if needs_workers(self.plan, progress, goal) and self.access.login and tpu.phase not in GONE:
            tpu, workers = await self._look_until_lost(progress, tpu)
        is_patient = self.plan.policy_for(hold.place).is_patient
        by_api_alone = bool(is_patient and hold.ready) and not progress.journal.steps
        unwell = by_api_alone and tpu.phase in {*OUT_OF_SERVICE, Phase.UNKNOWN}
        # If nothing answers, the fault may be our network's.
        phase = None if tpu.phase is Phase.UNKNOWN else tpu.phase
        self._count_doubt(unwell or _is_in_doubt(hold, tpu, workers), phase)
        return await self._with_status(Observation(workers=workers), hold, goal, tpu)

    async def confirm(self, progress: Progress, goal: Goal, seen: Observation) -> Observation:
        """Replace what a listing said by direct reads."""
        if progress.hold is None:
            return await self._observe_unplaced(progress, direct=True)
        return await self._with_status(
            seen, progress.hold, goal, await self.get(progress.hold, True)
        )

    def note_early_delete(self, hold: Hold, tpu: TpuStatus) -> None:
        """Or the task would tell of a TPU that someone had deleted, not of a preemption."""
        self.memory.lost_as = {hold.request.number: tpu.detail}

    async def _with_status(
        self, seen: Observation, hold: Hold, goal: Goal, tpu: TpuStatus
    ) -> Observation:
        lost_as = None if hold.abandoned else self.memory.lost_as.get(hold.request.number)
        if lost_as and tpu.phase in GONE:
            tpu = replace(tpu, detail=lost_as)
        self.status, now = tpu, self.services.now()
        is_interactive = self.plan.policy_for(hold.place).is_interactive
        if is_interactive:
            is_unread = tpu.phase is Phase.UNKNOWN and tpu.fault
            note_call(self.memory, "read", CloudError(is_unread) if is_unread else None, now)
        if goal is Goal.ACCESSIBLE or not is_interactive:
            with suppress(TryAgain), as_try_again():
                seen = replace(seen, access=await self.access.observe(hold, tpu, seen.workers))
        failing = worst_failure(self.memory, now)
        return replace(seen, tpus={hold.place: tpu}, doubt=self.memory.doubt, failing=failing)

    async def _observe_unplaced(self, progress: Progress, direct: bool) -> Observation:
        plan, tpus = self.plan, {}
        if plan.rerun and not progress.surveyed:
            places = enumerate(plan.places)
            asked = [i for i, place in places if progress.release_asked or not place.borrowed]
            reads = (self._get_place(plan.places[index], direct) for index in asked)
            tpus = dict(zip(asked, await asyncio.gather(*reads), strict=True))
        self._count_doubt(any(tpu.is_denied for tpu in tpus.values()), Phase.UNKNOWN)
        usable = (i for i, tpu in tpus.items() if tpu.workers and tpu.phase not in GONE)
        keyed = tuple(i for i in usable if plan.places[i].borrowed and self.access.is_on(tpus[i]))
        seen = Observation(tpus, doubt=self.memory.doubt, with_our_access=keyed)
        if plan.limit and not (progress.admitted or progress.ended):
            return await self._with_slots(seen, plan.limit)
        return seen

    async def _with_slots(self, seen: Observation, limit: Limit) -> Observation:
        slots = self.services.slots(self.services.settings)
        try:
            with as_try_again():
                holders = await slots.holders(limit, self.services.now())
        except TryAgain as error:
            self.services.log(f"cannot tell whether a slot is free: {error}")
            return seen
        free = self.plan.name in holders or len(holders) < limit.count
        return replace(seen, slot_free=free, slot_holders=tuple(holders))

    async def get(self, hold: Hold, direct: bool) -> TpuStatus:
        if fresh := self.fresh_status:
            self.fresh_status = None
            return fresh
        place = place_of(self.plan, hold)
        operation = hold.accepted.operation if hold.accepted and not hold.ready else None
        seen = await self._get_place(place, direct, operation)
        if not direct and _may_be_a_namesake(hold, seen):
            return await self._get_place(place, True)
        return seen

    async def _get_place(
        self, place: Place, direct: bool, operation: str | None = None
    ) -> TpuStatus:
        try:
            with as_try_again():
                return await self._read_place(place, direct, operation)
        except TryAgain as error:
            return TpuStatus(Phase.UNKNOWN, f"unknown ({error})")

    async def _read_place(self, place: Place, direct: bool, operation: str | None) -> TpuStatus:
        name = place.tpu.existing or self.plan.name
        if not direct and self.services.now() - self._read_at < LONGEST_WITHOUT_A_READ:
            listed = await self.services.cloud.get_cached(place, name)
            if listed and listed.phase not in GONE - {Phase.DELETING}:
                return listed
        self._read_at = self.services.now()
        return await self.services.cloud.observe(place, name, operation)

    async def _look_until_lost(
        self, progress: Progress, tpu: TpuStatus
    ) -> tuple[TpuStatus, tuple[WorkerView, ...]]:
        """SSH to a preempted worker may hang, so keep asking the API meanwhile."""
        look = asyncio.create_task(self._look(progress, tpu))
        try:
            while not (await asyncio.wait([look], timeout=self.services.settings.poll_interval))[0]:
                latest = await self.get(progress.held, direct=False)
                if latest.phase in GONE:
                    latest = await self.get(progress.held, direct=True)
                if latest.phase in GONE:
                    look.cancel()
                    await self.close()
                    return latest, ()
        finally:
            look.cancel()
        return tpu, look.result()

    async def _look(self, progress: Progress, tpu: TpuStatus) -> tuple[WorkerView, ...]:
        ready = progress.held.ready
        assert ready
        try:
            with as_try_again():
                return await self._ask_workers(progress, tpu)
        except TryAgain as error:
            return tuple(WorkerView(w.index, Trouble.NO_ANSWER, str(error)) for w in ready.workers)

    async def _ask_workers(self, progress: Progress, tpu: TpuStatus) -> tuple[WorkerView, ...]:
        hold, run = progress.held, progress.run
        policy = self.plan.policy_for(hold.place)
        if policy.is_interactive:
            workers = await self._host_keys.workers(hold, tpu)
            return tuple(await asyncio.gather(*(self.access.try_login(hold, w) for w in workers)))
        worker_group = await self._worker_group_for(hold, tpu)
        run_id = run.id(self.plan.generation) if run else None
        log = run_id or (self.memory.run if hold.boot.prepared else f"boot-{hold.boot.since}")
        if log != self.memory.run:
            self.memory.run, self.memory.offsets = log, {}
        look = await worker_group.look(run_id, run.step if run else None, self.memory.offsets)
        # Under a watch, a step shows the startup script's log, with its secrets masked.
        quiet = hold.boot.prepared or policy.borrows or policy.is_patient
        if run or not quiet:
            self.memory.offsets = look.offsets
            if look.lines:
                self.services.log(JobOutput("\n".join(look.lines)))
        self._host_keys.note(look.views)
        return look.views

    async def _worker_group_for(self, hold: Hold, tpu: TpuStatus) -> WorkerGroup:
        assert hold.ready
        subject = (tpu.uid, tpu.workers, tpu.maintenance, hold.user, len(hold.ready.workers))
        unchanged = subject == self._worker_group_is_for or not tpu.workers
        if self.worker_group and unchanged and not self._host_keys.in_doubt:
            return self.worker_group
        workers = await self._host_keys.workers(hold, tpu)
        await self.close()
        place = self.plan.places[hold.place]
        self._worker_group_is_for = subject
        self.worker_group = self.services.worker_group(
            self.services.settings,
            self.services.cloud.backend(place).channel(place) or self.access.channel(hold),
            lease=self.plan.name,
            generation=self.plan.generation,
            workers=workers,
            created=not (place.borrowed or place.has_pods or hold.is_adopted),
        )
        return self.worker_group

    def _count_doubt(self, in_doubt: bool, phase: Phase | None) -> None:
        """Only time between two looks that had the same doubt counts. With no phase, none does."""
        memory, now = self.memory, self.services.now()
        gap, memory.looked_at = now - memory.looked_at, now
        watched = 0 <= gap < LONGEST_GAP_IN_WATCHING + self.services.settings.poll_interval
        if not (in_doubt and watched):
            memory.doubt, memory.doubt_in = 0, None
        if not in_doubt or phase is None:
            return
        # Workers that are back from repair get their full time to answer.
        memory.doubt = memory.doubt + gap if memory.doubt_in is phase else 0
        memory.doubt_in = phase


def _may_be_a_namesake(hold: Hold, listed: TpuStatus) -> bool:
    """An old listing can show the TPU before this one, which near its end has no uid."""
    is_going = listed.phase is Phase.DELETING and not (hold.calls["delete"] or hold.abandoned)
    return bool(hold.ready and (is_going or listed.uid not in ("", hold.ready.uid)))


def _is_in_doubt(hold: Hold, tpu: TpuStatus, workers: tuple[WorkerView, ...]) -> bool:
    """Whatever the API says of its health, a TPU on which the job is seen to run is sound."""
    if any(view.trouble for view in workers):
        return True
    connected = hold.boot.connected
    if tpu.phase not in OUT_OF_SERVICE or not (connected and workers):
        return False
    restarted = tuple(view.boot_id for view in workers) != connected.boot_ids
    return restarted or all(view.run.state is not RunState.RUNNING for view in workers)
