"""Keeps the journal of a weeks-long watch short, without changing what follows from it."""

from collections import Counter
from collections.abc import Sequence

from tpuflow.core import journal as j
from tpuflow.core.progress import Progress

MOST_EVENTS = 400
#: Enough for every pause that doubles to have reached its longest.
REPEATS = 12
MOST_RESTARTS = 100


def compact(journal: j.Journal, most: int = MOST_EVENTS) -> j.Journal:
    """Past `most` events, sum up all but the latest `most // 2`."""
    if len(journal.events) <= most or any(isinstance(e, j.Ended) for e in journal.events):
        return journal
    cut = len(journal.events) - most // 2
    old, recent = journal.events[:cut], journal.events[cut:]
    then = Progress(journal.model_copy(update={"events": old}))
    summary = j.Summarised(
        at=old[-1].at,
        requests=then.requests,
        attempt=then.attempt,
        preemptions=then.preemptions,
        proven=then.proven,
        restarted_after=tuple(then.restarted_after[-MOST_RESTARTS:]),
        refusals=tuple((r.place, r.fault, r.at) for r in then.refusals[-REPEATS:]),
        queued_since=then.queued_since,
        last_loss=then.last_loss,
    )
    held = _still_in_force(old[old.index(then.hold.request) :]) if then.hold else []
    return journal.model_copy(update={"events": (old[0], *held, summary, *recent)})


def _still_in_force(events: Sequence[j.Event]) -> list[j.Event]:
    """Of one request's events, drop failed attempts, earlier boots and most repeated calls."""
    kept: list[j.Event] = []
    for event in _without_repeats(events):
        if isinstance(event, j.Restarted):
            _forget_last_step(kept)
            continue
        if isinstance(event, j.Interrupted):
            kept = [each for each in kept if not isinstance(each, _OF_A_BOOT)]
        if not isinstance(event, j.Summarised):
            kept.append(event)
    return kept


_OF_A_STEP = (
    j.StepStarted,
    j.StepLaunched,
    j.StepFailing,
    j.StepStopped,
    j.Uncollected,
    j.StepEnded,
)
_OF_A_BOOT = (*_OF_A_STEP, j.Connected, j.Prepared, j.Interrupted)


def _forget_last_step(events: list[j.Event]) -> None:
    index = max(index for index, event in enumerate(events) if isinstance(event, j.StepStarted))
    events[index:] = [event for event in events[index:] if not isinstance(event, _OF_A_STEP)]


def _without_repeats(events: Sequence[j.Event]) -> list[j.Event]:
    seen: Counter[str] = Counter()
    kept = []
    for event in reversed(events):
        kind = event.call if isinstance(event, j.Called) else event.kind
        seen[kind] += 1
        if seen[kind] <= REPEATS or not isinstance(event, j.Called | j.Rejected):
            kept.append(event)
    return kept[::-1]
