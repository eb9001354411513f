"""A folder of suites as DAGs: copies, names and what Airflow refuses. No scheduler is needed."""

import os

import pytest

from tests.support.programs import ROOT
from tpuflow.core.errors import BadInput

TPU = {"accelerator": "v6e-1", "zones": "us-east5-b"}
SUITE = f"name: nightly\ndefaults: {{run: 'true', tpu: {TPU}}}\ntests: [{{name: t}}]\n"


@pytest.fixture
def dags_of(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    from tpuflow import suite_dags

    def load(files, **options):
        """The files are the older, the earlier they are given."""
        for age, (name, text) in enumerate(files.items()):
            (tmp_path / name).write_text(text)
            os.utime(tmp_path / name, (age, age))
        return {dag.dag_id: dag for dag in suite_dags(tmp_path, **options)}

    return load


@pytest.mark.parametrize("copy", [SUITE, SUITE + "tgas: x\n"], ids=["sound", "broken"])
@pytest.mark.parametrize(
    "names",
    [
        ("mine-v2.yaml", "mine.yaml"),
        ("copy of mine.yaml", "mine.yaml"),
        ("mine2.yaml", "mine.yaml"),
        ("mine.yaml", "a-v2.yaml"),
    ],
)
def test_a_copy_with_the_same_name_is_reported_and_the_original_goes_on(dags_of, names, copy):
    dags = dags_of({name: SUITE if name == "mine.yaml" else copy for name in names})
    assert dags["nightly"].get_task("t.plan").suite_file.path.name == "mine.yaml"
    assert dags["nightly-broken"].task_ids == ["suite_is_broken"]
    assert "/mine.yaml has this name too" in dags["nightly-broken"].description


def test_a_sound_copy_does_not_take_the_place_of_a_broken_original(dags_of):
    dags = dags_of({"mine.yaml": SUITE + "tgas: x\n", "mine-v2.yaml": SUITE})
    assert "mine.yaml:4: tgas" in dags["nightly"].description
    assert "mine-v2.yaml: name" in dags["nightly-broken"].description


def test_the_file_that_ran_last_is_the_original_whatever_the_names(dags_of, tmp_path):
    from tpuflow.provider.last_good import LastGood
    from tpuflow.provider.suite_files import assign_dag_ids, read_folders

    dags_of({"nightly.yaml": SUITE, "nightly-tests.yaml": SUITE})
    sources = read_folders([tmp_path])
    last = LastGood(file=tmp_path / "nightly-tests.yaml", suite=sources[0].suite)
    ids = {each.path.name: each.dag_id for each in assign_dag_ids(sources, {"nightly": last})}
    assert ids == {"nightly-tests.yaml": "nightly", "nightly.yaml": "nightly-broken"}


def test_the_last_good_version_of_a_suite_reads_back_as_it_was(dags_of, tmp_path):
    from tpuflow.provider.last_good import LastGood
    from tpuflow.suites import load_suite

    rich = """\
start_date: 2026-01-01
tests:
  - {name: a, run: x, timeout: 90s, secrets: {T: 'env:T'}, image: 'python:3', stall: {timeout: 5m},
     metrics: {loss: {max: 3}}, files: [rich.yaml], tpu: {existing: mine, zones: us-east5-b}}
  - {name: b, vllm: {model: m}, tpu: {accelerator: v6e-1, zones: us-east5-b, tier: spot}}
"""
    (tmp_path / "rich.yaml").write_text(f"name: rich\n{rich}")
    for path in (tmp_path / "rich.yaml", ROOT / "include/suites/smoke.yaml"):
        last = LastGood(file=path, suite=load_suite(path))
        assert LastGood.model_validate_json(last.model_dump_json(exclude_unset=True)) == last


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SUITE + f"tags: {'x' * 101}\n", "100"),
        (SUITE + 'description: "a\\0b"\n', "NUL"),
        (SUITE.replace("{name: t}", "{name: a.b}, {name: a_b}"), "'a.b' and 'a_b' would both be"),
    ],
)
def test_what_airflow_refuses_breaks_only_its_own_suite(dags_of, text, cause):
    dags = dags_of({"bad.yaml": text, "good.yaml": SUITE.replace("nightly", "good")})
    assert "t.plan" in dags["good"].task_ids
    assert dags["nightly"].task_ids == ["suite_is_broken"]
    assert "bad.yaml" in dags["nightly"].description
    assert cause in dags["nightly"].description


def unregistered_timetable():
    """A DAG accepts it, and cannot be serialized then."""
    from airflow.timetables.simple import NullTimetable

    return type("Unregistered", (NullTimetable,), {})()


def test_a_dag_that_cannot_be_serialized_is_reported_on_its_page(dags_of):
    dags = dags_of({"a.yaml": SUITE}, schedule=unregistered_timetable())
    assert dags["nightly"].description.startswith("BROKEN")


def test_a_task_checks_only_its_own_suite_for_what_airflow_refuses(dags_of, monkeypatch):
    monkeypatch.setenv("_AIRFLOW_PARSING_CONTEXT_DAG_ID", "nightly")
    files = {"a.yaml": SUITE, "b.yaml": SUITE.replace("nightly", "other")}
    dags = dags_of(files, schedule=unregistered_timetable())
    assert [name for name, dag in dags.items() if "broken" in dag.tags] == ["nightly"]


@pytest.mark.usefixtures("dags_of")
def test_only_the_ids_of_a_test_with_dots_are_spelt_otherwise():
    from airflow.sdk import DAG, TaskGroup

    from tpuflow import TpuTest

    with DAG("dots"):
        plain = TpuTest("llama_3", tpu=TPU, run="true")
        with TaskGroup("outer"):
            dotted = TpuTest("llama-3.1-8b", tpu=TPU, run="true")
            with pytest.raises(BadInput, match="Rename one"):
                TpuTest("llama-3_1-8b", tpu=TPU, run="true")
    assert (plain.plan.task_id, plain.plan.test_name) == ("llama_3.plan", "llama_3")
    assert (dotted.plan.task_id, dotted.label) == ("outer.llama-3_1-8b.plan", "llama-3.1-8b")
    assert dotted.plan.test_name == "outer.llama-3.1-8b"


@pytest.mark.usefixtures("dags_of")
def test_a_chain_of_tests_may_follow_a_setup_task():
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    from tpuflow import TpuTest

    with DAG("with_setup") as dag:
        first, second = (TpuTest(name, tpu=TPU, run="true") for name in "ab")
        EmptyOperator(task_id="prepare").as_setup() >> [first.plan, second.plan]
        first >> second
    dag.validate()
    assert second.plan.trigger_rule == "all_success"
