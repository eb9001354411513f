"""Trouble beside the loop: in tpuflow itself, in one place, or in what a job's exit code says."""

import asyncio
import errno
from pathlib import Path

import pytest

from tests.support.leases import ONE_WORKER, OTHER_ZONE, ZONE, until
from tpuflow.core.journal import Journal
from tpuflow.core.lifecycle import Goal
from tpuflow.engine import host_keys
from tpuflow.engine.lease import Lease
from tpuflow.tools.runner.run import run_lease

TWO_ZONES = {**ONE_WORKER, "zones": [ZONE, OTHER_ZONE]}
#: A VM that shuts down sends SIGTERM to every process: here to the supervisor and the job.
SAVES_ON_SIGTERM = """
echo "$TPUFLOW_ATTEMPT" >> "$SHARED/attempts"
trap 'exit 0' TERM
[ "$TPUFLOW_ATTEMPT" != 1 ] || { kill -TERM $PPID $$; sleep 1000; }
"""
REFUSALS = [
    (403, f"Permission denied on 'locations/{ZONE}' (or it may not exist)."),
    (403, "Permission 'tpu.nodes.create' denied on 'projects/p'"),
    (400, "The subnetwork 'tpus' does not exist"),
    (404, "The resource 'projects/p/regions/us-east5/subnetworks/tpus' was not found"),
]


@pytest.mark.parametrize(("status", "message"), REFUSALS)
async def test_a_place_that_refuses_gives_way_to_the_next(bench, status, message):
    bench.control.fail("CreateQueuedResource", status, times=1, message=message)
    result = await bench.run(tpu=TWO_ZONES, run="true")
    assert (result.outcome, result.zone) == ("passed", OTHER_ZONE)


async def test_it_is_an_error_that_names_each_place_when_all_refuse(bench):
    bench.control.fail("CreateQueuedResource", 403, message="Permission denied")
    result = await bench.run(tpu=TWO_ZONES, run="true")
    assert (result.outcome, len(bench.control.calls("Create*"))) == ("error", 2)
    assert [zone in result.reason for zone in TWO_ZONES["zones"]] == [True, True]


@pytest.mark.parametrize("who", ["$PPID $$", "$$"], ids=["to all", "to the job alone"])
async def test_a_job_that_exits_0_on_the_sigterm_of_a_preemption_runs_again(bench, who):
    running = bench.start(lease := bench.lease(run=SAVES_ON_SIGTERM.replace("$PPID $$", who)))
    await until(lambda: any("not ended by a preemption" in line for line in bench.said))
    bench.control.preempt(lease.plan.name)
    result = await running
    assert (result.outcome, result.preemptions, bench.lines("attempts")) == (
        "passed",
        1,
        ["1", "2"],
    )


async def test_a_sigterm_that_no_shutdown_follows_costs_no_pass(bench):
    result = await bench.run(run=SAVES_ON_SIGTERM, budgets={"evidence": 0.5})
    assert (result.outcome, bench.lines("attempts")) == ("passed", ["1"])


async def test_ssh_goes_ahead_when_the_host_keys_cannot_be_read(bench, monkeypatch):
    monkeypatch.setattr(host_keys, "LONGEST_WAIT_FOR_HOST_KEYS", 0.5)
    bench.control.fail("GetGuestAttributes", 503)
    assert (await bench.run(run="true")).outcome == "passed"
    assert any("its host key could not be read" in line for line in bench.said)


async def test_host_keys_that_are_published_after_ready_are_still_used(bench, monkeypatch):
    published, answers = bench.tpu_api.guest_attributes, []

    async def empty_at_first(*arguments):
        answers.append(await published(*arguments) if answers else [{}])
        bench.control.ssh(lease.plan.name, "ok" if len(answers) > 1 else "refuse")
        return answers[-1]

    monkeypatch.setattr(bench.tpu_api, "guest_attributes", empty_at_first)
    lease = bench.lease(run="true", budgets={"connect": 30})
    assert (await bench.finish(lease)).outcome == "passed"
    assert any(key.startswith("hostkeys/") for key in answers[-1][0])


async def test_outputs_that_we_cannot_read_are_our_error_and_not_the_jobs_failure(
    bench, monkeypatch
):
    real = Path.open

    def out_of_descriptors(path, mode="r", *arguments, **options):
        if path.name == "metrics.jsonl" and "r" in mode and "+" not in mode:
            raise OSError(errno.EMFILE, "Too many open files")
        return real(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", out_of_descriptors)
    monkeypatch.setattr("tpuflow.core.lifecycle.work.FEWEST_TRIES_TO_COLLECT", 1)
    run = """echo '{"metrics": {"a": 1}}' > "$TPUFLOW_OUTPUT/metrics.jsonl" """
    result = await bench.run(run=run, budgets={"collect": 0})
    assert (result.outcome, bench.left()) == ("error", [])
    assert "Too many open files" in result.reason


async def test_a_crash_of_the_loop_itself_is_stored_as_an_error_and_releases(bench, monkeypatch):
    monkeypatch.setattr("tpuflow.core.lifecycle.health.work", lambda s: 1 / 0)
    lease = bench.lease(run="true")
    [result] = (await run_lease(lease.plan, lease.journal, bench.services, asyncio.Event())).results
    assert (result.outcome, result.stored, bench.left()) == ("error", True, [])
    assert "ZeroDivisionError" in result.reason


async def test_a_borrowed_tpu_is_handed_back_without_the_journal(bench):
    place = await bench.existing_tpu(metadata={"note": "mine"})
    theirs = {"existing": "theirs", "zones": ZONE}
    async with bench.lease(tpu=theirs, run="sleep 1004") as first:
        await first.reach(Goal.READY)
        await first.advance(Goal.FINISHED)
    plan = first.plan.model_copy(update={"rerun": True})
    async with Lease(plan, Journal(), bench.services) as teardown:
        await teardown.ask_release()
        await teardown.reach(Goal.RELEASED)
    assert not [p for p in bench.control.processes("theirs") if "sleep 1004" in p["command"]]
    assert (await bench.cloud.observe(place, "theirs")).metadata == {"note": "mine"}
    assert (await bench.run(tpu=theirs, run="true")).outcome == "passed"
