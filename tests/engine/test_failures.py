"""Which failed calls add up to one that keeps failing."""

import pytest

from tpuflow.cloud.faults import CloudError
from tpuflow.core.durations import HOUR, MINUTE
from tpuflow.core.errors import TryAgain
from tpuflow.core.outcomes import Fault, FaultKind
from tpuflow.engine.failures import LostRace, note_call, worst_failure
from tpuflow.engine.memory import Memory

BUSY = CloudError(Fault(kind=FaultKind.RATE_LIMITED, message="too many calls"))


@pytest.mark.parametrize(
    ("call", "error", "every", "seconds"),
    [
        ("Lock", TryAgain("read-only file system"), MINUTE, HOUR),
        ("Lock", TryAgain("now and then"), 30 * MINUTE, 0),
        ("Lock", LostRace("another test took it first"), MINUTE, 0),
        ("Delete", BUSY, MINUTE, 0),
        ("read", BUSY, MINUTE, HOUR),
    ],
)
def test_only_a_call_that_fails_again_and_again_for_no_good_reason_adds_up(
    call, error, every, seconds
):
    memory = Memory()
    for now in range(0, int(HOUR) + 1, int(every)):
        note_call(memory, call, error, now)
    failing = worst_failure(memory, HOUR)
    assert (failing.seconds if failing else 0) == seconds
    note_call(memory, call, None, HOUR)
    assert worst_failure(memory, HOUR) is None
