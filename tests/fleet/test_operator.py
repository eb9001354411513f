"""The operator on its own, in a process that has Airflow. tests/airflow runs its DAG."""

import json
import os
import subprocess
import sys

import pytest

from tests.fleet.helpers import home, tpus

EXECUTE = """
import json, sys
from airflow.sdk import DAG
from tpuflow import TpuFleetOperator, fleet_form

with DAG("d", params=fleet_form(["fleet.yaml"])) as dag:
    task = TpuFleetOperator(task_id="t", fleet=sys.argv[1])
fields = [dag.params.get_param(name) for name in dag.params]
assert all(field.schema["title"] and field.description for field in fields)
ends = []
for form in json.loads(sys.argv[2]):
    try:
        ends.append(task.execute({"params": {**dag.params.dump(), **form}})[0]["status"])
    except Exception as error:
        ends.append(f"{type(error).__name__}: {error}")
print(json.dumps(ends))
"""


@pytest.mark.airflow
def test_the_form_drives_each_action_and_refuses_what_does_not_fit(control, fleet_file, tmp_path):
    fleet_file(tpus("0-2"))
    (tmp_path / "job.sh").write_text('echo "$1 $A" > done')
    refused = "AirflowFailException: "
    cases = [
        ({"action": "up", "offset": 0, "count": 1}, "created"),
        ({"action": "copy", "only": "0", "path": "job.sh", "target": "."}, "copied"),
        (
            {"action": "script", "only": "0", "path": "job.sh", "detach": True}
            | {"arguments": ["{index}"], "env": {"A": "{{ b }}"}},
            "started",
        ),
        ({"action": "follow", "only": "0"}, "exit 0"),
        (
            {"action": "run", "command": "true"},
            "AirflowException: 1 of 3 ok. Failed: t-001, t-002.",
        ),
        ({"action": "down", "dry_run": True}, "would delete"),
        ({"action": "down", "command": "true"}, f"{refused}The action down takes no `command`."),
        ({"action": "run"}, f"{refused}The action run needs `command`."),
        (
            {"action": "copy", "path": "../x", "target": "."},
            f"{refused}'../x' is not a path within",
        ),
    ]
    cases = [({"fleet": "fleet.yaml", **form}, end) for form, end in cases]
    cases.insert(0, ({"action": "up"}, f"{refused}No fleet was chosen, so nothing was done."))
    command = [sys.executable, "-c", EXECUTE, tmp_path, json.dumps([form for form, _ in cases])]
    env = {**os.environ, "AIRFLOW_HOME": str(tmp_path / "airflow")}
    env |= {"TPUFLOW_DEPLOYMENT": "tests", "TPUFLOW_SECRET": "only-for-these-tests"}
    ends = json.loads(subprocess.check_output(command, env=env, text=True).splitlines()[-1])
    expected = [start for _, start in cases]
    assert [end[: len(start)] for end, start in zip(ends, expected, strict=True)] == expected, ends
    assert (home(control, "t-000") / "done").read_text() == "0 {{ b }}\n"
