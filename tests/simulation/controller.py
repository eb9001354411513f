"""Stands in for Airflow: runs a test's tasks in order, and can die between any two steps."""

import asyncio
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import replace

from tests.simulation.home import MemoryPath
from tests.simulation.scenario import KEY, OWNER, SETTINGS, SETUP, WORK
from tests.simulation.workers import SimulatedWorkerGroup
from tpuflow.core.errors import TryAgain
from tpuflow.core.journal import Began, Journal
from tpuflow.core.lifecycle import Goal
from tpuflow.core.metrics import Readings
from tpuflow.core.outcomes import Outcome
from tpuflow.core.progress import Progress
from tpuflow.engine.access import Login
from tpuflow.engine.lease import JournalNotSaved, Lease
from tpuflow.engine.services import Services

#: Each task's goal, and the step that it adds to the journal.
TASKS = {
    "task_group": [
        (Goal.REQUESTED, None),
        (Goal.READY, None),
        (Goal.SET_UP, None),
        (Goal.CONCLUDED, None),
    ],
    "by_hand": [(Goal.READY, None), (Goal.FINISHED, SETUP), (Goal.FINISHED, WORK)],
    "one_process": [(Goal.CONCLUDED, None)],
}
STARTS_NEXT = {
    Goal.READY: (Goal.SETUP_STARTED, Goal.WORK_STARTED),
    Goal.SET_UP: (Goal.WORK_STARTED,),
}
TEARDOWN = (Goal.RELEASED, None)
RETRIES, RETRY_SECONDS = 10, 10
NEVER = "never"
NO_READINGS = Readings()
LOGIN = Login(SETTINGS.ssh_user, KEY, KEY)
#: Tells the controller's process, with the tasks that it starts, from all others.
PROCESS = ContextVar("process", default=None)


class Death(BaseException):
    """The process is killed: no handler of the product gets to see this."""


class Slots:
    def __init__(self, clock):
        self.clock, self.held, self.full_until, self.down_until = clock, False, 0, 0

    async def holders(self, limit, now):
        if now < self.down_until:
            raise TryAgain("the store is down")
        if self.held:
            return [OWNER.tpu_name]
        return ["a rival"] if now < self.full_until else []

    async def take(self, limit, holder, until, now):
        self.held = await self.holders(limit, now) != ["a rival"]
        return self.held

    async def give_back(self, limit, holder):
        await self.holders(limit, self.clock.now())
        self.held = False


class Outputs:
    def __init__(self, referee):
        self.scratch, self.referee = nullcontext, referee

    async def read(self, plan, step, folder):
        self.referee.outputs_read.add((plan.generation, step.name))
        return NO_READINGS

    async def read_failed(self, plan, step, folder):
        return NO_READINGS

    async def keep(self, plan, name, folder):
        return name


async def _sleep(seconds):
    """Short pauses are stretched, which keeps the number of looks in a history small."""
    await asyncio.sleep(min(seconds * 60, SETTINGS.poll_interval) if seconds != 1 else 20)


