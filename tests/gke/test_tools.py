"""The commands, the sweeper and the page, for slices on GKE."""

import asyncio
import json
import time
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from tests.backends.helpers import seen_as
from tests.gke.commands import cli, name_clusters  # noqa: F401
from tests.gke.helpers import ZONE, image, in_pods, on_gke
from tests.results.making import make_journal, make_plan
from tests.support.gke import kubectl
from tests.support.leases import until
from tpuflow.core.builds import Build
from tpuflow.core.clusters import CHIPS, TOPOLOGY
from tpuflow.core.durations import DAY
from tpuflow.core.errors import BadInput
from tpuflow.core.journal import Leaked
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.core.tpu import Tpu
from tpuflow.results.problems.finding import open_leaks
from tpuflow.results.recording import record_result
from tpuflow.store.database import Store
from tpuflow.suites import make_test
from tpuflow.suites.changes import Changes
from tpuflow.suites.overrides import Overrides
from tpuflow.tools.fleet.file import load_fleet

# ruff: noqa: F811

PAST, FUTURE = 1_000_000_000, time.time() + DAY
CLUSTER = {"name": "emulated", "location": "us-central1", "namespace": "default"}
HANGING = """python3 - <<'END'
import os, time
def hang():
    print("hello from", os.environ["TPUFLOW_WORKER"], flush=True)
    with open(os.environ["SHARED"] + "/log", "a") as log:
        print("started", file=log)
    time.sleep(1000)
hang()
END"""


def place_of(bench, project=None, **fields):
    (place,) = Tpu(**on_gke(zones=ZONE, **fields)).places(project or bench.project)
    return place.model_copy(update={"image": image().reference})


async def make(bench, name, expires_at=FUTURE, deployment="tests", phase="queued", **fields):
    """By default it waits in Kueue, and so needs no node."""
    place = place_of(bench, **{"queue": "tpu" if phase == "queued" else None, **fields})
    owner = Owner(deployment=deployment, dag="suite", run="r", test=name)
    await bench.request(place, name, owner.labels(1, 1, expires_at), {}, None)
    await seen_as(bench, place, name, phase)
    return place


def close_the_apis_for_vms(control):
    control.disable_api("compute")
    for method in ("*Node*", "*QueuedResource*"):
        control.fail(method, "PERMISSION_DENIED")


