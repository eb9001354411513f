"""Which calls keep failing, and for how long they have."""

from tpuflow.cloud.faults import CloudError
from tpuflow.core.durations import MINUTE
from tpuflow.core.errors import TpuflowError
from tpuflow.core.lifecycle.places import REFUSED
from tpuflow.core.observation import FailingCall
from tpuflow.engine.memory import Failures, Memory

#: Calls that are sent again are never further apart than this, unless the loop had moved on.
LONGEST_GAP = 10 * MINUTE


def note_call(memory: Memory, call: str, error: TpuflowError | None, now: float) -> None:
    earlier = memory.failures.pop(call, None)
    if error:
        since = earlier.since if earlier and now - earlier.latest < LONGEST_GAP else now
        is_permanent = not isinstance(error, CloudError) or error.fault.kind in REFUSED
        memory.failures[call] = Failures(
            since=since, latest=now, message=str(error), is_permanent=is_permanent
        )


def worst_failure(memory: Memory, now: float) -> FailingCall | None:
    calls = (
        FailingCall(each.latest - each.since, each.message, each.is_permanent)
        for each in memory.failures.values()
        if now - each.latest < LONGEST_GAP
    )
    return max(calls, key=lambda call: (call.seconds, call.is_permanent), default=None)
