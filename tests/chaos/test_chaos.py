import pytest

from tests.chaos.harness import EDITS, MEDDLING, run_chaos


@pytest.mark.timeout(1000)
@pytest.mark.xdist_group("installs")  # So that at most two Airflows are busy at once.
def test_outcomes_match_the_workers_and_nothing_leaks_while_everything_fails(tmp_path):
    faults = ["preempt", *MEDDLING]
    found = run_chaos(tmp_path, tests=4, faults=faults, pause=1, seed=1, timeout=900)
    assert found.violations == []
    assert found.faults.keys() >= {*faults, *EDITS}
    assert found.faults["API errors"] > 0
