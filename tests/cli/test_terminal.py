"""Whatever becomes of `tpuflow run`'s pipes, signals or process, no TPU is left."""

import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.fleet.helpers import OTHER_ZONE, ZONE, strangers_node
from tpuflow.demo.client import wait_until
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.store.runs import Selection

OURS = {"accelerator": "v6e-1", "zones": ZONE, "tier": "spot"}
THEIRS = {"existing": "theirs", "zones": ZONE}
#: Runs until the test lets it end.
GATED = 'echo $$ >> "$SHARED/up"; until [ -e "$SHARED/go" ]; do sleep 0.1; done'
PATIENCE = 120


class Terminal:
    def __init__(self, control, folder, shared, processes):
        self.control, self.folder, self.shared, self._processes = control, folder, shared, processes

    def write(self, run=GATED, tpu=OURS, tests=1, suite=None, **fields):
        test = {"tpu": tpu, "run": run, "env": {"SHARED": str(self.shared)}, **fields}
        entries = [{"name": f"t{index}", **test} for index in range(tests)]
        text = json.dumps({"name": "s", "tests": entries, **(suite or {})})
        (self.folder / "s.yaml").write_text(text)

    def start(self, *words, before=(), **options):
        command = [*before, sys.executable, "-m", "tpuflow", *(words or ("run", "s.yaml"))]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen(command, cwd=self.folder, **pipes | options)
        self._processes.enter_context(process)
        self._processes.callback(process.kill)
        return process

    def start_job(self, **options):
        process = self.start(**options)
        wait_until((self.shared / "up").exists, "the job to start", PATIENCE)
        return process

    def let_the_job_end(self):
        (self.shared / "go").touch()

    def results(self):
        return list(Store.open(Settings.load()).runs.find(Selection(), 100))

    def outcomes(self):
        return sorted(result.outcome for result in self.results())

    def left(self):
        return [each["name"] for kind in self.control.state().values() for each in kind]


def read_until(process, text):
    return next(line for line in process.stdout if text in line)


def end_of(process):
    output, _ = process.communicate(timeout=PATIENCE)
    return process.returncode, output


@pytest.fixture
def terminal(emulator, tmp_path, shared_folder, monkeypatch):
    monkeypatch.setenv("TPUFLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TPUFLOW_POLL_INTERVAL", "0.2")
    (shared := shared_folder / tmp_path.name).mkdir()
    with ExitStack() as processes:
        yield Terminal(emulator.control, tmp_path, shared, processes)


def test_a_reader_that_goes_away_changes_nothing(terminal):
    terminal.write()
    run = terminal.start_job()
    run.stdout.close()
    terminal.let_the_job_end()
    assert (run.wait(PATIENCE), terminal.outcomes(), terminal.left()) == (0, ["passed"], [])


def test_a_reader_that_pauses_holds_up_neither_the_release_nor_the_result(terminal):
    terminal.write(run="true")
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with pytest.raises(BlockingIOError):  # noqa: PT012
        while True:
            os.write(writing, b"\n" * 4096)
    os.set_blocking(writing, True)
    run = terminal.start(stdout=writing)
    os.close(writing)
    wait_until(terminal.results, "the result", PATIENCE)
    assert (run.poll(), terminal.left()) == (None, [])
    with os.fdopen(reading) as output:
        assert "t0: passed" in output.read()


def test_closed_standard_streams_change_nothing(terminal):
    terminal.write(run="echo hello")
    run = terminal.start(before=["bash", "-c", 'exec "$@" <&- >&- 2>&-', "-"])
    assert (run.wait(PATIENCE), terminal.outcomes(), terminal.left()) == (0, ["passed"], [])


def test_a_full_disk_under_the_output_is_one_line_after_the_release(terminal):
    terminal.write(run="true")
    with Path("/dev/full").open("w") as full:
        run = terminal.start(stdout=full, stderr=subprocess.PIPE)
    last = run.communicate(timeout=PATIENCE)[1].splitlines()[-1]
    assert last == "error: The output could not be written: No space left on device."
    assert (run.returncode, terminal.outcomes(), terminal.left()) == (1, ["passed"], [])


