"""Weeks in a few milliseconds: the decision alone, with made-up journals."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuflow.core import journal as j
from tpuflow.core.compaction import compact
from tpuflow.core.durations import DAY, HOUR, MINUTE
from tpuflow.core.lifecycle import Goal, Situation, decide
from tpuflow.core.lifecycle.actions import Collect, Delete, Wait
from tpuflow.core.names import Owner
from tpuflow.core.observation import (
    Observation,
    Phase,
    RunState,
    RunView,
    TpuStatus,
    Trouble,
    WorkerView,
)
from tpuflow.core.outcomes import Fault, FaultKind, Outcome
from tpuflow.core.plan import Budgets, Plan, Watch
from tpuflow.core.progress import Progress
from tpuflow.core.steps import Stall, Step
from tpuflow.core.tpu import Tpu

PLAN = Plan(
    owner=Owner(deployment="d", dag="babysit", run="r", test="t"),
    name="t",
    generation=1,
    places=Tpu(accelerator="v6e-1", zones="us-east5-b").places("p"),
    budgets=Budgets(queue=None, preemptions=None, run=None),
    watch=Watch(),
    date=date(2026, 1, 2),
)
STEPS = (Step(name="setup", kind="setup", script=""), Step(name="job", kind="work", script=""))


class Story:
    """Writes the journal that the loop would, one mishap at a time."""

    def __init__(self):
        self.events, self.now, self.requests = [j.Began(at=0)], 0.0, 0

    def add(self, kind, **fields):
        self.now += 1
        self.events.append(kind(at=self.now, **fields))

    def ask(self):
        self.requests += 1
        self.add(j.Requested, place=0, zone="z", number=self.requests)
        self.add(j.Called, call="create")

    def abandon(self, kind):
        self.add(j.Abandoned, fault=Fault(kind=kind, message="no"))

    def refuse(self, kind=FaultKind.QUOTA_TOO_SMALL):
        self.ask()
        self.add(j.Rejected, fault=Fault(kind=kind, message="no"))
        self.abandon(kind)
        self.add(j.Removed)

    def arrive(self):
        self.ask()
        self.add(j.Accepted, operation="o")
        self.add(j.Ready, uid="1", accelerator="v6e-1", workers=())
        self.add(j.Announced)
        self.boot()

    def boot(self):
        self.add(j.Connected, workers=(), boot_ids=(str(self.now),))
        self.add(j.Prepared)
        self.add(j.StepStarted, step="setup", attempt=1)
        self.add(j.StepEnded, step="setup", attempt=1, outcome=Outcome.PASSED)
        self.add(j.StepStarted, step="job", attempt=1)

    def crash(self):
        self.add(j.StepFailing, outcome=Outcome.FAILED)
        self.add(j.StepEnded, step="job", attempt=1, outcome=Outcome.FAILED)
        self.add(j.Restarted)
        self.add(j.StepStarted, step="job", attempt=1)

    def reboot(self):
        self.add(j.Interrupted)
        self.boot()

    def lose_key(self):
        self.add(j.Called, call="grant")

    def preempt(self):
        self.abandon(FaultKind.PREEMPTED)
        self.add(j.Removed)
        self.refuse()
        self.arrive()

    def decision(self, now, tpu=None, plan=PLAN, steps=(), **seen):
        progress = Progress(compact(j.Journal(steps=steps, events=tuple(self.events)), most=10))
        return decide(Situation(plan, progress, Goal.CONCLUDED, Observation({0: tpu}, **seen), now))


def essentials(journal):
    p = Progress(journal)
    held = p.hold and (p.hold.request, p.hold.ready, p.hold.boot, p.hold.announced)
    counts = (p.requests, p.attempt, p.preemptions, p.restarted_after)
    return (*counts, p.proven, p.failure, p.queued_since, p.last_loss, held)


@given(st.lists(st.sampled_from(["crash", "reboot", "lose_key", "preempt"]), max_size=25))
def test_a_compacted_journal_stands_where_the_whole_one_does(mishaps):
    story, short = Story(), j.Journal(steps=STEPS)
    story.arrive()
    for mishap in mishaps:
        getattr(story, mishap)()
    for count, event in enumerate(story.events, 1):
        short = compact(short.with_event(event), most=14)
        if count % 5 == 0 or count == len(story.events):
            whole = j.Journal(steps=STEPS, events=tuple(story.events[:count]))
            assert essentials(short) == essentials(whole)


def test_the_journal_stays_short_through_weeks_of_trouble():
    for mishap in (Story.crash, Story.reboot, Story.lose_key, Story.preempt):
        story = Story()
        story.arrive()
        for _ in range(500):
            mishap(story)
        assert len(compact(j.Journal(steps=STEPS, events=tuple(story.events))).events) < 230


def test_quota_errors_back_off_from_one_minute_to_five_and_never_give_up():
    story = Story()
    for pause in [60, 120, 240, *[300] * 20]:
        story.refuse()
        refused_at = story.events[-2].at
        assert isinstance(story.decision(refused_at + pause - 1), Wait)
        assert isinstance(story.decision(refused_at + pause).event, j.Requested)


def test_remains_that_will_not_go_are_deleted_for_as_long_as_it_takes():
    story = Story()
    story.ask()
    story.add(j.Accepted, adopted=("1",))
    story.abandon(FaultKind.PREEMPTED)
    story.add(j.Called, call="delete")
    remains = TpuStatus(Phase.LOST, "SUSPENDED", marks=("1",))
    assert isinstance(story.decision(story.now + 7 * 86400, remains), Delete)


def with_budgets(**budgets):
    return PLAN.model_copy(update={"budgets": PLAN.budgets.model_copy(update=budgets)})


def test_the_queue_timeout_counts_from_the_first_request_however_many_follow():
    story = Story()
    for _ in range(100):
        story.refuse(FaultKind.NO_CAPACITY)
    plan = with_budgets(queue=HOUR)
    assert isinstance(story.decision(HOUR, plan=plan).event, j.Requested)
    assert story.decision(HOUR + 1, plan=plan).event.outcome is Outcome.NO_CAPACITY


READY = TpuStatus(Phase.READY, "READY", uid="1", marks=("1",))
FROZEN = WorkerView(1, Trouble.NO_ANSWER, "timed out")
STALLING = (STEPS[0], STEPS[1].model_copy(update={"stall": Stall(timeout=10 * MINUTE)}))


@pytest.fixture
def training():
    story = Story()
    story.arrive()
    story.add(j.StepLaunched)
    return story


def watch(story, *workers, after=DAY, doubt=0, steps=STALLING):
    plan = with_budgets(unreachable=None, repair=30 * MINUTE)
    return story.decision(story.now + after, READY, plan, steps, workers=workers, doubt=doubt)


def answering(story, state=RunState.RUNNING, **run):
    connected = next(event for event in story.events if isinstance(event, j.Connected))
    return WorkerView(0, boot_id=connected.boot_ids[0], run=RunView(state, **run))


def test_a_frozen_host_is_replaced_once_it_and_the_stall_have_passed_their_limits(training):
    stalled, busy = answering(training, quiet_for=10 * MINUTE), answering(training, quiet_for=1)
    assert isinstance(watch(training, stalled, FROZEN, doubt=29 * MINUTE), Wait)
    assert isinstance(watch(training, busy, FROZEN, doubt=DAY), Wait)
    assert isinstance(watch(training, stalled, FROZEN, doubt=DAY, steps=STEPS), Wait)
    loss = watch(training, stalled, FROZEN, doubt=30 * MINUTE).event
    assert (loss.fault.kind, "worker 1 does not answer" in loss.message) == ("preempted", True)


def test_a_frozen_host_that_keeps_a_failed_job_from_restarting_is_replaced(training):
    training.crash()
    training.events.pop()
    idle = answering(training, RunState.MISSING)
    assert isinstance(watch(training, idle, FROZEN, doubt=29 * MINUTE, steps=STEPS), Wait)
    assert isinstance(watch(training, idle, FROZEN, doubt=HOUR, steps=STEPS).event, j.Abandoned)


def test_a_tpu_on_which_no_worker_answers_is_kept_as_the_fault_may_be_our_networks(training):
    assert isinstance(watch(training, FROZEN, FROZEN, doubt=DAY), Wait)


@pytest.mark.parametrize(("ran", "wait"), [(1, 10), (HOUR, 36), (7 * DAY, 5 * MINUTE)])
def test_a_job_has_finished_only_once_its_workers_have_outlived_it(training, ran, wait):
    def after_exit(seconds):
        exited = answering(training, RunState.EXITED, exit_code=0, quiet_for=seconds)
        return watch(training, exited, after=ran + seconds)

    assert isinstance(after_exit(wait - 1), Wait)
    assert isinstance(after_exit(wait + 1), Collect)
