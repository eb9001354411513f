"""All that a pinned release offered is still there. Additions are free."""

import pytest

import tpuflow
from tests.release import surface
from tpuflow.core import errors
from tpuflow.core.result import Result

PARTS = [
    *surface.PARTS,
    *(pytest.param(part, marks=pytest.mark.airflow) for part in surface.PARTS_WITH_AIRFLOW),
]


@pytest.mark.parametrize("part", PARTS)
def test_nothing_public_has_gone(pinned, part, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    monkeypatch.setenv("TPUFLOW_HOME", str(tmp_path / "home"))
    then = (pinned / f"surface/{part.__name__}.txt").read_text().splitlines()
    assert sorted(set(then) - set(part())) == []


def test_the_errors_and_result_can_be_imported_from_the_package():
    assert tpuflow.Result is Result
    for name in surface.ERRORS:
        assert getattr(tpuflow, name) is getattr(errors, name)
