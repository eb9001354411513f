import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fleet.helpers import (
    commands_on,
    eventually,
    home,
    machines,
    outputs,
    statuses,
    tpus,
    vms,
)
from tests.support.programs import require
from tpuflow import Fleet
from tpuflow.core.errors import BadInput

TOKEN = "s3cr3t-marker-51c0de"
WAIT_FOR_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def pair(make_fleet):
    fleet = make_fleet(tpus("0"), vms("1"))
    fleet.up().check()
    return fleet


def test_a_command_runs_in_plain_bash_in_the_local_users_home(pair):
    command = 'false; index=x; echo {index} ${index} {a,b} "$(basename "$PWD")" $TPUFLOW_INDEX; cat'
    assert outputs(pair.run(command)) == ["0 x a b alice 0\n", "1 x a b alice 1\n"]
    assert outputs(pair.run(lambda index: f"printf '{{index}}{index}'")) == ["{index}0", "{index}1"]
    as_bob = Fleet(pair.spec, user="bob")
    assert outputs(as_bob.run('basename "$PWD"')) == ["bob\n"] * 2
    assert outputs(pair.run('basename "$PWD"')) == ["alice\n"] * 2


async def test_it_works_inside_a_running_event_loop(make_fleet):
    assert statuses(make_fleet(tpus("0")).status()) == {"t-000": "missing"}


def test_one_bad_host_hides_nothing(control, cli, fleet_file):
    file = fleet_file(tpus("0-4"))
    cli("fleet", "up", file, "--count", 4)
    control.ssh("t-003", "refuse")
    command = "echo once >> runs; cat runs; [ {index} != 2 ] || exit 255"
    printed = cli("fleet", "run", file, command, code=1).out
    assert "t-000..001: exit 0\n    once\nFAILED t-002: exit 255\n    once\nFAILED" in printed
    assert "FAILED t-003: SSH to" in printed
    assert "FAILED t-004: not ready (not found)" in printed
    assert printed.endswith("2 of 5 ok. Failed: t-002, t-003, t-004.\n")
    picked = json.loads(cli("fleet", "run", file, "echo hi", "--only", 1, "--json").out)
    assert [(r["name"], r["exit_code"], r["output"]) for r in picked] == [("t-001", 0, "hi\n")]


def test_every_worker_of_a_slice_runs_it(make_fleet):
    fleet = make_fleet(tpus("0", accelerator="v4-16"))
    fleet.up().check()
    assert statuses(fleet.run("exit $TPUFLOW_WORKER")) == {
        "t-000/w0": "exit 0",
        "t-000/w1": "exit 1",
    }


def test_what_a_command_leaves_running_survives_and_may_go_on_printing(control, pair):
    one = pair.select("t")
    one.run(
        f"({WAIT_FOR_GO}; for i in $(seq 30); do echo; sleep 0.01; done; touch alive) &"
    ).check()
    (home(control, "t-000") / "go").touch()
    eventually((home(control, "t-000") / "alive").exists)


def test_a_tmux_session_outlives_the_command_that_made_it(pair):
    require("tmux")
    one = pair.select("t")
    one.run("tmux -L fleet new -d -s work 'sleep 987'").check()
    assert outputs(one.run("tmux -L fleet ls -F '#S'; tmux -L fleet kill-server")) == ["work\n"]


def test_a_cut_connection_is_no_success_and_no_second_run(control, pair):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(pair.select("t").run, f"echo once >> runs; {WAIT_FOR_GO}")
        eventually((home(control, "t-000") / "runs").exists)
        control.ssh("t-000", "cut")
        (result,) = running.result().failures
    assert (result.exit_code, "may still be running" in result.status) == (None, True)
    assert (home(control, "t-000") / "runs").read_text() == "once\n"


