"""Does one thing on several workers at once. One worker's failure never cuts another short."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tpuflow.core.errors import StepRefused, TpuflowError, TryAgain
from tpuflow.remote.session import AgentSession

T = TypeVar("T")


async def attempt_all(
    sessions: Sequence[AgentSession], action: Callable[[AgentSession], Awaitable[T]]
) -> dict[int, T | TpuflowError]:
    """Return each worker's result or error, by index."""
    results: dict[int, T | TpuflowError] = {}
    outcomes = await asyncio.gather(*map(action, sessions), return_exceptions=True)
    for session, outcome in zip(sessions, outcomes, strict=True):
        if isinstance(outcome, BaseException) and not isinstance(outcome, TpuflowError):
            raise outcome
        results[session.worker.index] = outcome
    return results


async def failing(
    sessions: Sequence[AgentSession], action: Callable[[AgentSession], Awaitable[object]]
) -> tuple[int, ...]:
    results = await attempt_all(sessions, action)
    return tuple(index for index, result in results.items() if isinstance(result, TpuflowError))


async def on_all(
    sessions: Sequence[AgentSession], action: Callable[[AgentSession], Awaitable[T]]
) -> list[T]:
    """Return the results, or raise the most serious error, naming its worker."""
    results = await attempt_all(sessions, action)
    for kind, raised in ((StepRefused, StepRefused), (TpuflowError, TryAgain)):
        if failed := [index for index, result in results.items() if isinstance(result, kind)]:
            others = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
            raise raised(f"Worker {failed[0]}{others}: {str(results[failed[0]]).rstrip('.')}.")
    return [result for result in results.values() if not isinstance(result, TpuflowError)]
