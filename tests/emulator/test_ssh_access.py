"""Who can log in to a worker, and what can go wrong on the way."""

import asyncio
import json
import socket

import asyncssh
import pytest

from tests.emulator.helpers import PUBLIC_KEY, until
from tpuflow.emulator.workers.sshd import SshServer


def expiring(time):
    return f"alice:{PUBLIC_KEY} google-ssh {json.dumps({'userName': 'alice', 'expireOn': time})}"


def listening(cloud, name):
    address = cloud.workers(name)[0]["address"], int(cloud.env["TPUFLOW_SSH_PORT"])
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


async def admitted(cloud, **options):
    try:
        await cloud.run("true", **options)
    except asyncssh.PermissionDenied:
        return False
    return True


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"ssh-keys": f"junk\r\n\r\nalice:{PUBLIC_KEY} alice@laptop\r\n"}, True),
        ({"ssh-keys": expiring("2999-01-31T12:00:00+0000")}, True),
        ({"ssh-keys": expiring("2001-01-31T12:00:00+0000")}, False),
        ({"ssh-keys": expiring("soon")}, False),
        ({"ssh-keys": f"bob:{PUBLIC_KEY}"}, False),
        ({"enable-oslogin": "TRUE"}, False),
        ({"enable-oslogin": "FALSE"}, True),
    ],
)
async def test_metadata_decides_who_may_log_in(cloud, metadata, expected):
    cloud.ready(metadata=metadata)
    assert await admitted(cloud) == expected


async def test_a_key_stops_working_when_an_update_removes_it(cloud):
    request = {"node": {"name": cloud.ready().name}, "update_mask": {"paths": ["metadata"]}}
    cloud.finish(cloud.client.update_node(request))
    assert not await admitted(cloud)


async def test_sshd_and_keys_can_come_after_ready(cloud):
    for name, lateness in [("a", {"sshd": 3600}), ("b", {"keys": 3600}), ("c", {"sshd": 0.05})]:
        cloud.control.late(**lateness)
        cloud.ready(name)
    assert not listening(cloud, "a")
    assert not await admitted(cloud, name="b")
    until(lambda: listening(cloud, "c"))
    assert await admitted(cloud, name="c")


async def test_a_cut_drops_open_connections_once_on_the_chosen_worker(cloud):
    cloud.ready(accelerator="v4-16")
    async with cloud.ssh(0) as spared, cloud.ssh(1) as cut:
        cloud.control.ssh("tpu", "cut", worker=1)
        await cut.wait_closed()
        assert (await spared.run("echo here")).stdout == "here\n"
    assert await admitted(cloud, worker=1)


async def test_a_hang_stalls_old_and_new_connections_until_it_ends(cloud):
    cloud.ready()
    async with cloud.ssh() as ssh:
        cloud.control.ssh("tpu", "hang")
        both = [asyncio.create_task(ssh.run("true")), asyncio.create_task(admitted(cloud))]
        done, _ = await asyncio.wait(both, timeout=0.3)
        assert not done
        cloud.control.ssh("tpu", "ok")
        old, new = await asyncio.gather(*both)
    assert (old.exit_status, new) == (0, True)


@pytest.mark.parametrize(
    ("mode", "error"), [("refuse", ConnectionRefusedError), ("reject", asyncssh.PermissionDenied)]
)
async def test_logins_fail_until_healed(cloud, mode, error):
    cloud.ready()
    cloud.control.ssh("tpu", mode)
    with pytest.raises(error):
        await cloud.run("true")
    cloud.control.heal()
    assert await admitted(cloud)


async def test_a_worker_serves_as_a_jump_host(cloud):
    cloud.ready(accelerator="v4-16")
    async with cloud.ssh(0) as jump:
        behind = await cloud.run("echo $GCE_METADATA_HOST", worker=1, tunnel=jump)
    assert behind.startswith(cloud.workers()[1]["address"] + ":")


@pytest.mark.parametrize(
    ("host", "allowed"),
    [("127.3.4.5", True), ("localhost", True), ("192.0.2.1", False), ("127.example.test", False)],
)
def test_forwarding_is_allowed_to_loopback_only(host, allowed):
    # Asked of the server's object directly, so that no connection is attempted if it is wrong.
    assert SshServer(lambda *_: True).connection_requested(host, 22, "", 0) == allowed
