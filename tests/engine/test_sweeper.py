"""The sweeper on the emulator."""

import asyncio
import json
import time

import pytest
from google.auth.credentials import AnonymousCredentials
from typer.testing import CliRunner

from tests.support.leases import ONE_WORKER, OTHER_ZONE, ZONE, until
from tpuflow.cli import app
from tpuflow.cloud.compute import Compute
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.core.tpu import Tpu
from tpuflow.tools.sweeper.tpus import Sweeper

PAST, FUTURE = 1_000_000_000, 4_000_000_000


def labels(expires_at, deployment="tests", request=1):
    return Owner(deployment=deployment, dag="d", run="r", test="t").labels(1, request, expires_at)


def state_of(bench, name):
    everything = bench.control.state()
    found = [*everything["queued_resources"], *everything["nodes"]]
    return next((each["state"] for each in found if each["name"] == name), None)


async def make(bench, name, marks, state="ACTIVE", project=None, **tpu):
    (place,) = Tpu(**{**ONE_WORKER, **tpu}).places(project or bench.project)
    await bench.request(place, name, marks, {}, None)
    if state == "SUSPENDED":
        await until(lambda: state_of(bench, name) == "ACTIVE")
        bench.control.preempt(name, "suspended")
    if state:
        await until(lambda: state_of(bench, name) == state)
    return place


@pytest.fixture
def sweeper(bench):
    return Sweeper(bench.services)


@pytest.fixture
def sweep(bench, monkeypatch):
    """Run the command, and return its exit code, what it found by name, and its stderr."""
    monkeypatch.setenv("TPUFLOW_HOME", str(bench.settings.home))
    monkeypatch.setenv("TPUFLOW_DEPLOYMENT", "tests")
    monkeypatch.setenv("TPUFLOW_POLL_INTERVAL", "0.05")

    async def run(*arguments, answer=None):
        command = ["sweep", "--json", *arguments]
        ran = await asyncio.to_thread(CliRunner().invoke, app, command, input=answer)
        assert ran.exception is None or isinstance(ran.exception, SystemExit), ran.exception
        rows = json.loads(ran.stdout[ran.stdout.find("[") :]) if "[" in ran.stdout else []
        return ran.exit_code, {row["name"]: row for row in rows}, ran.stderr

    return run


def verdicts(found):
    return {name: (row["reason"], row["status"]) for name, row in found.items()}


async def test_only_what_is_ours_and_dead_or_expired_goes_over_pages_and_zones(
    bench, sweep, monkeypatch
):
    monkeypatch.setattr("tpuflow.backends.tpu_api.client.PAGE_SIZE", 2)
    bench.control.stockout(OTHER_ZONE)
    failed = {"state": "FAILED", "zones": OTHER_ZONE}
    await asyncio.gather(
        make(bench, "suspended", labels(FUTURE), "SUSPENDED"),
        make(bench, "failed", labels(None), **failed),
        make(bench, "expired", labels(PAST)),
        make(bench, "expired-node", labels(PAST), "READY", provisioning="node"),
        make(bench, "in-use", labels(FUTURE)),
        make(bench, "babysat", labels(None), tier="on-demand"),
        make(bench, "foreign", labels(PAST, deployment="another"), **failed),
        make(bench, "unlabelled", {}, **failed),
        make(bench, "garbled", {**labels(PAST), "tpuflow-expires": "soon"}, **failed),
    )
    code, found, _ = await sweep("--yes")
    assert code == 0
    assert verdicts(found) == {
        "suspended": ("dead", "deleted"),
        "failed": ("dead", "deleted"),
        "expired": ("expired", "deleted"),
        "expired-node": ("expired", "deleted"),
        "babysat": ("no_expiry", "kept"),
    }
    assert found["babysat"]["usd_per_hour"] == 2.7
    assert set(bench.left()) == {"in-use", "babysat", "foreign", "unlabelled", "garbled"}


async def test_nothing_is_deleted_in_a_dry_run_or_without_a_yes(bench, sweep):
    await make(bench, "expired", labels(PAST))
    code, found, _ = await sweep("--dry-run", "--yes")
    assert (code, verdicts(found)) == (0, {"expired": ("expired", "to_delete")})
    for answer in ("n\n", ""):
        code, _, asked = await sweep(answer=answer)
        assert code == 1
        assert f"to delete: queued resource expired in {ZONE}" in asked
    assert bench.control.calls("Delete*") == []
    assert (await sweep(answer="y\n"))[0] == 0
    assert bench.left() == []


async def test_a_zone_that_does_not_answer_is_unknown_and_the_rest_is_swept(bench, sweep):
    await asyncio.gather(
        make(bench, "hidden", labels(PAST)),
        make(bench, "seen", labels(PAST), zones=OTHER_ZONE),
        make(bench, "elsewhere", labels(PAST), zones=OTHER_ZONE, project="second-project"),
    )
    bench.control.unreachable(ZONE)
    code, found, errors = await sweep("--yes", "-p", bench.project, "-p", "second-project")
    assert (code, set(found), set(bench.left())) == (1, {"seen", "elsewhere"}, {"hidden"})
    assert f"unknown: {ZONE} of {bench.project}" in errors


async def test_a_listing_that_fails_is_not_an_empty_project(bench, sweep):
    bench.control.fail("ListNodes", 403)
    code, _, errors = await sweep("--yes")
    assert code == 1
    assert f"unknown: all zones of {bench.project}" in errors


