"""Green needs evidence from every worker, and a job's life does not hang on a connection."""

import asyncio
import os
import signal

import pytest

from tests.support.leases import FOUR_WORKERS, ONE_WORKER, until
from tpuflow.core.lifecycle import Goal
from tpuflow.tools.runner.run import run_lease

WAIT_FOR_GO = 'echo started >> "$SHARED/starts"; until [ -e "$SHARED/go" ]; do sleep 0.1; done'


async def test_a_job_gets_its_files_and_variables_and_its_metrics_are_judged(bench):
    (bench.folder / "bench.sh").write_text(
        'echo "$TPUFLOW_WORKER/$TPUFLOW_WORKERS $TPUFLOW_ATTEMPT $TPUFLOW_DATE $(cat made)"\n'
        """echo '{"metrics": {"step_ms": 12.5}}' > "$TPUFLOW_OUTPUT/metrics.jsonl"\n"""
    )
    result = await bench.run(
        tpu=FOUR_WORKERS,
        setup="echo by-setup > made",
        run="bash bench.sh",
        files=["bench.sh"],
        metrics={"step_ms": {"better": "lower", "max": 50}},
    )
    assert (result.outcome, result.to_json()["metrics"]) == ("passed", {"step_ms": 12.5})
    for worker in range(4):
        assert f"[w{worker}] {worker}/4 1 2026-01-02 by-setup" in "\n".join(bench.said)
    assert bench.left() == []


async def test_a_metric_past_its_bound_is_not_green(bench):
    result = await bench.run(
        run="""echo '{"metrics": {"step_ms": 51}}' > "$TPUFLOW_OUTPUT/metrics.jsonl" """,
        metrics={"step_ms": {"max": 50}},
    )
    assert (result.outcome, result.ok) == ("regressed", False)


async def test_values_are_data_and_commands_run_as_typed(bench):
    value = "$(touch \"$SHARED/ran\"); `id` 'a\nb' {{ ds }}"
    await bench.run(run='printf \'%s|{{.ID}}\' "$V" > "$SHARED/out"', env={"V": value})
    assert (bench.shared / "out").read_text() == value + "|{{.ID}}"
    assert not (bench.shared / "ran").exists()


@pytest.mark.parametrize("script", ["false\ntrue", "false | cat\ntrue"])
async def test_a_failure_before_the_last_command_fails_the_test(bench, script):
    assert (await bench.run(run=script)).outcome == "failed"
    assert bench.left() == []


async def test_a_failing_setup_is_an_error_and_the_job_never_starts(bench):
    result = await bench.run(setup="echo no such package; exit 1", run='touch "$SHARED/ran"')
    assert result.outcome == "error"
    assert "no such package" in result.reason
    assert not (bench.shared / "ran").exists()


async def test_one_crash_stops_the_other_workers_and_leads_the_report(bench):
    crash = 'if [ "$TPUFLOW_WORKER" = 2 ]; then echo out of HBM; exit 3; fi; sleep 1000'
    lease = bench.lease(tpu=FOUR_WORKERS, run=crash, keep_on_failure="1h")
    async with lease:
        await lease.reach(Goal.CONCLUDED)
    assert lease.progress.ended.outcome == "failed"
    assert lease.progress.ended.message == "run failed: worker 2 exited with status 3\nout of HBM"
    assert not [p for p in bench.control.processes(lease.plan.name) if "sleep" in p["command"]]
    assert f"tpuflow ssh {lease.plan.name} --zone us-east5-b" in await _kept_message(bench, lease)


async def _kept_message(bench, lease):
    async with bench.successor(lease) as releasing:
        await releasing.ask_release()
        assert not await releasing.advance(Goal.RELEASED)
    assert lease.plan.name in bench.left()
    return bench.said[-1]


async def test_a_late_failure_on_another_worker_outweighs_worker_zeros_success(bench):
    script = """
        if [ "$TPUFLOW_WORKER" != 3 ]; then touch "$SHARED/done-$TPUFLOW_WORKER"; exit 0; fi
        until [ -e "$SHARED/done-0" ]; do sleep 0.1; done; sleep 1; exit 1
    """
    result = await bench.run(tpu=FOUR_WORKERS, run=script)
    assert result.outcome == "failed"
    assert "worker 3 exited with status 1" in result.reason


async def test_chosen_workers_alone_run_the_job(bench):
    await bench.run(tpu=FOUR_WORKERS, workers=[1, 3], run='echo x >> "$SHARED/ran"')
    assert len(bench.lines("ran")) == 2


async def test_a_process_that_vanishes_without_an_exit_record_is_an_error(bench):
    lease = bench.lease(run=WAIT_FOR_GO, budgets={"evidence": 1})
    async with lease:
        await lease.reach(Goal.READY)
        await lease.advance(Goal.CONCLUDED)
    await until(lambda: bench.lines("starts"))
    for process in bench.control.processes(lease.plan.name):
        if "tpuflow-supervisor" in process["command"]:
            os.kill(process["pid"], signal.SIGKILL)
    bench.touch("go")
    result = await bench.finish(bench.successor(lease))
    assert result.outcome == "error"
    assert "left no exit status" in result.reason


