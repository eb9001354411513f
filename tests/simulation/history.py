"""One run of one test in a simulated world, and everything that can be done to it."""

import asyncio
import math
from contextlib import suppress
from itertools import product

from tests.simulation.clock import Clock
from tests.simulation.cloud import LATE_SECONDS, SimulatedCloud
from tests.simulation.controller import NEVER, TEARDOWN, Controller, Death
from tests.simulation.edges import Edges
from tests.simulation.gke_tpus import LOSSES
from tests.simulation.referee import THEIR_KEY, Broken, Referee
from tests.simulation.scenario import BACKENDS, BORROWED, KEY, OWNER, PROJECT, ZONES, has_pods
from tpuflow.core.durations import DAY, HOUR
from tpuflow.core.journal import Ended, Journal
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import LeaseLabels
from tpuflow.core.outcomes import Outcome
from tpuflow.remote import without_key
from tpuflow.tools.runner.run import _release_in_haste
from tpuflow.tools.sweeper.tpus import Sweeper

#: From the SIGTERM to the loss of power, by who gets the signal.
NOTICE_SECONDS = {"all": 30, "job": 5}


class History:
    controller_class, referee_class = Controller, Referee

    def __init__(self, scenario):
        self.scenario, self.clock, self.lines, self.failure = scenario, Clock(), [], None
        self.clock.set_exception_handler(lambda _, context: self.fail(context["exception"]))
        self.referee = self.referee_class(self)
        self.edges = Edges(self)
        self.cloud = SimulatedCloud(self)
        self.controller = self.controller_class(self)
        self.launch_trap = self.borrowed = None
        self.abandoned = False
        if "borrowed" in scenario.places:
            where = scenario.backend_in(ZONES[0]), ZONES[0]
            self.borrowed = self.cloud.add(*where, BORROWED, {}, {"ssh-keys": THEIR_KEY})
        self.controller.start_generation()

    def log(self, mark, text):
        self.lines.append((self.clock.time(), mark, text))

    def fail(self, error):
        self.failure = self.failure or error
        self.clock.stop()

    def spawn(self, coroutine, context=None):
        def note_failure(task):
            if not task.cancelled() and task.exception():
                self.fail(task.exception())

        task = self.clock.create_task(coroutine, context=context)
        task.add_done_callback(note_failure)
        return task

    def run(self, seconds, until=NEVER):
        """Let time pass, but only for so many of the controller's steps, or until an event."""
        self.controller.pause_at, self.controller.pausing = until, False
        self.clock.run_for(seconds)
        self.raise_failure()

    def raise_failure(self):
        if self.failure:
            story = (f"{at:8.0f}s {mark} {text}" for at, mark, text in self.lines)
            self.failure.add_note("\n".join([str(self.scenario), *story]))
            raise self.failure

    def run_out(self, for_at_most=None):
        deadline = self.clock.time() + (for_at_most or DAY)
        while self.controller.tasks and self.clock.time() < deadline:
            self.run(deadline - self.clock.time())
        if self.controller.tasks and not for_at_most:
            self.fail(Broken("every run ends: this one has not, after a day"))

    def finish(self):
        """See the run out, then let all expire and sweep. Return how it ended."""
        self.run_out()
        self.run(LATE_SECONDS + 1)
        if not self.abandoned:
            self.referee.check_release()
        if left := self.referee.leftovers():
            expiry = max(LeaseLabels.read(tpu.labels).expires_at for tpu in left)
            self.run(max(expiry - self.clock.now(), 0) + 4 * HOUR)
            self.sweep()
            self.run(HOUR)
            self.referee.check_swept()
        self.raise_failure()
        return self.controller.progress

    @property
    def tpu(self):
        """The one that faults strike: ours if there is one, else the borrowed one."""
        candidates = [*self.referee.ours(), self.borrowed]
        return next((t for t in candidates if t and not (t.condemned or t.is_stopped)), None)

    def _powered(self):
        return self.tpu if self.tpu and self.tpu.powered else None

    def _vms(self):
        return tpu if (tpu := self._powered()) and not tpu.image else None

    def _pods(self):
        """Once they have their nodes."""
        return tpu if (tpu := self.tpu) and tpu.image and tpu.can_be_preempted else None

    def _lose(self, tpu):
        self.referee.losses += 1
        if tpu is self.borrowed:
            self.referee.delay = math.inf

    def preempt(self, shape, api_lag, notice, signalled="all"):
        """`notice` is how the job exits on the SIGTERM, or None if none comes."""
        tpu = self.tpu
        if tpu is None or not tpu.can_be_preempted:
            return
        self._lose(tpu)
        tpu.condemned = True
        if notice is not None and tpu.powered:
            for machine in tpu.machines:
                machine.end_all(self.clock.now(), notice, signalled)
            self.clock.call_later(NOTICE_SECONDS[signalled], tpu.power_off)
            api_lag += NOTICE_SECONDS[signalled]
        else:
            tpu.power_off()
        steps = tpu.preemption(shape)
        tpu.follow([(api_lag, *steps[0][1:]), *steps[1:]])

    def lose_a_pod(self, cause, api_lag):
        if tpu := self._pods():
            self._lose(tpu)
            tpu.strike(LOSSES[cause], api_lag)

    def evict(self, seconds):
        if (tpu := self._pods()) and tpu.has_a_queue:
            self._lose(tpu)
            self.referee.delay += seconds
            tpu.evict(seconds)

    def delete_the_job(self, orphans):
        if tpu := self._pods():
            self._lose(tpu)
            tpu.orphan() if orphans else tpu.delete()

    def take_the_nodes(self):
        """Another's pods wait for them, and get them as soon as ours have gone."""
        if tpu := self._pods():
            self.referee.moves += 1
            self.cloud.taken_nodes.add(tpu.nodes)

    def maintenance(self, seconds, reboots):
        if not (tpu := self._vms()):
            return
        self.referee.losses += 1
        self.referee.delay += seconds
        tpu.maintain(seconds, reboots)

    def break_a_link(self, api_lag):
        """A slice has FAILED for good. Its VMs run on, and so does a job that will never end."""
        if (tpu := self._powered()) and tpu.backend == "compute" and tpu.queued:
            self._lose(tpu)
            tpu.condemned = True
            for machine in tpu.machines:
                machine.hang_all(self.clock.now())
            tpu.follow([(api_lag, "FAILED", "RUNNING")])

    def reboot_a_worker(self, seconds):
        """The API shows nothing, and the other workers fail for want of their peer."""
        if tpu := self._vms():
            self.referee.losses += 1
            self.referee.delay += seconds * 5  # Back only after the wait for evidence, it is lost.
            tpu.machines[-1].reboot(self.clock.now(), seconds)
            for machine in tpu.machines:
                machine.end_all(self.clock.now() + 10, 1)

    def silence(self, seconds, everyone):
        if tpu := self._powered():
            self.referee.delay += seconds * 3
            for machine in tpu.machines if everyone else tpu.machines[-1:]:
                machine.silent_until = max(machine.silent_until, self.clock.now() + seconds)

    def drop_our_key(self, everywhere=True):
        """Only a slice's VMs each have their own keys."""
        if tpu := self._vms():
            self.referee.delay += 150
            spared = 0 if everywhere or tpu.backend == "tpu_api" else len(tpu.keys) - 1
            dropped = [without_key(keys, KEY.public) for keys in tpu.keys[spared:]]
            tpu.change(keys=[*tpu.keys[:spared], *dropped])

    def list_only_some_workers(self, seconds):
        if tpu := self._vms():
            self.referee.delay += seconds
            tpu.change(endpoints_listed=1)
            self.clock.call_later(seconds, lambda: tpu.change(endpoints_listed=None))

    def shortage(self, zone, kind, seconds):
        self.referee.delay += 0 if kind == "quota_for_one" else max(seconds, 400)
        self.cloud.shortages[zone] = (self.clock.now() + seconds, kind)

    def outage(self, calls, error, seconds, backends=BACKENDS):
        self.referee.delay += math.inf if error == "403" and "writes" in calls else seconds
        if "gke" in backends and has_pods(self.scenario.places) and "writes" in calls:
            self.referee.delay += seconds * 2 * ("reads" in calls)  # The pods are silent too.
        for key in product(backends, calls):
            self.cloud.outages[key] = (self.clock.now() + seconds, error)

    def stale_listings(self, seconds):
        self.referee.delay += min(seconds, 600) / 3
        self.cloud.freeze_listings(seconds)

    def trap(self, call, how):
        self.referee.delay += 60
        if call == "launch":
            self.launch_trap = how
        else:
            self.cloud.traps[call] = how

    def squat(self, zone, labels):
        """Another's TPU takes our name, if it is free."""
        address = self.scenario.backend_in(zone), zone, OWNER.tpu_name
        if self.cloud.is_free(*address):
            self.referee.delay = math.inf
            other = OWNER.model_copy(update={"deployment": "another"})
            marks = other.labels(1, 1, expires_at=1) if labels else {}
            self._add_theirs(address, marks)

    def _add_theirs(self, address, labels):
        tpu = self.cloud.add(*address, labels, {})
        self.referee.theirs |= {tpu, *tpu.parts}

    def stop_the_tpu(self, seconds):
        """Only a plain node or VM can be stopped."""
        if (tpu := self._powered()) and not tpu.queued and tpu is not self.borrowed:
            self.referee.losses += 1
            self.referee.delay += seconds
            tpu.stop(seconds)

    def remake_the_tpu(self):
        """A person deletes it, and makes one of their own under its name."""
        if tpu := self._powered():
            self.referee.losses += 1
            self.referee.delay = math.inf
            for each in (tpu, *tpu.parts):
                self.cloud.take_away(each)
            self._add_theirs(tpu.address, {})

    def rival(self, seconds):
        """Another lease takes the borrowed TPU's lock or the suite's slot, if they are free."""
        self.referee.delay += seconds
        self.controller.slots.full_until = self.clock.now() + seconds
        machines = self.borrowed.machines if self.borrowed else ()
        if all(machine.locked_by_generation is None for machine in machines):
            for machine in machines:
                machine.rival_until = self.clock.now() + seconds

    def store_down(self, seconds):
        self.referee.delay += seconds
        self.controller.slots.down_until = self.clock.now() + seconds

    def part_raises(self, part, error, seconds):
        """A log that cannot be written excuses nothing."""
        self.referee.delay += 0 if part == "log" else seconds * 3
        self.referee.absence += seconds if part == "save" else 0
        self.edges.break_for(part, error, seconds)

    def lose_the_journal(self):
        """The task at hand fails, and the teardown has only the plan."""
        controller = self.controller
        if len(controller.tasks) > 1:
            self.referee.cancelled = self.referee.journal_lost = True
            controller.plan = controller.plan.model_copy(update={"rerun": True})
            lost = Ended(at=self.clock.now(), outcome=Outcome.ERROR)  # As `for_release` has it.
            controller.journal = Journal(events=(lost,))
            controller.restart([TEARDOWN])

    def lose_the_tasks(self):
        """The DAG changes. Only a trigger is told, and it has to see the whole release through."""
        controller = self.controller
        if not (controller.tasks and controller.is_deferred):
            self.time_out_the_run(last_chance=False)
            return
        plan, journal, _ = controller.deferrals[-1]
        self.referee.cancelled = True
        controller.tasks, controller.is_deferred = [TEARDOWN], False
        controller.start_process(self._release_from_the_trigger(plan, journal))

    async def _release_from_the_trigger(self, plan, journal):
        controller, lease = self.controller, self.controller.lease(plan, journal)
        try:
            await lease.ask_release(at_once=True)
            await lease.reach(Goal.RELEASED)
        except Death:
            self.abandoned = True
        else:
            controller.journal = lease.journal  # For the referee: nothing is saved.
            self.referee.run_ended()
        controller.tasks = []
        self.clock.stop()

    def die(self, downtime, after_steps):
        """With `after_steps` None it dies at once, which is mostly while it waits."""
        self.referee.absence += downtime
        self.referee.delay += downtime + 30
        if after_steps is None and self.controller.tasks:
            self.controller.restart(self.controller.tasks, after=downtime)
        else:
            self.controller.steps_until_death, self.controller.downtime = after_steps, downtime

    def old_trigger(self, age, killed):
        """One that should be gone watches on from an old journal, or is told of its end late."""
        if deferrals := self.controller.deferrals:
            self.spawn(self._old_trigger(*deferrals[-min(age, len(deferrals))], killed))

    async def _old_trigger(self, plan, journal, goal, killed):
        lease = self.controller.lease(plan, journal)
        if killed and (plan.generation < self.controller.generation or self.referee.cancelled):
            await lease.stop_step()
            return
        try:
            await asyncio.wait_for(lease.watch_for_a_task(goal), 600)
        except TimeoutError:
            return
        if self.controller.tasks:  # Its event wakes the task, whether or not there is work.
            self.referee.delay += 30
            self.controller.restart(self.controller.tasks)

    def clear(self):
        self.referee.cancelled = self.referee.journal_lost = self.abandoned = False
        self.controller.start_generation()

    def mark_failed(self):
        if len(self.controller.tasks) > 1:
            self.referee.cancelled = True
            self.controller.restart([TEARDOWN])

    def time_out_the_run(self, last_chance):
        """No teardown runs. A trigger may get to send the delete call."""
        controller = self.controller
        if not controller.tasks:
            return
        self.referee.cancelled = self.abandoned = True
        controller.process.cancel()
        controller.tasks = []
        if last_chance:
            controller.start_process(self._last_chance(controller.plan, controller.journal))

    async def _last_chance(self, plan, journal):
        lease = self.controller.lease(plan, journal)
        with suppress(Death):  # Nothing starts it again.
            await lease.ask_release()
            await lease.reach(Goal.CONCLUDED)

    def interrupt_twice(self):
        """A command sends its delete call in haste, and exits without seeing the TPU gone."""
        controller = self.controller
        if controller.tasks:
            self.referee.cancelled = self.abandoned = True
            controller.tasks = []
            controller.start_process(self._leave_in_haste(controller.plan, controller.journal))

    async def _leave_in_haste(self, plan, journal):
        with suppress(Death):
            await _release_in_haste(self.controller.lease(plan, journal))

    def sweep(self):
        async def survey_and_remove():
            sweeper = Sweeper(self.controller.new_process())
            findings, _ = await sweeper.survey([PROJECT])
            await asyncio.sleep(200)  # Someone reads the list before saying yes.
            await sweeper.remove(findings)

        self.spawn(survey_and_remove())
