"""The guide to finding what got slower, run as typed against an emulator."""

import pytest

from tests.docs.manual import blocks

pytestmark = [pytest.mark.real_clock, pytest.mark.xdist_group("slowdown guide")]

GUIDE = "docs/guides/find-what-got-slower.md"


def test_the_planted_commit_is_named_and_then_accepted(shell, tmp_path):
    """To save time, the five nights run at once, and the searches by hand are only planned."""
    repository, history, commits, tonight, status, compare, bisect, accept = blocks(GUIDE, "sh")
    shell(repository.replace("gauss(100, 1)", "gauss(100, 0.1)"))
    (tmp_path / "trainer/nightly.yaml").write_text(blocks(GUIDE, "yaml")[0])

    def in_repository(script):
        return shell(f"cd trainer\n{script}")

    assert in_repository(history.replace("\ndone", " &\ndone; wait")).count("train: passed") == 5
    night = in_repository(f"{commits}! {tonight}")
    assert "Confirmed in" in night
    assert "Subject: Change 5" in night
    assert "Subject: Change 5" in in_repository(status)

    culprit = in_repository("git log --format=%H --grep 'Change 5'")[:10]
    assert f"Comparing {culprit} with" in in_repository(f"{compare.strip()} --dry-run")
    assert "Searching the 8 builds" in in_repository(f"{bisect.strip()} --dry-run")
    assert "No open problems." in in_repository(accept + status)
