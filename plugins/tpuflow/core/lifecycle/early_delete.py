"""The one call that a watcher may make. It has no journal, so the call must be safe to repeat."""

from tpuflow.core.journal import Abandoned
from tpuflow.core.lifecycle.actions import Action, Delete, Done, Record, Wait
from tpuflow.core.lifecycle.ownership import Ownership
from tpuflow.core.lifecycle.situation import Situation
from tpuflow.core.outcomes import FaultKind

#: How long a watcher waits for the cloud to accept a delete, before it leaves that to its task.
LONGEST_WAIT_TO_DELETE = 60


def delete_early(s: Situation, due: Action, waited: float) -> Delete | Wait | Done:
    """Delete a preempted TPU now, since its task may have to queue for a worker slot.

    :param due: What `decide` makes of the situation. The task will still record the loss.
    """
    if not _is_preemption(due) or not s.hold.ready or s.policy.borrows or s.policy.adopts:
        return Done()
    if not s.tpu.is_dead or s.ownership(s.tpu) is not Ownership.OURS:
        return Done()
    if s.tpu.deletable:
        return Delete(s.hold.place, f"deleting {s.name}, which is {s.tpu.detail}")
    if waited < LONGEST_WAIT_TO_DELETE:
        return Wait(f"to delete {s.name}, which is {s.tpu.detail}")
    return Done()


def _is_preemption(action: Action) -> bool:
    event = action.event if isinstance(action, Record) else None
    return isinstance(event, Abandoned) and event.fault.kind is FaultKind.PREEMPTED
