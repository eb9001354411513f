"""Where a run's time and money went, read from its journal."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tpuflow.core import journal as events
from tpuflow.core.accelerators import Accelerator, find_accelerator
from tpuflow.core.durations import HOUR
from tpuflow.core.journal import Event, Journal
from tpuflow.core.outcomes import FaultKind
from tpuflow.core.plan import Plan
from tpuflow.core.result import Span
from tpuflow.core.tpu import Place, Tier

_Kind = Literal["queued", "setup", "running", "preempted"]


@dataclass(frozen=True)
class Holding:
    """A stretch for which a TPU was ours, and so was paid for."""

    place: Place
    accelerator: str
    slices: int
    start: float
    end: float

    @property
    def chip_hours(self) -> float:
        known = find_accelerator(self.accelerator)
        return known.chips * self.slices * max(self.end - self.start, 0) / HOUR if known else 0

    def cost(self, prices: Mapping[str, float]) -> float | None:
        known = find_accelerator(self.accelerator)
        price = chip_hour_price(known, self.place.tpu.tier, prices) if known else None
        return None if price is None else price * self.chip_hours


def chip_hour_price(accelerator: Accelerator, tier: Tier, prices: Mapping[str, float]) -> float:
    generation = accelerator.generation
    spellings = [generation.name, *(["v5e"] if generation.name == "v5litepod" else [])]
    for key in (*(f"{name}:{tier}" for name in spellings), *spellings):
        if key in prices:
            return prices[key]
    if tier is Tier.FLEX_START:
        return generation.flex_start_price or generation.price
    # Where no spot price is listed, the full price is an upper bound.
    return (tier.can_be_preempted and generation.spot_price) or generation.price


def is_preemption(event: Event) -> bool:
    if isinstance(event, events.Abandoned):
        return event.fault.kind is FaultKind.PREEMPTED
    return isinstance(event, events.Interrupted)


def describe_moves(happened: Iterable[Event]) -> str:
    """One sentence, if pods that were replaced could not be kept on their nodes."""
    if not (moves := sum(isinstance(event, events.Ready) and event.moved for event in happened)):
        return ""
    times = "Once" if moves == 1 else f"{moves} times"
    return (
        f"{times}, new pods could not have the nodes of the old. "
        "Runs on different nodes were not compared."
    )


def holdings(plan: Plan, journal: Journal) -> Iterator[Holding]:
    place = plan.places[0]
    ready: events.Ready | None = None
    start: float | None = None
    for event in journal.events:
        if ready and _ends_holding(event):
            yield _holding(place, ready, event.at if start is None else start, event.at)
            ready = start = None
        if isinstance(event, events.Requested):
            place = plan.places[event.place]
        elif isinstance(event, events.Ready) and ready is None:
            # A borrowed TPU is ours only once we have its lock.
            ready, start = event, None if place.borrowed else event.at
        elif isinstance(event, events.Prepared | events.StepStarted) and ready and start is None:
            start = event.at
    if ready:
        end = journal.events[-1].at
        yield _holding(place, ready, end if start is None else start, end)


def _holding(place: Place, ready: events.Ready, start: float, end: float) -> Holding:
    name = ready.accelerator or place.tpu.accelerator or ""
    known = find_accelerator(name)
    slices = max(len({worker.slice for worker in ready.workers}), place.tpu.slices)
    return Holding(place, known.name if known else name, slices, start, end)


def _ends_holding(event: Event) -> bool:
    if isinstance(event, events.Called):
        return event.call == "delete"
    if isinstance(event, events.Abandoned):
        return is_preemption(event)
    return isinstance(event, events.Vacated | events.Removed | events.Released | events.Requested)


def spans(journal: Journal) -> tuple[Span, ...]:
    """The run from its first event until the job ended."""
    setup_steps = {step.name for step in journal.steps if step.kind == "setup"}
    found: list[Span] = []
    zone = None
    for event, following in zip(journal.events, journal.events[1:], strict=False):
        if isinstance(event, events.Ended):
            break
        if isinstance(event, events.Requested):
            zone = event.zone
        kind = _begins(event, setup_steps) or (found[-1].kind if found else "queued")
        same = found and found[-1].kind == kind and found[-1].zone in (zone, None)
        start = found.pop().start if same else event.at
        found.append(Span(kind=kind, start=start, end=max(start, following.at), zone=zone))
    return tuple(found)


def _begins(event: Event, setup_steps: set[str]) -> _Kind | None:
    if is_preemption(event):
        return "preempted"
    if isinstance(event, events.Requested):
        return "queued"
    if isinstance(event, events.Ready):
        return "setup"
    if isinstance(event, events.StepStarted):
        return "setup" if event.step in setup_steps else "running"
    return None
