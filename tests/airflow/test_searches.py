"""Under a real scheduler: `tpu_compare` and `tpu_bisect`, from their forms."""

import pytest

from tests.support.airflow import PATIENCE, in_airflow
from tests.support.git import Repo
from tpuflow.demo.client import wait_until

pytestmark = [in_airflow, pytest.mark.timeout(900)]
SUITE = """\
name: searched
max_tpus: 1
tests:
  - name: bench
    tpu: {accelerator: v6e-1, zones: us-east1-d}
    source: searched-repo
    run: |
      echo "speed=$(cat src/speed)"
    metrics: {speed: {better: higher, regex: 'speed=(\\S+)'}}
"""


@pytest.fixture(scope="module")
def searches(deployment):
    folder = deployment.shared.parent / "include" / "suites"
    repo = Repo(folder / "searched-repo")
    commits = [repo.commit(f"{{{{ {speed} }}}}", {"speed": str(speed)}) for speed in (9, 9, 7, 7)]
    (folder / "searched.yaml").write_text(SUITE)

    def trigger(dag_id, **conf):
        return deployment.client.trigger(dag_id, {"suite": "searched", "test": "bench", **conf})

    return commits, {
        "compare": trigger("tpu_compare", base="main~3", head="main~2", base_set=["env.A={{ x }}"]),
        "bisect": trigger("tpu_bisect", good=commits[0], bad=" main "),
        "unknown ref": trigger("tpu_compare", base="mian"),
        "unknown test": trigger("tpu_bisect", test="bnech"),
    }


def test_two_builds_that_do_not_differ_are_a_green_run(searches):
    run = searches[1]["compare"]
    assert run.wait(PATIENCE) == "success"
    assert run.xcom("report", "result")["verdict"] == "same"
    assert "env.A={{ x }}" in run.xcom("report", "markdown")


def test_the_culprit_is_named_within_the_suites_limit_on_tpus(searches, deployment):
    commits, runs = searches
    assert runs["bisect"].wait(PATIENCE) == "success"
    found = runs["bisect"].xcom("report", "result")
    assert (found["culprit"], found["build"]["commit"]["subject"]) == (commits[2], "{{ 7 }}")
    wait_until(runs["compare"].is_over, "the comparison", PATIENCE)
    lives = [life for life in deployment.control.history() if "tpuflow-tpu-" in life["name"]]
    first, second = sorted(lives, key=lambda life: life["created"])
    assert first["deleted"] <= second["created"] < second["deleted"]


@pytest.mark.parametrize(("case", "hint"), [("unknown ref", "'main'"), ("unknown test", "'bench'")])
def test_a_form_that_is_refused_fails_the_run_and_says_why(searches, deployment, case, hint):
    run = searches[1][case]
    assert run.wait(PATIENCE) == "failed"
    assert f"Did you mean {hint}" in deployment.log(run, "plan")
    assert run.states()["run"] == "upstream_failed"
