"""What a babysitter makes of a job's last moments, a frozen host and a saved watch."""

from tests.support.leases import until
from tpuflow.core.lifecycle import work

COUNT = 'echo "$TPUFLOW_ATTEMPT" >> "$SHARED/job"'


async def test_a_job_that_exits_0_just_before_a_preemption_shows_is_resumed(nursery, monkeypatch):
    monkeypatch.setattr(work, "SHORTEST_WAIT_AFTER_A_JOB", 1000)
    await nursery.make()
    await nursery.watch(run=COUNT)
    await nursery.hears("not ended by a preemption")
    nursery.control.preempt("train")
    await nursery.until(lambda: nursery.lines("job") == ["1", "2"])


async def test_a_tpu_with_a_frozen_host_and_a_stalled_job_is_replaced(nursery):
    await nursery.make(accelerator="v4-16")
    await nursery.watch(run=f"{COUNT}; sleep 1000", stall="1h", repair_timeout="1s")
    await nursery.until(lambda: nursery.lines("job") == ["1", "1"])
    await nursery.hears("waiting for job to finish")
    await nursery.interrupt()
    nursery.control.ssh("train", "refuse", worker=1)
    await nursery.watch(stall="1s")
    await until(lambda: "2" in nursery.lines("job"))
    assert "the job is stuck, and for 1s worker 1 does not answer" in nursery.said


async def test_the_log_lists_the_options_in_force_with_the_saved_ones(nursery):
    await nursery.make()
    await nursery.begin(run="train --token=hush", release=True, stall="20m")
    nursery.bench.said.clear()
    await nursery.begin(restarts=5)
    assert "options in force: release on, run, env SHARED, stall 20m, restarts 5" in nursery.said


async def test_a_watchdog_files_warnings_are_logged(nursery):
    await nursery.begin(watchdog=nursery.watchdog("internal_ips=false"))
    assert "warning: " in nursery.said
    assert "INTERNAL_IPS" in nursery.said
