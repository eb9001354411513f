"""A TPU that has the user's name, and that people may touch while the lease holds it."""

from tpuflow.core.journal import Accepted, Prepared, Spared
from tpuflow.core.lifecycle.actions import Action, Record, Wait
from tpuflow.core.lifecycle.ownership import Ownership
from tpuflow.core.lifecycle.situation import Situation
from tpuflow.core.observation import Phase, RunState
from tpuflow.core.outcomes import Outcome


def respect_others(s: Situation) -> Action | None:
    """What a person did to the TPU on purpose is not a fault to recover from."""
    tpu = s.tpu
    if tpu.phase in (Phase.ABSENT, Phase.UNKNOWN, Phase.DELETING):
        return None
    owned = s.ownership(tpu)
    if owned is Ownership.FOREIGN:
        taken = f"someone else has made a new {s.name}, which is left alone"
        return s.end(Outcome.CANCELLED, f"{taken}. Babysit it again to adopt it")
    if tpu.is_stopped and s.policy.when_stopped == "wait":
        return Wait(f"for someone to start {s.name}: it is {tpu.detail}")
    if tpu.is_stopped and s.policy.when_stopped == "end":
        if tpu.phase is Phase.CLOSING:
            return Wait(f"for {s.name}: {tpu.detail}")
        return s.end(Outcome.ERROR, "it is stopped: start it, or delete it to have it recreated")
    if owned is Ownership.REMAINS and not tpu.is_dead and not s.hold.accepted:
        message = f"an earlier request for {s.name} has come through"
        return Record(Accepted(at=s.now, adopted=tpu.marks, message=message))
    return None


def spare_if_stopped(s: Situation) -> Action | None:
    """A person may want the disk of a TPU that we had given up."""
    tpu = s.tpu
    is_ours = tpu.is_stopped and s.ownership(tpu) is Ownership.OURS
    if not (is_ours and s.policy.when_stopped == "wait"):
        return None
    if tpu.phase is Phase.CLOSING:  # Our own delete may look the same.
        return Wait(f"for {s.name}: {tpu.detail}")
    return Record(Spared(at=s.now, message=f"someone has stopped {s.name}, so it is not deleted"))


def await_startup_script(s: Situation) -> Action:
    """A step follows the script, so it need only have begun."""
    begun = s.all_answer and all(v.startup.state is not RunState.MISSING for v in s.seen.workers)
    if begun or "startup-script" not in s.place.tpu.metadata:
        return Record(Prepared(at=s.now))
    if not s.hold.is_adopted:
        return Wait("for the startup script to begin")
    if s.policy.startup_is_job:
        return Wait(f"while {s.name} runs a startup script that tpuflow did not start")
    return Record(Prepared(at=s.now))


def keeps_the_tpu(s: Situation) -> bool:
    """Even with `release`, an adopted TPU that our job could not use may hold someone's work."""
    hold, ended = s.hold, s.progress.ended
    if s.policy.is_interactive:  # A command deletes only when it says so.
        return not s.progress.release_asked
    if not (s.policy.is_patient and ended and hold.accepted) or hold.abandoned:
        return False
    if ended.outcome is Outcome.CANCELLED:  # It is gone, and another has its name.
        return False
    return s.policy.keeps or (hold.is_adopted and ended.outcome is Outcome.ERROR)
