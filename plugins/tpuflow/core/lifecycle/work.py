"""The TPU is fit for use: start, watch and judge the steps."""

from collections.abc import Sequence
from itertools import takewhile

from tpuflow.core.durations import MINUTE, format_duration
from tpuflow.core.journal import Restarted, StepEnded, StepFailing, StepStarted
from tpuflow.core.lifecycle.actions import (
    Action,
    Collect,
    Done,
    Goal,
    Launch,
    Record,
    Stop,
    StopOthers,
    Wait,
)
from tpuflow.core.lifecycle.situation import Situation, after, earliest, pause_after
from tpuflow.core.observation import Phase, RunState, RunView, WorkerView
from tpuflow.core.outcomes import Outcome
from tpuflow.core.progress import Run
from tpuflow.core.steps import Step

#: SIGTERM and SIGHUP: what a job dies of when its VM is shut down.
SHUTDOWN_EXIT_CODES = {143, 129}
LONGEST_WAIT_FOR_THE_API = 15 * MINUTE
FEWEST_TRIES_TO_COLLECT = 3
#: How long workers must outlive a job that may have had a SIGTERM of its own. A babysat job gets 1%
#: of its time, up to the notice that Google gives a process before maintenance.
SHORTEST_WAIT_AFTER_A_JOB, LONGEST_WAIT_AFTER_A_JOB = 10, 5 * MINUTE
#: In seconds: two workers that end closer together than this may have done so in either order.
CLOCK_SKEW = 0.05


def work(s: Situation) -> Action:
    step, run = s.progress.next_step, s.progress.run
    if step is None and s.is_endless:
        return Wait(f"while {s.name} is {s.tpu.detail}")
    if step is None or s.goal in (Goal.REQUESTED, Goal.READY):
        return Done()
    if s.goal is Goal.SET_UP and step.kind == "work":
        return Done()
    if run is None:
        return _start(s, step)
    return _wind_up(s, run, run.failing) if run.failing else _watch(s, run)


def _start(s: Situation, step: Step) -> Action:
    if not s.all_answer:
        return Wait(f"to start {step.name}: {describe_silence(s.silent)}")
    count = len(s.seen.workers)
    if step.workers and max(step.workers) >= count:
        return s.fail_trial(Outcome.ERROR, f"there is no worker {max(step.workers)} among {count}")
    deadline = _deadline(s, step, started_at=s.now)
    if deadline and s.runs_out_at and deadline > s.runs_out_at:
        # After a long outage. Letting go now is better than stopping a healthy job half way.
        return s.lose(f"it would expire before the timeout of {step.name}")
    attempt = s.progress.attempt
    own = Run(step, attempt, s.now, s.progress.trial).own_attempt
    again = f" (attempt {own})" if own > 1 else ""
    message = f"starting {step.name}{again}"
    return Record(StepStarted(at=s.now, step=step.name, attempt=attempt, message=message))


def _chosen(s: Situation, step: Step) -> list[WorkerView]:
    return [view for view in s.seen.workers if step.workers is None or view.index in step.workers]


def _deadline(s: Situation, step: Step, started_at: float) -> float | None:
    shared = after(started_at - s.hold.boot.spent[step.kind], s.time_for(step.kind))
    return earliest(shared, after(started_at, step.timeout))


