"""Giving back. It is done only when a direct read confirms it."""

from tpuflow.core.durations import format_duration
from tpuflow.core.journal import (
    Leaked,
    Postponed,
    Released,
    Removed,
    Requested,
    Revisited,
    Revoked,
    Surveyed,
)
from tpuflow.core.lifecycle.actions import (
    Action,
    Close,
    Delete,
    Done,
    Goal,
    Grant,
    Record,
    Revoke,
    Stop,
    Vacate,
    Wait,
)
from tpuflow.core.lifecycle.attaching import arrival
from tpuflow.core.lifecycle.health import evidence_of_loss
from tpuflow.core.lifecycle.ownership import Ownership
from tpuflow.core.lifecycle.sharing import keeps_the_tpu
from tpuflow.core.lifecycle.situation import Situation, earliest
from tpuflow.core.observation import Phase, TpuStatus
from tpuflow.core.outcomes import FaultKind, Outcome
from tpuflow.core.tpu import Place

PAUSE_BETWEEN_SURVEY_DELETES = 5
TRIES_TO_REVOKE = 3
NEVER_HELD_ONE = {FaultKind.WRONG_PLACE, FaultKind.INVALID}
WORTH_A_LOOK = {Outcome.FAILED, Outcome.TIMED_OUT, Outcome.ERROR}


def release(s: Situation) -> Action:
    """The lease has ended. Other goals do what can be done at once; RELEASED sees it through."""
    if s.progress.closed:
        return Done()
    action = _let_go(s)
    if s.goal is Goal.DELETING and s.progress.tried_to_delete and not s.seen.failing:
        return Done()
    if s.goal not in (Goal.DELETING, Goal.RELEASED):
        return Done() if isinstance(action, Wait | Close) or _is_overdue(s) else action
    if not _gives_up_on(s, action):
        return action
    if isinstance(action, Close):  # The store is down. The slot expires by itself.
        return Record(Released(at=s.now))
    return Record(Leaked(at=s.now, message=_describe_leak(s, action)))


def _let_go(s: Situation) -> Action:
    if s.progress.hold is None:
        if s.plan.rerun and not s.progress.surveyed:
            return _find_what_was_left(s)
        return _revoke_from_account(s) if s.progress.account_project else Close()
    run, in_haste = s.progress.run, s.progress.release_in_haste and not s.policy.borrows
    if run and not (run.stopped or evidence_of_loss(s) or in_haste):
        return Stop()
    if keeps_the_tpu(s):
        return Close()
    if (until := kept_until(s)) and not s.past(until) and not evidence_of_loss(s):
        return Wait(_describe_keeping(s))
    return remove(s)


def _revoke_from_account(s: Situation) -> Action:
    """It comes last and is soon given up: the access costs nothing, and expires by itself."""
    if s.progress.account_revokes < TRIES_TO_REVOKE and not _is_overdue(s):
        return Revoke()
    message = (
        "tpuflow's SSH key could not be removed from the OS Login profile, and is left to expire"
    )
    return Record(Revoked(at=s.now, message=message))


def _describe_keeping(s: Situation) -> str:
    node = s.name if s.place.tpu.slices == 1 else f"{s.name}-0"
    which = f"{node} --zone {s.place.zone} --project {s.place.project}"
    sooner = "stop this run" if s.policy.borrows else f"tpuflow delete {which}"
    log_in = f"tpuflow ssh {which}"
    if s.place.has_pods:
        log_in = f"kubectl exec -it --namespace {s.place.tpu.namespace} job/{s.name} -- bash"
    return (
        f"{format_duration(s.budgets.keep_on_failure)} before releasing {s.name}.\n"
        f"To log in: {log_in}\nTo release it sooner: {sooner}"
    )


def kept_until(s: Situation) -> float | None:
    hold, ended = s.progress.hold, s.progress.ended
    usable = hold and hold.boot.connected and not (hold.abandoned or s.progress.release_at_once)
    if usable and ended and ended.outcome in WORTH_A_LOOK and s.budgets.keep_on_failure:
        return earliest(ended.at + s.budgets.keep_on_failure, s.runs_out_at)
    return None


def _is_overdue(s: Situation) -> bool:
    return s.past(max(s.progress.removal_clock, kept_until(s) or 0) + s.budgets.release)


def _gives_up_on(s: Situation, action: Action) -> bool:
    """The time may have passed with nobody there to act, so the first delete is always sent."""
    first_delete = isinstance(action, Delete) and not s.progress.tried_to_delete
    is_over = _is_overdue(s) or bool(s.policy.is_interactive and s.hopeless_call)
    return is_over and not (first_delete or isinstance(action, Record | Stop))


def _describe_leak(s: Situation, stuck_at: Action) -> str:
    why = f"waiting {stuck_at.reason}" if isinstance(stuck_at, Wait) else "calls keep failing"
    limit = format_duration(s.budgets.release)
    if s.policy.is_interactive:
        why = s.seen.failing.message if s.seen.failing else s.tpu.detail
        return s.hopeless_call or f"still there after {limit} ({why})"
    if s.progress.hold is None:
        return f"LEAKED: could not confirm within {limit} that {s.plan.name} is gone ({why})"
    where = f"{s.name} in {s.place.cluster or s.place.zone} of {s.place.project}"
    if s.policy.borrows:
        return f"LEAKED: tpuflow's SSH key, lock or processes may remain on {where} ({why})"
    return f"LEAKED: {where} was not confirmed gone within {limit} ({why}), and may cost money"


