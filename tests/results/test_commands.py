import csv
import io
import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from tests.results.findings import bisection, build, confirmation, regressed, save, slow
from tests.results.making import STEADY, night, run_night, run_nights
from tpuflow.cli.results import app
from tpuflow.core.errors import BadInput
from tpuflow.core.metrics import Measurement
from tpuflow.settings import Settings
from tpuflow.store.database import Store

NAMES = ("--dag", "suite", "--test", "bench", "--metric", "speed", "--accelerator", "V6E-4")


@pytest.fixture
def results(settings, monkeypatch):
    monkeypatch.setenv("TPUFLOW_HOME", str(settings.home))

    def run(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return run


@pytest.fixture
def history(tmp_path):
    rows = [f"{night(number)},{value}" for number, value in enumerate(STEADY)]
    (tmp_path / "history.csv").write_text("\n".join(["date,value", *rows]))
    return tmp_path / "history.csv"


def test_replay_judges_each_row(results, history):
    history.write_text(history.read_text() + "\nx,80\nx,100\nx,120")
    rows = results("replay", history, "--better", "higher", "--json")
    expected = ["no_baseline"] * 5 + ["ok"] * 3 + ["regressed", "ok", "improved"]
    assert [(row["index"], row["verdict"]) for row in rows] == list(enumerate(expected))
    assert "improved" in results("replay", history, "--better", "lower").splitlines()[9]


def test_list_show_compare_and_accept(results, settings):
    run_nights(settings, STEADY, versions={"image": "a"})
    bad = run_night(settings, 8, 80, versions={"image": "b"})
    run_night(settings, 9, 1, journal={"outcome": "no_capacity"})
    assert [r["id"] for r in results("list", "--until", night(8), "--limit", 1, "--json")] == [
        bad.id
    ]
    assert bad.id in results("list")
    assert "image a -> b" in results("show", bad.id)
    assert results("show", "bench", "--json")["outcome"] == "no_capacity"
    assert "-20.0%" in results("compare", f"bench@{night(0)}", bad.id)
    assert results("compare", f"bench@{night(0)}", bad.id, "--json") == {
        "metrics": {"speed": {"before": 100, "after": 80, "change": -0.2}},
        "versions": {"image": ["a", "b"], "outcome": ["passed", "regressed"]},
    }
    assert "speed is now 80" in results("accept", "bench", "--note", "Fine.", "--author", "ops")
    assert run_night(settings, 10, 80).ok


def test_an_unknown_or_ambiguous_test_is_explained(results, settings):
    for dag in "ab":
        run_night(settings, 0, 1, dag=dag)
    with pytest.raises(BadInput, match="Did you mean 'bench'"):
        results("show", "bnch")
    with pytest.raises(BadInput, match="a and b"):
        results("show", "bench")


def test_imported_history_is_a_baseline_and_is_imported_once(results, settings, history):
    for _ in range(2):
        results("import", history, *NAMES)
    assert len(results("list", "--json")) == len(STEADY)
    assert run_night(settings, 8, 80).outcome == "regressed"


def test_a_file_with_a_bad_row_imports_nothing(results, history):
    with pytest.raises(BadInput, match="pass --dag"):
        results("import", history)
    history.write_text(history.read_text() + "\n2026-02-30,1")
    with pytest.raises(BadInput, match="line 10"):
        results("import", history, *NAMES)
    assert results("list", "--json") == []


@pytest.mark.parametrize("name", ["all.csv", "all.jsonl"])
def test_an_export_can_be_imported_elsewhere_but_not_twice_or_across_realms(
    results, settings, tmp_path, monkeypatch, name
):
    values = [Measurement(name="speed", value=-n, dimensions={"rate": f"{n},é"}) for n in (1, 2.5)]
    original = run_night(settings, 0, values, test="a.b", versions={"jax": "1"})
    results("export", "-o", tmp_path / name)
    assert "0 runs. 1 were already here" in results("import", tmp_path / name)
    monkeypatch.setenv("TPUFLOW_HOME", str(tmp_path / "other"))
    results("import", tmp_path / name)
    [copy] = results("list", "--json")
    for key in ("test", "night", "metrics", "versions", "accelerator"):
        assert copy[key] == original.to_json()[key]
    monkeypatch.setenv("TPUFLOW_REALM", "emulator")
    with pytest.raises(BadInput, match="one of the 'cloud' results"):
        results("import", tmp_path / name)


def test_text_stays_text_in_csv_and_junit(results, settings):
    failed = {"outcome": "failed", "message": "=A1 <b> \x1b"}
    run_night(settings, 0, 1, test="@a", journal=failed)
    run_night(settings, 0, 1, test="b", journal={"outcome": "no_quota"})
    run_night(settings, 0, 1, test="c", journal=failed, quarantined=True)
    run_night(settings, 0, 1, test="d")
    [row] = csv.DictReader(io.StringIO(results("export", "--test", "@a")))
    assert (row["test"], row["reason"][:4]) == ("'@a", "'=A1")
    [suite] = ElementTree.fromstring(results("export", "--format", "junit"))
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == list(
        "4111"
    )
    assert suite.find("testcase/failure").text == "=A1 <b> \ufffd"


@pytest.fixture
def bisected(settings):
    """Two nights of one regression, of which the second also has an older one."""
    store = Store.open(settings)
    save(store, regressed(8, confirmation=confirmation()))
    save(store, regressed(9, metrics=[slow("older", since=6), slow()]))
    store.bisections.save("suite", "bench", night(8), bisection())


def test_commands_show_the_build_the_confirmation_and_the_culprit(results, bisected):
    culprit = build(5).commit.hash
    shown = results("show", f"bench@{night(8)}")
    assert f"commit    {build(8).label} Change number 8 (Ada)" in shown
    assert "speed: build, 100 -> 90 tok/s, -10.0% (99% interval" in shown
    assert f"Culprit: {culprit}" in shown
    assert [r["bisection"]["culprit"] for r in results("list", "--json")] == [culprit] * 2
    assert results("export", "--format", "junit").count(f"Culprit: {culprit}") == 2


def test_an_import_keeps_build_confirmation_and_bisection(results, bisected, tmp_path, monkeypatch):
    def findings():
        return [(r["build"], r["confirmation"], r["bisection"]) for r in results("list", "--json")]

    original = findings()
    results("export", "-o", tmp_path / "all.jsonl")
    results("export", "--since", night(9), "-o", tmp_path / "last.jsonl")
    monkeypatch.setenv("TPUFLOW_HOME", str(tmp_path / "other"))
    results("import", tmp_path / "last.jsonl")
    assert findings() == original[:1]
    assert Store.open(Settings.load()).bisections.of(regressed(8)) == bisection()
    assert "1 runs. 1 were already here" in results("import", tmp_path / "all.jsonl")
    assert findings() == original
