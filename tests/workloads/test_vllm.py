import re
import time
from pathlib import Path

import pytest

MODEL = "Qwen/Qwen3-0.6B"
LOADS = [{"prompts": 3, "output_tokens": 4}, {"prompts": 2, "output_tokens": 6, "concurrency": 1}]
TPU7X = {"accelerator": "tpu7x-8", "zones": "us-central1-c"}
FIRST, SECOND = "load-in1024-out4-n3", "load-in1024-out6-n2-c1"


@pytest.fixture
def bench(worker):
    def run(host=False, env=(), vllm=(), **fields):
        vllm, env = {"model": MODEL, "loads": LOADS, **dict(vllm)}, dict(env)
        if host:
            vllm["venv"] = str(worker.stand_ins.image)
            env.setdefault("PYTHONPATH", str(worker.stand_ins.image / "lib"))
        return worker.run(vllm=vllm, env=env, **fields)

    return run


def server_is_gone(worker):
    log = (worker.lease / "work/.tpuflow/server.log").read_text()
    command = Path("/proc", re.search(r"process (\d+)", log)[1], "cmdline")
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        try:
            if not command.read_bytes():
                return True
        except OSError:
            return True
        time.sleep(0.02)
    return False


def values(ran):
    return {found.name: found.value for found in ran.readings.measurements}


@pytest.mark.parametrize("host", [False, True])
def test_all_loads_run_against_one_server_which_is_then_stopped(worker, bench, host):
    extra = {"server_args": ["--chat-template", "{{ $x }} y"], "client_args": "--seed 7"}
    gate = {"accuracy": {"min": 0.75}}
    ran = bench(host, vllm={**extra, **gate}, secrets={"HF_TOKEN": "env:HF"})

    assert list(ran) == [*["pull"] * (not host), "devices", "server", FIRST, SECOND, "accuracy"]
    assert [values(ran[load])["total_output_tokens"] for load in (FIRST, SECOND)] == [12, 12]
    assert values(ran["accuracy"]) == {"exact_match": 0.8}
    assert worker.built.metrics.keys() <= {*values(ran[FIRST]), "exact_match"}
    assert worker.built.metrics["exact_match"].min == 0.75
    versions = ran["devices"].readings.versions
    assert (versions["vllm"], versions["devices"]) == ("0.32.0", "4 x TPU v6 lite")

    server, *clients = calls = worker.stand_ins.calls("vllm")
    expected = ["vllm", "serve", MODEL, *extra["server_args"], "--tensor-parallel-size", "4"]
    assert server["argv"][:7] == expected
    assert "--seed 7" in " ".join(clients[1]["argv"])
    assert [call["env"]["HF_TOKEN"] for call in calls] == ["secret-HF"] * 4
    assert "startup complete" in (ran["server"].output / "server.log").read_text()
    assert (ran[FIRST].output / "server.log").read_text().count("POST") == 3
    assert server_is_gone(worker)


@pytest.mark.parametrize(("fault", "host"), [("no-start", False), ("lingers", True)])
def test_a_server_that_cannot_start_fails_the_test_with_the_cause(worker, bench, fault, host):
    *_, last = bench(host, env={"FAULT": fault}).values()
    assert (last.step.name, last.status, last.step.failure) == ("server", 1, "failed")
    assert re.search("before it was healthy: .*RESOURCE_EXHAUSTED", last.last_line)
    assert server_is_gone(worker)


@pytest.mark.parametrize(("fault", "host"), [("crash", True), ("engine-dies", False)])
def test_a_server_that_dies_under_load_fails_that_load(worker, bench, fault, host):
    *_, last = bench(host, env={"FAULT": fault}).values()
    assert (last.step.name, last.status) == (FIRST, 1)
    assert re.search("(status 3 under load|answers 503): .*RESOURCE_EXHAUSTED", last.last_line)
    assert "RESOURCE_EXHAUSTED" in (last.output / "server.log").read_text()
    assert server_is_gone(worker)


@pytest.mark.parametrize(("fault", "problem"), [("cut", "cut short"), ("errors", "all 3 requests")])
def test_bad_answers_give_no_numbers(bench, fault, problem):
    readings = bench(True, env={"FAULT": fault}, vllm={"loads": LOADS[0]})[FIRST].readings
    assert problem in readings.problems[0]
    assert not readings.measurements


@pytest.mark.parametrize(
    ("env", "found"),
    [({"CHIPS": 1}, "1 x TPU v6 lite"), ({"PYTHONPATH": "", "JAX_PLATFORMS": "cpu"}, "1 x cpu")],
    ids=["too few chips", "the real JAX on a CPU"],
)
def test_missing_chips_are_an_environment_error(bench, env, found):
    *_, last = bench(True, env=env).values()
    assert (last.step.name, last.status, last.step.failure) == ("devices", 1, "error")
    assert last.last_line == f"Expected 4 TPU chip(s), but found {found}."
    assert last.readings.versions["devices"] == found


