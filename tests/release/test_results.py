"""Today's code on a pinned release's results: eight nights near 100, then 80, accepted."""

from contextlib import closing

import psycopg2
import pytest

from tests.results.making import night, run_night
from tpuflow.settings import Settings


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.real_clock)])
def settings(request, release, monkeypatch):
    release.restore_home("results")
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
        with closing(psycopg2.connect(url)) as database, database:
            database.cursor().execute(release.text("results/postgresql.sql"))
        monkeypatch.setenv("TPUFLOW_DATABASE_URL", url)
    return Settings.load()


def test_every_result_reads_as_it_did(release, settings, tpuflow):
    then = release.json("results/list.json")
    now = tpuflow("results", "list", "--until", str(night(9)), "--json")
    assert [{key: new[key] for key in old} for old, new in zip(then, now, strict=True)] == then


def test_the_spooled_result_is_judged_and_stored(settings, tpuflow):
    assert list(settings.home.glob("spool/*/*"))
    result = tpuflow("results", "show", f"bench@{night(10)}", "--json")
    assert (result["metrics"], result["verdicts"]) == ({"speed": 80.5}, {"speed": "ok"})
    assert not list(settings.home.glob("spool/*/*"))


@pytest.mark.parametrize(("speed", "outcome"), [(80, "passed"), (60, "regressed")])
def test_a_new_night_is_judged_against_the_accepted_level(settings, speed, outcome):
    result = run_night(settings, 11, speed, versions={"jax": "2"})
    assert (result.outcome, result.metrics[0].baseline) == (outcome, pytest.approx(80, abs=1))


def test_the_report_shows_the_acceptance(settings, tpuflow, tmp_path):
    tpuflow("results", "report", "--output", str(tmp_path / "report.html"))
    assert "A safer kernel." in (tmp_path / "report.html").read_text()
