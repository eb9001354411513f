"""A worker without Docker. Its PATH holds stand-ins for apt, sudo and systemd, and no real ones."""

import json
import shutil
import sys

import pytest

APT = """
import json, os, pathlib, signal, sys
folder = pathlib.Path(sys.argv[0]).parent
with (folder / "apt-get-calls").open("a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
answers = json.loads((folder / "answers").read_text())
(folder / "answers").write_text(json.dumps(answers[1:] or answers))
status, text = answers[0]
print(text, flush=True)
if status is None:
    signal.pause()
if status == 0 and "docker.io" in sys.argv:
    (folder / "packaged-docker").rename(folder / "docker")
sys.exit(status)
"""
TOOLS = ("bash", "cat", "chown", "env", "sh", "tail", "timeout")
DONE = [0, ""]
LOCKED = [100, "E: Could not get lock /var/lib/apt/lists/lock. It is held by process 7 (apt-get)"]
OFFLINE = [0, "W: Failed to fetch http://mirror/InRelease  Could not connect to mirror:80"]
NO_PACKAGE = [100, "E: Unable to locate package docker.io"]


@pytest.fixture
def bare(worker):
    stand_ins, folder = worker.stand_ins, worker.stand_ins.folder
    (folder / "docker").rename(folder / "packaged-docker")
    stand_ins.program("apt-get", APT)
    stand_ins.program("sudo", "import os, sys\nos.execvp(sys.argv[2], sys.argv[2:])")
    stand_ins.program("systemctl", "print('Version=255')")
    (folder / "python3").symlink_to(sys.executable)
    for tool in TOOLS:
        (folder / tool).symlink_to(shutil.which(tool))
    worker.path = str(folder)
    return worker


def pull(worker, *answers, seconds=900):
    """Run the step that needs Docker. apt gives these answers in turn, and repeats the last."""
    (worker.stand_ins.folder / "answers").write_text(json.dumps(answers))
    step = worker.job(image="python:3.12", run="true").steps[0]
    texts = {k: v.replace("SECONDS = 900", f"SECONDS = {seconds}") for k, v in step.texts.items()}
    step = step.model_copy(update={"texts": texts})
    return worker.finish(step, worker.launch(step))


def apt_calls(worker):
    return [call[-1] for call in worker.stand_ins.calls("apt-get")]


def test_docker_is_installed_once_and_its_container_gets_the_limits(bare):
    assert [pull(bare, DONE).status for _ in range(2)] == [0, 0]
    assert apt_calls(bare) == ["update", "docker.io"]
    run = next(call for call in bare.stand_ins.calls("docker") if call[0] == "run")
    assert {"memlock=-1:-1", "nofile=1048576:1048576"} <= set(run)


def test_the_install_waits_for_apts_locks(bare):
    assert pull(bare, LOCKED, DONE, LOCKED, DONE).status == 0
    assert apt_calls(bare) == ["update", "update", "docker.io", "docker.io"]


def test_a_broken_source_does_not_stop_the_install(bare):
    assert pull(bare, [100, "E: The repository 'http://other' is not signed."], DONE).status == 0


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([OFFLINE, NO_PACKAGE], "an external address or Cloud NAT"),
        ([LOCKED], "held apt's lock for 2s"),
        ([DONE, [None, "Waiting for headers"]], "did not finish within 2s"),
        ([DONE, NO_PACKAGE], "Unable to locate package docker.io"),
    ],
    ids=["no network", "lock never freed", "apt hangs", "no package"],
)
def test_an_install_that_fails_ends_in_time_with_its_cause(bare, answers, cause):
    ran = pull(bare, *answers, seconds=2)
    assert (ran.status, ran.step.failure) == (1, "error")
    assert ran.last_line.startswith("Docker could not be installed")
    assert cause in ran.last_line


def test_nothing_is_installed_where_no_systemd_could_run_it(bare):
    bare.stand_ins.program("systemctl", "raise SystemExit('Failed to connect to bus')")
    assert "Docker is not installed" in pull(bare, DONE).last_line
    assert apt_calls(bare) == []


def test_a_test_without_an_image_installs_nothing(bare):
    assert bare.run(run="true")["run"].status == 0
    assert apt_calls(bare) == []
