"""Rules that take minutes or hours, checked on `decide` alone.

Each decision is made from a journal that has been through JSON, as after a restart.
"""

from dataclasses import replace
from datetime import date

import pytest

from tpuflow.core import journal as j
from tpuflow.core.durations import HOUR, MINUTE
from tpuflow.core.lifecycle import Goal, Situation, decide
from tpuflow.core.lifecycle import actions as a
from tpuflow.core.metrics import Readings
from tpuflow.core.names import Owner
from tpuflow.core.observation import (
    FailingCall,
    Observation,
    Phase,
    RunState,
    RunView,
    TpuStatus,
    Trouble,
    Worker,
    WorkerView,
)
from tpuflow.core.outcomes import Fault, FaultKind, Outcome
from tpuflow.core.plan import Budgets, Limit, Plan, Watch
from tpuflow.core.progress import Progress
from tpuflow.core.steps import Stall, Step
from tpuflow.core.tpu import Tpu

OWNER = Owner(deployment="ours", dag="nightly", run="tonight", test="bench")
OURS = OWNER.labels(generation=5, request=1, expires_at=None)
WORKERS = (Worker(index=0, internal_ip="10.0.0.1"),)
WORK = Step(name="work", kind="work", script="bench")
TWO_ZONES = ("us-east5-b", "europe-west4-a")

ABSENT, UNKNOWN = TpuStatus(Phase.ABSENT), TpuStatus(Phase.UNKNOWN, "unknown (503)")
QUEUED = TpuStatus(Phase.QUEUED, "WAITING_FOR_RESOURCES", OURS)
PROVISIONING = TpuStatus(Phase.PROVISIONING, "PROVISIONING", OURS, deletable=False)
READY = TpuStatus(Phase.READY, "READY", OURS, uid="7", accelerator="v6e-1", workers=WORKERS)
REPAIRING = replace(READY, phase=Phase.UNSETTLED, detail="REPAIRING")
SILENT = WorkerView(0, Trouble.NO_ANSWER, "timed out")


def worker(state=RunState.RUNNING, **run):
    return WorkerView(0, boot_id="boot", run=RunView(state, **run))


def fault(kind):
    return Fault(kind=kind, message=kind.value)


class Story:
    """A lease whose journal a test writes, and whose `Record` decisions write themselves."""

    def __init__(self, step=WORK, zones="us-east5-b", existing=None, plan=None, **budgets):
        places = Tpu(accelerator="v6e-1", zones=zones, existing=existing).places("p")
        self.plan = Plan(
            owner=OWNER,
            name=OWNER.tpu_name,
            generation=5,
            places=places,
            budgets=Budgets(**budgets),
            date=date(2027, 1, 1),
            **(plan or {}),
        )
        self.journal, self.goal = j.Journal(steps=(step,), events=(j.Began(at=0),)), Goal.CONCLUDED

    def add(self, *events):
        for event in events:
            self.journal = self.journal.with_event(event)
        return self

    def at(self, now, tpu=ABSENT, *workers, **seen):
        progress = Progress(j.Journal.model_validate_json(self.journal.model_dump_json()))
        tpus = dict.fromkeys(range(len(self.plan.places)), tpu)
        observation = Observation(tpus, workers, **seen)
        action = decide(Situation(self.plan, progress, self.goal, observation, now))
        if isinstance(action, a.Record):
            self.add(action.event)
            return action.event
        return action

    def requested(self):
        self.at(0)
        return self.add(j.Called(at=0, call="create"), j.Accepted(at=0, operation="op"))

    def connected(self, now=0):
        self.requested()
        assert isinstance(self.at(now, READY), j.Ready)
        assert isinstance(self.at(now, READY, worker(RunState.MISSING)), j.Connected)
        return self

    def running(self, now=0):
        self.connected(now).add(j.Prepared(at=now))
        return self.add(j.StepStarted(at=now, step="work", attempt=1), j.StepLaunched(at=now))

    def releasing(self, now=0):
        self.goal = Goal.RELEASED
        return self.add(j.ReleaseAsked(at=now), j.Ended(at=now, outcome=Outcome.CANCELLED))