async def test_cut_connections_neither_repeat_the_job_nor_hide_its_exit_code(bench):
    lease = bench.lease(run=f"{WAIT_FOR_GO}; echo half >> $SHARED/starts; sleep 1; exit 255")
    running = bench.start(lease)
    await until(lambda: bench.lines("starts"))
    bench.control.ssh(lease.plan.name, "cut")
    bench.touch("go")
    await until(lambda: "half" in bench.lines("starts"))
    bench.control.ssh(lease.plan.name, "cut")
    result = await running
    assert "exited with status 255" in result.reason
    assert bench.lines("starts") == ["started", "half"]


async def test_a_new_controller_attaches_to_the_job_that_is_running(bench):
    lease = bench.lease(run=WAIT_FOR_GO)
    async with lease:
        await lease.reach(Goal.READY)
        await lease.advance(Goal.CONCLUDED)
    await until(lambda: bench.lines("starts"))
    async with bench.successor(lease) as second:
        assert not await second.advance(Goal.CONCLUDED)
    bench.touch("go")
    assert (await bench.finish(bench.successor(second))).outcome == "passed"
    assert bench.lines("starts") == ["started"]


async def test_an_endless_job_ends_at_its_first_deadline_however_often_it_is_resumed(bench):
    lease = bench.lease(run="sleep 1000", timeout="3s")
    async with lease:
        await lease.reach(Goal.READY)
    while not lease.progress.ended:
        async with bench.successor(lease) as lease:
            await lease.advance(Goal.CONCLUDED)
    result = await bench.finish(bench.successor(lease))
    assert (result.outcome, result.reason) == ("timed_out", "run did not finish within 3s")
    assert bench.left() == []


async def test_a_silent_job_is_stopped_as_stalled(bench):
    result = await bench.run(run="echo compiling; sleep 1000", stall={"timeout": "1s"})
    assert (result.outcome, result.reason) == ("timed_out", "run showed no progress for 1s")


async def test_quiet_workers_are_not_stalled_when_the_one_that_logs_has_just_finished(bench):
    script = """
        if [ "$TPUFLOW_WORKER" = 0 ]; then for i in $(seq 60); do echo step; sleep 0.1; done
        else until [ -e "$SHARED/done" ]; do sleep 0.1; done; sleep 1; fi
        touch "$SHARED/done"
    """
    result = await bench.run(tpu={**ONE_WORKER, "slices": 2}, run=script, stall={"timeout": "5s"})
    assert result.outcome == "passed"


async def test_versions_are_those_of_the_attempt_that_gave_the_result(bench):
    setup = """echo "{\\"jax\\": \\"dev$TPUFLOW_ATTEMPT\\"}" > "$TPUFLOW_OUTPUT/versions.json" """
    lease = bench.lease(
        setup=setup, run='touch "$SHARED/up"; [ $TPUFLOW_ATTEMPT = 2 ] || sleep 999'
    )
    running = bench.start(lease)
    await until((bench.shared / "up").exists)
    bench.control.preempt(lease.plan.name)
    assert (await running).versions == {"jax": "dev2"}


async def test_sshd_and_keys_that_come_after_ready_are_waited_for(bench):
    bench.control.late(sshd=1, keys=2)
    assert (await bench.run(run="true")).outcome == "passed"


async def test_a_worker_that_never_answers_keeps_the_job_from_starting_anywhere(bench):
    lease = bench.lease(tpu=FOUR_WORKERS, run='touch "$SHARED/ran"', connect_timeout="2s")
    await lease.reach(Goal.REQUESTED)
    await until(lambda: any(n["state"] == "READY" for n in bench.control.state()["nodes"]))
    bench.control.ssh(lease.plan.name, "refuse", worker=2)
    result = await bench.finish(lease)
    assert result.outcome == "error"
    assert "could not log in to every worker" in result.reason
    assert not (bench.shared / "ran").exists()
    assert bench.left() == []


async def test_a_key_that_is_always_refused_names_os_login(bench):
    tpu = {**ONE_WORKER, "metadata": {"enable-oslogin": "TRUE"}}
    result = await bench.run(tpu=tpu, run="true", connect_timeout="2s")
    assert result.outcome == "error"
    assert "OS Login" in result.reason
    assert bench.left() == []


async def test_the_job_waits_for_the_startup_script(bench):
    bench.control.late(startup=1)
    script = f"#!/bin/sh\nsleep 1; touch {bench.shared}/booted"
    tpu = {**ONE_WORKER, "metadata": {"startup-script": script}}
    assert (await bench.run(tpu=tpu, run='test -e "$SHARED/booted"')).outcome == "passed"


async def test_a_failing_startup_script_is_reported_with_its_log(bench):
    tpu = {**ONE_WORKER, "metadata": {"startup-script": "echo no such disk; exit 32"}}
    result = await bench.run(tpu=tpu, run="true")
    assert result.outcome == "error"
    assert "startup script failed: worker 0 exited with status 32\nno such disk" in result.reason


