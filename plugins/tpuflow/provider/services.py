"""The engine's surroundings, built from a hook. Imported only by running tasks and triggers."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from tpuflow.backends.cloud import Cloud
from tpuflow.core.journal import Journal
from tpuflow.core.plan import Plan
from tpuflow.engine.lease import Lease
from tpuflow.engine.memory import Memory
from tpuflow.engine.services import Services
from tpuflow.provider.hook import TpuHook

# All triggers with the same access share one client, and so its listings.
_clouds: dict[object, Cloud] = {}
_users: Counter[object] = Counter()


@asynccontextmanager
async def open_services(hook: TpuHook, log: Callable[[str], None]) -> AsyncIterator[Services]:
    """The hook's settings and credentials must have been read already, since that blocks."""
    access = (repr(hook.arguments), repr(hook.google.extras), repr(hook.settings))
    key = (asyncio.get_running_loop(), access)
    if key not in _clouds:
        _clouds[key] = Cloud(hook.settings, hook.credentials)
    _users[key] += 1
    try:
        yield Services(hook.settings, _clouds[key], log, hook.reveal)
    finally:
        _users[key] -= 1
        if not _users[key]:
            del _users[key]
            await _clouds.pop(key).close()


@asynccontextmanager
async def open_lease(
    hook: TpuHook,
    log: Callable[[str], None],
    plan: Plan,
    journal: Journal,
    memory: str,
    save: Callable[[Journal], None] = lambda journal: None,
) -> AsyncIterator[Lease]:
    async with (
        open_services(hook, log) as services,
        Lease(plan, journal, services, save, Memory.model_validate_json(memory)) as lease,
    ):
        yield lease
