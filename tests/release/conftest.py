import json

import pytest
from typer.testing import CliRunner

from tests.release.recording import FOLDERS, Recording, with_unknown_fields
from tpuflow.cli import app


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def pinned(request):
    """The folder of each pinned release."""
    return request.param


@pytest.fixture(params=["as_written", "with_unknown_fields"])
def release(request, pinned, tmp_path, monkeypatch):
    """Its files: as they are, and as a later release that has more fields would write them."""
    recording = Recording(pinned, tmp_path)
    if request.param == "with_unknown_fields":
        recording.edit = with_unknown_fields
    homes = {"TPUFLOW_HOME": tmp_path / "home", "AIRFLOW_HOME": tmp_path / "airflow"}
    for name, value in {**recording.env, **homes, "TPUFLOW_REALM": "emulator"}.items():
        monkeypatch.setenv(name, str(value))
    return recording


@pytest.fixture
def tpuflow():
    def run(*words):
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--json" in words else done.output

    return run
