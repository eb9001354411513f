import pytest

from tests.babysitter.conftest import nursery
from tests.emulator.compute import Compute
from tests.fleet.conftest import cli, control, fleet_file, make_fleet
from tests.support.compute_schema import check_requests
from tpuflow.core.lifecycle import situation

__all__ = ["cli", "control", "fleet_file", "make_fleet", "nursery"]


@pytest.fixture(autouse=True)
def _short_pauses_between_calls(monkeypatch):
    """A slice takes several deletes, which would be seconds apart."""
    monkeypatch.setattr(situation, "LONGEST_PAUSE_BETWEEN_CALLS", 0.3)


@pytest.fixture(autouse=True)
def _every_body_fits_googles_schema(request):
    emulator = "emulator" in request.fixturenames and request.getfixturevalue("emulator")
    yield
    if emulator:
        check_requests(emulator.control)


@pytest.fixture
def stranger(emulator):
    """Somebody who calls Compute Engine without tpuflow."""
    compute = Compute(emulator)
    with compute.http:
        yield compute
