"""Whole vLLM tests, through `tpuflow run`, real SSH and a real registry."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.docker import StandIns
from tests.support.docker_registry import running_registry
from tests.workloads.test_vllm_clients import SEARCH
from tpuflow.demo.airflow import outside_environment
from tpuflow.demo.client import wait_until
from tpuflow.demo.vllm_benchmark import MODEL, cpu_overlay, download_model
from tpuflow.emulator import Emulator

TPU = {"accelerator": "v6e-4", "zones": "us-east5-b", "tier": "spot"}
VENV = Path(__file__).parents[2] / ".venv-vllm"


def start(emulator, folder, test, **env):
    suite = {"name": "nightly", "tests": [{"name": "serve", "tpu": TPU, **test}]}
    (folder / "suite.yaml").write_text(json.dumps(suite))
    return subprocess.Popen(
        [sys.executable, "-m", "tpuflow", "run", folder / "suite.yaml", "--json"],
        env={**outside_environment(), **emulator.env, "TPUFLOW_HOME": str(folder), **env},
        stdout=subprocess.PIPE,
        text=True,
    )


def result_of(process):
    [result] = json.loads(process.communicate()[0])
    return result


@pytest.mark.real_clock
def test_after_a_preemption_the_same_build_serves_only_the_loads_that_are_left(tmp_path):
    stand_ins = StandIns(folder := tmp_path / "bin")
    (hold := folder / "hold-6").touch()
    loads = [{"name": f"out{count}", "prompts": 2, "output_tokens": count} for count in (4, 6)]
    with (
        running_registry(tmp_path) as registry,
        Emulator(operation_seconds=0.05, share=[folder], worker_path=[folder]) as emulator,
    ):
        digest = registry.push("vllm", "latest")
        test = {
            "image": f"{registry.host}/vllm",
            "vllm": {"model": "m", "loads": loads},
            "secrets": {"HF_TOKEN": "env:TOKEN"},
        }
        with start(emulator, tmp_path, test, TOKEN="marker-secret") as process:
            try:
                held = folder / "holding-6"
                wait_until(lambda: held.exists() or process.poll() is not None, "a load", 240, 0.05)
                registry.push("vllm", "latest", "2026-02-02T00:00:00Z")
                emulator.control.preempt(emulator.control.state()["nodes"][0]["name"])
            finally:
                hold.unlink()
            result = result_of(process)
        assert not any(emulator.control.state().values())

    assert (result["outcome"], result["preemptions"]) == ("passed", 1)
    tokens = [result["metrics"][f"total_output_tokens[load=out{count}]"] for count in (4, 6)]
    assert tokens == [8, 12]
    expected = {"image_digest": digest, "vllm": "0.32.0", "devices": "4 x TPU v6 lite"}
    assert expected.items() <= result["versions"].items()

    commands = [" ".join(call["argv"]) for call in stand_ins.calls("vllm")]
    order = ["vllm serve", "output-len 4", "output-len 6", "vllm serve", "output-len 6"]
    assert all(part in command for part, command in zip(order, commands, strict=True))
    docker = stand_ins.calls("docker")
    assert [call[1] for call in docker if call[0] == "pull"] == [f"{test['image']}@{digest}"] * 2
    assert "marker-secret" not in json.dumps(docker)
    assert "stop" in [call[0] for call in docker]


@pytest.mark.real_clock
def test_a_preempted_search_starts_over_on_the_new_tpu(tmp_path):
    stand_ins = StandIns(folder := tmp_path / "bin")
    (hold := folder / "hold-6").touch()
    search = SEARCH | {"output_tokens": 6}
    vllm = {"model": "m", "venv": str(stand_ins.image), "loads": [], "search": search}
    test = {"vllm": vllm, "env": {"PYTHONPATH": str(stand_ins.image / "lib"), "CAPACITY": 0.003}}
    with Emulator(operation_seconds=0.05, share=[folder]) as emulator:
        with start(emulator, tmp_path, test) as process:
            try:
                held = folder / "holding-6"
                wait_until(
                    lambda: held.exists() or process.poll() is not None, "a probe", 240, 0.05
                )
                emulator.control.preempt(emulator.control.state()["nodes"][0]["name"])
            finally:
                hold.unlink()
            result = result_of(process)
        assert not any(emulator.control.state().values())

    assert (result["outcome"], result["preemptions"]) == ("passed", 1)
    assert result["metrics"]["highest_rate"] == 0.001953
    assert result["verdicts"]["highest_rate"] == "no_baseline"
    commands = [call["argv"] for call in stand_ins.calls("vllm") if call["argv"][1] == "bench"]
    rates = [float(command[command.index("--request-rate") + 1]) for command in commands]
    assert rates == [0.003906, 0.003906, 0.001953]


@pytest.mark.real_clock
def test_failed_requests_are_reported_with_the_name_of_their_load(tmp_path):
    stand_ins = StandIns(folder := tmp_path / "bin")
    loads = [{"name": name, "prompts": 2} for name in ("chat", "batch")]
    test = {
        "vllm": {"model": "m", "venv": str(stand_ins.image), "loads": loads},
        "env": {"PYTHONPATH": str(stand_ins.image / "lib"), "FAULT": "errors"},
    }
    with (
        Emulator(operation_seconds=0.05, share=[folder]) as emulator,
        start(emulator, tmp_path, test) as process,
    ):
        result = result_of(process)

    assert result["outcome"] == "failed"
    assert result["reason"].startswith("load-chat failed: worker-0/output/serve.json says that all")


@pytest.mark.real_model
@pytest.mark.timeout(1200)
@pytest.mark.skipif(not (VENV / "installed").exists(), reason="run `make .venv-vllm/installed`")
def test_the_real_client_measures_a_real_model(tmp_path):
    test = cpu_overlay(VENV, download_model(VENV))
    test["vllm"]["model"] = MODEL
    with Emulator(operation_seconds=0.05, share=[VENV]) as emulator:
        result = result_of(start(emulator, tmp_path, test))
    metrics = result["metrics"]
    print(json.dumps(metrics, indent=1))
    assert (result["outcome"], result["versions"]["vllm-tpu"]) == ("passed", "0.32.0")
    assert metrics["completed"] == 8
    assert 0.125 <= metrics["highest_rate"] <= 8
    assert 8 < metrics["total_output_tokens"] <= 8 * 16
    assert 0 < metrics["median_ttft_ms"] < metrics["median_e2el_ms"]
