"""A TPU that someone else made is shared in turns, and handed back as it was."""

import asyncio

from tests.support.leases import ONE_WORKER, OTHER_ZONE, ZONE, until
from tpuflow.core.lifecycle import Goal

THEIRS = {"existing": "theirs", "zones": ZONE}
METADATA = {"ssh-keys": "ada:ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ada", "note": "mine"}


async def test_tests_take_turns_and_leave_the_tpu_and_its_keys_as_they_were(bench):
    place = await bench.existing_tpu(metadata=METADATA)
    script = 'echo in >> "$SHARED/log"; sleep 0.2; echo out >> "$SHARED/log"'
    results = await asyncio.gather(*(bench.run(tpu=THEIRS, run=script) for _ in range(10)))
    assert [result.outcome for result in results] == ["passed"] * 10
    assert bench.lines("log") == ["in", "out"] * 10
    assert (await bench.cloud.observe(place, "theirs")).metadata == METADATA
    assert bench.control.calls("Delete*") == []


async def test_waiting_for_a_turn_does_not_count_against_the_timeout(bench):
    await bench.existing_tpu()
    first = bench.lease(tpu=THEIRS, run="true")
    await first.reach(Goal.READY)
    second = bench.lease(tpu=THEIRS, run="true", timeout="5s")
    waiting = bench.start(second)
    await until(lambda: any("in use by t of suite (run-0)" in line for line in bench.said))
    began = second.services.now()
    await until(lambda: second.services.now() > began + 5)
    await bench.finish(first)
    assert (await waiting).outcome == "passed"


async def test_a_cancelled_test_leaves_no_process_and_frees_the_tpu(bench):
    await bench.existing_tpu()
    lease = bench.lease(
        tpu=THEIRS,
        setup="setsid sleep 1001 >/dev/null 2>&1 &",
        run='(setsid sleep 1002 &); touch "$SHARED/up"; sleep 1003',
    )
    async with lease:
        await lease.reach(Goal.SET_UP)
        await lease.advance(Goal.CONCLUDED)
        await until((bench.shared / "up").exists)
        await lease.ask_release()
        await lease.reach(Goal.RELEASED)
    assert lease.progress.ended.outcome == "cancelled"
    assert not [p for p in bench.control.processes("theirs") if "sleep 100" in p["command"]]
    assert (await bench.run(tpu=THEIRS, run="true")).outcome == "passed"


async def test_a_missing_tpu_is_named_or_gives_way_to_the_next_place(bench):
    result = await bench.run(tpu=THEIRS, run="true")
    assert result.outcome == "error"
    assert "theirs cannot be borrowed: not found" in result.reason
    fallback = await bench.run(tpu=[THEIRS, {**ONE_WORKER, "zones": OTHER_ZONE}], run="true")
    assert (fallback.outcome, fallback.zone) == ("passed", OTHER_ZONE)


async def test_a_borrowed_tpu_that_is_preempted_is_not_deleted(bench):
    await bench.existing_tpu()
    running = bench.start(bench.lease(tpu=THEIRS, run='touch "$SHARED/up"; sleep 1000'))
    await until((bench.shared / "up").exists)
    bench.control.preempt("theirs")
    assert (await running).outcome == "preempted"
    assert bench.left() == ["theirs"]
