"""For reads outside a lease. Inside one, the loop decides what to try again."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from tpuflow.cloud.faults import CloudError
from tpuflow.settings import Settings

T = TypeVar("T")
TRIES = 6


async def with_retries(settings: Settings, read: Callable[[], Awaitable[T]]) -> T:
    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda e: isinstance(e, CloudError) and e.fault.kind.is_transient),
        wait=wait_random_exponential(settings.poll_interval / 4, max=60),
        stop=stop_after_attempt(TRIES),
        reraise=True,
    )

    async def attempt() -> T:  # Tenacity would not await what a lambda returns.
        return await read()

    return await retrying(attempt)
