"""Assumptions about what a delete call does."""

from collections.abc import Iterator

from tpuflow.core import journal as j
from tpuflow.core.durations import format_duration
from tpuflow.core.observation import Phase
from tpuflow.tools.doctor.assumptions.verdicts import Answer, did_not_hold, held, not_checked
from tpuflow.tools.doctor.evidence import DeleteCall, Evidence

#: A TPU that is being deleted may show these.
ON_ITS_WAY_OUT = {Phase.DELETING, Phase.CLOSING, Phase.PARTIAL, Phase.ABSENT, Phase.UNKNOWN}


def check_delete(seen: Evidence) -> Answer:
    if not (calls := _of_last_request(seen)):
        return not_checked("no delete call was sent")
    story = "; ".join(dict.fromkeys(map(describe_call, calls)))
    if seen.last(j.Leaked) or seen.is_still_there:
        return did_not_hold(
            f"{story}; and the TPU was not confirmed gone",
            "Tests will report their TPUs as leaked. Delete this one by hand now.",
        )
    if not (removed := seen.last(j.Removed)) or removed.at < calls[0].at:
        return not_checked(f"the doctor did not follow the delete to its end ({story})")
    story += f"; gone after {format_duration(removed.at - calls[0].at)}"
    if came_back := _state_that_came_back(seen, calls[0].at):
        story += f", but in between it went from DELETING back to {came_back}"
    if came_back or any(map(_has_failed, _without_repeats(calls))):
        return did_not_hold(
            story, "tpuflow repeats a delete until it works, but you pay for the TPU meanwhile."
        )
    return held(story)


def describe_call(call: DeleteCall) -> str:
    return f"in state {call.status.detail.partition(':')[0]}: {_describe_reply(call)}"


def _describe_reply(call: DeleteCall) -> str:
    if call.refusal:
        return f"a call failed ({call.refusal.kind}: {call.refusal.message})"
    if not call.replies:
        return "a call was interrupted"
    parts = ", ".join(
        f"{reply.part} {'accepted' if reply.found else 'not found'}" for reply in call.replies
    )
    if not any(reply.finish for reply in call.replies):
        return parts
    if call.operation_errors is None:
        return f"{parts} (the operation was not read)"
    errors = "; ".join(fault.message for fault in call.operation_errors)
    return f"{parts} (the operation {f'failed: {errors}' if errors else 'succeeded'})"


def _of_last_request(seen: Evidence) -> list[DeleteCall]:
    """Earlier ones were for a TPU that was preempted, or that an earlier try had left."""
    requested = seen.last(j.Requested)
    return [call for call in seen.deletes if requested and call.at >= requested.at]


def _without_repeats(calls: list[DeleteCall]) -> Iterator[DeleteCall]:
    """The cloud may well refuse to delete a part that it is already deleting."""
    accepted = set()
    for call in calls:
        if (part := call.status.marks[:1]) not in accepted:
            yield call
        if call.replies and not _has_failed(call):
            accepted.add(part)


def _has_failed(call: DeleteCall) -> bool:
    """An API that is briefly down says nothing about how it treats deletes."""
    return bool(call.operation_errors or (call.refusal and not call.refusal.kind.is_transient))


def _state_that_came_back(seen: Evidence, since: float) -> str | None:
    was_deleting = False
    for state in (state for state in seen.states if state.at >= since):
        if was_deleting and state.phase not in ON_ITS_WAY_OUT:
            return state.detail
        was_deleting |= state.phase is Phase.DELETING
    return None
