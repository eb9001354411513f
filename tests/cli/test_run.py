"""`tpuflow run` and `tpuflow list`, as real processes."""

import json
import os
import signal
import subprocess
import sys
import tomllib

import pytest

from tests.support.programs import ROOT
from tpuflow.demo.client import wait_until

COMMAND = [sys.executable, "-m", "tpuflow"]
SUITE = """\
name: demo
defaults:
  tpu: {accelerator: V6E-1, zones: us-east5-b, tier: spot}
tests:
  - name: good
    owner: platform
    env: {A: 3.10, B: 010, C: no}
    run: |
      test "$A $B $C" = "3.10 010 no"
      echo '{"metrics": {"step_ms": 7}}' > "$TPUFLOW_OUTPUT/metrics.jsonl"
    metrics: {step_ms: {better: lower, max: 50}}
  - {name: bad, run: exit 1}
  - {name: endless, run: sleep 1000}
"""


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.setenv("TPUFLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TPUFLOW_POLL_INTERVAL", "0.2")
    path = tmp_path / "suite.yaml"
    path.write_text(SUITE)
    return path


def tpuflow(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)


def test_results_are_json_on_stdout_and_the_exit_code_says_if_all_passed(emulator, suite):
    passed = tpuflow("run", suite, "--test", "good", "--json")
    assert passed.returncode == 0, passed.stderr
    assert "Warning" not in passed.stderr
    (result,) = json.loads(passed.stdout)
    expected = {"test": "good", "outcome": "passed", "attempts": 1, "preemptions": 0}
    expected["owner"] = "platform"
    assert result | expected | {"zone": "us-east5-b", "metrics": {"step_ms": 7}} == result

    mixed = tpuflow("run", suite, "--test", "good", "--test", "bad", "--json")
    assert mixed.returncode == 1
    assert [each["outcome"] for each in json.loads(mixed.stdout)] == ["passed", "failed"]
    assert (suite.parent / "home/deployment.toml").stat().st_mode & 0o777 == 0o600


def test_a_result_that_can_be_neither_judged_nor_kept_is_shown_and_is_no_pass(emulator, suite):
    (suite.parent / "home/tpuflow.db").mkdir(parents=True)
    (suite.parent / "home/spool").touch()
    done = tpuflow("run", suite, "--test", "good", "--json")
    (result,) = json.loads(done.stdout)
    assert (done.returncode, result["stored"], result["metrics"]) == (1, False, {"step_ms": 7})
    assert "The result cannot be saved in" in done.stderr
    assert result["warnings"][0].endswith("This is the only copy.")
    assert not any(emulator.control.state().values())


def test_an_interrupt_gives_the_tpu_back(emulator, suite):
    command = [*COMMAND, "run", str(suite), "--test", "endless", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stderr if "waiting for run to finish" in line)
        (listed,) = json.loads(tpuflow("list", "--json").stdout)
        run.send_signal(signal.SIGINT)
        (result,) = json.loads(run.communicate()[0])
    assert (listed["zone"], listed["state"], listed["tier"]) == ("us-east5-b", "READY", "spot")
    assert (run.returncode, result["outcome"]) == (1, "cancelled")
    wait_until(lambda: not any(emulator.control.state().values()), "the TPU to go", 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("V6E-1", "v6e-15", "suite.yaml:3: "),
        ("us-east5-b", "us-east5-bb", "Did you mean 'us-east5-b'?"),
        ("run: exit 1", "run: x, secrets: {T: 'env:UNSET'}", "UNSET is not set"),
    ],
)
def test_bad_input_is_refused_before_any_cloud_call(emulator, suite, old, new, message):
    suite.write_text(SUITE.replace(old, new))
    refused = tpuflow("run", suite)
    assert refused.returncode == 2
    assert message in refused.stderr
    assert "Traceback" not in refused.stderr
    assert emulator.control.calls() == []


@pytest.mark.real_clock
def test_a_missing_project_or_credentials_says_what_to_set(suite, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("GOOGLE_", "CLOUDSDK_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.delenv("TPUFLOW_PROJECT", raising=False)
    # Not a loopback address by name, so credentials are needed; yet it leads nowhere else.
    monkeypatch.setenv("TPUFLOW_API_ENDPOINT", "tpu.localhost:9")
    assert "Set TPUFLOW_PROJECT" in tpuflow("run", suite).stderr
    refused = tpuflow("run", suite, "--project", "p")
    assert refused.returncode == 2
    assert "gcloud auth application-default login" in refused.stderr


def test_the_project_comes_from_gclouds_configuration(emulator, suite, monkeypatch, tmp_path):
    (tmp_path / "configurations").mkdir()
    (tmp_path / "active_config").write_text("work")
    (tmp_path / "configurations/config_work").write_text("[core]\nproject = from-gcloud\n")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.delenv("CLOUDSDK_CORE_PROJECT", raising=False)
    monkeypatch.delenv("TPUFLOW_PROJECT")
    assert tpuflow("list").returncode == 0
    assert "projects/from-gcloud/" in emulator.control.calls()[0]["resource"]


def test_a_zone_that_does_not_answer_is_unknown_and_not_empty(emulator, suite):
    emulator.control.unreachable("us-east5-b")
    listed = tpuflow("list")
    assert (listed.returncode, listed.stdout) == (1, "")
    assert "us-east5-b" in listed.stderr


@pytest.mark.real_clock
def test_version_is_the_project_s():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    shown = tpuflow("--version")
    assert (shown.returncode, shown.stdout) == (0, f"tpuflow {version}\n")


@pytest.mark.real_clock
def test_help_loads_no_heavy_library():
    code = "import sys, tpuflow.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"airflow", "asyncssh", "grpc", "sqlalchemy", "pydantic", "httpx", "aiohttp"}
    assert heavy.isdisjoint(loaded)
