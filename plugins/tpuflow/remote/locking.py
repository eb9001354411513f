"""Locks all workers of a TPU, or none."""

from collections.abc import Sequence
from typing import Any

from tpuflow.core.errors import TpuflowError
from tpuflow.remote.fanout import attempt_all, on_all
from tpuflow.remote.session import AgentSession


async def lock(sessions: Sequence[AgentSession], until: float | None, holder: str) -> bool:
    await on_all(sessions, lambda session: session.ask("ping"))
    taken: dict[AgentSession, dict[str, Any]] = {}
    try:
        for session in sessions:  # In order, so that of two rivals one gets them all.
            (answer,) = await on_all(
                [session], lambda it: it.ask("lock", until=until, holder=holder)
            )
            if answer is None:
                await _unlock(sessions)
                return False
            taken[session] = answer
        await on_all(sessions, lambda session: _evict(session, taken[session]))
    except TpuflowError:
        # Locks from an earlier call stay: they may guard a running job.
        await _unlock([session for session, answer in taken.items() if answer["new"]])
        raise
    return True


async def _unlock(sessions: Sequence[AgentSession]) -> None:
    await attempt_all(sessions, lambda session: session.ask("unlock"))


async def _evict(session: AgentSession, answer: dict[str, Any]) -> None:
    for owner in answer["remains"]:
        if owner["uid"] == answer["uid"]:
            await session.finish("evict", folder=owner["folder"])
        else:
            theirs = session.as_user(owner["uid"])
            try:
                await theirs.finish("evict", folder=owner["folder"])
            finally:
                await theirs.close()
    if answer["remains"]:
        await session.ask("forget_remains")
