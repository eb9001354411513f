"""The TPU has been READY: is it still ours, whole and fit for the next step?"""

from collections import Counter

from tpuflow.core.accelerators import find_accelerator
from tpuflow.core.durations import format_duration
from tpuflow.core.journal import Connected, Interrupted, Prepared, Relisted
from tpuflow.core.lifecycle.actions import Action, Done, Goal, Grant, Lock, Record, Reset, Wait
from tpuflow.core.lifecycle.ownership import Ownership
from tpuflow.core.lifecycle.places import move_on_or_fail
from tpuflow.core.lifecycle.sharing import await_startup_script
from tpuflow.core.lifecycle.situation import Situation, after
from tpuflow.core.lifecycle.work import (
    LONGEST_WAIT_FOR_THE_API,
    describe_failure,
    describe_silence,
    is_stalled,
    work,
)
from tpuflow.core.observation import Phase, RunState, Trouble
from tpuflow.core.outcomes import FaultKind, Outcome

GONE = {Phase.ABSENT, Phase.PARTIAL, Phase.CLOSING, Phase.LOST, Phase.FAILED, Phase.DELETING}
#: For a TPU that has been READY, these last until it is back, or for good.
OUT_OF_SERVICE = {Phase.UNSETTLED, Phase.PROVISIONING, Phase.QUEUED}


def check_ready_tpu(s: Situation) -> Action:
    if loss := evidence_of_loss(s):
        return _blame_the_job(s) or s.lose(loss)
    if s.goal is Goal.PROVISIONED:
        return Done() if s.tpu.phase is Phase.READY else Wait(f"for {s.name}: {s.tpu.detail}")
    if s.goal is Goal.ACCESSIBLE:
        return _await_access(s)
    return _prepare_and_work(s)


def _blame_the_job(s: Situation) -> Action | None:
    """A pod can be seen to run in the moment before it finds its image unfit."""
    fault = s.tpu.fault
    if not fault or s.ownership(s.tpu) is not Ownership.OURS:
        return None
    is_unfit = fault.kind is FaultKind.BAD_IMAGE and not s.hold.ever_connected
    if is_unfit or fault.kind is FaultKind.SELF_INFLICTED:
        return s.abandon(fault.kind, fault.message)
    return None


def _prepare_and_work(s: Situation) -> Action:
    boot = s.hold.boot
    if s.has_run_out:
        return s.end(Outcome.ERROR, f"this test's time on {s.name} has run out")
    if newcomers := _mind_new_workers(s):
        return newcomers
    if s.policy.is_patient and not boot.connected:
        return _end_of_doubt(s) or (_connect(s) if s.progress.journal.steps else work(s))
    if not boot.connected:
        return _connect(s)
    if doubt := _end_of_doubt(s):
        return doubt
    if s.silent and isinstance(grant := _restore_access(s), Grant):
        return grant
    if cause := _interruption(s):
        return _start_over(s, cause)
    if not boot.prepared:
        return _lock(s) if s.policy.borrows else _await_startup_script(s)
    return work(s)


def evidence_of_loss(s: Situation) -> str | None:
    """Only the cloud's own word counts: neither silent workers nor a failed read do."""
    if s.tpu.phase in GONE:
        return s.tpu.detail or s.tpu.phase.value
    if not s.hold.ready or s.tpu.phase is Phase.UNKNOWN:
        return None
    # A request that has no workers yet has no uid either.
    replaced = (
        s.tpu.uid != s.hold.ready.uid if s.tpu.uid else s.ownership(s.tpu) is not Ownership.OURS
    )
    if replaced and s.place.has_pods and s.ownership(s.tpu) is Ownership.OURS:
        return f"its pods were taken away, as by an eviction; now it is {s.tpu.detail}"
    return "another TPU now has its name" if replaced else None


def _mind_new_workers(s: Situation) -> Action | None:
    """A list of workers may be partial, so the longest one stands."""
    assert s.hold.ready
    known, listed = len(s.hold.ready.workers), len(s.tpu.workers)
    if listed <= known:
        return None
    message = f"{s.name} now lists {listed} workers, not {known}"
    if not s.hold.boot.connected:
        return Record(Relisted(at=s.now, workers=s.tpu.workers, message=message))
    return (
        None
        if s.policy.is_patient
        else s.end(Outcome.ERROR, f"{message}, so the job did not run on all of them")
    )


def _missing_workers(s: Situation) -> str | None:
    """The table gives the fewest that a slice has: eight chips may also come as two hosts."""
    ready = s.hold.ready
    assert ready
    kind, slices = find_accelerator(ready.accelerator), range(s.place.tpu.slices)
    fewest, listed = kind.workers if kind else 1, Counter(w.slice for w in ready.workers)
    if all(listed[index] >= fewest for index in slices):
        return None
    return f"{s.name} lists only {len(ready.workers)} of its {fewest * len(slices)} workers"


def _restore_access(s: Situation) -> Action | None:
    """Another writer can drop our grant at any time."""
    return None if s.seen.access.granted else s.paced("grant", Grant())


def _await_access(s: Situation) -> Action:
    """On a TPU that is not new, a worker that is down is the caller's to report."""
    is_new, is_late = not s.hold.is_adopted, s.past(after(s.hold.boot.since, s.budgets.connect))
    if grant := _restore_access(s):
        gives_up = is_late and s.hold.calls["grant"]
        return s.end(Outcome.ERROR, s.seen.access.advice) if gives_up else grant
    awaited = [view for view in s.silent if is_new or view.trouble is Trouble.KEY_REFUSED]
    if awaited and not is_late:
        return Wait(f"for the workers to accept the login: {describe_silence(awaited)}")
    return s.end(Outcome.ERROR, describe_silence(awaited)) if awaited and is_new else Done()