def test_a_cpu_run_must_be_asked_for_and_is_filed_apart(bench):
    ran = bench(True, env={"CHIPS": 0}, vllm={"device": "cpu", "loads": LOADS[0]})
    assert ran["devices"].readings.versions["devices"] == "cpu"
    assert {found.dimensions["device"] for found in ran[FIRST].readings.measurements} == {"cpu"}


def test_a_borrowed_tpu_with_several_hosts_is_refused(worker, bench):
    worker.env["TPUFLOW_WORKERS"] = "4"
    ran = bench(True, tpu={"existing": "mine", "zones": "us-east5-b"})
    assert ran["devices"].last_line == "vLLM runs on one host, and this TPU has 4."


def test_a_missing_environment_is_named(worker):
    ran = worker.run(vllm={"model": MODEL, "venv": "env"})
    assert "no Python environment at" in ran["devices"].last_line


def test_caches_sit_on_a_disk_or_in_a_bucket_whose_trouble_fails_nothing(worker, bench, tmp_path):
    worker.stand_ins.program("gcloud", "import sys\nprint('gcloud', *sys.argv[1:])\nsys.exit(1)")
    caches = {"model_cache": str(tmp_path / "disk/models"), "compile_cache": "gs://bucket/xla/"}
    ran = bench(vllm={**caches, "loads": LOADS[0]})
    assert ran[FIRST].status == 0
    assert (tmp_path / "disk/models/weights").exists()
    local = worker.stand_ins.calls("vllm")[0]["env"]["VLLM_XLA_CACHE_PATH"]
    assert f"gcloud storage rsync --recursive gs://bucket/xla {local}\n" in ran["caches"].log
    assert f" {local} gs://bucket/xla\nWarning" in ran["server"].log


@pytest.mark.parametrize(
    ("server_args", "size"),
    [("--data-parallel-size 2", "2"), ("-dp=2 --pipeline_parallel_size 2", "1")],
)
def test_tensor_parallelism_gets_the_chips_that_other_kinds_leave(worker, bench, server_args, size):
    bench(True, vllm={"server_args": server_args, "loads": LOADS[0]})
    argv = worker.stand_ins.calls("vllm")[0]["argv"]
    assert argv[argv.index("--tensor-parallel-size") + 1] == size


@pytest.mark.parametrize("vllm", [{}, {"tensor_parallel": 8}])
def test_tensor_parallelism_spans_both_devices_of_each_tpu7x_chip(worker, bench, vllm):
    bench(True, tpu=TPU7X, env={"CHIPS": 8}, vllm={**vllm, "loads": LOADS[0]})
    argv = worker.stand_ins.calls("vllm")[0]["argv"]
    assert argv[argv.index("--tensor-parallel-size") + 1] == "8"


def test_a_tpu7x_that_shows_one_device_for_each_chip_is_an_environment_error(bench):
    ran = bench(True, tpu=TPU7X, env={"CHIPS": 4})
    assert ran["devices"].last_line.startswith("Expected 8 TPU device(s), but found 4 x")


def test_more_parallelism_than_chips_is_an_environment_error(bench):
    ran = bench(True, vllm={"server_args": "-dp 2", "tensor_parallel": 4})
    assert ran["devices"].last_line.startswith("Expected 8 TPU chip(s)")


@pytest.mark.parametrize(("env", "length"), [({"CONTEXT": 32768}, 32768), ({}, 4096)])
def test_lm_eval_sends_a_bos_token_and_uses_the_servers_whole_context(worker, bench, env, length):
    vllm = {"server_args": "--max-model-len 4096", "loads": [], "accuracy": {"min": 0.5}}
    assert bench(True, env, vllm)["accuracy"].status == 0
    argv = worker.stand_ins.calls("vllm")[-1]["argv"]
    given = argv[argv.index("--model_args") + 1].split(",")
    assert {"add_bos_token=True", f"max_length={length}"} <= set(given)


def test_a_missing_lm_eval_is_an_error_before_the_server_starts(worker, bench):
    (worker.stand_ins.image / "bin/lm_eval").unlink()
    *_, last = bench(True, vllm={"accuracy": {"min": 0.5}}).values()
    assert (last.step.name, last.status, last.step.failure) == ("devices", 1, "error")
    assert "Install 'lm-eval[api]'" in last.last_line


def test_the_renamed_packages_are_recorded_and_a_container_gets_its_limits(worker, bench):
    for name in ("vllm_jax", "vllm_jax_core"):
        (package := worker.stand_ins.image / f"lib/{name}-1.0.dist-info").mkdir()
        (package / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    versions = bench(vllm={"loads": LOADS[0]})["devices"].readings.versions
    assert (versions["vllm-jax"], versions["vllm-jax-core"]) == ("1.0", "1.0")
    calls = str(worker.stand_ins.calls("docker"))
    assert "memlock=-1:-1" in calls
    assert "nofile=1048576:1048576" in calls
