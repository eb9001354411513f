"""Under OS Login the lease's key goes into the caller's profile, and out of it again."""

import asyncio
import time
from dataclasses import replace

import httpx
import pytest
from google.auth.credentials import AnonymousCredentials

from tests.support.leases import ONE_WORKER, ZONE, until
from tpuflow.cloud.compute import Compute
from tpuflow.core.lifecycle import Goal

ACCOUNT, USER = "nightly@example.com", "nightly_example_com"
ON = {**ONE_WORKER, "metadata": {"enable-oslogin": "TRUE"}}
WHO = 'basename "$HOME" > "$SHARED/user"'


@pytest.fixture(autouse=True)
def account(monkeypatch):
    monkeypatch.setenv("TPUFLOW_OS_LOGIN_ACCOUNT", ACCOUNT)


def keys(bench):
    url = f"{bench.settings.os_login_endpoint}users/{ACCOUNT}/loginProfile"
    return list(httpx.get(url, trust_env=False).json().get("sshPublicKeys", {}).values())


def set_to(bench, mode):
    settings = bench.settings.model_copy(update={"os_login": mode})
    bench.services = replace(bench.services, settings=settings)


async def turn_on_in_project(bench):
    path = f"projects/{bench.project}/setCommonInstanceMetadata"
    async with Compute(bench.settings, AnonymousCredentials()) as compute:
        body = {"items": [{"key": "enable-oslogin", "value": "TRUE"}]}
        await compute.finish(await compute.call("POST", path, body))


async def test_the_key_is_in_the_profile_for_the_lease_alone_and_watching_never_adds_it(bench):
    async with bench.lease(tpu=ON, run=WHO) as lease:
        while not lease.progress.hold or not lease.progress.hold.ready:
            bench.control.fail("ImportSshPublicKey", 409, times=1)
            await lease.advance(Goal.READY)
        bench.control.heal()
        await lease.watch(Goal.READY)
        assert keys(bench) == []
        await lease.reach(Goal.READY)
        (key,) = keys(bench)
        assert int(key["expirationTimeUsec"]) == int(lease.progress.hold.expires_at * 1e6)
    result = await bench.finish(bench.successor(lease))
    assert (result.outcome, bench.lines("user")) == ("passed", [USER])
    assert keys(bench) == bench.left() == []


async def test_a_borrowed_tpu_follows_its_project_and_other_keys_are_kept(bench):
    await turn_on_in_project(bench)
    place = await bench.existing_tpu()
    await bench.cloud.os_login.add(bench.project, "ssh-ed25519 ANOTHERLEASE", time.time() + 600)
    await bench.cloud.os_login.add(bench.project, "ssh-ed25519 LEFTBYACRASH", time.time() - 1)
    result = await bench.run(tpu={"existing": "theirs", "zones": ZONE}, run=WHO)
    assert (result.outcome, bench.lines("user")) == ("passed", [USER])
    assert [key["key"] for key in keys(bench)] == ["ssh-ed25519 ANOTHERLEASE tpuflow"]
    assert (await bench.cloud.observe(place, "theirs")).metadata == {}


async def test_the_tpus_own_metadata_outranks_the_projects(bench):
    await turn_on_in_project(bench)
    result = await bench.run(tpu={**ON, "metadata": {"enable-oslogin": "FALSE"}}, run=WHO)
    assert (result.outcome, bench.lines("user")) == ("passed", ["tpuflow"])
    assert bench.control.calls("*SshPublicKey") == []


async def test_an_unreadable_project_needs_the_setting_and_the_error_says_so(bench):
    await turn_on_in_project(bench)
    bench.control.fail("GetProject", 403, times=10**6)
    refused = await bench.run(run="true", connect_timeout="1s")
    assert refused.outcome == "error"
    assert "TPUFLOW_OS_LOGIN=on" in refused.reason
    set_to(bench, "on")
    assert (await bench.run(run="true")).outcome == "passed"


async def test_a_key_in_the_profile_that_is_refused_names_the_roles(bench):
    set_to(bench, "on")
    await bench.existing_tpu()
    async with bench.lease(tpu={"existing": "theirs", "zones": ZONE}, run="true") as lease:
        running = asyncio.create_task(lease.reach(Goal.READY))
        await until(lambda: lease.progress.hold and lease.progress.hold.user)
        running.cancel()
        await asyncio.wait([running])
    bench.services = replace(bench.services, now=lambda: time.time() + lease.plan.budgets.connect)
    result = await bench.finish(bench.successor(lease))
    assert (result.outcome, keys(bench)) == ("error", [])
    assert f"OS Login refuses {USER}" in result.reason


async def test_turned_off_it_never_touches_the_profile(bench):
    set_to(bench, "off")
    result = await bench.run(tpu=ON, run="true", connect_timeout="1s")
    assert (result.outcome, bench.control.calls("*SshPublicKey")) == ("error", [])


async def test_a_key_that_is_removed_under_a_running_job_is_added_again(bench):
    script = 'echo started >> "$SHARED/log"; until [ -e "$SHARED/go" ]; do sleep 0.05; done'
    lease = bench.lease(tpu=ON, run=script)
    running = bench.start(lease)
    await until(lambda: bench.lines("log"))
    await bench.cloud.os_login.remove(bench.project, lease.observer.access.login.key.public)
    bench.control.ssh(lease.plan.name, "cut")
    bench.touch("go")
    assert ((await running).outcome, bench.lines("log")) == ("passed", ["started"])


async def test_a_key_that_cannot_be_removed_holds_up_nothing_and_is_no_leak(bench):
    bench.control.fail("DeleteSshPublicKey", 503, times=10**6)
    result = await bench.run(tpu=ON, run="true")
    assert (result.outcome, result.leaked, bench.left()) == ("passed", False, [])
    assert any("left to expire" in text for text in bench.said)
