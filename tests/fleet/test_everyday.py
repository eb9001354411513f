import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fleet.helpers import (
    OTHER_ZONE,
    PROJECT,
    ZONE,
    eventually,
    home,
    machines,
    node_path,
    rest,
    statuses,
    strangers_node,
    tpus,
)
from tests.support.programs import require
from tpuflow.backends.tpu_api.backend import TpuApiBackend
from tpuflow.cli import listing

SMALL = ("-a", "v6e-8", "-z", ZONE)


def test_a_tpu_is_created_listed_stopped_started_and_deleted_by_number(control, cli):
    strangers_node(control, "theirs-0", OTHER_ZONE)
    assert "tpu-v6e-8-use5b-1: READY" in cli("create", "-a", "v6e-8", "-z", "use5b").out
    (entry,) = json.loads(cli("list", "-t", 1, "--json").out)
    assert (entry["zone"], entry["state"], entry["index"]) == (ZONE, "READY", 1)
    assert "tpuflow-expires" not in entry["labels"]
    assert entry["addresses"][0] in cli("list", "--wide").out

    assert "To undo: tpuflow start tpu-v6e-8-use5b-1" in cli("stop", 1, "--yes").out
    assert machines(control)[entry["name"]]["state"] == "STOPPED"
    cli("start", 1)
    assert machines(control)[entry["name"]]["state"] == "READY"
    cli("delete", 1, "--yes")
    assert list(machines(control)) == ["theirs-0"]
    assert "Not found: 1" in cli("list", "-t", 1, code=1).err
    assert cli("list", "-t", 1, "--silent").out == ""


def test_top_rides_out_a_failed_listing(control, cli, monkeypatch):
    strangers_node(control, "theirs")
    control.fail("ListNodes", 503, times=1)
    pauses = iter([None])
    real_sleep = listing.time.sleep

    def sleep(seconds):
        if seconds != 5:
            real_sleep(seconds)
        elif next(pauses, "enough"):
            raise KeyboardInterrupt

    monkeypatch.setattr(listing.time, "sleep", sleep)
    printed = cli("top").out
    assert printed.index("Unknown") < printed.index("theirs")


def test_what_cannot_be_told_apart_or_found_is_not_deleted(control, cli, monkeypatch):
    for zone in (ZONE, OTHER_ZONE):
        strangers_node(control, "twin-1", zone)
    assert "could be twin-1 in" in cli("delete", "twin-1", "-y", code=2).err
    assert "Did you mean 'twin-1'" in cli("delete", "twin1", "-y", code=2).err
    assert "would delete" in cli("delete", "twin-1", "-z", ZONE, "--dry-run").out
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    cli("delete", "twin-1", "-z", ZONE, code=1)
    control.unreachable(OTHER_ZONE)
    assert f"may be in {OTHER_ZONE}" in cli("delete", 1, "-y", code=1).err
    assert "exists already" in cli("create", "twin-1", *SMALL, code=2).err
    assert control.calls("Delete*") == []


def test_a_namesake_made_while_the_question_stood_survives(control, cli, monkeypatch):
    def replace_it(*_):
        rest("DELETE", node_path("tpu"))
        eventually(lambda: not machines(control))
        strangers_node(control, "tpu")

    strangers_node(control, "tpu")
    monkeypatch.setattr("tpuflow.cli.tpus.confirm", replace_it)
    assert "left alone" in cli("delete", "tpu", code=1).err
    assert machines(control)["tpu"]["state"] == "READY"


def test_delete_takes_the_queued_resource_along_and_can_be_undone(control, cli):
    cli("create", "big", *SMALL, "--queued", "--tier", "spot", "--expires", "8h", "--label", "a=b")
    labels = machines(control)["big"]["labels"]
    assert "cannot be stopped" in cli("stop", "big", "-y", code=2).err
    cli("delete", "big", "-y")
    assert not any(control.state().values())
    assert "left alone" in cli("recreate", "big", "--preempted", "-y").out
    cli("recreate", "big", "-y")
    (entry,) = json.loads(cli("list", "--json").out)
    assert (entry["tier"], entry["queued_resource"], entry["labels"]) == ("spot", "big", labels)


def test_recreate_keeps_the_spec_even_through_a_failed_create(control, cli, tmp_path):
    spec = {"description": "mine", "metadata": {"k": "a,b"}, "schedulingConfig": {"spot": True}}
    strangers_node(control, "tpu-3", **spec)
    again = ("recreate", 3, "--preempted", "-y", "-c", f"touch {tmp_path}/ran")
    assert "left alone, as it is READY" in cli(*again).out

    control.preempt("tpu-3")
    control.stockout(ZONE)
    assert "Its spec is kept" in cli(*again, code=1).err
    assert (machines(control), (tmp_path / "ran").exists()) == ({}, False)
    control.heal()
    control.fail("CreateNode", 8, times=1, message="There is no more capacity in the zone")
    assert "waiting to ask again: There is no more capacity" in cli(*again, "--retry", 0.1).err
    node = rest("GET", node_path("tpu-3"))
    assert (node["description"], node["metadata"]["k"]) == ("mine", "a,b")
    assert (node["state"], node["schedulingConfig"]) == ("READY", {"spot": True})
    assert (tmp_path / "ran").exists()


def test_a_local_name_that_no_vm_would_take_does_not_strand_a_recreate(control, cli, monkeypatch):
    monkeypatch.setenv("LOGNAME", "alice@corp.example")
    strangers_node(control, "tpu")
    cli("recreate", "tpu", "-y")
    assert rest("GET", node_path("tpu"))["metadata"]["ssh-keys"].startswith("alice_corp.example:")