def test_a_job_is_stopped_at_its_first_deadline_however_often_the_controller_restarts():
    story = Story(run=HOUR).running(now=100)
    assert isinstance(story.at(100 + HOUR - 1, READY, worker()), a.Wait)
    assert story.at(100 + HOUR, READY, worker()).outcome is Outcome.TIMED_OUT
    assert story.at(100 + HOUR, READY, worker()) == a.Stop()


def test_a_job_that_could_never_be_launched_is_an_error_and_no_timeout():
    story = Story().connected().add(j.Prepared(at=0), j.StepStarted(at=0, step="work", attempt=1))
    assert story.at(HOUR, READY, worker(RunState.MISSING)).outcome is Outcome.ERROR


def test_each_place_gets_its_share_of_the_wait_and_the_next_follows_a_confirmed_delete():
    story = Story(zones=TWO_ZONES, queue=2 * HOUR).requested()
    assert isinstance(story.at(HOUR - 1, QUEUED), a.Wait)
    assert story.at(HOUR, QUEUED).fault.kind is FaultKind.NO_CAPACITY
    assert isinstance(story.at(HOUR, QUEUED), a.Delete)
    assert isinstance(story.at(HOUR, UNKNOWN), a.Wait)
    assert isinstance(story.at(HOUR, ABSENT), j.Removed)
    assert story.at(HOUR).zone == TWO_ZONES[1]


@pytest.mark.parametrize(
    ("kind", "pauses", "outcome"),
    [
        (FaultKind.NO_CAPACITY, [10, 20, 40, 80, 160, 300, 300], Outcome.NO_CAPACITY),
        (FaultKind.QUOTA_IN_USE, [60, 120, 240, 300], Outcome.NO_QUOTA),
    ],
)
def test_refusals_are_retried_ever_more_slowly_until_the_deadline(kind, pauses, outcome):
    story, now = Story(), 0
    story.at(now)
    for pause in pauses:
        story.add(j.Abandoned(at=now, fault=fault(kind)), j.Removed(at=now))
        now += pause
        assert isinstance(story.at(now - 1), a.Wait)
        assert isinstance(story.at(now), j.Requested)
    story.add(j.Abandoned(at=now, fault=fault(kind)), j.Removed(at=now))
    assert story.at(2 * HOUR).outcome is outcome


@pytest.mark.parametrize("view", [worker(), SILENT])
def test_an_api_that_does_not_answer_never_ends_a_job(view):
    story = Story(run=9 * HOUR).running()
    assert isinstance(story.at(8 * HOUR, UNKNOWN, view, doubt=8 * HOUR), a.Wait)


def test_silence_ends_a_job_only_after_the_stated_period_and_as_an_error():
    story = Story().running()
    assert isinstance(story.at(30 * MINUTE, READY, SILENT, doubt=15 * MINUTE - 1), a.Wait)
    assert story.at(30 * MINUTE, READY, SILENT, doubt=15 * MINUTE).outcome is Outcome.ERROR


@pytest.mark.parametrize("tpu", [REPAIRING, replace(READY, phase=Phase.PROVISIONING)])
def test_a_tpu_that_does_not_come_back_into_service_counts_as_lost(tpu):
    story = Story().running()
    assert isinstance(story.at(40 * MINUTE, tpu, SILENT, doubt=29 * MINUTE), a.Wait)
    assert story.at(41 * MINUTE, tpu, SILENT, doubt=30 * MINUTE).fault.kind is FaultKind.PREEMPTED


def test_a_death_by_sigterm_waits_for_the_api_and_longer_if_that_is_down():
    story, killed = Story().running(), worker(RunState.EXITED, exit_code=143)
    assert story.at(0, READY, killed).suspicious
    story.add(j.StepStopped(at=0))
    assert isinstance(story.at(89, READY, killed), a.Wait)
    assert story.at(90, READY, killed).outcome is Outcome.FAILED
    assert isinstance(story.at(14 * MINUTE, UNKNOWN, killed), a.Wait)
    assert story.at(14 * MINUTE, replace(READY, phase=Phase.LOST)).fault.kind is FaultKind.PREEMPTED


