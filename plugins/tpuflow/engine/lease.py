"""The one loop: observe, decide, act."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

from tpuflow.core.errors import StepRefused, TpuflowError, TryAgain
from tpuflow.core.journal import (
    Accepted,
    Connected,
    Ended,
    Event,
    Journal,
    Leaked,
    Prepared,
    ReleaseAsked,
    Released,
    Removed,
    StepEnded,
    StepFailing,
    StepStarted,
)
from tpuflow.core.lifecycle import Action, Goal, Situation, decide
from tpuflow.core.lifecycle.actions import Create, Delete, Done, Record, Wait
from tpuflow.core.lifecycle.early_delete import delete_early
from tpuflow.core.lifecycle.health import evidence_of_loss
from tpuflow.core.lifecycle.needs import is_settled
from tpuflow.core.observation import Observation
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.core.steps import Step
from tpuflow.engine.access import Login
from tpuflow.engine.actor import Actor
from tpuflow.engine.errors import as_try_again, describe
from tpuflow.engine.failures import note_call
from tpuflow.engine.memory import Memory
from tpuflow.engine.observer import Observer
from tpuflow.engine.services import Services

#: Things that have just been started are looked at sooner than the poll interval.
FIRST_PAUSE = 0.25
#: These change nothing on the TPU, and a step that was just announced is on no worker yet.
NEED_NO_NEW_LOOK = (Connected, Prepared, StepStarted)


class JournalNotSaved(TpuflowError):
    """The caller has to start again from the last journal that was saved."""


class Lease:
    """Drives one lease towards a goal, from whatever state its journal describes.

    :param save: Stores the journal durably. It is called before anything that depends on it. A
        release goes ahead even if that fails.
    :param login: A person's, in place of the lease's own.
    """

    def __init__(
        self,
        plan: Plan,
        journal: Journal,
        services: Services,
        save: Callable[[Journal], None] = lambda journal: None,
        memory: Memory | None = None,
        login: Login | None = None,
    ) -> None:
        self.plan, self.services, self._save = plan, services, save
        self.progress = Progress(journal, plan)
        self.observer = Observer(plan, services, memory or Memory(), login)
        self._actor = Actor(self.observer, self.record)
        self._waiting_for = ""
        self._releasing = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.observer.close()

    @property
    def journal(self) -> Journal:
        return self.progress.journal

    async def record(self, event: Event) -> None:
        journal = self.journal.with_event(event)
        try:
            self._store(journal)
        except JournalNotSaved as error:
            # The last event must be saved, or the lease would be taken for leaked.
            if not self._releasing or isinstance(event, Released | Leaked):
                raise
            self.services.log(f"releasing the TPU anyway: {error}")
        self.progress.journal = journal
        self.progress.apply(event)
        if _is_news(event):
            self.services.log(event.message)

    def _store(self, journal: Journal) -> None:
        try:
            self._save(journal)
        except TpuflowError:
            raise
        except Exception as error:
            raise JournalNotSaved(
                f"The test's state could not be saved: {describe(error)}"
            ) from error

    def add_step(self, step: Step) -> None:
        journal = self.journal.with_step(step)
        self._store(journal)
        self.progress.journal = journal

    async def ask_release(self, *, at_once: bool = False, in_haste: bool = False) -> None:
        """End the lease for good. Asking again gives a leaked TPU another try.

        :param at_once: Do not keep the TPU, as `keep_on_failure` would.
        :param in_haste: Do not wait for the job to stop either.
        """
        self._releasing = True
        await self.record(ReleaseAsked(at=self.services.now(), at_once=at_once, in_haste=in_haste))

    async def reach(self, goal: Goal) -> None:
        """Act and wait in this process until the goal is reached."""
        while not await self.advance(goal):
            await self.watch(goal)

    async def advance(self, goal: Goal) -> bool:
        """Act until there is nothing to do but wait. Return whether the goal is reached."""
        self._releasing |= goal is Goal.RELEASED
        seen = None
        while not is_settled(goal, self.progress):
            action, situation = await self._decide(goal, seen)
            if isinstance(action, Done | Wait):
                self._mention(action)
                return isinstance(action, Done)
            if not await self._act(action, situation):
                return False
            is_unchanged = isinstance(action, Record) and isinstance(action.event, NEED_NO_NEW_LOOK)
            seen = situation.seen if is_unchanged else None
        return True

    async def _decide(self, goal: Goal, seen: Observation | None) -> tuple[Action, Situation]:
        seen = seen or await self.observer.observe(self.progress, goal, direct=True)
        action, pace = decide(situation := self.situation(goal, seen)), self.services.pace
        if pace and isinstance(action, Create | Delete) and await pace.turn():
            return await self._confirm(goal, seen)  # The wait may have been long.
        return action, situation

    async def _act(self, action: Action, situation: Situation) -> bool:
        call, memory = type(action).__name__, self.observer.memory
        try:
            with as_try_again():
                await self._actor.act(action, situation)
        except (TryAgain, StepRefused) as error:  # The deadlines bound both.
            note_call(memory, call, error, self.services.now())
            self.services.log(f"will try again: {error}")
            await self.services.sleep(min(self.services.settings.poll_interval, 1))
            return False
        note_call(memory, call, None, self.services.now())
        if isinstance(action, Record) and isinstance(action.event, Accepted | Removed):
            memory.failures.clear()  # They were about a request that is now settled.
        return True

    async def watch(self, goal: Goal) -> None:
        """Only observe, until there is something to do."""
        await self._await_a_step(goal)

    async def watch_for_a_task(self, goal: Goal) -> None:
        """Like `watch`, but delete a preempted TPU without waiting for the task to wake."""
        due, situation = await self._await_a_step(goal)
        since, pauses = situation.now, self._pauses()
        while isinstance(early := delete_early(situation, due, situation.now - since), Wait):
            self._mention(early)
            await self.services.sleep(next(pauses))
            due, situation = await self._confirm(goal, situation.seen)
        if isinstance(early, Delete):
            self.services.log(early.reason)
            self.observer.note_early_delete(situation.hold, situation.tpu)
            with suppress(TryAgain), as_try_again():  # The task will send it again.
                await self._actor.remove(early, situation)

    async def _await_a_step(self, goal: Goal) -> tuple[Action, Situation]:
        pauses = self._pauses()
        while True:
            seen = await self.observer.observe(self.progress, goal, direct=False)
            if not isinstance(action := decide(self.situation(goal, seen)), Wait):
                action, situation = await self._confirm(goal, seen)
                if not isinstance(action, Wait):
                    return action, situation
            self._mention(action)
            await self.observer.pause(self.progress, next(pauses))

    async def _confirm(self, goal: Goal, seen: Observation) -> tuple[Action, Situation]:
        situation = self.situation(goal, await self.observer.confirm(self.progress, goal, seen))
        return decide(situation), situation

    def _pauses(self) -> Iterator[float]:
        pause = FIRST_PAUSE
        while True:
            yield (pause := min(pause * 1.5, self.services.settings.poll_interval))

    async def stop_step(self) -> None:
        """Stop the running step without touching the journal, for a task that was cancelled."""
        run = self.progress.run
        await self.observer.observe(self.progress, Goal.FINISHED, direct=True)
        if run:
            await self._actor.stop(run)

    async def look_for_loss(self) -> str | None:
        """Ask the API alone whether a TPU that was READY has been lost, and how."""
        hold = self.progress.hold
        if not (hold and hold.ready) or hold.abandoned:
            return None
        seen = Observation({hold.place: await self.observer.get(hold, direct=False)})
        return evidence_of_loss(self.situation(Goal.READY, seen))

    def has_run_out(self) -> bool:
        return bool(self.progress.hold) and self.situation(Goal.READY, Observation()).has_run_out

    def situation(self, goal: Goal, seen: Observation) -> Situation:
        return Situation(self.plan, self.progress, goal, seen, self.services.now())

    def _mention(self, action: Action) -> None:
        if isinstance(action, Wait) and action.reason != self._waiting_for:
            self._waiting_for = action.reason
            self.services.log(f"waiting {action.reason}")


def _is_news(event: Event) -> bool:
    """A failure is told once, as it happens; the result repeats it."""
    if isinstance(event, StepEnded):
        return event.outcome is Outcome.PASSED or bool(event.readings.problems)
    return isinstance(event, StepFailing) or (bool(event.message) and not isinstance(event, Ended))
