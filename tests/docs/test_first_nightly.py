"""The first guide, and the two that go on from its project, as far as they need no Airflow."""

import os
import re
import shlex
from pathlib import Path

import pytest

from tests.docs.manual import blocks, commands
from tests.support.gke import kubectl
from tests.support.programs import require
from tpuflow.cli.init import init
from tpuflow.emulator.environment import env_text

FIRST, GKE, DEPLOY = (f"docs/guides/{name}.md" for name in ("first-nightly", "gke", "deploy"))


def write_project(folder):
    init(folder)
    (folder / "include/workloads/bench.py").write_text(blocks(FIRST, "python")[0])
    (folder / "include/suites/nightly.yaml").write_text(blocks(FIRST, "yaml")[0])


def assert_passed(output):
    assert "worker 3 of 4" in output
    assert re.search(r"step_ms = \S+ ms \(no_baseline\)", output)


@pytest.mark.real_clock
@pytest.mark.xdist_group("examples")
def test_the_first_suite_passes_and_its_tpu_goes(shell, cloud, tmp_path):
    write_project(tmp_path)
    steps = ("tpuflow doctor", "tpuflow check", "tpuflow run", "tpuflow list")
    assert_passed(shell(commands(FIRST, steps)))
    assert not any(cloud.control.state().values())
    shell(commands(DEPLOY, "tpuflow sweep"))


def test_the_same_suite_passes_on_gke(shell, gke, tmp_path):
    """The cluster is running already, so the lines that start it are left out."""
    write_project(tmp_path)
    _, emulated, *steps = blocks(GKE, "sh")
    programs = shlex.quote(str(Path(require("kubectl", package="kubernetes-client")).parent))
    (tmp_path / "gke.env").write_text(env_text(gke.env))
    start = f"export HOME=$PWD PATH=$PATH{os.pathsep}{programs}\n"
    start += emulated[emulated.index("set -a") :]
    # Other tests use this cluster too, and it may have such a namespace from them.
    script = "".join([start, *steps]).replace("namespace bench", "namespace guide")
    output = shell(re.sub(r'(namespace"?: "?)bench', r"\1guide", script))
    assert_passed(output)
    assert "(cluster emulated)" in output
    assert kubectl(gke, "get", "jobs,pods,services", "--namespace=guide", "--output=name") == ""
