"""Everything that a decision may depend on."""

from dataclasses import dataclass
from enum import Enum, auto
from math import inf
from typing import Literal

from tpuflow.core.journal import Abandoned, Ended
from tpuflow.core.lifecycle.actions import Action, Goal, Record, Wait
from tpuflow.core.names import Stamp
from tpuflow.core.observation import Observation, OsLoginKey, Phase, TpuStatus, WorkerView
from tpuflow.core.outcomes import Fault, FaultKind, Outcome
from tpuflow.core.plan import EXPIRY_LEAD, Budgets, Plan
from tpuflow.core.progress import Hold, Progress
from tpuflow.core.tpu import Place

LONGEST_PAUSE_BETWEEN_CALLS = 60


class Whose(Enum):
    #: The very request that the journal speaks of.
    OURS = auto()
    #: Left by an earlier request or generation of this lease.
    REMAINS = auto()
    #: Another owner's, or a later request's. Never touched.
    FOREIGN = auto()


@dataclass(frozen=True)
class Situation:
    plan: Plan
    progress: Progress
    goal: Goal
    seen: Observation
    now: float

    @property
    def budgets(self) -> Budgets:
        return self.plan.budgets

    @property
    def hold(self) -> Hold:
        return self.progress.held

    @property
    def place(self) -> Place:
        return self.plan.places[self.hold.place]

    @property
    def name(self) -> str:
        return self.plan.tpu_name(self.hold.place)

    @property
    def tpu(self) -> TpuStatus:
        return self.status(self.hold.place)

    def status(self, place: int) -> TpuStatus:
        return self.seen.tpus.get(place) or TpuStatus(Phase.UNKNOWN, "not looked at")

    @property
    def silent(self) -> list[WorkerView]:
        return [view for view in self.seen.workers if view.trouble]

    @property
    def all_answer(self) -> bool:
        return bool(self.seen.workers) and not self.silent

    @property
    def is_endless(self) -> bool:
        """A watch with no job to finish."""
        steps = self.progress.journal.steps
        return bool(self.plan.watch) and not any(step.kind == "work" for step in steps)

    @property
    def lacks_key(self) -> bool:
        if self.seen.os_login:
            return self.seen.os_login is OsLoginKey.MISSING
        return not self.seen.key_installed

    @property
    def queue_deadline(self) -> float | None:
        since = self.progress.queued_since
        return after(self.now if since is None else since, self.budgets.queue)

    @property
    def place_deadline(self) -> float | None:
        since = max(self.hold.request.at, self.progress.queued_since or 0)
        return earliest(after(since, self.plan.wait_in(self.hold.place)), self.queue_deadline)

    @property
    def runs_out_at(self) -> float | None:
        return None if self.hold.expires_at is None else self.hold.expires_at - EXPIRY_LEAD

    @property
    def has_run_out(self) -> bool:
        return self.past(self.runs_out_at)

    def past(self, deadline: float | None) -> bool:
        return deadline is not None and self.now >= deadline

    def whose(self, status: TpuStatus) -> Whose:
        hold = self.progress.hold
        if hold and hold.ready and status.uid and status.uid == hold.ready.uid:
            return Whose.OURS  # Even if someone has edited its labels since.
        stamp = Stamp.read(status.labels)
        if self.plan.watch and (known := self._whose_under_watch(status, stamp)):
            return known
        if stamp is None or stamp.owner != self.plan.owner.digest:
            return Whose.FOREIGN
        theirs = (stamp.generation, stamp.request)
        ours = (
            self.plan.generation,
            self.progress.requests if hold or self.progress.is_whole else inf,
        )
        if theirs > ours:
            return Whose.FOREIGN
        return Whose.OURS if theirs == ours and hold else Whose.REMAINS

    def _whose_under_watch(self, status: TpuStatus, stamp: Stamp | None) -> Whose | None:
        """An adopted TPU lacks our labels, and one that a person made again may have them."""
        hold = self.progress.hold
        uid = hold.ready.uid if hold and hold.ready else ""
        adopted = hold.accepted.adopted if hold and hold.accepted else ()
        if set(status.marks) & {*adopted, *uid.split("+")}:
            return Whose.OURS
        if status.is_dead:  # It can never run again, and blocks the name.
            return None if stamp else Whose.REMAINS
        return Whose.FOREIGN if uid and status.uid not in ("", uid) else None

    def paced(self, call: Literal["create", "delete", "grant", "revoke"], action: Action) -> Action:
        """Send a call at once the first time, then ever more slowly."""
        count = self.hold.calls[call]
        if count and not self.past(self.hold.called_at[call] + pause_after(count)):
            return Wait(f"for the {call} call on {self.name} to take effect")
        return action

    def end(self, outcome: Outcome, reason: str) -> Record:
        return Record(Ended(at=self.now, outcome=outcome, message=reason))

    def abandon(self, kind: FaultKind, reason: str) -> Record:
        message = f"{self.place.zone}: {reason}"
        fault, hold, watch = Fault(kind=kind, message=reason), self.hold, self.plan.watch
        taken = kind in (FaultKind.PREEMPTED, FaultKind.INTERNAL) and hold.accepted
        unseen = bool(watch and watch.startup_is_job and taken and not hold.ready)
        return Record(Abandoned(at=self.now, fault=fault, message=message, ran_unseen=unseen))

    def lose(self, reason: str) -> Record:
        return self.abandon(FaultKind.PREEMPTED, f"lost the TPU ({reason})")


def pause_after(tries: int) -> float:
    return min(2.0 ** min(tries, 10), LONGEST_PAUSE_BETWEEN_CALLS)


def after(start: float, budget: float | None) -> float | None:
    return None if budget is None else start + budget


def earliest(*deadlines: float | None) -> float | None:
    return min((deadline for deadline in deadlines if deadline is not None), default=None)
