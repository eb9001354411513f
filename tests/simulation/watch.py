"""A babysitter's watch, on a TPU that people may stop or make again."""

import asyncio
import math
from datetime import date

from tests.simulation.cloud import LATE_SECONDS
from tests.simulation.controller import Controller
from tests.simulation.history import History
from tests.simulation.referee import THEIR_KEY, Referee
from tests.simulation.scenario import OWNER, PROJECT, SETUP, WORK, ZONES
from tpuflow.core.compaction import compact
from tpuflow.core.durations import HOUR
from tpuflow.core.journal import Began, Journal, Leaked
from tpuflow.core.lifecycle import Goal
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Plan, Watch
from tpuflow.tools.babysitter.options import WatchOptions
from tpuflow.tools.babysitter.start import _adoption, _budgets

#: A job that always stalls after `healthy_after` would be restarted for ever.
BUDGETS = _budgets(WatchOptions()).model_copy(update={"healthy_after": HOUR})


class Babysitter(Controller):
    def start_generation(self):
        scenario, now = self.history.scenario, self.clock.now()
        place, events = scenario.plan(1).places[0], ()
        if scenario.style == "adopts":
            found = self._find_their_tpu(place.backend)
            place, events = found.place, _adoption(found, now)
        self.generation = 1
        self.plan = Plan(
            owner=OWNER,
            name=OWNER.tpu_name,
            generation=1,
            places=(place,),
            budgets=BUDGETS,
            watch=Watch(release=scenario.extra == "release"),
            date=date(2027, 1, 15),
        )
        self.journal = Journal(steps=(SETUP, WORK), events=(Began(at=now), *events))
        self.restart([(Goal.CONCLUDED, None)])

    def _find_their_tpu(self, backend):
        where, cloud = (ZONES[0], OWNER.tpu_name), self.history.cloud
        tpu = cloud.add(backend, *where, {}, {"ssh-keys": THEIR_KEY})
        self.referee.adopted = {tpu, *tpu.parts}
        return self.clock.run_until_complete(self.services.cloud.describe(PROJECT, *where))

    async def _task(self, goal, step):
        lease = self.lease(self.plan, self.journal, save=self._save)
        progress = lease.progress
        while not progress.closed:
            if await lease.advance(Goal.RELEASED if progress.ended else goal):
                continue
            progress.journal = compact(lease.journal)
            await lease.watch(Goal.RELEASED if progress.ended else goal)
        return progress.ended

    async def _retry(self, is_spent):
        await asyncio.sleep(self.services.settings.poll_interval)


class WatchReferee(Referee):
    expects_an_expiry = False

    def note_event(self, event):
        self.deadline = math.inf

    @property
    def patience(self):
        return BUDGETS.repair

    def deleting(self, tpu):
        super().deleting(tpu)
        is_asked_for = self.controller.plan.watch.release and self.controller.progress.ended
        is_in_trouble = tpu.condemned or not tpu.is_live or self.delay >= self.patience
        holds = is_asked_for or (is_in_trouble and not tpu.is_stopped)
        self.check(holds, "no healthy job destroyed", f"deleted {tpu}, which was not lost")

    def check_release(self):
        progress = self.controller.progress
        if isinstance(progress.closed, Leaked):
            super().check_release()
            return
        if progress.hold:  # It is reported as kept, so `tpuflow delete` is the user's to run.
            may_keep = progress.hold.is_adopted and progress.ended.outcome is Outcome.ERROR
            is_wanted = may_keep or not self.controller.plan.watch.release
            self.check(is_wanted, "no leak", "the TPU was kept, though it was to be released")
            return
        for left in self.leftovers():
            self.check(False, "no leak", f"{left} remains")


class WatchHistory(History):
    controller_class, referee_class = Babysitter, WatchReferee

    def finish(self):
        self.run_out()
        self.run(LATE_SECONDS + 1)
        self.referee.check_release()
        self.raise_failure()
        return self.controller.progress
