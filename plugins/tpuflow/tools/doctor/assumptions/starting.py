"""Assumptions about how a new TPU comes up."""

from tpuflow.core import journal as j
from tpuflow.core.observation import Phase, Trouble, Worker
from tpuflow.tools.doctor.assumptions.verdicts import (
    Answer,
    did_not_hold,
    held,
    name_workers,
    not_checked,
    not_reached,
)
from tpuflow.tools.doctor.evidence import Evidence, State


def check_states(seen: Evidence) -> Answer:
    if not (accepted := seen.last(j.Accepted)):
        return not_checked("the cloud accepted no request")
    states = _until_settled(seen, accepted.at)
    path = " > ".join(state.detail.partition(":")[0] for state in states)
    if any(state.phase is Phase.ABSENT and not state.has_fault for state in states):
        return did_not_hold(
            f"the cloud accepted the request, and then a read did not find it ({path})",
            "tpuflow takes such a request for lost. Check in Google's console that it is gone.",
        )
    if odd := next(filter(_is_unexpected, states), None):
        return did_not_hold(
            f"tpuflow did not expect the state {odd.detail} ({path})",
            "Tests may wait in that state until a timeout, or try to log in too early.",
        )
    if relisted := seen.last(j.Relisted):
        return did_not_hold(
            f"it was READY before all its workers were listed: {relisted.message}",
            "A test ends with an error if the rest are listed only after it has logged in.",
        )
    return held(path) if seen.last(j.Ready) else not_reached(seen)


def _until_settled(seen: Evidence, since: float) -> list[State]:
    """From the last request's acceptance, until it was ready or given up."""
    kinds = (j.Ready, j.Abandoned, j.Ended, j.ReleaseAsked)
    ends = (each.at for each in seen.journal.events if isinstance(each, kinds) and each.at > since)
    until = min(ends, default=float("inf"))
    return [state for state in seen.states if since <= state.at <= until]


def _is_unexpected(state: State) -> bool:
    """A backend passes on a state that it does not know in the cloud's own capitals, or digits."""
    is_a_state = state.detail.isupper() or state.detail.isdecimal()
    return state.phase is Phase.UNSETTLED or (state.phase is Phase.UNKNOWN and is_a_state)


def check_host_keys(seen: Evidence) -> Answer:
    if wrong := _with_another_key(seen):
        return did_not_hold(
            f"{name_workers(wrong)} showed another key than the cloud had published",
            "tpuflow refuses such a worker. If that lasts, set ssh_check_host_keys to false, "
            "which trusts any machine at a worker's address.",
        )
    if not (connected := seen.last(j.Connected)):
        return not_reached(seen)
    published = _published_before(seen, connected)
    lacking = {w.index for w in connected.workers} - {w.index for w in published if w.host_keys}
    if lacking:
        return did_not_hold(
            f"the cloud had given no key for {name_workers(lacking)} by the first login",
            "Tests still run, but tpuflow trusts the first key that it sees, as gcloud does. "
            "Check that no organization policy turns guest attributes off.",
        )
    return held("every worker showed a key that the cloud had published for it")


def _published_before(seen: Evidence, connected: j.Connected) -> tuple[Worker, ...]:
    return next((workers for at, workers in reversed(seen.host_keys) if at <= connected.at), ())


def _with_another_key(seen: Evidence) -> set[int]:
    """With `ssh_check_host_keys` off nobody is refused, so the keys are compared here too."""
    refused = {index for index, trouble in seen.troubles if trouble is Trouble.WRONG_HOST_KEY}
    if not (connected := seen.last(j.Connected)):
        return refused
    return refused | {
        shown.index
        for shown, told in zip(connected.workers, _published_before(seen, connected), strict=False)
        if told.host_keys and not {*shown.host_keys} & {*told.host_keys}
    }