def _connect(s: Situation) -> Action:
    missing = _missing_workers(s)
    all_listed = not missing and len(s.tpu.workers) == len(s.seen.workers)
    if s.all_answer and s.tpu.phase is Phase.READY and all_listed:
        pinned = (
            worker.model_copy(update={"host_keys": (view.host_key,)})
            for worker, view in zip(s.tpu.workers, s.seen.workers, strict=True)
        )
        return Record(
            Connected(
                at=s.now,
                workers=tuple(pinned),
                boot_ids=tuple(view.boot_id for view in s.seen.workers),
                maintenance=s.tpu.maintenance,
            )
        )
    cause = missing or (describe_silence(s.silent) if s.silent else f"{s.name} is {s.tpu.detail}")
    grace = LONGEST_WAIT_FOR_THE_API if s.tpu.phase is Phase.UNKNOWN else 0
    if not s.past(after(s.hold.boot.since + grace, s.budgets.connect)):
        meanwhile = ", and checking only the API until then" if s.policy.is_patient else ""
        return _restore_access(s) or Wait(f"to log in{meanwhile}: {cause}")
    if s.tpu.phase in OUT_OF_SERVICE:
        return s.lose(s.tpu.detail)
    limit = format_duration(s.budgets.connect or 0)
    cause = s.seen.access.advice or cause
    return move_on_or_fail(s, f"could not log in to every worker within {limit}: {cause}")


def _end_of_doubt(s: Situation) -> Action | None:
    if s.tpu.phase in OUT_OF_SERVICE and s.seen.doubt >= s.budgets.repair:
        return s.lose(f"{s.tpu.detail} for {format_duration(s.budgets.repair)}")
    if s.tpu.phase is not Phase.READY or not s.silent:
        return None
    limit, silence = s.budgets.unreachable, describe_silence(s.silent)
    if limit is not None and s.seen.doubt >= limit:
        reason = f"no contact for {format_duration(limit)}: {silence}"
        # An earlier trial may have hung the worker, which is no fault of this one.
        is_inherited = len(s.progress.trials) > 1 and not s.progress.run
        return s.lose(reason) if is_inherited else s.fail_trial(Outcome.ERROR, reason)
    if s.policy.is_patient and s.seen.doubt >= s.budgets.repair and _job_is_held_up(s):
        return s.lose(f"the job is stuck, and for {format_duration(s.budgets.repair)} {silence}")
    return None


def _job_is_held_up(s: Situation) -> bool:
    """Only workers that answer can show it. If none does, the fault may be our network's."""
    answering, run = [view for view in s.seen.workers if not view.trouble], s.progress.run
    if not answering or s.is_endless:
        return False
    if run:
        dead = run.failing or not run.launched or _interruption(s)
        return bool(dead) or is_stalled(s, run, answering)
    # Until we have been on every worker, these may be busy with work that we cannot see.
    return s.hold.boot.prepared or not (s.hold.is_adopted or s.policy.startup_is_job)


def _interruption(s: Situation) -> str | None:
    connected, run = s.hold.boot.connected, s.progress.run
    assert connected
    for view, boot_id in zip(s.seen.workers, connected.boot_ids, strict=False):
        if not view.trouble and view.boot_id != boot_id:
            return f"worker {view.index} restarted"
    # A job that maintenance left running is healthy, and is left alone.
    maintained = s.tpu.maintenance not in ("", connected.maintenance)
    return "maintenance ended the job" if maintained and run and run.failing else None


def _start_over(s: Situation, cause: str) -> Action:
    if not (s.all_answer and s.tpu.phase is Phase.READY):
        return Wait(f"for all of {s.name} to come back: {cause}")
    needed, runs_out_at = s.budgets.on_tpu, s.runs_out_at
    if not s.policy.borrows and needed and runs_out_at and s.now + needed > runs_out_at:
        return s.lose(f"{cause}, and the TPU expires too soon for another attempt")
    return Reset(Interrupted(at=s.now, message=f"{cause}; starting again on all workers"))


def _lock(s: Situation) -> Action:
    holder = next((view.locked_by for view in s.seen.workers if view.locked_by), None)
    if s.all_answer and not holder:
        return Lock(until=s.plan.expiry(s.now))
    cause = f"in use by {holder}" if holder else describe_silence(s.silent)
    command = f"tpuflow release {s.name} --zone {s.place.zone} --project {s.place.project}"
    if s.past(s.place_deadline):
        return s.abandon(FaultKind.NO_CAPACITY, f"{s.name} is still {cause}")
    advice = f".\nIf that run has died, this frees the TPU: {command}" if holder else ""
    return Wait(f"for the borrowed TPU {s.name}: {cause}{advice}")


def _await_startup_script(s: Situation) -> Action:
    if s.policy.adopts:
        return await_startup_script(s)
    if "startup-script" not in s.place.tpu.metadata:
        return Record(Prepared(at=s.now))
    views = [view for view in s.seen.workers if not view.trouble]
    ended = [view for view in views if view.startup.state in (RunState.EXITED, RunState.VANISHED)]
    failed = [view for view in ended if not view.startup.succeeded]
    if failed and s.all_answer:
        cause = describe_failure(failed[0].index, failed[0].startup)
        return s.end(Outcome.ERROR, f"the startup script failed: {cause}")
    if s.all_answer and len(ended) == len(views):
        return Record(Prepared(at=s.now, message="the startup script has passed"))
    assert s.hold.boot.connected
    if s.past(after(s.hold.boot.connected.at, s.budgets.setup)):
        limit = format_duration(s.budgets.setup or 0)
        return s.end(Outcome.TIMED_OUT, f"the startup script did not finish within {limit}")
    return Wait("for the startup script")
