"""`tpuflow demo --bisect`, and the checks that keep it from telling a false story."""

import re
import subprocess
import sys
from datetime import date

import pytest

from tests.support.programs import require
from tpuflow.core.builds import Build, Commit
from tpuflow.core.errors import TpuflowError
from tpuflow.core.findings import Bisection, Confirmation
from tpuflow.core.result import Result
from tpuflow.demo.airflow import outside_environment
from tpuflow.demo.bisection import story

GOOD, SLOW, TIP = (Build(commit=Commit(hash=digit * 40)) for digit in "123")


@pytest.mark.airflow
@pytest.mark.timeout(1200)
def test_a_nightly_in_airflow_names_the_commit_that_dropped_a_jit(tmp_path):
    git, latest = require("git"), tmp_path / "demo/bisect/latest"
    (latest / "repository").mkdir(parents=True)  # As an earlier start leaves it.
    env = outside_environment() | {"TPUFLOW_HOME": str(tmp_path)}
    command = [sys.executable, "-m", "tpuflow", "demo", "--bisect"]
    demo = subprocess.run(command, env=env, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stdout + demo.stderr

    search = [git, "-C", latest / "repository", "log", "-1", "-S@jax.jit", "--format=%H%n%s"]
    culprit, subject = subprocess.check_output(search, text=True).splitlines()
    told = [
        "History: 5 nights passed",
        "Suspect: tonight took",
        "Confirmed against last night's build",
        "The night's verdict: regressed",
        "the nightly has started tpu_bisect",
        f"Culprit: {culprit}\n  Subject: {subject}\n",
        f"> {culprit[:10]} |",
    ]
    assert re.search(".*".join(map(re.escape, told)), demo.stdout, re.S), demo.stdout
    assert demo.stdout.endswith("no TPU left\n")


def night(**fields):
    usual = {"id": "1", "dag": "d", "run": "r", "test": "t", "night": date(2026, 1, 1)}
    usual |= {"outcome": "regressed", "started_at": 0, "ended_at": 1, "attempts": 1, "build": TIP}
    return Result(**usual | fields)


def confirmed(finding, base):
    return night(confirmation=Confirmation(finding=finding, runs=4, base=base))


def blaming(culprit):
    return night(bisection=Bisection(culprit=culprit, good=GOOD, bad=TIP))


@pytest.mark.parametrize(
    ("tell", "arguments", "cause"),
    [
        (story.tell_history, ([night(outcome="failed")], [TIP.commit.hash]), "did not pass"),
        (story.tell_history, ([night(outcome="passed")], [GOOD.commit.hash]), "last commits"),
        (story.tell_suspicion, (night(), TIP.commit.hash), "was not suspect"),
        (story.tell_confirmation, (confirmed("noise", GOOD), night(build=GOOD)), "not blamed"),
        (story.tell_confirmation, (confirmed("build", SLOW), night(build=GOOD)), "last night's"),
        (story.tell_verdict, (night(outcome="passed"), "failed"), "did not regress"),
        (story.tell_verdict, (night(), "success"), "state is success"),
        (story.tell_culprit, (night(), SLOW.commit.hash), "No bisection"),
        (story.tell_culprit, (blaming(None), SLOW.commit.hash), "did not name"),
        (story.tell_culprit, (blaming(TIP.commit.hash), SLOW.commit.hash), "did not name"),
    ],
)
def test_a_false_claim_is_an_error_and_is_not_printed(tell, arguments, cause, capsys):
    with pytest.raises(TpuflowError, match=cause):
        tell(*arguments)
    assert capsys.readouterr().out == ""
