"""The command line, and the emulator as a process."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from tests.emulator.helpers import DAEMON, ZONE, Cloud, alive, pids, until
from tpuflow.emulator import Control, Emulator
from tpuflow.emulator.commands import app
from tpuflow.emulator.environment import clear_env_file, write_env_file


def invoke(line):
    return CliRunner().invoke(app, line.split())


def test_every_control_method_is_a_command():
    methods = {name for name in vars(Control) if not name.startswith("_")} - {"from_env"}
    assert {command.callback.__name__ for command in app.registered_commands} == {*methods, "serve"}


def test_the_commands_reach_the_emulator_named_in_the_environment(cloud):
    cloud.ready()
    for line in [
        f"stockout {ZONE} --mode wait",
        f"quota {ZONE} --cores 8 --late",
        f"unreachable {ZONE} --off",
        "fail List* 503 --times 1 --after-effect",
        "delay List* 1",
        "fail-deletes",
        "hold DELETING",
        "release",
        "stale",
        "late --keys 1",
        "ssh tpu hang --worker 0",
        "heal",
        "processes tpu",
        "maintenance tpu",
        "preempt tpu --shape node_only",
        "history",
        "calls Create*",
    ]:
        result = invoke(line)
        assert result.exit_code == 0, (line, result.output)
    assert json.loads(invoke("state").stdout)["nodes"][0]["state"] == "PREEMPTED"
    invoke("reset")
    assert cloud.states() == (None, None)


def test_a_command_says_what_to_set_or_what_is_wrong(emulator, monkeypatch):
    unknown = invoke("preempt nope")
    assert (unknown.exit_code, "Nothing is named nope" in unknown.stderr) == (2, True)
    monkeypatch.delenv("TPUFLOW_EMULATOR_URL")
    assert "TPUFLOW_EMULATOR_URL is not set" in invoke("state").stderr


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--worker-env NOVALUE", "KEY=VALUE"),
        ("--project My&Project", "not a project id"),
        (f"--env-file {__file__}/env", "Cannot write"),
    ],
)
def test_serve_refuses_bad_options(options, text):
    result = invoke(f"serve {options}")
    assert (result.exit_code, text in result.stderr) == (2, True)


def test_the_env_file_is_never_there_before_it_is_whole(tmp_path):
    path, seen = tmp_path / "env", set()
    # A reader that gets its turn around every single call.
    sys.setprofile(lambda *_: seen.add(path.read_text() if path.exists() else None))
    try:
        clear_env_file(path)
        write_env_file(path, {"KEY": "value"})
    finally:
        sys.setprofile(None)
    assert seen == {None, "KEY=value\n"}
    clear_env_file(path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.real_clock
async def test_serve_writes_a_file_for_a_shell_and_leaves_nothing_on_sigterm(tmp_path):
    with served(tmp_path / "new folder/env") as (process, env):
        emulator = SimpleNamespace(
            env=env, control=Control(env["TPUFLOW_EMULATOR_URL"]), project=env["TPUFLOW_PROJECT"]
        )
        assert env["AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT"].endswith(f"&project={emulator.project}")
        cloud = Cloud(emulator)
        cloud.ready()
        await cloud.run(DAEMON)
        (pid,) = until(lambda: pids(cloud))
        disk = Path(cloud.workers()[0]["disk"])
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert not alive(pid)
    assert not disk.parents[1].exists()


@contextmanager
def served(env_file):
    serve = ["serve", "--env-file", env_file, "--operation-seconds=0", "--isolation=folders"]
    with subprocess.Popen([sys.executable, "-m", "tpuflow.emulator", *serve]) as process:
        try:
            until(env_file.exists)
            load = ["sh", "-c", 'set -a; . "$0"; env', env_file]
            lines = subprocess.check_output(load, env={}, text=True).splitlines()
            yield process, dict(line.split("=", 1) for line in lines)
        finally:
            process.kill()


async def test_400_workers_run_beside_another_emulator(cloud):
    with Emulator(operation_seconds=0) as second:
        big = Cloud(second)
        big.request(slices=25, accelerator="v6e-64")
        big.reach("ACTIVE", None)
        nodes = big.control.state()["nodes"]
        assert len({worker["address"] for node in nodes for worker in node["workers"]}) == 400
        cloud.ready()
        assert await big.run("echo last", name="tpu-24", worker=15) == "last"
        assert await cloud.run("echo other") == "other"
        # The launcher's process holds this pipe, so it closes when that process is killed.
        second.process.stdin.close()
        assert second.process.wait(60) == 0


@pytest.mark.real_clock
async def test_workers_fall_back_to_folders_where_namespaces_cannot_be_made(
    tmp_path, monkeypatch, capfd
):
    (tmp_path / "unshare").write_text("#!/bin/sh\necho Operation not permitted >&2; exit 1\n")
    (tmp_path / "unshare").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with Emulator(operation_seconds=0) as emulator:
        cloud = Cloud(emulator)
        cloud.ready()
        assert await cloud.run("pwd") == cloud.workers()[0]["home"]
    assert "namespaces are not available: Operation not permitted" in capfd.readouterr().err