def test_a_request_that_is_provisioning_is_waited_out_then_deleted():
    story = Story().requested().releasing()
    for minute in range(120):
        assert isinstance(story.at(minute * MINUTE, PROVISIONING), a.Wait | j.Postponed)
    assert isinstance(story.at(2 * HOUR, READY), a.Delete)


def test_a_tpu_that_will_not_go_is_reported_by_name_and_the_outcome_stands():
    story = Story().running().add(j.StepStopped(at=0)).releasing()
    story.add(j.Called(at=0, call="delete"))
    assert isinstance(story.at(19 * MINUTE, READY), a.Delete)
    leak = story.at(20 * MINUTE, READY)
    assert leak.message.startswith(f"LEAKED: {OWNER.tpu_name} in us-east5-b of p")
    assert Progress(story.journal).ended.outcome is Outcome.CANCELLED


def test_a_release_whose_time_passed_unattended_still_sends_its_delete_and_waits_for_it():
    story = Story().requested().releasing()
    assert isinstance(story.at(HOUR, READY), a.Delete)
    story.add(j.Called(at=HOUR, call="delete"))
    assert isinstance(story.at(HOUR + 5 * MINUTE, replace(READY, phase=Phase.DELETING)), a.Wait)


def test_a_release_ends_even_if_its_slot_cannot_be_given_back():
    story = Story(plan={"limit": Limit(key="suite", count=1)}).releasing()
    assert story.at(19 * MINUTE) == a.Close()
    assert isinstance(story.at(20 * MINUTE), j.Released)


def test_absence_is_not_believed_while_the_latest_unanswered_create_may_still_land():
    story = Story()
    story.at(0)
    story.add(j.Called(at=0, call="create"), j.Called(at=50, call="create"))
    assert isinstance(story.at(51, QUEUED), j.Accepted)
    story.releasing(51)
    assert isinstance(story.at(109, ABSENT), a.Wait)
    assert isinstance(story.at(110, ABSENT), j.Removed)


@pytest.mark.parametrize("first_answer", [[], [j.Rejected(at=0, fault=fault(FaultKind.EXISTS))]])
def test_a_create_that_may_have_worked_is_not_forgotten_when_its_repeat_is_refused(first_answer):
    story = Story()
    story.at(0)
    story.add(j.Called(at=0, call="create"), *first_answer, j.Called(at=2, call="create"))
    story.add(j.Rejected(at=2, fault=fault(FaultKind.QUOTA_IN_USE)))
    assert isinstance(story.at(100, UNKNOWN), a.Wait)
    assert isinstance(story.releasing(100).at(100, READY), a.Delete)


def test_a_new_generation_with_several_zones_waits_out_the_old_ones_last_create():
    story = Story(zones=TWO_ZONES, plan={"rerun": True})
    assert isinstance(story.at(59), a.Wait)
    assert isinstance(story.at(60), j.Surveyed)
    assert isinstance(Story(plan={"rerun": True}).at(0), j.Surveyed)


def test_a_lease_that_uses_every_budget_in_full_ends_before_its_expiry():
    story = Story(keep_on_failure=HOUR)
    budgets = story.plan.budgets
    started = budgets.queue + budgets.connect + budgets.setup
    story.running(now=started)
    ended = started + budgets.run
    assert isinstance(story.at(ended - 1, READY, worker()), a.Wait)
    story.add(j.StepStopped(at=ended), j.Ended(at=ended, outcome=Outcome.TIMED_OUT))
    story.goal = Goal.RELEASED
    assert isinstance(story.at(ended + HOUR - 1, READY), a.Wait)
    assert isinstance(story.at(ended + HOUR, READY), a.Delete)
    assert ended + HOUR + budgets.release < Progress(story.journal).held.expires_at


def test_a_tpu_is_not_kept_for_a_look_beyond_its_expiry():
    story = Story(keep_on_failure=HOUR).connected()
    late = Progress(story.journal).held.expires_at - MINUTE
    assert story.at(late, READY, worker()).outcome is Outcome.ERROR
    assert isinstance(story.at(late, READY), a.Delete)