def test_a_terminal_that_lacks_a_character_still_shows_the_result(terminal, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    terminal.write(run="echo ✓; exit 1")
    run = terminal.start(stderr=subprocess.DEVNULL)
    code, said = end_of(run)
    assert (code, "t0: failed" in said, "\\u2713" in said) == (1, True, True), said


def test_under_nohup_a_hangup_leaves_the_job_alone(terminal):
    terminal.write()
    run = terminal.start_job(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    run.send_signal(signal.SIGHUP)
    terminal.let_the_job_end()
    assert (end_of(run)[0], terminal.outcomes()) == (0, ["passed"])


def test_a_closed_terminal_and_repeated_signals_still_release(terminal):
    terminal.write()
    run = terminal.start_job(preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    terminal.control.hold("DELETING")
    run.stdout.close()
    run.send_signal(signal.SIGHUP)
    wait_until(lambda: terminal.control.calls("Delete*"), "the delete call", PATIENCE)
    run.send_signal(signal.SIGTERM)
    run.send_signal(signal.SIGHUP)
    terminal.control.release()
    assert (run.wait(PATIENCE), terminal.left()) == (1, [])
    assert [(r.outcome, r.leaked) for r in terminal.results()] == [("cancelled", False)]


def test_a_second_ctrl_c_stores_the_result_as_leaked_and_the_next_run_settles_it(terminal):
    terminal.write()
    run = terminal.start_job()
    terminal.control.hold("DELETING")
    run.send_signal(signal.SIGINT)
    read_until(run, "deleting")
    run.send_signal(signal.SIGINT)
    code, said = end_of(run)
    assert (code, "LEAKED: the release of tpuflow-t0-" in said) == (130, True), said
    assert [result.leaked for result in terminal.results()] == [True]

    terminal.control.release()
    terminal.let_the_job_end()
    assert end_of(terminal.start())[0] == 0
    assert [result.leaked for result in terminal.results()] == [False, False]


@pytest.mark.parametrize("hangs", [False, True], ids=["ignores SIGTERM", "worker hangs"])
def test_a_second_ctrl_c_deletes_a_tpu_whose_job_has_not_stopped(terminal, hangs):
    terminal.write(run=f"trap '' TERM; {GATED}")
    run = terminal.start_job()
    if hangs:
        terminal.control.ssh(terminal.left()[0], "hang")
    run.send_signal(signal.SIGINT)
    read_until(run, "Stopping")
    run.send_signal(signal.SIGINT)
    code, said = end_of(run)
    assert (code, terminal.outcomes()) == (130, ["cancelled"]), said
    wait_until(lambda: not terminal.left(), "the TPU to go", PATIENCE)


def test_ctrl_c_lets_go_of_a_tpu_that_is_kept_after_a_failure(terminal):
    terminal.write(run="exit 1", keep_on_failure="1h")
    run = terminal.start()
    assert f"--zone {ZONE}" in read_until(run, "To log in: tpuflow ssh tpuflow-t0-")
    run.send_signal(signal.SIGINT)
    assert (end_of(run)[0], terminal.outcomes(), terminal.left()) == (1, ["failed"], [])


@pytest.mark.parametrize("is_hard", [False, True], ids=["soft", "hard"])
def test_a_low_limit_on_open_files_fails_no_test(terminal, is_hard):
    terminal.write(run="true", tpu=OURS | {"accelerator": "v6e-16"}, tests=3)
    limits = (24, 48 if is_hard else resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    run = terminal.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits))
    code, said = end_of(run)
    assert (code, terminal.outcomes(), terminal.left()) == (0, ["passed"] * 3, []), said
    assert ("Running 1 at a time" in said) == is_hard


@pytest.fixture(params=["slot", "lock"])
def held(request, terminal):
    """A run in mid-job, which holds what the next run needs. Also the TPUs that should stay."""
    if request.param == "slot":
        terminal.write(suite={"max_tpus": 1})
        return terminal.start_job(), []
    strangers_node(terminal.control, "theirs")
    terminal.write(tpu=THEIRS)
    return terminal.start_job(), ["theirs"]


def test_a_killed_run_is_cleaned_up_by_the_next(terminal, held):
    first, others = held
    first.kill()
    first.wait()
    text = (terminal.folder / "s.yaml").read_text()
    (terminal.folder / "s.yaml").write_text(text.replace("until", "while"))
    code, said = end_of(terminal.start())
    assert (code, "its process is gone" in said) == (0, True), said
    assert (terminal.outcomes(), terminal.left()) == (["cancelled", "passed"], others)
    assert not [p for name in others for p in terminal.control.processes(name) if "sleep" in str(p)]
    assert list((terminal.folder / "home/leases").iterdir()) == []


def test_a_run_that_may_be_alive_is_named_and_freed_only_by_the_command(terminal, held):
    first, others = held
    second = terminal.start()
    holder = read_until(
        second, "waiting for " + ("the borrowed TPU" if others else "a `max_tpus` slot")
    )
    advice = read_until(second, "tpuflow release").partition("tpuflow ")[2].split()
    assert ("in use by t0 of s (cli__" if others else "in use by tpuflow-t0-") in holder
    assert (first.poll(), terminal.control.calls("Delete*")) == (None, [])

    first.kill()
    name = holder.split()[-1].rstrip(".")
    words = [name if word == "NAME" else word for word in advice]
    if not others:  # A wrong zone must not free the turn and leave the TPU.
        words += ["--zone", OTHER_ZONE]
    code, said = end_of(terminal.start(*words, stdin=subprocess.DEVNULL))
    assert (code, "Pass --yes" in said) == (2, True), said
    assert end_of(terminal.start(*words, "--yes"))[0] == 0
    read_until(second, "waiting for run to finish")
    terminal.let_the_job_end()
    assert (end_of(second)[0], terminal.left()) == (0, others)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_test_that_waits_for_a_need_gets_a_result_and_no_tpu(terminal, number):
    first = {"name": "a", "tpu": OURS, "run": GATED, "env": {"SHARED": str(terminal.shared)}}
    terminal.write(suite={"tests": [first, first | {"name": "b", "needs": "a"}]})
    run = terminal.start_job()
    run.send_signal(number)
    assert end_of(run)[0] != 0
    if number == signal.SIGKILL:
        # It stores a killed run's results before it looks for failed ones, and here finds none.
        terminal.write(suite={"tests": [first | {"name": "new"}]})
        assert end_of(terminal.start("run", "s.yaml", "--failed"))[0] == 2
    assert (terminal.outcomes(), terminal.left()) == (["cancelled"] * 2, [])
    assert len(terminal.control.calls("Create*")) == 1
