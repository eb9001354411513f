"""A lost TPU is replaced, and one that is only hard to see is left alone."""

import asyncio

import pytest

from tests.support.leases import FOUR_WORKERS, ONE_WORKER, until
from tpuflow.core.lifecycle import Goal
from tpuflow.engine.lease import Lease

SETUP = 'echo "setup $TPUFLOW_ATTEMPT" >> "$SHARED/log"'
FIRST_ATTEMPT_HANGS = (
    'echo "run $TPUFLOW_ATTEMPT" >> "$SHARED/log"; [ "$TPUFLOW_ATTEMPT" != 1 ] || sleep 1000'
)
UNTIL_GO = 'echo run >> "$SHARED/log"; until [ -e "$SHARED/go" ]; do sleep 0.1; done'


@pytest.mark.parametrize(
    ("shape", "provisioning"),
    [
        *((shape, "queued") for shape in ("default", "ssh_first", "failed", "node_only")),
        *((shape, "queued") for shape in ("suspending", "suspended", "vanish")),
        ("default", "node"),
    ],
)
async def test_the_test_runs_again_on_a_new_tpu(bench, shape, provisioning):
    tpu = {**ONE_WORKER, "provisioning": provisioning}
    lease = bench.lease(tpu=tpu, setup=SETUP, run=FIRST_ATTEMPT_HANGS)
    running = bench.start(lease)
    await until(lambda: "run 1" in bench.lines("log"))
    bench.control.preempt(lease.plan.name, shape)
    result = await running
    assert (result.outcome, result.attempts, result.preemptions) == ("passed", 2, 1)
    assert bench.lines("log") == ["setup 1", "run 1", "setup 2", "run 2"]
    assert bench.never_two_at_once()
    assert bench.left() == []


async def test_a_loss_is_noticed_while_ssh_hangs(bench):
    bench.services = type(bench.services)(
        bench.settings.model_copy(update={"ssh_timeout": 1000}), bench.cloud, bench.said.append
    )
    lease = bench.lease(run=FIRST_ATTEMPT_HANGS)
    running = bench.start(lease)
    await until(lambda: lease.progress.run and lease.progress.run.launched and bench.lines("log"))
    bench.control.ssh(lease.plan.name, "hang")
    bench.control.preempt(lease.plan.name)
    await until(lambda: lease.progress.preemptions)
    assert (await running).outcome == "passed"


async def test_losses_during_setup_and_during_the_recovery_repeat_the_whole_setup(bench):
    lease = bench.lease(setup=f'{SETUP}; [ "$TPUFLOW_ATTEMPT" != 1 ] || sleep 1000', run="true")
    running = bench.start(lease)
    await until(lambda: bench.lines("log"))
    bench.control.hold("PROVISIONING")
    bench.control.preempt(lease.plan.name)
    await until(lambda: any(n["state"] == "CREATING" for n in bench.control.state()["nodes"]))
    bench.control.preempt(lease.plan.name, "suspended")
    bench.control.release()
    result = await running
    assert (result.outcome, result.preemptions) == ("passed", 2)
    assert bench.lines("log") == ["setup 1", "setup 2"]
    assert bench.never_two_at_once()


async def test_endless_preemptions_stop_at_the_budget_and_are_not_a_test_failure(bench):
    lease = bench.lease(run='echo run >> "$SHARED/log"; sleep 1000', max_preemptions=1)
    running = bench.start(lease)
    for attempt in (1, 2):
        await until(lambda attempt=attempt: len(bench.lines("log")) == attempt)
        bench.control.preempt(lease.plan.name)
    result = await running
    assert (result.outcome, result.attempts, result.preemptions) == ("preempted", 2, 2)
    assert bench.left() == []


async def test_a_maintenance_reboot_restarts_the_job_on_all_workers_of_the_same_tpu(bench):
    lease = bench.lease(tpu=FOUR_WORKERS, setup=SETUP, run=FIRST_ATTEMPT_HANGS)
    running = bench.start(lease)
    await until(lambda: bench.lines("log").count("run 1") == 4)
    bench.control.maintenance(lease.plan.name, seconds=1)
    assert (await running).outcome == "passed"
    assert bench.lines("log")[8:] == ["setup 2"] * 4 + ["run 2"] * 4
    assert len(bench.control.history()) == 1