async def test_a_running_slice_is_listed_read_never_taken_for_a_vm_and_deleted(bench, cli):
    two_hosts = on_gke("tpu7x-16", zones=ZONE)
    lease = bench.lease(
        **in_pods(two_hosts, run=HANGING, diagnostics=True, env={"PYTHONPATH": "."})
    )
    async with lease:  # Its run then dies, or it would replace what is deleted.
        await lease.reach(Goal.SET_UP)
        await lease.reach(Goal.WORK_STARTED)
    await until(lambda: len(bench.lines("log")) == 2)
    name = lease.plan.name
    close_the_apis_for_vms(bench.control)

    listed = await cli("list", "--json")
    (row,) = listed.json
    assert (row["name"], row["state"], row["backend"]) == (name, "READY", "gke")
    assert row["cluster"] == {**CLUSTER, "project": bench.project}
    assert "warning: Some TPUs may be missing" in listed.err
    heading, line = (await cli("list")).out.splitlines()
    assert (heading.split()[-2:], line.split()[-2:]) == (
        ["CLUSTER", "NAMESPACE"],
        ["emulated", "default"],
    )
    first, second = row["members"]

    assert sorted((await cli("logs", name)).out.splitlines()) == [
        "[w0] hello from 0",
        "[w1] hello from 1",
    ]
    assert (await cli("logs", name, "-w", "1", "-z", ZONE)).out == "[w1] hello from 1\n"
    (stack,) = (await cli("stacks", name, "--json")).json
    assert (stack["workers"], "in hang" in stack["stack"]) == ([0, 1], True)

    where = "--namespace default --container test"
    refusals = {
        ("ssh", name): f"kubectl exec {where} -it {first} -- bash",
        ("ssh", second, "--", "ls", "/"): f"kubectl exec {where} {second} -- bash -c 'ls /'",
        ("ssh", name, "-l", "-L 80:localhost:80"): "kubectl port-forward",
        ("scp", f"{name}:/out", ".", "-w", "1"): f"kubectl cp {where} {second}:/out .",
        ("start", name): "cannot be stopped and started",
        ("stop", name, "--yes"): "Use `tpuflow delete`",
        ("recreate", name, "--yes"): "only their test can make",
        ("babysit", name): "max_preemptions",
        ("release", name, "--yes"): "holds no `max_tpus` slot",
        ("create", "-a", "v6e-1", "--cluster", "emulated"): "`tpuflow run`",
        ("babysit", "x", "--cluster", "emulated"): "`tpuflow run`",
        ("logs", name, "--user", "me"): "Omit --user",
        ("logs", name, "-w", "2"): "has no worker 2",
        ("delete", name[:-1], "--yes"): f"Did you mean {name!r}?",
    }
    for words, said in refusals.items():
        assert said in (await cli(*words, code=2)).err, words
    assert "from namespace default" in (await cli("delete", name, answer="n", code=1)).err
    assert [job["state"] for job in bench.control.state()["jobs"]] == ["RUNNING"]

    deleted = (await cli("delete", second, "-z", ZONE, "--yes", "--json")).json
    assert deleted == {"name": name, "zone": ZONE, "status": "deleted", "undo": None}
    assert bench.left() == []
    assert not (bench.settings.home / "deleted").exists()
    assert "names only namespace default" in (await cli("recreate", name, code=2)).err


async def test_a_slice_that_waits_is_listed_and_can_be_deleted_or_released(bench, cli, monkeypatch):
    bench.control.queue("wait")
    bench.control.stockout(ZONE, "wait", api="gke")
    await make(bench, "tpuflow-queued")
    await make(bench, "tpuflow-pending", queue=None)
    (pod,) = await until(lambda: [p for j in bench.control.state()["jobs"] for p in j["pods"]])
    rows = (await cli("list", "--json")).json
    assert [(row["name"], row["state"]) for row in rows] == [
        ("tpuflow-pending", "PENDING"),
        ("tpuflow-queued", "SUSPENDED"),
    ]
    assert "suspended until Kueue admits it" in (await cli("logs", "tpuflow-queued", code=1)).err

    name_clusters(monkeypatch)
    assert "No cluster was asked" in (await cli("delete", "tpuflow-queued", code=2)).err
    name_clusters(monkeypatch, {})
    assert (await cli("list", "--project", "another")).out.startswith("No TPU")

    name_clusters(monkeypatch, {"namespace": "closed"}, {})
    partly = await cli("list", code=1)
    assert "tpuflow-queued" in partly.out
    assert "Unknown: GKE: namespace closed of cluster emulated" in partly.err
    assert "forbidden" in (await cli("delete", "tpuflow-elsewhere", "--yes", code=1)).err
    await cli("delete", pod["name"], "--yes")
    claims = Store.open(bench.settings).claims
    claims.take("suite", "tpuflow-queued", 1, None, time.time())
    await cli("release", "tpuflow-queued", "--yes")
    assert (bench.left(), claims.keys_held_by("tpuflow-queued")) == ([], [])


