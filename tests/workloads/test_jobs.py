import ast
import sys
from pathlib import Path

import pytest

from tpuflow import workloads
from tpuflow.core.errors import BadInput
from tpuflow.core.metrics import Metric
from tpuflow.workloads import resolve_files

WORKLOADS = Path(workloads.__file__).parent


def test_a_script_test_is_its_setup_and_its_job(worker):
    (worker.home / "bench.py").touch()
    fields = {"files": "bench.py", "workers": 0, "stall": {"timeout": "5m"}, "diagnostics": True}
    job = worker.job(setup=["a", "b"], run="c", env={"N": 1}, **fields)
    setup, run = job.steps
    assert (setup.kind, setup.script, run.kind, run.script) == ("setup", "a\nb", "work", "c")
    assert ([upload.target for upload in setup.uploads], run.uploads) == (["bench.py"], ())
    assert {(step.workers, step.env["N"]) for step in job.steps} == {((0,), "1")}
    assert (run.needs_chips, run.stall.timeout, run.stack_interval) == (True, 300, 600)
    assert (job.setup_timeout, job.timeout, job.versions, setup.texts) == (None, None, {}, {})


def test_a_floor_adds_to_a_built_in_metric(worker):
    job = worker.job(vllm={"model": "m"}, metrics={"output_throughput": {"min": 900}})
    assert job.metrics["output_throughput"] == Metric(better="higher", min=900)
    assert job.versions == {"image": "vllm/vllm-tpu", "image_digest": "sha256:" + "a" * 64}


def test_vllm_gets_time_for_each_load(worker):
    job = worker.job(vllm={"model": "m", "loads": [{"rate": rate} for rate in (1, 2.5, "inf")]})
    assert (job.setup_timeout, job.timeout) == (5400, 5400)
    assert [step.name.partition("n200")[2] for step in job.steps[-3:]] == ["-r1", "-r2.5", ""]


@pytest.mark.parametrize("given", ["-tp 2", "--tensor_parallel_size=2"])
def test_tensor_parallelism_in_the_servers_arguments_stands(worker, given):
    server = worker.job(vllm={"model": "m", "server_args": given}).steps[2]
    assert server.script.endswith(given)


@pytest.mark.parametrize("load", [{"dataset": "sonnet"}, {"args": "--random-range-ratio 0.5"}])
def test_lengths_that_vary_are_not_held_to_a_count(worker, load):
    assert worker.job(vllm={"model": "m", "loads": load}).steps[-1].reports[0].output_tokens is None


def test_files_keep_their_own_names(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/real.py").touch()
    (tmp_path / "link.py").symlink_to("lib/real.py")
    uploads = resolve_files(["link.py", "lib/", "./lib/../lib/real.py", "lib"], tmp_path)
    assert [upload.target for upload in uploads] == ["link.py", "lib", "real.py"]
    (tmp_path / "real.py").touch()
    with pytest.raises(BadInput, match=r"would both be 'real\.py'"):
        resolve_files(["real.py", "lib/real.py"], tmp_path)


@pytest.mark.parametrize(
    "file",
    sorted(WORKLOADS.glob("**/driver/*.py")),
    ids=lambda path: str(path.relative_to(WORKLOADS)),
)
def test_the_driver_needs_only_an_old_pythons_standard_library(file):
    nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    others = [name for name in names if not name.startswith("tpuflow.workloads.driver.")]
    assert {name.partition(".")[0] for name in others} <= sys.stdlib_module_names


def test_vllms_measurements_are_bound_to_the_versions_that_made_them(worker):
    job = worker.job(vllm={"model": "m", "accuracy": {"min": 0.5}})
    assert [step.bound_to_versions for step in job.steps if step.kind == "work"] == [True, True]
