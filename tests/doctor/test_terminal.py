"""The command's question, signals and report, at a real terminal and without one."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.support.leases import PATIENCE, ZONE
from tpuflow.cli import doctor_prompt

# ruff: noqa: F811

CREATE = ("doctor", "-z", ZONE, "--accelerator", "v6e-1", "--create")
AT_A_TERMINAL = """
import fcntl, termios
from tpuflow.cli import doctor_prompt, main
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
doctor_prompt.SECONDS_TO_ANSWER = {seconds}
main()
"""


class Terminal:
    def __init__(self, home, seconds_to_answer):
        self.keyboard, theirs = pty.openpty()
        self.screen = ""
        self.process = subprocess.Popen(
            [sys.executable, "-c", AT_A_TERMINAL.format(seconds=seconds_to_answer), *CREATE],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env=os.environ | {"CI": "", "TPUFLOW_HOME": str(home), "TPUFLOW_POLL_INTERVAL": "0.1"},
            start_new_session=True,
        )
        os.close(theirs)

    def expect(self, text, then=""):
        while text not in self.screen:
            assert select.select([self.keyboard], [], [], PATIENCE)[0], self.screen
            self.screen += os.read(self.keyboard, 4096).decode()
        os.write(self.keyboard, then.encode())


@pytest.fixture
def terminal(emulator, tmp_path):
    opened = []
    yield lambda seconds: opened.append(Terminal(tmp_path, seconds)) or opened[-1]
    for each in opened:
        each.process.kill()
        each.process.wait()


def test_no_at_a_terminal_creates_nothing(terminal, emulator):
    user = terminal(PATIENCE)
    user.expect("Create it?", then="what\n")
    assert "$2.70 an hour, and at most $2.03" in user.screen
    user.expect("Please answer", then="n\n")
    user.expect("you chose not to create a TPU")
    assert (user.process.wait(PATIENCE), emulator.control.calls("Create*")) == (1, [])
    os.close(user.keyboard)


def test_silence_goes_ahead_and_neither_ctrl_c_twice_nor_a_closed_terminal_leaks(
    terminal, emulator, tmp_path
):
    emulator.control.late(sshd=600)
    emulator.control.hold("DELETING")
    user = terminal(0.1)
    user.expect("is READY", then="\x03")
    user.expect(": DELETING", then="\x03")
    user.expect("Still giving")
    (report,) = (tmp_path / "doctor").iterdir()
    assert "may cost money" in report.read_text()
    os.close(user.keyboard)
    user.process.send_signal(signal.SIGHUP)
    emulator.control.release()
    assert user.process.wait(PATIENCE) == 130
    assert not any(emulator.control.state().values())
    assert re.search(r"as by Ctrl-C.*\nheld +delete ", report.read_text(), re.S)


def test_a_script_is_not_asked_and_passes_though_an_assumption_or_the_report_fails(
    emulator, cli, tmp_path
):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/doctor").touch()
    done = cli(*CREATE, "--json")
    found = {row["check"]: row for row in json.loads(done.out)}
    assert (done.code, found["devices"]["verdict"]) == (0, "did not hold")
    assert list(found["ssh"]) == ["check", "status", "detail", "remedy"]
    assert done.err.index("an hour") < done.err.index("asking for")
    assert "warning: The report could not be written" in done.err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((*CREATE, "--report", "missing/report.md"), "cannot be written"),
        ((*CREATE, "--image", "python"), "only used when the doctor creates pods"),
        (("doctor", "--exact"), "need --create"),
    ],
)
def test_bad_input_is_refused_before_any_call(emulator, cli, words, said):
    done = cli(*words)
    assert (done.code, said in done.err, emulator.control.calls()) == (2, True, [])


@pytest.mark.parametrize(
    ("flags", "questions"), [((), [False]), (("--exact",), [True]), (("-y",), [])]
)
def test_only_a_size_of_the_users_own_needs_an_answer_and_yes_needs_none(
    emulator, cli, monkeypatch, flags, questions
):
    async def ask(_, must_answer):
        asked.append(must_answer)
        return False

    asked = []
    monkeypatch.setattr(doctor_prompt, "can_ask", lambda: True)
    monkeypatch.setattr(doctor_prompt, "ask", ask)
    emulator.control.fail("CreateQueuedResource", 400)
    assert (cli(*CREATE, *flags).code, asked) == (1, questions)