async def test_the_sweeper_removes_what_is_over_wherever_it_can_look(
    bench, cli, emulator, monkeypatch
):
    bench.control.queue("wait")
    plan = make_plan(test="leaky").model_copy(update={"places": (place_of(bench),)})
    journal = make_journal({"speed": 1}).with_event(Leaked(at=2000, message="LEAKED"))
    record_result(bench.settings, plan, journal)
    dead, *_ = await asyncio.gather(
        make(bench, "tpuflow-dead", phase="ready"),
        make(bench, "tpuflow-orphaned", phase="ready"),
        make(bench, plan.name, PAST),
        make(bench, "tpuflow-waiting"),
        make(bench, "tpuflow-foreign", PAST, deployment="another"),
    )
    bench.control.disrupt("tpuflow-dead", "drain")
    kubectl(emulator, "delete", "job", "tpuflow-orphaned", "--cascade=orphan")
    kubectl(emulator, "wait", "job/tpuflow-dead", "--for=condition=Failed", "--timeout=120s")
    for api in ("tpu", "compute"):
        bench.control.disable_api(api)

    planned = await cli("sweep", "--dry-run", "--json")
    assert {r["name"]: (r["reason"], r["kind"], r["usd_per_hour"] > 0) for r in planned.json} == {
        "tpuflow-dead": ("dead", "job", False),
        "tpuflow-orphaned": ("orphaned", "pod", True),
        plan.name: ("expired", "job", False),
    }
    assert {row["cluster"]["name"] for row in planned.json} == {"emulated"}

    bench.control.fail("GetCluster", 503, times=2)
    blind = await cli("sweep", "--yes", code=1)
    assert f"unknown: a cluster of {bench.project}" in blind.err
    assert (blind.out, len(open_leaks(Store.open(bench.settings)))) == ("", 1)

    name_clusters(monkeypatch, {"namespace": "closed"}, {"name": "typo"}, {})
    swept = await cli("sweep", "--yes", code=1)
    assert f"deleted: job tpuflow-dead in {dead.cluster}" in swept.out
    assert (swept.out.count("deleted: "), swept.err.count("unknown: a cluster")) == (3, 2)
    assert set(bench.left()) == {"tpuflow-waiting", "tpuflow-foreign"}
    assert open_leaks(Store.open(bench.settings)) == []


async def test_a_cluster_is_no_excuse_for_a_sweep_that_may_not_see_the_tpu_api(bench, cli):
    close_the_apis_for_vms(bench.control)
    assert "unknown: all zones" in (await cli("sweep", "--yes", code=1)).err


async def test_a_cluster_in_another_project_is_swept_and_a_silent_one_hides_no_vm(
    bench, cli, monkeypatch
):
    bench.control.queue("wait")
    await make(bench, "tpuflow-far", PAST, project="far-away")
    name_clusters(monkeypatch, {"project": "far-away"})
    (row,) = (await cli("sweep", "--yes", "--json")).json
    assert (row["project"], row["status"], bench.left()) == ("far-away", "deleted", [])

    place = await bench.existing_tpu("tpuflow-vm")
    bench.control.fail("GetCluster", 503)
    name_clusters(monkeypatch, {})
    assert "would delete" in (await cli("delete", "tpuflow-vm", "-z", place.zone, "--dry-run")).out


async def test_airflow_shows_a_slice_links_to_it_and_sweeps_it_once_its_run_is_over(
    bench, bare_run, monkeypatch
):
    from airflow.sdk import DAG

    import tpuflow as tf
    from tpuflow.provider.links import console_urls
    from tpuflow.provider.xcoms import TaskXComs
    from tpuflow.web import held

    bench.control.queue("wait")
    close_the_apis_for_vms(bench.control)
    with DAG("d", default_args={"deferrable": False}) as dag:
        tpu = on_gke(zones=ZONE, queue="tpu")
        tf.TpuTest(name="t", tpu=tpu, image=image().reference, run="true")
    # A bare run has no type, by which an image's tag would be chosen.
    monkeypatch.setattr(tf.TpuPlanOperator, "_build", lambda *_: Build(image=image()))
    bare_run.states = dict.fromkeys(dag.task_ids)
    for task in ("t.plan", "t.create"):
        assert await bare_run.execute(dag.get_task(task)) == "success"
    plan, journal, _ = TaskXComs("d", "run", "t.plan", -1).for_release(0)

    monkeypatch.setattr(held, "airflow_dags", lambda: {"d"})
    page = await held.held_tpus(SimpleNamespace(visible=lambda dags: dags), "")
    for words in (plan.name, "suspended", "cluster emulated, namespace default", "are left out"):
        assert words in page
    assert "Not known" not in page

    settings = bench.settings.model_copy(update={"monitoring_dashboard": "m"})
    urls = console_urls(plan, journal, settings)
    assert set(urls) == {"TPU", "Cloud Logging"}
    assert f"/kubernetes/job/us-central1/emulated/default/{plan.name}/" in urls["TPU"]
    for words in ('resource.type="k8s_container"', f'job-name"="{plan.name}"'):
        assert words in unquote(urls["Cloud Logging"])

    bench.control.heal()
    sweep = tf.TpuSweepOperator(task_id="sweep")
    assert await asyncio.to_thread(sweep.execute, {}) == []
    bare_run.is_over = True
    (row,) = await asyncio.to_thread(sweep.execute, {})
    assert (row["reason"], row["status"], bench.left()) == ("abandoned", "deleted", [])
    assert bare_run.get_one("result", "t.report", -1)["outcome"] == "cancelled"