async def test_failing_status_reads_delete_and_restart_nothing(bench):
    lease = bench.lease(run=UNTIL_GO)
    running = bench.start(lease)
    await until(lambda: bench.lines("log"))
    for status in (503, 429, 403, 504):
        bench.control.heal()
        before = len(bench.control.calls())
        bench.control.fail("Get*", status)
        bench.control.fail("List*", status)
        await until(lambda before=before: len(bench.control.calls()) > before + 3)
    assert bench.control.calls("Delete*") == []
    bench.control.heal()
    bench.touch("go")
    result = await running
    assert (result.outcome, result.preemptions, bench.lines("log")) == ("passed", 0, ["run"])


async def test_an_outage_of_ssh_alone_does_not_end_a_healthy_job(bench):
    lease = bench.lease(run=UNTIL_GO)
    running = bench.start(lease)
    await until(lambda: bench.lines("log"))
    bench.control.ssh(lease.plan.name, "refuse")
    bench.control.ssh(lease.plan.name, "cut")
    await until(lambda: lease.observer.memory.doubt > 1)
    bench.control.ssh(lease.plan.name, "ok")
    bench.touch("go")
    assert ((await running).outcome, bench.lines("log")) == ("passed", ["run"])


async def test_a_stale_listing_neither_hides_a_loss_nor_invents_one(bench):
    lease = bench.lease(run=FIRST_ATTEMPT_HANGS)
    running = bench.start(lease)
    await until(lambda: bench.lines("log"))
    bench.control.stale()
    bench.control.preempt(lease.plan.name, "suspended")
    await until(lambda: lease.progress.preemptions)
    bench.control.stale(on=False)
    assert (await running).preemptions == 1


async def test_waiters_in_one_zone_share_their_listings(bench):
    bench.control.stockout("us-east5-b", "wait")
    leases = [bench.lease(run="true") for _ in range(20)]
    for lease in leases:
        await lease.reach(Goal.REQUESTED)
    looks, get_cached = [], bench.cloud.get_cached
    bench.cloud.get_cached = lambda *arguments: looks.append(1) or get_cached(*arguments)
    reads = len(bench.control.calls("Get*"))
    watching = [asyncio.create_task(lease.watch(Goal.READY)) for lease in leases]
    await until(lambda: len(looks) >= 200)
    for task in watching:
        task.cancel()
    assert len(bench.control.calls("ListNodes")) < len(looks) / 4
    assert len(bench.control.calls("Get*")) == reads


async def test_a_watcher_deletes_a_preempted_tpu_and_its_task_still_tells_of_the_preemption(bench):
    lease = bench.lease(run=FIRST_ATTEMPT_HANGS)
    async with lease:
        await lease.reach(Goal.READY)
        await lease.advance(Goal.WORK_STARTED)
    async with bench.successor(lease) as watcher:
        watching = asyncio.create_task(watcher.watch_for_a_task(Goal.CONCLUDED))
        bench.control.hold("SUSPENDING")
        bench.control.preempt(lease.plan.name, "suspending")
        await until(lambda: any("waiting to delete" in line for line in bench.said))
        assert bench.control.calls("Delete*") == []
        bench.control.release()
        await watching
    await until(lambda: not bench.left())
    assert watcher.journal == lease.journal

    task = Lease(lease.plan, lease.journal, bench.services, memory=watcher.observer.memory)
    result = await bench.finish(task)
    assert (result.outcome, result.preemptions) == ("passed", 1)
    assert task.progress.last_loss == "us-east5-b: lost the TPU (SUSPENDED)"


async def test_a_task_whose_job_is_already_running_makes_no_call_to_end_its_setup(bench):
    async with bench.lease(run=UNTIL_GO) as lease:
        await lease.reach(Goal.READY)
        await lease.advance(Goal.WORK_STARTED)
    calls, task = len(bench.control.calls()), bench.successor(lease)
    assert await task.advance(Goal.SET_UP)
    assert (len(bench.control.calls()), task.observer.worker_group) == (calls, None)