async def test_a_secret_reaches_the_job_and_nothing_else(bench, monkeypatch):
    marker = "marker-5e1f-c0ffee"
    monkeypatch.setenv("SOURCE", marker)
    script = f'echo "is $TOKEN" | tee "$TPUFLOW_OUTPUT/copy" "$SHARED/got"; {WAIT_FOR_GO}; exit 1'
    lease = bench.lease(run=script, secrets={"TOKEN": "env:SOURCE"})
    running = bench.start(lease)
    await until(lambda: bench.lines("starts"))
    node = await bench.tpu_api.get_node(
        f"projects/{bench.project}/locations/us-east5-b", lease.plan.name
    )
    visible = f"{node} {bench.control.processes(lease.plan.name)}"
    bench.touch("go")
    result = await running
    assert bench.lines("got") == [f"is {marker}"]
    assert "is ***" in result.reason
    stored = [path.read_bytes() for path in bench.settings.home.rglob("*") if path.is_file()]
    everything = f"{visible} {bench.said} {lease.plan!r} {lease.journal!r} {result!r} {stored}"
    assert marker not in everything
    assert "PRIVATE KEY" not in everything


async def test_one_job_runs_across_all_slices(bench):
    script = 'echo "$TPUFLOW_SLICE $TPUFLOW_WORKER/$TPUFLOW_WORKERS" >> "$SHARED/ran"'
    result = await bench.run(tpu={**ONE_WORKER, "slices": 2}, run=script)
    assert result.outcome == "passed"
    assert sorted(bench.lines("ran")) == ["0 0/2", "1 1/2"]
    assert bench.left() == []


@pytest.mark.parametrize(
    ("script", "outcome", "cause"),
    [("true", "error", "could not be saved: [Errno 17]"), ("exit 3", "failed", "status 3")],
)
async def test_a_test_that_can_write_nothing_here_ends_and_gives_its_tpu_back(
    bench, monkeypatch, script, outcome, cause
):
    monkeypatch.setattr("tpuflow.core.lifecycle.situation.LONGEST_PAUSE_BETWEEN_CALLS", 0.1)
    bench.settings.home.mkdir(exist_ok=True)
    for folder in ("collecting", "leases"):
        (bench.settings.home / folder).touch()
    lease = bench.lease(run=script, budgets={"collect": 0})
    [result] = (await run_lease(lease.plan, lease.journal, bench.services, asyncio.Event())).results
    assert (result.outcome, bench.left()) == (outcome, [])
    assert cause in result.reason


async def test_a_task_can_start_the_next_tasks_step_and_no_other(bench):
    async with bench.lease(setup="echo set-up-now", run=WAIT_FOR_GO) as lease:
        await lease.reach(Goal.READY)
        await lease.advance(Goal.WORK_STARTED)
        assert lease.progress.run is None
        await lease.advance(Goal.SETUP_STARTED)
        assert (lease.progress.run.step.name, lease.progress.run.launched) == ("setup", True)
        assert "[w0] set-up-now" not in bench.said
    bench.touch("go")
    assert (await bench.finish(bench.successor(lease))).outcome == "passed"
    assert bench.said.count("[w0] set-up-now") == 1


async def test_the_end_of_a_job_cuts_a_long_pause_short(bench):
    lease = bench.lease(run=WAIT_FOR_GO)
    await lease.reach(Goal.READY)
    assert not await lease.advance(Goal.FINISHED)
    pause = asyncio.create_task(lease.observer.pause(lease.progress, 3600))
    assert not (await asyncio.wait([pause], timeout=0.5))[0]
    bench.touch("go")
    await until(pause.done)
    assert (await bench.finish(lease)).outcome == "passed"


async def test_a_job_that_ends_with_worker_0_passes_though_its_followers_die_with_it(bench):
    """As a Ray head does, worker 0 leaves a daemon, whose end takes a follower with it."""
    run = """
        case $TPUFLOW_WORKER in
        0)  (trap 'touch "$SHARED/head-gone"; until [ -e "$SHARED/lost" ]; do sleep 0.1; done; exit' TERM
             touch "$SHARED/head-up"; while true; do sleep 0.1 || true; done) &
            until [ -e "$SHARED/head-up" -a -e "$SHARED/serving" ]; do sleep 0.1; done ;;
        1)  until [ -e "$SHARED/head-gone" ]; do sleep 0.1; done; touch "$SHARED/lost"; exit 1 ;;
        2)  trap 'echo stopped >> "$SHARED/server"' EXIT; touch "$SHARED/serving"; sleep 1000 ;;
        esac
    """  # noqa: E501
    result = await bench.run(tpu=FOUR_WORKERS, until="worker-0", run=run)
    assert (result.outcome, result.ok) == ("passed", True)
    assert bench.lines("server") == ["stopped"]
    assert bench.left() == []
