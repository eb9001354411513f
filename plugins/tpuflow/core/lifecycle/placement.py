"""No request is open: where to ask next, when, or why to stop asking."""

from tpuflow.core.durations import format_duration
from tpuflow.core.journal import Requested
from tpuflow.core.lifecycle.actions import Action, Record, TakeSlot, Wait
from tpuflow.core.lifecycle.places import REFUSED, in_order, open_places
from tpuflow.core.lifecycle.removal import describe_unclear_places, survey
from tpuflow.core.lifecycle.situation import Situation, after
from tpuflow.core.outcomes import Fault, FaultKind, Outcome

TRIES_AFTER_INTERNAL_ERRORS = 3


def find_a_place(s: Situation) -> Action:
    if s.plan.rerun and not s.progress.surveyed:
        return _clear_earlier_generations(s)
    if s.plan.limit and not s.progress.admitted:
        return _wait_for_a_slot(s)
    if verdict := reason_to_stop_asking(s):
        return verdict
    place, not_before = _next_place(s)
    if not s.past(not_before):
        return Wait(f"to ask again: {s.progress.refusals[-1].fault.message}")
    nodes = s.progress.former_nodes if place == s.progress.former_place else ()
    return Record(
        Requested(
            at=s.now,
            place=place,
            zone=s.plan.places[place].zone,
            number=s.progress.requests + 1,
            expires_at=s.plan.expiry(s.queue_deadline),
            image=s.image if s.plan.places[place].has_pods else None,
            nodes=nodes,
            message=f"asking for {s.plan.places[place]}{', on the same nodes' * bool(nodes)}",
        )
    )


def _clear_earlier_generations(s: Situation) -> Action:
    action, began_at = survey(s), s.progress.began_at
    if not isinstance(action, Record):
        # Going on without that place could make two live TPUs.
        if s.seen.doubt >= s.budgets.denied or s.past(after(began_at, s.budgets.queue)):
            headline = "could not confirm that the earlier run's TPU is gone"
            return s.end(Outcome.ERROR, f"{headline} from {describe_unclear_places(s)}")
        return action
    scopes = {place.name_scope for place in s.plan.places if not place.borrowed}
    if len(scopes) > 1 and not s.past(began_at + s.budgets.late_create):
        return Wait("in case the earlier run's last create call still takes effect")
    return action


def _wait_for_a_slot(s: Situation) -> Action:
    assert s.plan.limit
    if s.seen.slot_free:
        return TakeSlot()
    full = f"the suite holds its limit of {s.plan.limit.count} TPUs"
    if s.past(after(s.progress.began_at, s.budgets.admission)):
        return s.end(Outcome.NO_CAPACITY, f"{full}, and none came free")
    if not s.seen.slot_holders:
        return Wait("for a `max_tpus` slot: the results database does not answer")
    return Wait(
        f"for a `max_tpus` slot: {full}, in use by {', '.join(s.seen.slot_holders)}.\n"
        "If one of those runs has died, this frees its TPU and its slot: tpuflow release NAME"
    )


def reason_to_stop_asking(s: Situation) -> Action | None:
    if not open_places(s):
        if all(fault.kind in REFUSED for fault in _latest_faults(s).values()):
            return _give_up(s, "the request was refused")
        return _give_up(s, "none of the TPU options can be provided")
    if s.budgets.requests and s.progress.requests >= s.budgets.requests:
        return _give_up(s, "the request did not produce a TPU")
    if s.past(s.queue_deadline):
        return _give_up(s, f"no TPU within {format_duration(s.budgets.queue or 0)}")
    return None


def _latest_faults(s: Situation) -> dict[int, Fault]:
    return {refusal.place: refusal.fault for refusal in s.progress.refusals}


def _next_place(s: Situation) -> tuple[int, float]:
    """Go down the list at once; pause before going round again."""
    order, places, refusals = in_order(s), open_places(s), s.progress.refusals
    if s.progress.former_place is not None:
        return s.progress.former_place, s.now
    if not refusals:
        return places[0], s.now
    last = refusals[-1]
    here = [refusal.fault.kind for refusal in refusals if refusal.place == last.place]
    if last.fault.kind is FaultKind.INTERNAL and len(here) < TRIES_AFTER_INTERNAL_ERRORS:
        return last.place, s.now
    if later := [place for place in places if order.index(place) > order.index(last.place)]:
        return later[0], s.now
    first = s.budgets.quota_backoff if last.fault.kind.is_quota else s.budgets.backoff
    return places[0], last.at + min(first * 2 ** min(len(here) - 1, 10), s.budgets.longest_backoff)


def _give_up(s: Situation, headline: str) -> Action:
    latest = _latest_faults(s)
    kinds = {fault.kind for fault in latest.values()}
    if FaultKind.NO_CAPACITY in kinds:
        outcome = Outcome.NO_CAPACITY
    elif any(kind.is_quota for kind in kinds):
        outcome = Outcome.NO_QUOTA
    else:
        borrowed_and_lost = s.progress.preemptions and all(p.borrowed for p in s.plan.places)
        outcome = Outcome.PREEMPTED if borrowed_and_lost else Outcome.ERROR
    causes = (f"{s.plan.places[place]}: {fault.message}" for place, fault in latest.items())
    reason = "\n".join([headline, *causes])
    if FaultKind.BAD_IMAGE in kinds and s.progress.trial:
        return s.fail_trial(Outcome.ERROR, reason)  # Any other would count against its build.
    return s.end(outcome, reason)
