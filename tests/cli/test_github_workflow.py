"""The shipped GitHub workflow's own commands, in a checkout such as Actions makes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.docs.manual import blocks
from tests.support.git import Repo
from tests.support.programs import ROOT
from tpuflow.demo.client import wait_until

WORKFLOW = yaml.safe_load((ROOT / "include/github/tpu.yml").read_text())
STEPS = {step.get("name"): step for job in WORKFLOW["jobs"].values() for step in job["steps"]}
BENCH = """import os
with open(os.environ["TPUFLOW_OUTPUT"] + "/metrics.jsonl", "w") as file:
    print('{"metrics": {"step_ms": %d}}', file=file)
"""


@pytest.fixture
def start(emulator, tmp_path):
    """The pull request doubles the time of a step."""
    repo = Repo(tmp_path / "origin")
    suite = blocks("docs/guides/ci.md", "yaml")[0]
    repo.commit("Begin", {WORKFLOW["env"]["SUITE"]: suite, "bench.py": BENCH % 10})
    repo.git("switch", "--create", "change")
    repo.commit("Slow down", {"bench.py": BENCH % 20})
    repo.git("switch", "main")
    repo.commit("Move on")
    repo.merge("change")
    repo.git("clone", "--depth=2", repo.path.as_uri(), str(tmp_path / "checkout"))
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SUITE": WORKFLOW["env"]["SUITE"],
        "RUNNER_TEMP": str(tmp_path),
        "TPUFLOW_HOME": str(tmp_path / "home"),
        "TPUFLOW_DEPLOYMENT": "github-123",
        "TPUFLOW_POLL_INTERVAL": "0.1",
    }

    def start(name):
        given = dict.fromkeys(STEPS[name].get("env", ()), "only-for-these-tests")
        command = ["bash", "-e", "-c", STEPS[name]["run"]]
        return subprocess.Popen(command, cwd=tmp_path / "checkout", env=env | given)

    return start


def test_a_slower_pull_request_fails_with_a_report(start, emulator, tmp_path):
    codes = [start(name).wait() for name in ("Check", "Compare", "Sweep")]
    report = (tmp_path / "report.md").read_text()
    assert codes == [0, 1, 0]
    assert report.startswith("### TPU comparison: regressed\n")
    assert "| `step_ms` | 10 | 20 | +100" in report
    assert not any(emulator.control.state().values())


def test_a_cancelled_jobs_tpu_is_released_by_the_next_step(start, emulator):
    with start("Compare") as compare:
        wait_until(lambda: emulator.control.state()["nodes"], "a TPU", 120)
        compare.kill()
    assert any(emulator.control.state().values())
    assert start("Release").wait() == 0
    assert not any(emulator.control.state().values())
