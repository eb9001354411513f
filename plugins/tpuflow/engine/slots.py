"""A suite's limit on TPUs, kept as claims in the store."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from tpuflow.core.durations import LONGEST
from tpuflow.core.plan import Limit
from tpuflow.settings import Settings

if TYPE_CHECKING:
    from tpuflow.store.claims import Claims

T = TypeVar("T")


class Slots:
    """Every method raises `TryAgain` while the store is down."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def holders(self, limit: Limit, now: float) -> list[str]:
        return await self._ask(lambda claims: claims.holders(limit.key, now))

    async def take(self, limit: Limit, holder: str, until: float | None, now: float) -> bool:
        """Taking a slot again renews it."""
        end = until or now + LONGEST
        return await self._ask(lambda claims: claims.take(limit.key, holder, limit.count, end, now))

    async def give_back(self, limit: Limit, holder: str) -> None:
        await self._ask(lambda claims: claims.give_back(limit.key, holder))

    async def _ask(self, question: Callable[["Claims"], T]) -> T:
        def ask() -> T:
            from tpuflow.store.database import Store  # Most leases have no limit.

            return question(Store.open(self._settings).claims)

        return await asyncio.to_thread(ask)
