"""The doctor checks a cluster without making anything, and says how to mend what it finds."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest

from tests.gke.commands import cli, name_clusters  # noqa: F401
from tests.support.gke import kubectl
from tpuflow.backends.gke import endpoints, library
from tpuflow.backends.gke.requirements import RIGHTS
from tpuflow.tools.doctor.checks import CHECKS
from tpuflow.tools.doctor.cluster import CLUSTER_CHECKS

# ruff: noqa: F811

USER = "system:anonymous"
RBAC = {"apiVersion": "rbac.authorization.k8s.io/v1"}


def binding(kind, role, **metadata):
    subjects = [{"kind": "User", "name": USER}]
    bound = {"roleRef": {"kind": kind, "name": role}, "subjects": subjects}
    return {**RBAC, "kind": f"{kind}Binding", "metadata": {"name": "doctor", **metadata}, **bound}


def namespace_without(name, lacking):
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": verbs}
        for (group, resource), verbs in RIGHTS.items()
        if resource not in lacking
    ]
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
        {**RBAC, "kind": "Role", "metadata": {"name": "less", "namespace": name}, "rules": rules},
        binding("Role", "less", namespace=name),
    ]


@pytest.fixture(scope="module", autouse=True)
def _accounts(session_gke):
    """Every account that is signed in may ask about itself. The emulator's is not signed in."""
    items = [
        binding("ClusterRole", "system:basic-user"),
        *namespace_without("no-kueue", ["workloads"]),
        *namespace_without("no-jobs", ["jobs", "pods/exec"]),
    ]
    everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    kubectl(session_gke, "apply", "--validate=false", "--filename", "-", stdin=everything)


@pytest.fixture
def doctor(cli):
    async def run(*words, code=0):
        return {
            row["check"]: row for row in (await cli("doctor", "--json", *words, code=code)).json
        }

    return run


def troubles(found):
    return {name: row["status"] for name, row in found.items() if row["status"] != "ok"}


async def test_the_shipped_role_passes_and_nothing_is_made(bench, doctor):
    asked = "--cluster", "emulated", "-z", "usc1c", "--accelerator", "tpu7x-16", "--queue", "tpu"
    found = await doctor(*asked)
    assert (list(found), troubles(found)) == (["credentials", "artifacts", *CLUSTER_CHECKS], {})
    assert "namespace default of cluster emulated in us-central1" in found["gke-api"]["detail"]
    assert found["rights"]["detail"].startswith(f"{USER} has all")
    assert found["dry-run"]["detail"] == "it would take a Job for tpu7x-16 in us-central1-c"
    assert (bench.left(), bench.control.history(), bench.control.calls("ListNodes")) == ([], [], [])


async def test_pods_are_taken_through_their_whole_life_with_the_shipped_role(
    bench, emulator, doctor, tmp_path
):
    image, report = emulator.env["TPUFLOW_EMULATOR_IMAGE"], tmp_path / "report.md"
    asked = "--cluster", "emulated", "-z", "usc1c", "--accelerator", "tpu7x-16", "--create"
    found = await doctor(*asked, "--exact", "--image", image, "--report", report)
    held = {name for name, row in found.items() if row.get("verdict") == "held"}
    assert held >= {"states", "listing", "worker-order", "delete", "delete-again"}
    assert found["pods"]["detail"].startswith("2 worker(s)")
    assert "cannot read the node" in found["node-names"]["detail"]
    assert ("host-keys" in found, bench.left()) == (False, [])
    assert not re.search(r"emulated|127\.\d", report.read_text())

    found = await doctor(*asked, "--image", image, "--namespace", "no-jobs", code=1)
    assert (found["pods"]["status"], len(bench.control.history())) == ("skipped", 2)


async def test_missing_rights_are_named_with_the_commands_that_grant_them(doctor):
    found = await doctor("--cluster", "emulated", "--namespace", "no-jobs", code=1)
    assert troubles(found) == {"rights": "failed", "dry-run": "failed", "clusters": "warning"}
    assert "create, get, list, delete jobs; get, create pods/exec" in found["rights"]["detail"]
    assert f"--namespace no-jobs --role tpuflow --user {USER}" in found["rights"]["remedy"]
    assert 'namespace = "no-jobs"' in found["clusters"]["remedy"]

    no_kueue = "--cluster", "emulated", "--namespace", "no-kueue"
    assert (await doctor(*no_kueue))["rights"]["status"] == "warning"
    assert (await doctor(*no_kueue, "--queue", "tpu", code=1))["rights"]["status"] == "failed"


