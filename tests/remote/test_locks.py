import asyncio
import os
import time

import pytest

from tests.remote.helpers import DAEMON, alive, complete, pid_in, step, view
from tpuflow.core.errors import StepRefused, TryAgain
from tpuflow.remote.agent.disk import Record

LEAVES_THINGS = step(DAEMON.format("daemon") + "touch file", "setup", cleanup="touch ~/cleaned")


async def test_of_rivals_one_gets_all_workers_until_it_vacates(site):
    site.start(2)
    crews = [
        site.worker_group("a"),
        site.worker_group("b"),
        site.worker_group("a", deployment="other"),
    ]
    won = await asyncio.gather(
        *(worker_group.lock(None, f"crew {n}") for n, worker_group in enumerate(crews))
    )
    assert sum(won) == 1
    winner, loser = crews[won.index(True)], crews[won.index(False)]
    await loser.vacate()
    for worker_group, holder in ((winner, None), (loser, f"crew {won.index(True)}")):
        assert [each.locked_by for each in (await worker_group.look(None, None, {})).views] == [
            holder
        ] * 2
    with pytest.raises(StepRefused, match="locked by crew"):
        await loser.launch("run", step("true"), {}, {})
    assert await winner.lock(None, "again")
    await complete(winner, LEAVES_THINGS)
    await winner.vacate()
    for server in site.servers:
        assert not alive(await pid_in(server.home / "daemon"))
        assert list((server.home / "tpuflow-leases").iterdir()) == []
    assert await loser.lock(None, "next")


async def test_a_partial_lock_is_given_back(site):
    _, second = site.start(2)
    assert await site.worker_group("a", workers=[second.worker()]).lock(None, "a")
    assert not await site.worker_group("b").lock(None, "b")
    assert (await view(site.worker_group("c"))).locked_by is None


async def test_a_silent_worker_does_not_cost_a_holder_its_lock(site):
    _, second = site.start(2)
    assert await site.worker_group("a").lock(None, "a")
    second.close()
    with pytest.raises(TryAgain):
        await site.worker_group("a").lock(None, "a")
    assert (await view(site.worker_group("b"))).locked_by == "a"


@pytest.mark.parametrize("other_user", [False, True])
async def test_an_expired_holder_is_put_out(site, other_user):
    old, new, server = site.worker_group("old"), site.worker_group("new"), site.first
    assert await old.lock(time.time() + 600, "old")
    await complete(old, LEAVES_THINGS)
    assert not await new.lock(None, "new")
    assert await old.lock(time.time() - 1, "old")
    assert (await view(new)).locked_by is None
    (server.bin / "sudo").write_text('#!/bin/sh\necho sudo $1 $2 $3 >~/sudo; shift 3; exec "$@"\n')
    (server.bin / "sudo").chmod(0o755)
    if other_user:
        record = Record(server.tmp / "tpuflow-lock/record")
        record.update(owner={**record.read()["owner"], "uid": os.getuid() + 1})
    assert await new.lock(None, "new")
    assert not alive(await pid_in(server.home / "daemon"))
    assert (server.home / "cleaned").exists()
    assert (await view(old)).locked_by == "new"
    assert (server.tmp / "tpuflow-lock/record").stat().st_mode & 0o666 == 0o666
    if other_user:
        assert (server.home / "sudo").read_text() == f"sudo -n -u #{os.getuid() + 1}\n"


async def test_a_newer_generation_takes_over_and_an_older_cannot_touch_it(site):
    old, new = site.worker_group(generation=9), site.worker_group(generation=10)
    assert await old.lock(None, "old")
    await complete(old, LEAVES_THINGS)
    assert await new.lock(None, "new")
    assert not alive(await pid_in(site.first.home / "daemon"))
    (run,), lines = await complete(new, step(DAEMON.format("kept") + "ls", "setup"))
    assert (run.succeeded, lines) == (True, [])
    assert not await old.lock(None, "old")
    await old.vacate()
    assert alive(await pid_in(site.first.home / "kept"))
    assert (await view(site.worker_group("other"))).locked_by == "new"
