"""A place has been chosen: get from there to a READY TPU."""

from tpuflow.core.durations import format_duration
from tpuflow.core.journal import Accepted
from tpuflow.core.lifecycle.actions import Action, Create, Delete, Done, Goal, Record, Wait
from tpuflow.core.lifecycle.attaching import arrival
from tpuflow.core.lifecycle.ownership import Ownership
from tpuflow.core.lifecycle.places import move_on_or_fail
from tpuflow.core.lifecycle.situation import Situation
from tpuflow.core.observation import Phase, nodes_of
from tpuflow.core.outcomes import FaultKind

#: The same place is asked again after these.
WORTH_ANOTHER_CALL = {FaultKind.RATE_LIMITED, FaultKind.EXISTS, FaultKind.WRONG_STATE}
UNREADABLE_FOR_GOOD = {FaultKind.DENIED, FaultKind.INVALID, FaultKind.WRONG_PLACE}


def follow_request(s: Situation) -> Action:
    if s.policy.borrows:
        return _find_borrowed(s)
    return _follow(s) if s.hold.accepted else _submit(s)


def _submit(s: Situation) -> Action:
    is_ours = s.tpu.exists and s.ownership(s.tpu) is Ownership.OURS
    if is_ours and s.tpu.phase is not Phase.PARTIAL:
        message = "the create call had gone through after all" if s.hold.may_exist else ""
        return Record(Accepted(at=s.now, message=message))
    rejection = s.hold.rejection
    if rejection and rejection.kind not in WORTH_ANOTHER_CALL:
        # It may be our own earlier call that has used up the quota.
        may_exist = s.tpu.phase is Phase.UNKNOWN and (s.hold.unanswered or s.hold.name_taken)
        if may_exist and not s.past(s.place_deadline):
            return Wait(f"to learn whether {s.name} exists: {s.tpu.detail}")
        return s.abandon(rejection.kind, rejection.message)
    if s.past(s.place_deadline):
        cause = rejection.message if rejection else "the create call got no answer"
        return s.abandon(FaultKind.TRANSIENT, cause)
    if s.tpu.exists and not is_ours:
        return _clear_the_name(s)
    if is_ours and rejection and rejection.kind is FaultKind.EXISTS and s.hold.calls["create"] > 3:
        return s.abandon(FaultKind.INTERNAL, f"parts of {s.name} were made for another request")
    # Safe even when the last read failed: a zone cannot hold the name twice.
    return s.paced("create", Create(valid_until=s.place_deadline))


def _clear_the_name(s: Situation) -> Action:
    if s.tpu.phase is Phase.DELETING:
        return Wait(f"for an earlier {s.name} to be deleted")
    if s.ownership(s.tpu) is Ownership.FOREIGN:
        return s.abandon(FaultKind.WRONG_PLACE, f"{s.name} exists and is not this run's")
    if not s.tpu.deletable:
        return Wait(f"until an earlier {s.name} can be deleted")
    return s.paced("delete", Delete(s.hold.place, f"deleting an earlier {s.name}"))


def _follow(s: Situation) -> Action:
    tpu = s.tpu
    if tpu.phase in (Phase.ABSENT, Phase.PARTIAL, Phase.FAILED):
        return _fell_through(s)
    if tpu.phase is not Phase.UNKNOWN and s.ownership(tpu) is not Ownership.OURS:
        return s.abandon(
            FaultKind.INTERNAL, f"the request was replaced by another TPU named {s.name}"
        )
    if tpu.phase is Phase.LOST:
        return s.lose(tpu.detail)
    if s.goal is Goal.REQUESTED:
        return Done()
    # Unsettled pods may be about to be lost, and list no workers.
    if tpu.phase is Phase.READY or (tpu.phase is Phase.UNSETTLED and not s.place.has_pods):
        return _arrive(s)
    # Capacity that has been granted is worth more than the next place's chances.
    if s.past(s.place_deadline if tpu.phase is Phase.QUEUED else s.queue_deadline):
        if tpu.fault and tpu.fault.kind.is_quota:
            return s.abandon(tpu.fault.kind, tpu.fault.message)
        kind = FaultKind.TRANSIENT if tpu.phase is Phase.UNKNOWN else FaultKind.NO_CAPACITY
        return s.abandon(kind, f"still {tpu.detail} after {_waited(s)}")
    return Wait(f"for {s.name} in {s.place.zone}: {tpu.detail}")


def _fell_through(s: Situation) -> Action:
    fault = s.tpu.fault
    is_explained = fault and (fault.kind.is_quota or s.place.has_pods)
    if s.past(s.place_deadline) and not is_explained:
        # The cloud cancelled it, as asked. Its words for that are not documented.
        return s.abandon(FaultKind.NO_CAPACITY, f"no capacity within {_waited(s)}")
    if fault is None:
        return s.abandon(FaultKind.INTERNAL, "the request vanished before it was READY")
    if fault.kind is FaultKind.SELF_INFLICTED:
        # No job has run, so it is the image that is too big.
        return s.abandon(FaultKind.BAD_IMAGE, fault.message)
    return s.abandon(fault.kind, fault.message)


def _find_borrowed(s: Situation) -> Action:
    tpu, wanted = s.tpu, s.place.tpu.accelerator
    if tpu.phase in (Phase.READY, Phase.UNSETTLED):
        if wanted and wanted != tpu.accelerator:
            return s.abandon(
                FaultKind.WRONG_PLACE, f"{s.name} is a {tpu.accelerator}, not {wanted}"
            )
        return Done() if s.goal is Goal.REQUESTED else _arrive(s)
    if tpu.phase is Phase.UNKNOWN and tpu.fault and tpu.fault.kind in UNREADABLE_FOR_GOOD:
        return s.abandon(tpu.fault.kind, tpu.fault.message)
    if tpu.phase not in (Phase.UNKNOWN, Phase.QUEUED, Phase.PROVISIONING):
        return s.abandon(FaultKind.WRONG_PLACE, f"{s.name} cannot be borrowed: {tpu.detail}")
    if s.past(s.place_deadline):
        return s.abandon(FaultKind.TRANSIENT, f"{s.name} is still {tpu.detail}")
    return Wait(f"for {s.name} in {s.place.zone}: {tpu.detail}")


def _arrive(s: Situation) -> Action:
    tpu = s.tpu
    if not tpu.workers:
        return move_on_or_fail(s, f"{s.name} is READY but lists no workers")
    count = f"{len(tpu.workers)} worker{'s' * (len(tpu.workers) > 1)}"
    moved = s.progress.former_nodes not in ((), nodes_of(tpu.workers))
    message = f"{s.name} is READY after {_waited(s)}, with {count}{', on other nodes' * moved}"
    return Record(arrival(tpu, s.now, message).model_copy(update={"moved": moved}))


def _waited(s: Situation) -> str:
    return format_duration(s.now - s.hold.request.at)
