"""Each check passes when all is well, and otherwise names its cause and its cure."""

import asyncio
import json
import subprocess
import sys

import pytest
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.exceptions import RefreshError

from tests.support.discovery import described_api
from tests.support.leases import ZONE, until
from tpuflow.core.errors import BadInput
from tpuflow.core.names import Owner
from tpuflow.demo.airflow import outside_environment
from tpuflow.tools.doctor.checks import CHECKS, Examination
from tpuflow.tools.doctor.project import FOR_IAP, WANTED
from tpuflow.tools.doctor.scope import Scope

OWNER = Owner(deployment="tests", dag="doctor", run="run", test="doctor")
GET_POLICY = "cloudresourcemanager.projects.getIamPolicy"
CLOSED_PORT = "http://127.0.0.1:9/"


async def check(bench, scope=None, credentials=AnonymousCredentials, **settings):
    settings = bench.settings.model_copy(update=settings)
    examination = Examination(settings, scope or Scope(), OWNER, bench.said.append)
    await examination.run(credentials)
    return {finding.check: finding for finding in examination.findings if finding.check in CHECKS}


def having(status, findings):
    return [name for name, finding in findings.items() if finding.status == status]


async def test_a_small_tpu_is_made_tried_and_released(bench):
    scope = Scope.of(ZONE, "v6e-256", new={})
    found = await check(bench, scope, internet_probe=bench.settings.compute_endpoint)
    assert having("ok", found) == [
        name for name in found if name not in ("permissions", "service-agent")
    ]
    assert found["ssh"].detail == "1 worker(s), route external, user tpuflow"
    assert (len(bench.control.history()), bench.left()) == (1, [])


async def test_a_worker_with_no_way_out_is_told_of_nat(bench):
    scope = Scope.of(ZONE, "v6e-1", new={"external_ips": False})
    found = await check(bench, scope, internet_probe=CLOSED_PORT)
    assert having("failed", found) == ["internet"]
    assert f"cannot reach {CLOSED_PORT}" in found["internet"].detail
    assert "Cloud NAT" in found["internet"].remedy


async def test_an_existing_tpu_is_left_as_it_was_and_by_default_a_local_one_probes_nothing(bench):
    place = await bench.existing_tpu()
    found = await check(bench, Scope.of(ZONE, existing="theirs"))
    assert (found["ssh"].status, found["internet"].status) == ("ok", "skipped")
    assert not any("probe" in text for text in bench.said)
    assert (await bench.cloud.observe(place, "theirs")).metadata == {}

    bench.control.ssh("theirs", "refuse")
    found = await check(bench, Scope.of(ZONE, existing="theirs", wait="2s"))
    assert having("failed", found) == ["ssh"]
    assert "firewall" in found["ssh"].detail


async def test_an_interrupted_check_gives_its_tpu_back(bench):
    bench.control.late(sshd=600)
    checking = asyncio.create_task(check(bench, Scope.of(ZONE, "v6e-1", new={})))
    await until(lambda: any("READY" in text for text in bench.said))
    checking.cancel()
    await asyncio.wait([checking])
    assert checking.cancelled()
    assert bench.left() == []


async def test_a_runtime_that_is_not_offered_fails_before_any_tpu_is_made(bench):
    found = await check(bench, Scope.of(ZONE, "v6e-1", "v2-alpha-tpuv6", new={}))
    assert having("failed", found) == ["runtime"]
    assert "Did you mean 'v2-alpha-tpuv6e'?" in found["runtime"].remedy
    assert bench.control.calls("Create*") == []


@pytest.mark.parametrize(
    ("method", "status", "failed", "remedy"),
    [
        ("ListNodes", 403, "api", "gcloud services enable tpu.googleapis.com"),
        ("ListNodes", 503, "api", "this machine reaches"),
        ("ListAcceleratorTypes", 403, "zone", "Choose a zone"),
    ],
)
async def test_a_refused_call_fails_its_own_check_alone(bench, method, status, failed, remedy):
    bench.control.fail(method, status)
    found = await check(bench, Scope.of(ZONE, "v6e-1"))
    assert having("failed", found) == [failed]
    assert remedy in found[failed].remedy
    assert found["type"].status == "skipped"


async def test_credentials_that_give_no_token_stop_the_rest(bench):
    class Revoked(Credentials):
        def refresh(self, request):
            raise RefreshError("invalid_grant")

    found = await check(bench, credentials=Revoked)
    assert "invalid_grant" in found["credentials"].detail
    assert (having("failed", found), having("ok", found)) == (["credentials"], [])


