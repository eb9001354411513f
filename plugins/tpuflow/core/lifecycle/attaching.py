"""A journal can begin with a TPU that exists already."""

from tpuflow.core.journal import Accepted, Event, Ready, Requested
from tpuflow.core.observation import TpuStatus


def attach(zone: str, status: TpuStatus, now: float, message: str = "") -> tuple[Event, ...]:
    """The events that make this very TPU the one that a lease holds in its first place."""
    request = Requested(at=now, place=0, zone=zone, number=1)
    return request, Accepted(at=now, adopted=status.marks, message=message)


def arrival(status: TpuStatus, now: float, message: str = "") -> Ready:
    return Ready(
        at=now,
        uid=status.uid,
        accelerator=status.accelerator,
        workers=status.workers,
        backend=status.backend,
        message=message,
    )
