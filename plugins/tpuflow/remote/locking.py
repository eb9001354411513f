"""Locks all workers of a TPU, or none."""

from collections.abc import Sequence
from typing import Any

from tpuflow.core.errors import TpuflowError
from tpuflow.remote.fanout import attempt_all, on_all
from tpuflow.remote.session import Link


async def lock(links: Sequence[Link], until: float | None, holder: str) -> bool:
    await on_all(links, lambda link: link.ask("ping"))
    taken: dict[Link, dict[str, Any]] = {}
    try:
        for link in links:  # In order, so that of two rivals one gets them all.
            (answer,) = await on_all([link], lambda it: it.ask("lock", until=until, holder=holder))
            if answer is None:
                await _unlock(links)
                return False
            taken[link] = answer
        await on_all(links, lambda link: _evict(link, taken[link]))
    except TpuflowError:
        # Locks from an earlier call stay: they may guard a running job.
        await _unlock([link for link, answer in taken.items() if answer["new"]])
        raise
    return True


async def _unlock(links: Sequence[Link]) -> None:
    await attempt_all(links, lambda link: link.ask("unlock"))


async def _evict(link: Link, answer: dict[str, Any]) -> None:
    for owner in answer["remains"]:
        if owner["uid"] == answer["uid"]:
            await link.finish("evict", folder=owner["folder"])
        else:
            theirs = link.as_user(owner["uid"])
            try:
                await theirs.finish("evict", folder=owner["folder"])
            finally:
                await theirs.close()
    if answer["remains"]:
        await link.ask("forget_remains")
