"""A shell in which the manual's commands reach an emulator. Only `pip` is a stand-in."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tpuflow.demo.airflow import outside_environment
from tpuflow.emulator import Emulator


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    shared = tmp_path_factory.mktemp("stand-ins")
    (shared / "pip.sh").write_text('pip() { echo "pip $*"; }\n')
    env = {"BASH_ENV": str(shared / "pip.sh"), "PIP_NO_INDEX": "1"}
    with Emulator(operation_seconds=0.05, share=[shared], worker_env=env) as emulator:
        yield emulator


@pytest.fixture
def shell(cloud, tmp_path):
    env = {
        **outside_environment(),
        **cloud.env,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "TPUFLOW_HOME": str(tmp_path / "home"),
        "TPUFLOW_POLL_INTERVAL": "0.2",
        "HF_TOKEN": "hf_example",
    }

    def run(script):
        command = ["bash", "-e", "-c", script]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    yield run
    cloud.control.reset()