async def test_each_obstacle_on_the_way_to_a_cluster_has_its_remedy(bench, doctor, monkeypatch):
    async def failure(check, *words):
        found = await doctor("--cluster", *words, code=1)
        assert [name for name, row in found.items() if row["status"] == "failed"] == [check]
        return f"{found[check]['detail']} {found[check]['remedy']}"

    assert "Did you mean 'emulated'?" in await failure("gke-api", "emulatd", "-z", "usc1a")
    assert "GKE has no v3-8" in await failure("dry-run", "emulated", "--accelerator", "v3-8")
    far = "--cluster-location", "us-central1", "-z", "us-east5-b"
    assert "no nodes in us-east5-b" in await failure("dry-run", "emulated", *far)
    with monkeypatch.context() as patch:
        patch.setenv("TPUFLOW_GKE_ROUTE", "dns")
        assert "gke_route" in await failure("gke-api", "emulated")
    with monkeypatch.context() as patch:
        patch.setattr(library, "NAME", "not_installed")
        assert "`gke` extra" in await failure("gke-extra", "emulated")
    with monkeypatch.context() as patch:
        closed = ("https://127.0.0.1:9", None)
        patch.setattr(endpoints, "choose_endpoint", lambda *_: endpoints.Endpoint(*closed))
        assert "authorized networks" in await failure("endpoint", "emulated")
    bench.control.disable_api("gke")
    assert "enable container.googleapis.com" in await failure("gke-api", "emulated")


async def test_the_settings_clusters_are_checked_too_and_need_no_api_for_vms(
    bench, cli, doctor, monkeypatch
):
    name_clusters(monkeypatch)
    assert list(await doctor()) == list(CHECKS)

    name_clusters(monkeypatch, {}, {"namespace": "no-kueue"})
    rows = (await cli("doctor", "--json", "-z", "us-east5-b", "--accelerator", "v6e-1")).json
    assert [row["check"] for row in rows] == [*CHECKS, *CLUSTER_CHECKS, *CLUSTER_CHECKS]
    assert [row["status"] for row in rows if row["check"] == "dry-run"] == ["skipped"] * 2

    name_clusters(monkeypatch, {})
    for api in ("tpu", "compute"):
        bench.control.disable_api(api)
    found = await doctor()
    assert (found["api"]["status"], found["dry-run"]["status"]) == ("warning", "ok")
    assert (await doctor("--compute", code=1))["api"]["status"] == "failed"


async def test_what_cannot_be_checked_is_refused_before_any_call(bench, cli):
    refusals = {
        "--cluster emulated --create": "needs a zone",
        "--cluster emulated --create -z usc1a": "needs an accelerator",
        "--cluster emulated --create -z usc1a --accelerator v6e-1 --network n": "for TPU VMs",
        "--cluster emulated --create -z usc1a --accelerator v6e-1 --image A": "not an image name",
        "--cluster emulated --image python": "need --create",
        "--cluster emulated --tpu mine -z usc1a": "for TPU VMs",
        "--cluster emulatd": "give its location or a zone. Did you mean 'emulated'?",
        "--cluster emulated --cluster-location central": "cannot be a cluster's location",
        "--cluster emulated --namespace Bench": "cannot be a cluster's namespace",
        "--cluster emulated --accelerator v6e-7": "v6e-7",
        "--namespace bench": "needs a cluster's name",
    }
    for words, said in refusals.items():
        assert said in (await cli("doctor", *words.split(), code=2)).err
    assert bench.control.calls("GetCluster") == []


@pytest.mark.usefixtures("bare_run")
async def test_the_task_checks_a_cluster_too():
    from airflow.sdk.exceptions import AirflowFailException

    from tpuflow import TpuDoctorOperator

    async def run(**arguments):
        task = TpuDoctorOperator(task_id="doctor", cluster="emulated", **arguments)
        context = {"ti": SimpleNamespace(map_index=-1), "run_id": "run"}
        return await asyncio.to_thread(task.execute, context)

    assert {row["status"] for row in await run(accelerator="v6e-8")} == {"ok"}
    with pytest.raises(AirflowFailException, match="may not: list workloads"):
        await run(namespace="no-kueue", kueue_queue="tpu")
    with pytest.raises(AirflowFailException, match="not looked up on Docker Hub"):
        await run(create=True, zone="us-central1-c", accelerator="v6e-1")
