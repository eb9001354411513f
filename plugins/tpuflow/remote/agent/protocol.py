"""What both ends agree on. A message is a line of sizes, a line of JSON and raw bytes."""

from __future__ import annotations

import json
from typing import Any, Dict, NamedTuple  # noqa: UP035

Json = Dict[str, Any]  # noqa: UP006 (Python 3.8)

#: Starts every message, to tell it from whatever a shell's start-up files print.
MARK = b"\x1etpuflow "
KB, MB, GB = 2**10, 2**20, 2**30


class Limits(NamedTuple):
    """Sizes are in bytes and for each worker, unless they say otherwise."""

    #: Log forwarded by one look, and by all looks at one run. Big slices share four times this.
    look: int = 16 * KB
    forwarded: int = 1 * MB
    #: A log keeps its first three segments and its last two.
    log_segment: int = 512 * MB
    upload: int = 1 * GB
    output: int = 1 * GB
    files: int = 10_000
    cleanup_seconds: float = 120


class Refused(Exception):
    """The worker cannot do it, and asking again will not help."""


def frame(message: Json, payload: bytes = b"") -> bytes:
    line = json.dumps(message).encode() + b"\n"
    return b"%b%d %d\n%b%b" % (MARK, len(line), len(payload), line, payload)
