"""How long to ask for a flex-start TPU. The cloud ends it then, whatever runs on it."""

import time
from collections.abc import Mapping

from tpuflow.core.durations import DAY, MINUTE
from tpuflow.core.names import LeaseLabels

SHORTEST_RUN, LONGEST_RUN = 10 * MINUTE, 7 * DAY


def run_seconds(labels: Mapping[str, str]) -> int:
    """The time counts from when the TPU is made, so it never ends before the expiry."""
    lease = LeaseLabels.read(labels)
    left = lease.expires_at - time.time() if lease and lease.expires_at else LONGEST_RUN
    return int(min(max(left, SHORTEST_RUN), LONGEST_RUN))
