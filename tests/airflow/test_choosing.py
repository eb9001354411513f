"""Under a real scheduler: a manual run that chooses tests, or fills in its form wrongly."""

import json

import pytest

from tests.support.airflow import PATIENCE, in_airflow

pytestmark = [in_airflow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def runs(deployment):
    trigger = deployment.client.trigger
    return {
        "last": trigger("chain", {"tests": ["last"]}),
        "both ends": trigger("chain", {"tests": ["first", "last"]}),
        "branched around": trigger("branching", {"tests": ["b"]}),
        "mapped": trigger("mapped", {"tests": ["b"]}),
        "accelerator": trigger("steered", {"accelerator": "v6e8"}),
        "tests": trigger("steered", {"tests": ["typo"]}),
    }


def test_the_last_test_of_a_chain_runs_when_it_alone_is_chosen(runs):
    assert runs["last"].wait(PATIENCE) == "success"
    assert runs["last"].xcom("last.report", "result")["outcome"] == "passed"


def test_a_chosen_test_runs_behind_a_mapped_one_that_was_not(runs):
    assert runs["mapped"].wait(PATIENCE) == "success"
    states = runs["mapped"].states()
    assert (states["each.a.report"], states["b.report"]) == ("skipped", "success")


def test_the_grid_shows_the_tests_that_were_not_chosen_as_skipped(runs, deployment):
    run = runs["last"]
    run.wait(PATIENCE)
    query = {"run_ids": run.run_id}
    reply = deployment.client._http.get("/ui/grid/ti_summaries/chain", params=query)
    shown = {row["task_id"]: row["state"] for row in json.loads(reply.text)["task_instances"]}
    states = [shown[name] for name in ("first", "between", "by_hand", "last")]
    assert states == ["skipped", "skipped", "skipped", "success"]


def test_a_chosen_test_that_fails_stops_its_followers_past_one_that_was_not_chosen(runs):
    run = runs["both ends"]
    assert run.wait(PATIENCE) == "failed"
    assert run.states()["last.plan"] == "upstream_failed"


def test_a_run_whose_only_chosen_test_is_branched_around_fails(runs, deployment):
    run = runs["branched around"]
    assert run.wait(PATIENCE) == "failed"
    assert run.states()["b.create"] == "skipped"
    assert "None of the tests chosen for this run has run" in deployment.log(run, "b.report")


@pytest.mark.parametrize(("field", "typed"), [("accelerator", "v6e8"), ("tests", "typo")])
def test_a_form_that_is_refused_is_filed_as_an_override_run(runs, field, typed):
    assert runs[field].wait(PATIENCE) == "failed"
    result = runs[field].xcom("t.report", "result")
    assert (result["outcome"], result["overrides"]) == ("error", {field: typed})
    assert typed in result["reason"]
