"""One call for all who ask the same thing at about the same time."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SharedCalls(Generic[T]):
    """:param shares_failures: So that an API in trouble is not asked once for each who waits."""

    def __init__(self, max_age: float, *, shares_failures: bool = True) -> None:
        self._max_age, self._shares_failures = max_age, shares_failures
        self._latest: dict[Hashable, tuple[float, asyncio.Task[T]]] = {}

    async def get(self, key: Hashable, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        asked_at, task = self._latest.get(key, (0.0, None))
        if task is None or (task.done() and self._is_spent(task, asked_at)):
            task = asyncio.create_task(call())
            # All who waited may have left, and asyncio would log an error that nobody took.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._latest[key] = (time.monotonic(), task)
        return await asyncio.shield(task)

    def forget(self, key: Hashable) -> None:
        self._latest.pop(key, None)

    def _is_spent(self, task: asyncio.Task[T], asked_at: float) -> bool:
        if task.cancelled() or (task.exception() and not self._shares_failures):
            return True
        return time.monotonic() - asked_at >= self._max_age