@pytest.mark.parametrize(
    "labels",
    [
        {},
        OWNER.model_copy(update={"deployment": "theirs"}).labels(5, 1, None),
        OWNER.labels(generation=6, request=1, expires_at=None),
    ],
)
@pytest.mark.parametrize("namesake", [replace(READY, uid="8"), QUEUED])
def test_a_namesake_is_neither_adopted_nor_deleted(labels, namesake):
    namesake = replace(namesake, labels=labels)
    asking = Story()
    asking.at(0)
    assert asking.at(0, namesake).fault.kind is FaultKind.WRONG_PLACE
    running = Story().running()
    assert running.at(1, namesake, worker()).fault.kind is FaultKind.PREEMPTED
    assert isinstance(running.at(1, namesake), j.Removed)


def test_our_own_node_is_deleted_even_if_someone_has_taken_its_labels_off():
    assert isinstance(Story().connected().releasing().at(0, replace(READY, labels={})), a.Delete)


def test_a_borrowed_tpu_is_unlocked_even_if_the_lease_ends_just_after_a_reboot():
    story = Story(existing="theirs").running().add(j.Interrupted(at=5)).releasing(5)
    assert story.at(5, READY, worker(RunState.MISSING)) == a.Vacate()


def test_a_free_borrowed_tpu_is_taken_even_late_but_a_failing_lock_is_given_up():
    story, free = Story(existing="theirs", queue=HOUR).connected(), worker(RunState.MISSING)
    failing = FailingCall(HOUR - 1, "read-only file system")
    assert isinstance(story.at(2 * HOUR, READY, free, failing=failing), a.Lock)
    ended = story.at(2 * HOUR, READY, free, failing=replace(failing, seconds=HOUR))
    assert ended.message == "a call kept failing for 1h: read-only file system"


def test_a_reset_that_keeps_failing_ends_the_lease():
    story, rebooted = Story(run=9 * HOUR).running(), replace(worker(), boot_id="another")
    assert isinstance(story.at(60, READY, rebooted, failing=FailingCall(50, "unkillable")), a.Reset)
    ended = story.at(HOUR + 10, READY, rebooted, failing=FailingCall(HOUR, "unkillable"))
    assert (ended.outcome, "unkillable" in ended.message) == (Outcome.ERROR, True)


def test_silence_within_the_start_up_allowance_is_no_stall():
    step = WORK.model_copy(update={"stall": Stall(timeout=5 * MINUTE, startup=20 * MINUTE)})
    story = Story(step).running()
    assert isinstance(story.at(19 * MINUTE, READY, worker(quiet_for=19 * MINUTE)), a.Wait)
    assert isinstance(story.at(30 * MINUTE, READY, worker(quiet_for=4 * MINUTE)), a.Wait)
    assert "no progress" in story.at(31 * MINUTE, READY, worker(quiet_for=5 * MINUTE)).message


def test_only_quick_failures_in_a_row_make_a_crash_loop():
    story, now, decisions = Story(restarts=2, run=None).running(), 0, []
    for attempt, lifetime in enumerate([5, 5, HOUR, 5, 5, 5], start=1):
        story.add(j.StepStarted(at=now, step="work", attempt=attempt))
        now += lifetime
        story.add(j.StepEnded(at=now, step="work", attempt=attempt, outcome=Outcome.FAILED))
        decisions.append(story.at(now, READY))
    assert [decision.kind for decision in decisions] == [*["restarted"] * 5, "ended"]
    assert decisions[-1].message.startswith("crash loop, 3 times in a row")


def test_a_place_that_cannot_be_read_does_not_keep_the_next_from_being_cleared():
    story = Story(zones=TWO_ZONES, plan={"rerun": True})
    earlier = replace(READY, labels=OWNER.labels(generation=4, request=1, expires_at=None))
    seen = Observation({0: UNKNOWN, 1: earlier})
    action = decide(Situation(story.plan, Progress(story.journal), Goal.READY, seen, 0))
    assert (type(action), action.place) == (a.Delete, 1)


