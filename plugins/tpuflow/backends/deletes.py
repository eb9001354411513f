"""What the cloud said to a delete call. The loop trusts only reads; the doctor reports these."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tpuflow.core.outcomes import Fault


@dataclass(frozen=True)
class DeleteReply:
    #: Which part of the TPU it was for, such as `queued resource`.
    part: str
    #: False if the cloud said that there is no such part.
    found: bool
    #: Waits for the operation that the call began, if it began one, and returns its error.
    finish: Callable[[], Awaitable[Fault | None]] | None = None