def test_a_fleet_takes_no_cluster(tmp_path):
    group = {"name": "w", "range": 0, "zone": ZONE, "tpu": {"accelerator": "v6e-1", "cluster": "c"}}
    (fleet := tmp_path / "fleet.yaml").write_text(json.dumps({"name": "f", "groups": [group]}))
    with pytest.raises(BadInput, match="takes no `cluster`"):
        load_fleet(fleet)


@pytest.fixture
def changed(tmp_path):
    """The places of a test with these, after `--set`. The trigger form must agree."""

    def change(places, **fields):
        test = make_test({"name": "t", "tpu": places, "image": "python:3", "run": "true"}, tmp_path)
        after = Changes.parse(f"{field}={value}" for field, value in fields.items()).apply(test)
        assert Overrides.parse(fields).apply(test)[0].tpu == after.tpu
        return after.tpu

    return change


def test_another_type_or_tier_stays_on_the_cluster_without_the_old_shape(changed):
    spec = {
        "nodeSelector": {TOPOLOGY: "2x4", "team": "a"},
        "containers": [{"resources": {"limits": {CHIPS: 4, "memory": "8Gi"}}}],
    }
    place = on_gke("v6e-8", zones=ZONE, pod={"spec": spec}, tier="reserved", reservation="r")
    assert changed(place, accelerator="v6e-8")[0].pod == {"spec": spec}
    (tpu,) = changed(place, accelerator="tpu7x-8", tier="spot")
    assert (tpu.places("p")[0].backend, tpu.tier, tpu.reservation) == ("gke", "spot", None)
    assert tpu.pod["spec"] == {
        "nodeSelector": {"team": "a"},
        "containers": [{"resources": {"limits": {"memory": "8Gi"}}}],
    }
    for fields in ({"accelerator": "v3-8"}, {"tier": "preemptible"}):
        with pytest.raises(BadInput, match="GKE has no"):
            changed(place, **fields)


def test_a_cluster_takes_only_zones_of_its_region_and_a_borrowed_tpu_is_a_vm(changed):
    place, vm = on_gke(zones=ZONE, queue="tpu"), {"accelerator": "v6e-1", "zones": ZONE}
    assert changed(place, zones="us-east5-b,us-central1-c")[0].zones == ("us-central1-c",)
    assert [tpu.cluster for tpu in changed([place, vm], zones="us-east5-b")] == [None]
    with pytest.raises(BadInput, match="is in us-central1, and can have no nodes in us-east5-b"):
        changed(place, zones="us-east5-b")
    with pytest.raises(BadInput, match="Did you mean 'us-central1-c'"):
        changed(place, zones="us-centrall-c")
    (tpu,) = changed(place, existing="mine", zones="us-east5-b")
    assert (tpu.existing, tpu.cluster, tpu.zones) == ("mine", None, ("us-east5-b",))
