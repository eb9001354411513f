import asyncio
import subprocess
import sys

import asyncssh
import pytest

from tests.remote.helpers import KEY, alive, complete, step, view
from tests.support.sshd import USER
from tpuflow.core.observation import Trouble, Worker
from tpuflow.remote import Connector, LeaseKey, routes
from tpuflow.settings import Settings

NOBODY = "127.0.0.200"
GCLOUD = """#!{python} -IS
import os, select, socket, sys
print(os.getpid(), *sys.argv[1:], file=open(sys.argv[0] + ".calls", "a"), flush=True)
print("WARNING: consider installing NumPy.", file=sys.stderr, flush=True)
if sys.argv[3] != "t1v-w-0":
    sys.exit("ERROR: Error while connecting [4033: 'not authorized'].")
server = socket.create_connection(("{address}", int(sys.argv[4]))).detach()
while data := os.read(source := select.select([0, server], [], [])[0][0], 65536):
    os.write(1 if source else server, data)
"""


@pytest.fixture
def gcloud_calls(site, tmp_path, monkeypatch):
    """Make a stand-in the only `gcloud` on PATH. It pipes to the first server."""
    (gcloud := tmp_path / "gcloud").write_text(
        GCLOUD.format(python=sys.executable, address=site.first.address)
    )
    gcloud.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return lambda: (tmp_path / "gcloud.calls").read_text().splitlines()


async def test_a_host_key_is_reported_and_must_match_if_given(site):
    server = site.first
    assert (await view(site.worker_group())).host_key == server.host_key
    ed25519, ecdsa = (
        asyncssh.generate_private_key(kind).export_public_key().decode()
        for kind in ("ssh-ed25519", "ecdsa-sha2-nistp256")
    )
    for keys, trouble in (
        ((ecdsa, server.host_key), None),
        ((ed25519,), Trouble.WRONG_HOST_KEY),
        ((ecdsa,), Trouble.WRONG_HOST_KEY),
        (("nonsense",), Trouble.WRONG_HOST_KEY),
    ):
        assert (
            await view(site.worker_group(workers=[server.worker(host_keys=keys)]))
        ).trouble is trouble


async def test_a_refused_key_points_to_os_login_and_the_users_own_is_not_tried(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.first.folder))
    (ssh := site.first.folder / ".ssh").mkdir()
    (ssh / "id_ed25519").write_text(KEY.private_pem())
    (ssh / "config").write_text(f"Hostname {NOBODY}\n")
    seen = await view(site.worker_group(key=LeaseKey("another", "lease")))
    assert seen.trouble is Trouble.KEY_REFUSED
    assert "OS Login" in seen.detail


async def test_each_direct_route_uses_its_own_address(site):
    worker = site.first.worker(internal_ip=NOBODY, external_ip=site.first.address)
    connector = Connector(site.settings(), KEY, project="p", zone="z", user=USER)
    assert (await (await connector.connect(worker)).run("echo hello")).stdout == "hello\n"
    await connector.close()
    seen = await view(site.worker_group(workers=[worker], ssh_route="internal"))
    assert seen.trouble is Trouble.NO_ANSWER
    assert f"{NOBODY} (internal)" in seen.detail
    assert "no external address" in (await view(site.worker_group(ssh_route="external"))).detail


async def test_workers_share_one_connection_to_a_jump_host(site, tmp_path, monkeypatch):
    jump, *servers = site.start(3)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / "key").write_text(KEY.private_pem())
    (tmp_path / "known").write_text(f"[{jump.address}]:{jump.port} {jump.host_key}\n")
    given = {
        "workers": [server.worker() for server in servers],
        "ssh_jump_host": f"{USER}@{jump.address}:{jump.port}",
        "ssh_jump_key": tmp_path / "key",
    }
    runs, _ = await complete(
        site.worker_group(**given, ssh_jump_known_hosts=tmp_path / "known"), step(":")
    )
    assert [run.succeeded for run in runs] == [True, True]
    assert len(jump.sessions) == 1
    assert "The jump host" in (await view(site.worker_group(**given))).detail


async def test_iap_goes_through_gcloud_and_passes_on_its_complaint(site, gcloud_calls):
    workers = [Worker(index=n, internal_ip=NOBODY, hostname=f"t1v-w-{n}") for n in (0, 1)]
    worker_group = site.worker_group(workers=workers, ssh_route="iap")
    good, bad = (await worker_group.look(None, None, {})).views
    assert good.trouble is None
    assert "4033: 'not authorized'" in bad.detail
    assert "35.235.240.0/20" in bad.detail
    pid, call = next(call for call in gcloud_calls() if "t1v-w-0" in call).split(" ", 1)
    assert call == (
        f"compute start-iap-tunnel t1v-w-0 {site.first.port} --listen-on-stdin "
        "--project=proj --zone=us-east5-b --quiet"
    )
    await worker_group.close()
    assert not alive(pid)


async def test_a_second_route_is_tried_when_the_first_is_silent(site, gcloud_calls, monkeypatch):
    monkeypatch.setattr(routes, "choose_routes", lambda *_: ("internal", "iap"))
    worker_group = site.worker_group(
        workers=[Worker(index=0, internal_ip=NOBODY, hostname="t1v-w-0")]
    )
    assert (await view(worker_group)).trouble is None
    assert len(gcloud_calls()) == 1


@pytest.mark.parametrize(
    ("settings", "worker", "expected"),
    [
        ({}, {}, ("internal", "iap")),
        ({}, {"external_ip": "192.0.2.1"}, ("external",)),
        ({"ssh_jump_host": "bastion"}, {"external_ip": "192.0.2.1"}, ("jump",)),
        ({"ssh_jump_host": "bastion", "ssh_route": "iap"}, {}, ("iap",)),
        ({}, {"hostname": None}, ("internal",)),
        ({}, {"internal_ip": "127.1.2.3"}, ("internal",)),
        ({"api_endpoint": "127.0.0.1:9"}, {}, ("internal",)),
    ],
)
def test_the_route_is_chosen_by_what_there_is(monkeypatch, settings, worker, expected):
    monkeypatch.setattr(routes.shutil, "which", lambda program: program)
    worker = Worker(**{"index": 0, "internal_ip": "10.0.0.2", "hostname": "vm", **worker})
    assert routes.choose_routes(Settings(**settings), worker) == expected


async def test_tunnelled_handshakes_take_turns(monkeypatch):
    under_way = []

    async def dial(*_):
        under_way.append(asyncio.current_task())
        await asyncio.sleep(0.01)
        count = len(under_way)
        under_way.remove(asyncio.current_task())
        raise routes.Unreachable(str(count))

    monkeypatch.setattr(Connector, "_dial", dial)
    settings, worker = Settings(ssh_route="iap"), Worker(index=0, internal_ip=NOBODY)
    connectors = [Connector(settings, KEY, project="p", zone="z") for _ in range(30)]
    errors = await asyncio.gather(*(c.connect(worker) for c in connectors), return_exceptions=True)
    assert max(int(str(error)) for error in errors) == 8


@pytest.mark.real_clock
def test_importing_the_layer_warns_of_nothing():
    command = [sys.executable, "-c", "import tpuflow.remote"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""
