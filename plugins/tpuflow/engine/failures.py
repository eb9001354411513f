"""Which calls keep failing, and for how long they have."""

from tpuflow.cloud.faults import CloudError
from tpuflow.core.durations import MINUTE
from tpuflow.core.errors import TpuflowError, TryAgain
from tpuflow.core.lifecycle.places import REFUSED
from tpuflow.core.observation import FailingCall
from tpuflow.core.outcomes import FaultKind
from tpuflow.engine.memory import Failures, Memory

#: Calls that are sent again are never further apart than this, unless the loop had moved on.
LONGEST_GAP = 10 * MINUTE


class LostRace(TryAgain):
    """The call works, but another lease was quicker."""


def note_call(memory: Memory, call: str, error: TpuflowError | None, now: float) -> None:
    earlier = memory.failures.pop(call, None)
    if error is None or isinstance(error, LostRace):
        return
    kind = error.fault.kind if isinstance(error, CloudError) else None
    # A delete that is told to come back later is worth the wait, however long.
    is_put_off = call == "Delete" and kind in (FaultKind.RATE_LIMITED, FaultKind.WRONG_STATE)
    goes_on = earlier and now - earlier.latest < LONGEST_GAP and not is_put_off
    memory.failures[call] = Failures(
        since=earlier.since if earlier and goes_on else now,
        latest=now,
        message=str(error),
        is_permanent=kind is None or kind in REFUSED,
    )


def worst_failure(memory: Memory, now: float) -> FailingCall | None:
    calls = (
        FailingCall(each.latest - each.since, each.message, each.is_permanent)
        for each in memory.failures.values()
        if now - each.latest < LONGEST_GAP
    )
    return max(calls, key=lambda call: (call.seconds, call.is_permanent), default=None)