async def test_a_delete_is_repeated_until_confirmed_or_else_reported_by_name(bench, sweep):
    await make(bench, "stubborn", labels(PAST))
    bench.control.fail("DeleteQueuedResource", 503)
    code, found, errors = await sweep("--yes", "--timeout", "0.2s")
    assert (code, found["stubborn"]["status"]) == (1, "stuck")
    assert "stuck: queued resource stubborn" in errors
    bench.control.heal()
    bench.control.fail("DeleteQueuedResource", 503, times=1, after_effect=True)
    bench.control.fail_deletes()
    code, found, _ = await sweep("--yes")
    assert (code, found["stubborn"]["status"], bench.left()) == (0, "deleted", [])


async def test_an_expired_request_that_is_provisioning_is_waited_out(bench, sweeper):
    bench.control.hold("PROVISIONING")
    await make(bench, "late", labels(PAST), "PROVISIONING")
    findings, _ = await sweeper.survey([bench.project])
    removal = asyncio.create_task(sweeper.remove(findings))
    await until(lambda: len(bench.control.calls("GetQueuedResource")) > 1)
    assert bench.control.calls("Delete*") == []
    bench.control.release()
    assert [finding.status for finding in await removal] == ["deleted"]
    assert bench.left() == []


@pytest.mark.parametrize(("provisioning", "state"), [("queued", "ACTIVE"), ("node", "READY")])
@pytest.mark.parametrize("marks", [labels(FUTURE, request=2), labels(PAST), {}])
async def test_a_namesake_made_since_the_listing_survives(
    bench, sweeper, provisioning, state, marks
):
    place = await make(bench, "reused", labels(PAST), state, provisioning=provisioning)
    findings, _ = await sweeper.survey([bench.project])
    await bench.delete(place, "reused")
    await until(lambda: not bench.left())
    await make(bench, "reused", marks, state, provisioning=provisioning)
    assert [finding.status for finding in await sweeper.remove(findings)] == ["spared"]
    assert state_of(bench, "reused") == state


async def test_a_lease_that_replaces_its_dead_request_during_a_sweep_passes(bench, sweeper):
    async with bench.lease(run="true") as lease:
        await lease.reach(Goal.READY)
        bench.control.preempt(lease.plan.name, "suspended")
        await until(lambda: state_of(bench, lease.plan.name) == "SUSPENDED")
        findings, _ = await sweeper.survey([bench.project])
        await lease.reach(Goal.READY)
        assert [finding.status for finding in await sweeper.remove(findings)] == ["spared"]
    result = await bench.finish(lease)
    assert (result.outcome, result.preemptions) == ("passed", 1)


async def test_force_is_used_only_on_what_has_expired(bench, sweeper, monkeypatch):
    await asyncio.gather(
        make(bench, "dead", labels(FUTURE), "SUSPENDED"), make(bench, "expired", labels(PAST))
    )
    forced, real = {}, bench.tpu_api.delete_queued_resource

    async def delete(parent, name, *, force):
        forced[name] = force
        await real(parent, name, force=force)

    monkeypatch.setattr(bench.tpu_api, "delete_queued_resource", delete)
    await sweeper.remove((await sweeper.survey([bench.project]))[0])
    assert forced == {"dead": False, "expired": True}


@pytest.mark.parametrize(
    ("preempted", "request_state", "reason"),
    [(True, None, "orphaned"), (False, "SUSPENDED", "dead"), (False, None, None)],
)
async def test_a_node_goes_when_its_request_is_dead_or_when_it_is_dead_and_has_none(
    bench, sweeper, preempted, request_state, reason
):
    """The emulator leaves no orphans, so its answers about the request are changed here."""
    await make(bench, "orphan", labels(time.time() + 9999))
    if preempted:
        bench.control.preempt("orphan", "node_only")
        await until(lambda: bench.control.state()["nodes"][0]["state"] == "PREEMPTED")
    api = bench.tpu_api
    parent = f"projects/{bench.project}/locations/{ZONE}"
    listing = await api.list(parent)
    request = listing.queued_resources.pop()
    if request_state:
        request.state.state = request_state
        listing.queued_resources.append(request)

    async def listed(parent):
        return listing

    async def read(parent, name):
        return listing.queued_resources[0] if listing.queued_resources else None

    async def delete(parent, name, *, force):
        listing.queued_resources.clear()

    vars(api).update(list=listed, get_queued_resource=read, delete_queued_resource=delete)
    removed = await sweeper.remove((await sweeper.survey([bench.project]))[0])
    assert [(each.reason, each.status) for each in removed] == [(reason, "deleted")] * bool(reason)
    assert bool(bench.control.state()["nodes"]) is not bool(reason)


async def test_unused_addresses_are_released_only_on_request(bench, sweep):
    path = f"projects/{bench.project}/regions/us-east5/addresses"
    async with Compute(bench.settings, AnonymousCredentials()) as compute:
        for name in ("tpu-spare", "web"):
            await compute.call("POST", path, {"name": name})
        assert (await sweep("--yes"))[1] == {}
        _, found, _ = await sweep("--release-addresses", "--dry-run")
        assert verdicts(found) == {"tpu-spare": ("unused", "to_delete")}
        _, found, _ = await sweep("--release-addresses", "--yes")
        assert verdicts(found) == {"tpu-spare": ("unused", "deleted")}
        assert [each["name"] async for each in compute.list(path)] == ["web"]
