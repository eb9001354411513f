"""The shipped DAG's task, rendered and executed without a scheduler."""

import asyncio
import json
import os
import subprocess
import sys

from tests.support.leases import ONE_WORKER
from tests.support.programs import ROOT
from tpuflow.core.names import Owner
from tpuflow.core.tpu import Tpu

RUN_THE_TASK = """
import copy, json, runpy, sys
from airflow.sdk.definitions._internal.contextmanager import DagContext

DagContext.current_autoregister_module_name = "__main__"
runpy.run_path(sys.argv[1])
((dag, _),) = DagContext.autoregistered_dags
found = []
for params in json.loads(sys.argv[2]):
    task = copy.copy(dag.get_task("sweep"))
    task.render_template_fields({"params": {**dag.params.dump(), **params}})
    found.append({row["name"]: row["status"] for row in task.execute({})})
print(json.dumps(found))
"""


async def test_the_dags_params_choose_a_dry_run_and_the_projects(bench, tmp_path):
    expired = Owner(deployment="tests", dag="d", run="r", test="t").labels(1, 1, expires_at=1)
    for name, project in (("here", bench.project), ("there", "second-project")):
        await bench.request(Tpu(**ONE_WORKER).places(project)[0], name, expired, {}, None)
    runs = [{"dry_run": True}, {"projects": [bench.project, "second-project"]}]
    env = {
        **os.environ,
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "TPUFLOW_HOME": str(tmp_path / "home"),
        "TPUFLOW_DEPLOYMENT": "tests",
        "TPUFLOW_SECRET": "only-for-these-tests",
        "TPUFLOW_POLL_INTERVAL": "0.1",
    }
    command = [sys.executable, "-c", RUN_THE_TASK, ROOT / "dags/tpu_sweeper.py", json.dumps(runs)]
    ran = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    found = json.loads(ran.stdout.splitlines()[-1])
    assert found == [{"here": "to_delete"}, {"here": "deleted", "there": "deleted"}]
    assert bench.left() == []