def test_a_timeout_stops_the_command_with_its_children(control, pair):
    def attempt():
        """On a busy machine, the time may be up before the command has begun."""
        command = "sleep 987 & echo $! > child; echo begun; wait"
        (result,) = pair.select("t").run(command, timeout=next(limits)).failures
        return result.output and result

    limits = (0.5 * 2**power for power in range(8))
    assert eventually(attempt).status == "timed out, and was stopped"
    assert pair.select("t").run("grep -q sleep /proc/$(cat child)/cmdline").failures


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_stops_the_commands_and_says_what_costs_money(control, pair, tmp_path, stop):
    words = ["fleet", "run", tmp_path / "fleet.yaml", "sleep 987; touch after"]
    with subprocess.Popen(
        [sys.executable, "-m", "tpuflow", *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        eventually(lambda: all("sleep 987" in commands_on(control, n) for n in machines(control)))
        child.send_signal(stop)
        assert "cost money until `tpuflow fleet down`: t-000, w-001." in child.stderr.read()
    assert child.returncode == 130
    eventually(lambda: not any("sleep 987" in commands_on(control, n) for n in machines(control)))
    assert not (home(control, "t-000") / "after").exists()


def test_a_huge_output_keeps_its_start_and_end(pair):
    (output,) = outputs(pair.select("t").run("seq 500000"))
    assert output.startswith("1\n2\n")
    assert output.endswith("499999\n500000\n")
    assert "bytes left out here" in output
    assert len(output) < 140_000


@pytest.mark.parametrize("detach", [False, True])
def test_secrets_and_commands_reach_no_command_line_or_output(control, pair, monkeypatch, detach):
    monkeypatch.setenv("TOKEN", TOKEN)
    one = pair.select("t")
    command = f"echo $TOKEN ${{#TOKEN}}; touch begun; {WAIT_FOR_GO}; exit 1"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(one.run, command, secrets={"TOKEN": "env:TOKEN"}, detach=detach)
        eventually((home(control, "t-000") / "begun").exists)
        seen = " ".join(commands_on(control, "t-000"))
        (home(control, "t-000") / "go").touch()
        report = running.result()
    report = one.follow(show=lambda _: None) if detach else report
    assert "bash" in seen
    assert TOKEN not in seen + json.dumps(control.state())
    assert "touch begun" not in seen  # `pkill -f` in a command would otherwise end itself.
    assert report.failures[0].output.strip() == f"*** {len(TOKEN)}"


def test_bad_work_is_refused_before_any_call(control, make_fleet, tmp_path):
    fleet = make_fleet(tpus(), secrets={"NOT_SET_ANYWHERE": "env:NOT_SET_ANYWHERE"}, setup="true")
    (tmp_path / "binary").write_bytes(b"\x7fELF\0")
    for call, complaint in [
        (fleet.up, "NOT_SET_ANYWHERE is not set"),
        (lambda: fleet.run("true"), "NOT_SET_ANYWHERE is not set"),
        (lambda: fleet.run(lambda index: None), "no command for t-000"),
        (lambda: fleet.run("true", env={"A;B": "c"}), "not a variable name"),
        (lambda: fleet.run("true", detach=True, job="../x"), "cannot name a job"),
        (lambda: fleet.script(tmp_path / "binary"), "not a script"),
        (lambda: fleet.copy(tmp_path / "absent", "."), "no such file"),
    ]:
        with pytest.raises(BadInput, match=complaint):
            call()
    assert control.calls() == []


def test_a_script_gets_its_arguments_and_environment_as_text(cli, pair, tmp_path):
    script = tmp_path / "job.py"
    text = (
        "#!/usr/bin/env python3\nimport os, sys\nprint('{index}', sys.argv[1:], os.environ['A'])\n"
    )
    script.write_text(text, encoding="utf-8-sig", newline="\r\n")
    words = ["-g", "w", "-e", "A=$(id) 'n{index}=", "--", "a b", "--shard={index}"]
    printed = cli("fleet", "script", tmp_path / "fleet.yaml", script, *words).out
    assert "    {index} ['a b', '--shard=1'] $(id) 'n1=\n" in printed


def test_detached_work_skips_busy_hosts_and_can_be_followed_and_stopped(control, pair):
    command = f"false; echo run >> runs; echo begun {{index}}; {WAIT_FOR_GO}; exit 3"
    assert statuses(pair.select("t").run(command, detach=True)) == {"t-000": "started"}
    again = pair.run(command, detach=True)
    assert statuses(again) == {"t-000": "busy, so skipped", "w-001": "started"}
    assert set(statuses(pair.follow(wait=False, show=lambda _: None)).values()) == {"running"}

    assert statuses(pair.select("w").stop()) == {"w-001": "stopped"}
    (home(control, "t-000") / "go").touch()
    shown = []
    assert statuses(pair.follow(show=shown.append)) == {"t-000": "exit 3", "w-001": "exit 143"}
    assert "[t-000] begun 0" in shown
    assert (home(control, "t-000") / "runs").read_text() == "run\n"

    pair.select("t").run("sleep 987 &", detach=True).check()
    assert statuses(pair.select("t").follow(show=shown.append)) == {"t-000": "exit 0"}
    eventually(lambda: "sleep 987" in commands_on(control, "t-000"))


def test_files_are_copied_both_ways_and_a_repeat_nests_nothing(control, pair, tmp_path):
    (tmp_path / "code/lib").mkdir(parents=True)
    (tmp_path / "code/lib/run me").write_text("text")
    (tmp_path / "code/lib/run me").chmod(0o755)
    for index in (0, 1):
        (tmp_path / f"shard-{index}").write_text(f"data {index}")
    for _ in range(2):
        pair.copy(tmp_path / "code", "~/new/code").check()
    pair.copy(tmp_path / "shard-{index}", "new/").check()
    there = home(control, "w-001") / "new"
    files = sorted(str(path.relative_to(there)) for path in there.rglob("*") if path.is_file())
    assert files == ["code/lib/run me", "shard-1"]
    assert os.access(there / "code/lib/run me", os.X_OK)

    pair.fetch("new/shard-*", tmp_path / "back").check()
    assert (tmp_path / "back/w-001/shard-1").read_text() == "data 1"
    assert len(pair.fetch("absent", tmp_path / "back").failures) == 2


def test_under_os_login_commands_run_as_the_callers_account(control, make_fleet, monkeypatch):
    monkeypatch.setenv("TPUFLOW_OS_LOGIN_ACCOUNT", "dana@example.com")
    fleet = make_fleet(tpus(metadata={"enable-oslogin": "TRUE"}))
    fleet.up().check()
    assert outputs(fleet.run('basename "$PWD"')) == ["dana_example_com\n"] * 2
    assert len(control.calls("ImportSshPublicKey")) == 2  # One for each call, not for each host.


def test_each_command_passes_on_its_selection_and_options(control, cli, fleet_file, tmp_path):
    chosen = (fleet_file(tpus("0-2")), "--offset", 1, "--count", 1)
    cli("fleet", "up", *chosen)
    assert list(machines(control)) == ["t-001"]
    (tmp_path / "note").write_text("copied\n")
    cli("fleet", "copy", *chosen, tmp_path / "note", "~/")
    cli("fleet", "run", *chosen, "cat note; sleep 987", "--detach", "--job", "long")
    follow = ("fleet", "follow", *chosen, "--job", "long", "--no-wait")
    eventually(lambda: "[t-001] copied" in cli(*follow).out)
    assert "t-001: stopped" in cli("fleet", "stop", *chosen, "--job", "long", "--yes").out
    cli("fleet", "down", *chosen, "--yes")
    assert machines(control) == {}