def _watch(s: Situation, run: Run) -> Action:
    step, views, deadline = run.step, _chosen(s, run.step), _deadline(s, run.step, run.started_at)
    answering = [view for view in views if not view.trouble]
    whole = bool(views) and len(answering) == len(views)
    deciding = views[:1] if step.ends_with_first_worker else views
    broken = [view for view in answering if _is_broken(view.run, run)]
    if step.ends_with_first_worker and views:
        broken = [view for view in broken if _failed_before(view, views[0])]
    has_begun = whole and all(view.run.state is not RunState.MISSING for view in views)
    if has_begun and not broken and all(view.run.succeeded for view in deciding):
        return _await_shutdown(s, run, views, deciding) or _stop_others(views) or _collect(s, run)
    # Past the deadline, a death by signal is the workers' own backstop at work.
    if broken and not (s.past(deadline) and all(_was_signalled(view.run) for view in broken)):
        return _first_failure(s, step, broken)
    if s.past(deadline):
        return _overdue(s, step, views, format_duration((deadline or 0) - run.started_at))
    if not whole:
        return Wait(f"for {step.name}: {describe_silence(s.silent)}")
    if not run.launched:
        return Launch(deadline)
    if step.stall and is_stalled(s, run, views):
        limit = format_duration(step.stall.timeout)
        return _failing(s, Outcome.TIMED_OUT, f"{step.name} showed no progress for {limit}")
    return Wait(f"for {step.name} to finish")


def _overdue(s: Situation, step: Step, views: Sequence[WorkerView], limit: str) -> Action:
    """It has timed out only if it is seen to run on, or to have been stopped for that."""
    states = {view.run.state for view in views if not view.trouble}
    if RunState.MISSING in states:
        return _failing(s, Outcome.ERROR, f"{step.name} could not be started within {limit}")
    if RunState.RUNNING not in states and any(view.trouble for view in views):
        reason = f"{step.name} was not seen to end within {limit}: {describe_silence(s.silent)}"
        return _failing(s, Outcome.ERROR, reason)
    return _failing(s, Outcome.TIMED_OUT, f"{step.name} did not finish within {limit}")


def _failed_before(view: WorkerView, first: WorkerView) -> bool:
    """A server or a Ray worker may well fail once the first worker has gone."""
    if view is first or view.run.state is not RunState.EXITED or view.run.disk_full:
        return True
    if first.trouble:  # Nobody can tell yet.
        return False
    return first.run.ended_at is None or (view.run.ended_at or 0) < first.run.ended_at - CLOCK_SKEW


def _stop_others(views: Sequence[WorkerView]) -> Action | None:
    return StopOthers() if any(view.run.state is RunState.RUNNING for view in views) else None


def _await_shutdown(
    s: Situation, run: Run, views: Sequence[WorkerView], deciding: Sequence[WorkerView]
) -> Action | None:
    """A job may save its work and exit 0 on a preemption's SIGTERM. Its VM then soon goes too."""
    since_the_end = min(view.run.quiet_for for view in deciding)
    warned = any(view.run.signalled for view in views) or s.tpu.phase is Phase.UNSETTLED
    wait = s.budgets.evidence if warned else 0
    # The signal may have gone to the job alone, unseen. In a pod it goes to the first process.
    if any(view.run.handles_sigterm for view in views) and not s.place.has_pods:
        wait = max(wait, SHORTEST_WAIT_AFTER_A_JOB)
    if s.policy.is_patient:
        lasted = s.now - since_the_end - run.started_at
        wait = max(wait, SHORTEST_WAIT_AFTER_A_JOB, min(lasted / 100, LONGEST_WAIT_AFTER_A_JOB))
    if run.step.kind == "work" and since_the_end < wait:
        return Wait(f"to be sure that {run.step.name} finished, and was not ended by a preemption")
    return None


def _collect(s: Situation, run: Run) -> Action:
    """Only failed tries lead to giving up, never time in which nobody tried."""
    name, tries = run.step.name, run.uncollected
    if len(tries) >= FEWEST_TRIES_TO_COLLECT and tries[-1].at - tries[0].at >= s.budgets.collect:
        # Not a failure of the step, which a babysitter would answer by running it again.
        return s.fail_trial(Outcome.ERROR, f"{name} exited with status 0, but {tries[-1].message}")
    if tries and not s.past(tries[-1].at + pause_after(len(tries))):
        return Wait(f"to try again to collect the outputs of {name}")
    where = "its first worker" if run.step.ends_with_first_worker else "every worker"
    return Collect(Outcome.PASSED, f"{name} passed on {where}")


