"""When a task keeps its worker slot for a moment, since a deferral would cost more."""

import asyncio
import math
import time
from typing import TYPE_CHECKING, Any

from tpuflow.core.lifecycle import Goal
from tpuflow.core.progress import Progress

if TYPE_CHECKING:
    from tpuflow.engine.lease import Lease

#: A wait this short is cheaper to sit out than to defer.
LINGER_SECONDS = 1
#: Between trials the TPU is paid for, so short ones are sat out, one after the other.
TRIAL_LINGER_SECONDS = 5
#: From a launch until a task that then defers is back on the workers. A setup that ends sooner
#: would leave the TPU idle for the rest of that time.
ROUND_TRIP_SECONDS = 8
#: A wake-up that takes longer has queued for its slot, so others are queueing too.
PROMPT_SECONDS = 5


async def advance_or_wait_briefly(lease: "Lease", goal: Goal, event: dict[str, Any] | None) -> bool:
    """Return whether the goal is reached. If not, the task should defer.

    :param event: What woke the task, unless this is its start.
    """
    has_queued = event and time.time() - event.get("at", math.inf) > PROMPT_SECONDS
    linger = 0 if has_queued else LINGER_SECONDS
    deadline, experiment, trials = None, lease.plan.experiment, 0
    has_many = experiment and (len(experiment.tests) > 1 or experiment.tpu_seconds)
    while not await lease.advance(goal):
        if has_many and lease.progress.run and len(lease.progress.trials) > trials:
            deadline, linger, trials = None, TRIAL_LINGER_SECONDS, len(lease.progress.trials)
        if not linger:
            return False
        deadline = deadline or time.time() + linger
        try:
            async with asyncio.timeout(max(deadline, _young_until(lease.progress)) - time.time()):
                await lease.watch(goal)
        except TimeoutError:
            return False
    return True


def _young_until(progress: Progress) -> float:
    run = progress.run
    return run.started_at + ROUND_TRIP_SECONDS if run and run.step.kind == "setup" else 0
