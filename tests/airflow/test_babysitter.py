"""The shipped `tpu_babysitter` DAG, under a real scheduler."""

import pytest

from tests.support.airflow import PATIENCE, in_airflow, wait_for_state
from tpuflow.demo.client import wait_until

pytestmark = [in_airflow, pytest.mark.timeout(900)]
SCRIPT = """#!/bin/bash
echo "$TPUFLOW_RUN_ID $TPUFLOW_ATTEMPT" >> "$SHARED/babysat"
until [ -e "$SHARED/babysat-done" ]; do sleep 0.2; done
"""


def test_a_watchdog_file_s_job_outlives_its_deleted_tpu(deployment, tmp_path):
    file, attempts = tmp_path / "run.env", deployment.shared / "babysat"
    file.write_text("QR_NAME=babysat\nZONE=us-west4-c\nACCEL_TYPE=v6e-1\nHF_TOKEN=hf_marker_9\n")
    (tmp_path / "tpu_startup.sh").write_text(SCRIPT)
    form = {"watchdog": str(file), "secrets_in_metadata": True, "release": True}
    run = deployment.client.trigger("tpu_babysitter", form)

    def has_started(attempt):
        assert not run.is_over(), deployment.log(run)
        return attempts.exists() and f"babysat {attempt}" in attempts.read_text()

    wait_until(lambda: has_started(1), "the first attempt", PATIENCE)
    wait_for_state(run, "watch", "deferred")
    deployment.control.preempt("babysat", "vanish")
    wait_until(lambda: has_started(2), "the second attempt", PATIENCE)
    (deployment.shared / "babysat-done").touch()

    assert run.wait(PATIENCE) == "success"
    assert attempts.read_text() == "babysat 1\nbabysat 2\n"
    assert "babysat is deleted" in run.xcom("watch")
    assert "hf_marker_9" not in deployment.log(run) + str(run.xcom("adopt"))
    held = [each["name"] for kind in deployment.control.state().values() for each in kind]
    assert not [name for name in held if name.endswith("babysat")]