def clear_for_next_request(s: Situation) -> Action:
    action = remove(s)
    if _gives_up_on(s, action) and not s.policy.is_patient:
        return s.end(Outcome.ERROR, f"could not remove {s.name}, so no other TPU was asked for")
    return action


def remove(s: Situation) -> Action:
    if s.policy.borrows:
        return _hand_back(s)
    hold, tpu = s.hold, s.tpu
    if not hold.may_exist:
        return Record(Removed(at=s.now))
    if _holds_nothing_of_ours(s, tpu):
        if hold.unanswered and not s.past(hold.unanswered[-1] + s.budgets.late_create):
            return Wait("in case a create call that got no answer still takes effect")
        return Record(Removed(at=s.now, message=f"{s.name} is gone" if hold.accepted else ""))
    if tpu.phase is Phase.PROVISIONING and _may_postpone(s):
        return Record(Postponed(at=s.now, message=f"{s.name} is still provisioning"))
    if not _takes_a_delete(tpu):
        return Wait(f"for {s.name} to be deleted: {tpu.detail}")
    return s.paced("delete", Delete(hold.place, f"deleting {s.name}"))


def _holds_nothing_of_ours(s: Situation, tpu: TpuStatus) -> bool:
    if tpu.phase is Phase.UNKNOWN:
        return False
    return tpu.phase is Phase.ABSENT or s.ownership(tpu) is Ownership.FOREIGN


def _takes_a_delete(tpu: TpuStatus) -> bool:
    return tpu.deletable and tpu.phase not in (Phase.UNKNOWN, Phase.DELETING)


def _may_postpone(s: Situation) -> bool:
    half_spent = s.past(s.progress.removal_clock + s.budgets.release / 2)
    return half_spent and not s.past(s.progress.removing_since + s.budgets.provisioning)


def _hand_back(s: Situation) -> Action:
    hold = s.hold
    if not hold.ready or evidence_of_loss(s):
        return Record(Removed(at=s.now))
    if hold.ever_connected and not hold.vacated:
        if s.all_answer:
            return Vacate()
        if not s.seen.access.granted:
            return s.paced("grant", Grant())
        return Wait(f"for the workers of {s.name}, to clean up")
    if s.tpu.phase is Phase.UNKNOWN:
        return Wait(f"to remove tpuflow's SSH key from {s.name}: {s.tpu.detail}")
    if s.seen.access.on_tpu:
        return s.paced("revoke", Revoke())
    return Record(Removed(at=s.now, message=f"handed {s.name} back"))


def _find_what_was_left(s: Situation) -> Action:
    """By an earlier generation, or by this one if its journal is lost."""
    action, progress = survey(s), s.progress
    if not (isinstance(action, Record) and progress.release_asked):
        return action
    if s.seen.with_our_access:
        return _revisit(s, s.seen.with_our_access[0])
    may_create = any(not place.borrowed for place in s.plan.places)
    unaccounted = may_create and not (progress.is_whole or progress.tried_to_delete)
    if unaccounted and not s.past(progress.began_at + s.budgets.late_create):
        return Wait("in case a create call from before the saved state was lost still takes effect")
    return action


def _revisit(s: Situation, place: int) -> Action:
    tpu, zone = s.status(place), s.plan.places[place].zone
    return Record(
        Revisited(
            at=s.now,
            request=Requested(at=s.now, place=place, zone=zone, number=s.progress.requests),
            ready=arrival(tpu, s.now),
            message=f"cleaning up what this run left on {s.plan.tpu_name(place)}",
        )
    )


def survey(s: Situation) -> Action:
    """Remove what an earlier generation left. A place that cannot be read holds up no other."""
    if not (unclear := _unclear_places(s)):
        return Record(Surveyed(at=s.now))
    name, called_at = s.plan.name, s.progress.survey_called_at
    due = called_at is None or s.past(called_at + PAUSE_BETWEEN_SURVEY_DELETES)
    for index, place in unclear.items():
        if due and _takes_a_delete(s.status(index)):
            return Delete(index, f"deleting an earlier {name} in {place.zone}")
    return Wait(f"until no earlier {name} is in {describe_unclear_places(s)}")


def describe_unclear_places(s: Situation) -> str:
    return "; ".join(
        f"{place.zone} of {place.project}: {s.status(index).detail}"
        for index, place in _unclear_places(s).items()
    )


def _unclear_places(s: Situation) -> dict[int, Place]:
    owned = ((index, place) for index, place in enumerate(s.plan.places) if not place.borrowed)
    return {index: place for index, place in owned if not _is_clear(s, s.status(index))}


def _is_clear(s: Situation, tpu: TpuStatus) -> bool:
    closed_to_us = bool(tpu.fault and (tpu.fault.kind in NEVER_HELD_ONE or tpu.fault.api_disabled))
    return (tpu.phase is Phase.UNKNOWN and closed_to_us) or _holds_nothing_of_ours(s, tpu)
