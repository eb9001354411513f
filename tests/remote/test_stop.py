import os
import signal
from pathlib import Path

import pytest

from tests.remote.helpers import DAEMON, alive, complete, follow, pid_in, step, until, view
from tpuflow.core.errors import TryAgain
from tpuflow.core.observation import RunState
from tpuflow.remote.agent import processes


async def test_stopping_ends_the_whole_tree_and_then_cleans_up(site):
    home, worker_group = site.first.home, site.worker_group()
    script = "trap '' TERM\n" + DAEMON.format("daemon") + "echo $$ >~/main; sleep 600"
    what = step(script, grace=0.2, cleanup="kill -0 $(cat ~/daemon) || echo $A >>~/cleaned")
    await worker_group.launch("run", what, {"A": "after"}, {})
    pids = [await pid_in(home / name) for name in ("daemon", "main")]
    assert await worker_group.stop("run", what) == await worker_group.stop("run", what) == ()
    assert not any(map(alive, pids))
    assert (home / "cleaned").read_text() == "after\n"
    assert (await view(worker_group, "run")).run.exit_code == 137


async def test_a_job_may_save_its_work_but_never_passes_when_stopped(site):
    worker_group = site.worker_group()
    what = step("trap 'sleep 0.1; echo saved; exit 0' TERM; echo up; while :; do :; done", grace=60)
    await worker_group.launch("run", what, {}, {})
    await follow(worker_group, "run", what, lambda lines: lines)
    assert await worker_group.stop("run", what) == ()
    run = (await view(worker_group, "run")).run
    assert (run.exit_code, run.tail) == (143, "up\n[tpuflow: stopping]\nsaved")


@pytest.mark.parametrize(
    ("script", "handles"),
    [
        ("sleep 0.1 | cat", False),
        ("trap 'exit 0' TERM", True),
        ("(trap 'exit 0' TERM; for _ in {1..20}; do echo step; sleep 0.05; done); true", True),
    ],
    ids=["no handler", "the script's", "a child's"],
)
async def test_the_exit_record_says_whether_the_job_handled_sigterm(site, script, handles):
    (run,), _ = await complete(site.worker_group(), step(script))
    assert (run.exit_code, run.handles_sigterm) == (0, handles)


async def test_a_launch_that_comes_after_the_stop_starts_nothing(site):
    worker_group, what = site.worker_group(), step("touch ~/ran")
    assert await worker_group.stop("run", what) == ()
    (run,), _ = await complete(worker_group, what)
    assert run.exit_code == 143
    assert not (site.first.home / "ran").exists()


async def test_the_worker_keeps_the_deadline_by_itself(site):
    (run,), lines = await complete(site.worker_group(), step("sleep 600"), kill_after=0.1)
    assert (run.exit_code, lines) == (143, ["[w0] [tpuflow: stopping, at the limit of 0.1 s]"])


async def test_work_leaves_nothing_running_and_a_cleanup_cannot_hang_it(site):
    worker_group = site.worker_group(limits={"cleanup_seconds": 0.2})
    (run,), lines = await complete(worker_group, step(DAEMON.format("daemon"), cleanup="sleep 600"))
    assert run.succeeded
    assert lines == ["[w0] [tpuflow: the cleanup took more than 0.2 s]"]
    assert not alive(await pid_in(site.first.home / "daemon"))


async def test_what_setup_leaves_can_print_until_a_reset_which_cleans_up(site):
    home, worker_group = site.first.home, site.worker_group()
    chatty = "(until [ -e ~/go ]; do sleep 0.02; done; seq 200000; echo 1 >~/printed) &\n"
    what = step(chatty + DAEMON.format("daemon"), "setup", cleanup="echo $S >~/cleaned")
    (run,), _ = await complete(worker_group, what, secrets={"S": "hunter2"})
    (home / "go").touch()
    await pid_in(home / "printed")
    daemon = await pid_in(home / "daemon")
    assert (run.succeeded, alive(daemon), (home / "cleaned").exists()) == (True, True, False)
    await worker_group.reset()
    assert (alive(daemon), (home / "cleaned").read_text()) == (False, "hunter2\n")


async def test_a_killed_supervisor_is_no_pass_and_its_job_can_still_be_ended(site, tmp_path):
    home, worker_group = site.first.home, site.worker_group()
    script = DAEMON.format("daemon") + "echo $S >$TPUFLOW_OUTPUT/raw; echo $PPID >~/boss; sleep 600"
    what = step(script, cleanup="touch ~/cleaned")
    await worker_group.launch("run", what, {}, {"S": "hunter2"})
    supervisor = await pid_in(home / "boss")
    assert b"python" not in processes.read(supervisor, "cmdline") + processes.read(
        supervisor, "comm"
    )
    os.kill(supervisor, signal.SIGKILL)
    (run,), _ = await follow(worker_group, "run", what)
    assert run.state is RunState.VANISHED
    assert await worker_group.stop("run", what) == ()
    assert not alive(await pid_in(home / "daemon"))
    assert (home / "cleaned").exists()
    assert (await view(worker_group, "run")).run.state is RunState.VANISHED
    await worker_group.collect("run", what, tmp_path / "got")
    assert not (tmp_path / "got/worker-0/output/raw").exists()
    assert "had not been masked" in (tmp_path / "got/worker-0/log.txt").read_text()


async def test_a_worker_that_is_down_is_not_confirmed(site):
    up, down = site.start(2)
    down.close()
    worker_group, what = site.worker_group(), step("sleep 600")
    assert await worker_group.stop("run", what) == (1,)
    assert await worker_group.collect("run", what, up.folder / "got") == (1,)
    for action in (worker_group.reset, worker_group.vacate):
        with pytest.raises(TryAgain, match="Worker 1"):
            await action()


async def test_closing_leaves_the_job_and_no_agent(site):
    worker_group, what = site.worker_group(), step("echo $$ >~/main; sleep 600")
    await worker_group.launch("run", what, {}, {})
    await worker_group.close()
    await until(lambda: all(session.poll() is not None for session in site.first.sessions))
    assert alive(await pid_in(site.first.home / "main"))
    assert (await view(site.worker_group(), "run")).run.state is RunState.RUNNING


def test_a_process_is_not_taken_for_a_namesake():
    pid, started, boot = processes.own_identity()
    assert processes.is_alive([pid, started, boot])
    assert not processes.is_alive([pid, started - 1, boot])
    assert not processes.is_alive([pid, started, "an earlier boot"])


def test_roots_processes_are_signalled_through_sudo(tmp_path, monkeypatch):
    def deny(pid, number):
        raise PermissionError

    sudo = Path(tmp_path, "sudo")
    sudo.write_text(f'#!/bin/sh\necho sudo "$@" >{tmp_path}/called\n')
    sudo.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "kill", deny)
    processes.send([70, 71], signal.SIGTERM)
    assert (tmp_path / "called").read_text() == "sudo -n kill -15 70 71\n"