@pytest.mark.parametrize(
    ("missing", "status", "remedy"),
    [
        (None, "ok", ""),
        ("tpu.runtimeversions.list", "warning", "Grant roles/tpu.viewer, to check a zone."),
        ("tpu.nodes.delete", "failed", "Grant roles/tpu.admin."),
        ("iap.tunnelInstances.accessViaIAP", "warning", "Grant roles/iap.tunnelResourceAccessor."),
    ],
)
async def test_a_missing_permission_is_named_with_its_role(bench, missing, status, remedy):
    needs = bench.cloud.backends["tpu_api"].requirements
    asked = [*needs.needed, *needs.wanted, *WANTED, *FOR_IAP]
    granted = {"permissions": [name for name in asked if name != missing]}
    replies = {"cloudresourcemanager.projects.testIamPermissions": granted, GET_POLICY: {}}
    async with described_api("cloudresourcemanager", replies) as (url, calls):
        found = (await check(bench, resource_manager_endpoint=url, ssh_route="iap"))["permissions"]
    assert (found.status, found.remedy) == (status, remedy)
    assert not missing or found.detail == f"missing: {missing}"
    path = f"/v1/projects/{bench.project}:testIamPermissions"
    assert calls[0] == (path, {}, {"permissions": asked})


@pytest.mark.parametrize(
    ("role", "status"), [("roles/cloudtpu.serviceAgent", "ok"), ("roles/viewer", "warning")]
)
async def test_the_tpu_service_agent_needs_its_role(bench, role, status):
    agent = "service-1@cloud-tpu.iam.gserviceaccount.com"
    policy = {"bindings": [{"role": role, "members": [f"serviceAccount:{agent}"]}]}
    replies = {"cloudresourcemanager.projects.testIamPermissions": {}, GET_POLICY: policy}
    async with described_api("cloudresourcemanager", replies) as (url, _):
        found = (await check(bench, resource_manager_endpoint=url))["service-agent"]
    assert found.status == status
    assert agent == found.detail or "services identity create" in found.remedy


async def test_artifacts_need_a_place_that_can_be_written(bench, tmp_path):
    assert (await check(bench, artifacts=str(tmp_path / "share")))["artifacts"].status == "ok"
    assert list((tmp_path / "share").iterdir()) == []
    (tmp_path / "file").touch()
    assert having("failed", await check(bench, artifacts=str(tmp_path / "file"))) == ["artifacts"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"existing": "a"}, "needs a zone"),
        ({"zone": ZONE, "new": {}}, "needs an accelerator"),
        ({"zone": ZONE, "existing": "a", "new": {}}, "not both"),
        ({"zone": ZONE, "accelerator": "v6e-1", "new": {"tier": "spott"}}, "Did you mean 'spot'"),
    ],
)
def test_a_scope_that_makes_no_sense_is_refused(given, message):
    with pytest.raises(BadInput, match=message):
        Scope.of(**given)


def test_the_command_prints_json_and_exits_1_on_a_failure(emulator, tmp_path, monkeypatch):
    monkeypatch.setenv("TPUFLOW_HOME", str(tmp_path))
    command = ["-m", "tpuflow", "doctor", "-z", ZONE, "--accelerator", "v6e-3", "--json"]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    failed = [each for each in json.loads(done.stdout) if each["status"] == "failed"]
    assert (done.returncode, done.stderr) == (1, "")
    assert [(each["check"], each["detail"]) for each in failed] == [
        ("type", f"{ZONE} has no v6e-3")
    ]


TASK = """
from types import SimpleNamespace
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException
from tpuflow import TpuDoctorOperator

with DAG("checks"):
    good = TpuDoctorOperator(task_id="good", zone="us-east5-b", accelerator="v6e-4", create=True)
    bad = TpuDoctorOperator(task_id="bad", gcp_conn_id="absent")
    other = TpuDoctorOperator(task_id="other", compute=True)
    killed = TpuDoctorOperator(task_id="killed", zone="usc1a", accelerator="v6e-1", create=True)
killed.say = lambda text: "is READY" in text and killed.on_kill()
context = {"run_id": "run", "ti": SimpleNamespace(map_index=-1)}
print("passed:", *(each["check"] for each in good.execute(context) if each["status"] == "ok"))
print("asked:", other.execute(context)[1]["detail"])
for task in (bad, killed):
    try:
        task.execute(context)
    except AirflowFailException as error:
        print("raised:", *str(error).split())
"""


def test_the_task_returns_its_findings_or_fails_with_them(emulator, tmp_path):
    env = {
        **outside_environment(),
        **emulator.env,
        "AIRFLOW_HOME": str(tmp_path),
        "TPUFLOW_HOME": str(tmp_path),
        "TPUFLOW_DEPLOYMENT": "tests",
        "TPUFLOW_SECRET": "only-for-these-tests",
        "TPUFLOW_POLL_INTERVAL": "0.2",
    }
    done = subprocess.run([sys.executable, "-c", TASK], env=env, capture_output=True, text=True)
    assert "passed: credentials api artifacts zone type runtime ssh states " in done.stdout, (
        done.stderr
    )
    assert "# Report of tpuflow doctor" in done.stdout + done.stderr
    assert "asked: compute.googleapis.com answers" in done.stdout
    assert "raised: failed credentials There is no Airflow connection 'absent'" in done.stdout
    assert "raised: The doctor was stopped" in done.stdout
    assert emulator.control.state()["nodes"] == []
