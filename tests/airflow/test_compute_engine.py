"""Under a real scheduler: a nightly moves to Compute Engine by naming a TPU7x type."""

import pytest

from tests.support.airflow import PATIENCE, in_airflow
from tpuflow.testing import EmulatedRun

pytestmark = [in_airflow, pytest.mark.timeout(900)]


def test_the_jax_nightly_on_a_tpu7x_slice_survives_a_preemption_and_leaves_nothing(deployment):
    started, control = deployment.client.trigger("jax_on_tpu7x"), deployment.control
    run = EmulatedRun(started.client, started.dag_id, started.run_id, control)
    run.preempt(during="jax_bench.py", timeout=PATIENCE)
    assert run.wait(PATIENCE) == "success"
    result = run.result("allreduce")
    assert (result["accelerator"], result["attempts"], result["preemptions"]) == ("tpu7x-16", 2, 1)
    assert (result["metrics"]["max_error"], result["metrics"]["steps"]) == (0, 40)
    assert result["versions"]["devices"] == "16 x cpu"
    # A policy has no labels, so what is left is told by its name.
    (name,) = {each["body"]["name"] for each in control.requests("InsertInstanceGroupManager")}
    assert not [each for kind in control.state().values() for each in kind if name in each["name"]]
