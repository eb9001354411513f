import os
import subprocess

import pytest

from tests.emulator.compute import Compute
from tests.emulator.helpers import Cloud
from tests.support.programs import require


@pytest.fixture
def cloud(emulator):
    cloud = Cloud(emulator)
    with cloud.client:
        yield cloud


@pytest.fixture
def gce(emulator):
    gce = Compute(emulator)
    with gce.http:
        yield gce


@pytest.fixture
def gcloud(emulator, tmp_path):
    """Run the real gcloud, with only the emulator's settings and a home of its own."""
    program = require("gcloud", package="google-cloud-sdk")
    env = {**emulator.env, "PATH": os.environ["PATH"], "HOME": str(tmp_path), "USER": "alice"}
    env["CLOUDSDK_CONFIG"] = str(tmp_path / "config")

    def run(line, *arguments, status=0):
        command = [program, "--quiet", "compute", *line.split(), *map(str, arguments)]
        result = subprocess.run(command, env=env, capture_output=True, text=True, input="")
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout.strip()

    return run