def test_a_reimaged_host_has_the_new_runtime_and_stays_in_its_fleet(cli, make_fleet):
    fleet = make_fleet(tpus("0"))
    fleet.up().check()
    cli("reimage", "t-000", "--version", "newer", "--allow-unlisted", "-y")
    assert rest("GET", node_path("t-000"))["runtimeVersion"] == "newer"
    assert statuses(fleet.status()) == {"t-000": "READY"}


@pytest.mark.parametrize(("command", "call"), [("delete", "DeleteNode"), ("stop", "StopNode")])
def test_the_watch_is_ended_before_the_tpu_is_touched(control, cli, monkeypatch, command, call):
    async def end_watch(services, *which):
        ended.append((which, control.calls(call)))

    ended = []
    monkeypatch.setattr("tpuflow.tools.tpus.admin.end_watch", end_watch)
    strangers_node(control, "tpu")
    cli(command, "tpu", "-y")
    assert ended == [((PROJECT, ZONE, "tpu"), [])]
    assert len(control.calls(call)) == 1


def test_ssh_and_scp_reach_a_tpu_that_somebody_else_made(control, cli, tmp_path):
    require("ssh", package="openssh-client")
    theirs = "carol:ssh-ed25519 AAAA carol"
    strangers_node(control, "tpu", acceleratorType="v4-16", metadata={"ssh-keys": theirs})
    (tmp_path / "note").write_text("copied")
    cli("scp", tmp_path / "note", "tpu:", "-w", 1)
    assert cli("ssh", "tpu", "-w", 1, "--", "cat note; exit 7", code=7).out == "copied"
    printed = cli("ssh", "tpu", "-w", "all", "--", "cat note || echo none > note").out
    assert "tpu/w1: exit 0\n    copied" in printed
    cli("scp", "tpu:note", tmp_path / "back", "-w", "all")
    fetched = [path.read_text() for path in sorted((tmp_path / "back").glob("worker-*/note"))]
    assert fetched == ["none\n", "copied"]
    assert rest("GET", node_path("tpu"))["metadata"]["ssh-keys"].startswith(theirs)
    assert "no worker 2" in cli("ssh", "tpu", "-w", 2, code=2).err


def test_ssh_refuses_a_host_key_other_than_the_published_one(control, cli, monkeypatch):
    require("ssh", package="openssh-client")
    cli("create", "one", *SMALL)
    cli("create", "two", *SMALL)
    identify = TpuApiBackend.identify
    monkeypatch.setattr(TpuApiBackend, "identify", lambda s, p, _, w: identify(s, p, "two", w))
    assert "Host key verification failed" in cli("ssh", "one", "--", "touch in", code=255).err
    assert not (home(control, "one") / "in").exists()


def test_logs_show_the_end_of_the_newest_job_and_follow_it(control, cli, make_fleet):
    fleet = make_fleet(tpus("0"))
    fleet.up().check()
    assert "has run nothing" in cli("logs", "t-000", code=1).err
    command = "seq 50; touch begun; until [ -e go ]; do sleep 0.05; done; seq 51 70000; printf end"
    fleet.run(command, detach=True).check()
    eventually(lambda: cli("logs", "t-000", "-n", 2).out == "[w0] 49\n[w0] 50\n")
    assert "without `diagnostics: true`" in cli("stacks", "t-000", code=1).err

    shown = []

    def show(text):
        shown.extend(line.removeprefix("[t-000] ") for line in text.splitlines())
        (home(control, "t-000") / "go").touch()

    fleet.follow(show=show).check()
    assert shown == [*map(str, range(1, 70001)), "end"]


HANGING = """\
import os, pathlib, time
def lost():
    print("waiting"); wait()
def wait():
    while not pathlib.Path(os.environ["GO"]).exists():
        time.sleep(0.05)
lost() if os.environ["TPUFLOW_WORKER"] == "2" else (print("waiting"), wait())
"""


def test_logs_and_stacks_look_in_on_a_running_test(control, cli, tmp_path, shared_folder):
    go = shared_folder / f"go-{tmp_path.name}"
    (tmp_path / "job.py").write_text(HANGING)
    test = {"name": "hang", "run": "python3 job.py", "files": ["job.py"], "diagnostics": True}
    test |= {"tpu": {"accelerator": "v6e-16", "zones": [ZONE]}, "env": {"GO": str(go)}}
    (tmp_path / "suite.yaml").write_text(json.dumps({"name": "s", "tests": [test]}))
    words = [sys.executable, "-m", "tpuflow", "run", tmp_path / "suite.yaml"]
    with (
        subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as run,
        ThreadPoolExecutor() as pool,
    ):
        try:
            waiting = (line for line in run.stderr if line.endswith("] waiting\n"))
            assert all(next(waiting) for _ in range(4))
            pool.submit(run.stderr.read)
            (name,) = machines(control)
            assert cli("logs", name, "-w", "1-2").out == "[w1] waiting\n[w2] waiting\n"
            odd_one = json.loads(cli("stacks", name, "--json").out)
            assert [g["workers"] for g in odd_one if 'job.py", line 3 in lost' in g["stack"]] == [
                [2]
            ]
            assert control.calls("UpdateNode") == []  # The lease's own key was used.
        finally:
            go.touch()
    assert run.returncode == 0