class Controller:
    workers_class, outputs_class = SimulatedWorkerGroup, Outputs

    def __init__(self, history):
        self.history, self.clock, self.referee = history, history.clock, history.referee
        self.slots = Slots(self.clock)
        guard = history.edges.guard
        self.services = Services(
            SETTINGS.model_copy(update={"home": MemoryPath({})}),
            guard("cloud", history.cloud.connect()),
            write_log=self._log,
            worker_group=lambda *args, **more: guard(
                "workers", self.workers_class(history, *args, **more)
            ),
            slots=lambda settings: guard("slots", self.slots),
            outputs=lambda *_: guard("outputs", self.outputs_class(self.referee)),
            now=self.clock.now,
            sleep=_sleep,
        )
        self.generation, self.process, self.tasks = 0, None, []
        self._identity = object()
        #: What each trigger was started with.
        self.deferrals, self.is_deferred = [], False
        #: A number of steps, or the kind of an event.
        self.pause_at, self.pausing = NEVER, False
        self.steps_until_death = None
        self.downtime = 0

    @property
    def progress(self):
        return Progress(self.journal, self.plan)

    def new_process(self):
        """Services that share no listing with the last process, and no fault of its own."""
        return replace(self.services, cloud=self.history.cloud.connect(), write_log=self._say)

    def _say(self, text):
        self.history.log("  >", text)

    def _log(self, text):
        self.history.edges.touch("log")
        self.history.log("   ", text)

    def start_generation(self):
        self.generation += 1
        style = self.history.scenario.style
        self.plan = self.history.scenario.plan(self.generation)
        steps = () if style == "by_hand" else (SETUP, WORK)
        self.journal = Journal(steps=steps, events=(Began(at=self.clock.now()),))
        self.restart([*TASKS[style], TEARDOWN])

    def restart(self, tasks, after=0):
        self.tasks, self.is_deferred = tasks, False
        self.start_process(self._run(after))

    def start_process(self, coroutine):
        if self.process:
            self.process.cancel()
        context, self._identity = copy_context(), object()
        context.run(PROCESS.set, self._identity)
        self.process = self.history.spawn(coroutine, context)

    def step(self, event=None):
        """A point between two steps: each side of every journal write and of every call."""
        if PROCESS.get() is not self._identity:
            return
        if isinstance(self.pause_at, int):
            self.pause_at -= 1
        if self.pause_at in (0, event):
            self.pause_at, self.pausing = NEVER, True
            self.clock.stop()
        if self.steps_until_death is not None:
            self.steps_until_death -= 1
            if self.steps_until_death < 0:
                self.steps_until_death = None
                raise Death

    @contextmanager
    def call(self):
        self.step()
        yield
        self.step()

    def _save(self, journal):
        self.step()
        self.last_offered = journal.events[-1]
        self.history.edges.touch("save")
        self.journal = journal
        self.referee.check_blame(journal.events[-1])
        self.referee.note_event(journal.events[-1])
        self.step(journal.events[-1].kind)

    def lease(self, plan, journal, **more):
        lease = Lease(plan, journal, self.services, **more)
        lease.observer.access.login = LOGIN  # Deriving it would take much of a history's time.
        return lease

    async def _run(self, after):
        await asyncio.sleep(after)
        retries = 0
        while self.tasks:
            try:
                ended = await self._task(*self.tasks[0])
            except Death:
                self.history.log("!", "the controller dies")
                await asyncio.sleep(self.downtime)
                continue
            except JournalNotSaved:
                retries += 1
                await self._retry(is_spent=retries > RETRIES)
                continue
            retries = 0
            failed = ended and ended.outcome is not Outcome.PASSED
            self.tasks = self.tasks[1:][-1:] if failed else self.tasks[1:]
        self.referee.run_ended()
        self.clock.stop()

    async def _retry(self, is_spent):
        """A task that has spent its retries fails. A teardown is cleared until it succeeds."""
        if self.tasks[0] is TEARDOWN:
            is_over = self.last_offered.kind in ("released", "leaked")
            self.referee.check(is_over, "no leak", "a release waited for its journal")
        elif is_spent:
            self.referee.cancelled, self.tasks = True, [TEARDOWN]
        await asyncio.sleep(SETTINGS.poll_interval if is_spent else RETRY_SECONDS)

    async def _task(self, goal, step):
        """Nothing but the saved journal and the watcher's memory outlasts a deferral."""
        lease = self.lease(self.plan, self.journal, save=self._save)
        if step:
            lease.add_step(step)
        if goal is Goal.RELEASED:
            await lease.ask_release()
        if self.history.scenario.style == "one_process":
            await lease.reach(goal)
            return lease.progress.ended
        while not await lease.advance(goal):
            memory = lease.observer.memory
            self.deferrals.append((self.plan, lease.journal, goal))
            self.is_deferred = True
            await self.lease(self.plan, lease.journal, memory=memory).watch_for_a_task(goal)
            self.is_deferred = False
            lease = self.lease(self.plan, self.journal, save=self._save, memory=memory)
        if self.history.scenario.style == "task_group":
            for start in STARTS_NEXT.get(goal, ()):
                await lease.advance(start)
        return lease.progress.ended