def _is_broken(view: RunView, run: Run) -> bool:
    if view.state is RunState.MISSING:
        return run.launched
    return view.state is not RunState.RUNNING and not view.succeeded


def _was_signalled(view: RunView) -> bool:
    return (view.exit_code or 0) in (137, 143)


def is_stalled(s: Situation, run: Run, views: Sequence[WorkerView]) -> bool:
    """Often one worker logs for all, so any worker's progress or finish is the slice's."""
    if (stall := run.step.stall) is None:
        return False
    quiet = all(view.run.quiet_for >= stall.timeout for view in views)
    return quiet and s.past(run.started_at + stall.startup)


def _first_failure(s: Situation, step: Step, broken: Sequence[WorkerView]) -> Action:
    # A worker that vanished has no time, and is the likely cause of the others' exits.
    first = min(broken, key=lambda view: view.run.ended_at or 0)
    exited = first.run.state is RunState.EXITED
    outcome = step.failure if exited and not first.run.disk_full else Outcome.ERROR
    signalled = any(view.run.signalled for view in broken)
    like_a_shutdown = not exited or signalled or first.run.exit_code in SHUTDOWN_EXIT_CODES
    reason = f"{step.name} failed: {describe_failure(first.index, first.run)}"
    return _failing(s, outcome, reason, like_a_shutdown and not first.run.disk_full)


def _failing(s: Situation, outcome: Outcome, reason: str, suspicious: bool = False) -> Action:
    suspicious = suspicious or not s.all_answer or s.tpu.phase is Phase.UNSETTLED
    return Record(StepFailing(at=s.now, outcome=outcome, message=reason, suspicious=suspicious))


def _wind_up(s: Situation, run: Run, failing: StepFailing) -> Action:
    if not run.stopped:
        return Stop()
    if _evidence_may_come(s, failing):
        return Wait(f"to learn whether the TPU is to blame: {failing.message.splitlines()[0]}")
    if s.silent:
        return Collect(Outcome.ERROR, f"{describe_silence(s.silent)}\n{failing.message}")
    return Collect(failing.outcome, failing.message)


def _evidence_may_come(s: Situation, failing: StepFailing) -> bool:
    """The API can show a preemption some time after the job has died of it."""
    if s.tpu.phase is Phase.UNSETTLED:
        return True
    if not (failing.suspicious or s.silent):
        return False
    blind = s.tpu.phase is Phase.UNKNOWN
    return not s.past(failing.at + (LONGEST_WAIT_FOR_THE_API if blind else s.budgets.evidence))


def after_failure(s: Situation, failure: StepEnded) -> Action:
    """End the lease, unless the job may be restarted and is not in a crash loop."""
    if not s.budgets.restarts:
        return s.end(failure.outcome, failure.message)
    lifetimes = reversed([*s.progress.restarted_after, s.progress.failed_after])
    crashes = len(list(takewhile(lambda lived: lived < s.budgets.healthy_after, lifetimes)))
    if crashes > s.budgets.restarts:
        return s.end(failure.outcome, f"crash loop, {crashes} times in a row: {failure.message}")
    return Record(Restarted(at=s.now, message=f"restarting {failure.step}"))


def describe_failure(worker: int, view: RunView) -> str:
    if view.disk_full:
        what = "has a full disk"
    elif view.state is RunState.EXITED:
        what = f"exited with status {view.exit_code}"
    else:
        what = "lost the step's process, which left no exit status"
    return f"worker {worker} {what}\n{view.tail}".rstrip()


def describe_silence(silent: Sequence[WorkerView]) -> str:
    if not silent:
        return "no worker is known"
    others = f" (and {len(silent) - 1} more)" if len(silent) > 1 else ""
    return f"worker {silent[0].index}{others} does not answer: {silent[0].detail}"