def test_outputs_are_given_up_on_only_after_tries_that_fail_for_long_enough():
    story, passed = Story(restarts=3, run=None).running(), worker(RunState.EXITED, exit_code=0)
    for now in (0, HOUR, HOUR + 4):
        assert isinstance(story.at(now, READY, passed), a.Collect)
        story.add(j.Uncollected(at=now, message="the disk is full"))
        if now < HOUR + 4:
            assert isinstance(story.at(now + 1, READY, passed), a.Wait)
    ended = story.at(HOUR + 4, READY, passed)
    assert (ended.kind, ended.outcome) == ("ended", Outcome.ERROR)
    assert ended.message == "work exited with status 0, but the disk is full"


def test_many_failed_tries_for_outputs_in_a_short_time_are_outlasted():
    story = Story().running().add(*(j.Uncollected(at=now) for now in range(0, 5 * 60, 10)))
    assert isinstance(story.at(HOUR, READY, worker(RunState.EXITED, exit_code=0)), a.Collect)


def listing(accelerator, count):
    workers = tuple(Worker(index=index, internal_ip=f"10.0.0.{index}") for index in range(count))
    views = [WorkerView(index, boot_id="boot") for index in range(count)]
    return replace(READY, accelerator=accelerator, workers=workers), *views


@pytest.mark.parametrize(
    ("accelerator", "count", "expected"),
    [
        ("v6e-8", 1, j.Connected),
        ("v6e-8", 2, j.Connected),
        ("v5litepod-8", 2, j.Connected),
        ("v9-64", 1, j.Connected),
        ("v6e-16", 4, j.Connected),
        ("v6e-16", 3, a.Wait),
        ("v4-16", 1, a.Wait),
    ],
)
def test_a_tpu_is_used_unless_it_certainly_lists_too_few_workers(accelerator, count, expected):
    story, seen = Story().requested(), listing(accelerator, count)
    assert isinstance(story.at(0, *seen), j.Ready)
    assert isinstance(story.at(0, *seen), expected)


def test_a_job_does_not_pass_once_the_api_lists_workers_that_it_never_ran_on():
    tpu, passed = listing("v6e-8", 2)[0], worker(RunState.EXITED, exit_code=0)
    assert Story().running().at(1, tpu, passed).outcome is Outcome.ERROR


@pytest.mark.parametrize(
    ("bound", "later", "next_step"),
    [(True, "2", "first"), (True, "1", "work"), (False, "2", "work")],
)
def test_work_that_is_bound_to_versions_is_repeated_when_they_change(bound, later, next_step):
    def passing(step, **versions):
        readings = Readings(versions=versions)
        ended = j.StepEnded(at=0, step=step, attempt=1, outcome=Outcome.PASSED, readings=readings)
        return j.StepStarted(at=0, step=step, attempt=1), ended

    story = Story(Step(name="setup", kind="setup", script="install")).connected()
    first = Step(name="first", kind="work", script="bench", bound_to_versions=bound)
    story.journal = story.journal.with_step(first).with_step(WORK)
    story.add(*passing("setup", vllm="1"), *passing("first"), j.Interrupted(at=0))
    assert Progress(story.add(*passing("setup", vllm=later)).journal).next_step.name == next_step


def test_a_watch_spares_a_tpu_that_someone_stops_after_it_was_given_up():
    story = Story(plan={"watch": Watch()}).running()
    story.add(j.Abandoned(at=10, fault=fault(FaultKind.PREEMPTED)))
    assert isinstance(story.at(20, REPAIRING), a.Delete)
    stopped = replace(READY, phase=Phase.LOST, detail="STOPPED", is_stopped=True)
    assert isinstance(story.at(30, replace(stopped, phase=Phase.CLOSING)), a.Wait)
    assert isinstance(story.at(40, stopped), j.Spared)
    assert "for someone to start" in story.at(HOUR, stopped).reason
    assert isinstance(story.at(2 * HOUR, READY, worker(RunState.MISSING)), j.Connected)
