"""Workers over real SSH, in namespaces and in folders alone."""

# ruff: noqa: ASYNC240

import asyncio
import random
import shlex
import sys
from pathlib import Path

import asyncssh
import pytest

from tests.emulator.helpers import DAEMON, PUBLIC_KEY, Cloud, alive, pids, until
from tests.support.programs import ROOT
from tests.support.skips import does_not_apply
from tpuflow.emulator import Emulator, EmulatorError

METADATA = """python -S -c '
import http.client, os, sys
server = http.client.HTTPConnection(os.environ["GCE_METADATA_HOST"])
server.request("GET", "/computeMetadata/v1/" + sys.argv[1], headers={"Metadata-Flavor": "Google"})
print(server.getresponse().read().decode())' """


@pytest.fixture(scope="module", params=["namespaces", "folders"])
def isolated(request, tmp_path_factory):
    tools, share = tmp_path_factory.mktemp("tools"), tmp_path_factory.mktemp("share")
    (tools / "greet").write_text('#!/bin/sh\necho "$GREETING"\n')
    (tools / "greet").chmod(0o755)
    emulator = Emulator(
        operation_seconds=0.02,
        isolation=request.param,
        worker_env={"GREETING": "a b=c"},
        worker_path=[tools],
        share=[share],
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SECRET_TOKEN", "hush")
        try:
            emulator.__enter__()
        except EmulatorError:
            if request.param == "folders":
                raise
            pytest.skip("this system forbids Linux namespaces")
    yield emulator
    emulator.__exit__()


@pytest.fixture
def cloud(isolated):
    isolated.control.reset()
    cloud = Cloud(isolated)
    with cloud.client:
        yield cloud


@pytest.fixture
def namespaces(isolated):
    if isolated.options.isolation != "namespaces":
        does_not_apply("only namespaces give this")


def host_key(cloud):
    request = {"name": cloud.node().name, "query_path": "hostkeys/", "worker_ids": ["0"]}
    (item,) = cloud.client.get_guest_attributes(request).guest_attributes[0].query_value.items
    return asyncssh.import_public_key(f"{item.key} {item.value}")


async def test_a_command_has_real_streams_and_an_exit_status(cloud):
    cloud.ready()
    data = random.Random(0).randbytes(8 * 2**20)
    async with cloud.ssh(known_hosts=([host_key(cloud)], [], [])) as ssh:
        result = await ssh.run("cat; echo oops >&2; exit 3", input=data, encoding=None)
        assert (result.stdout == data, result.stderr, result.exit_status) == (True, b"oops\n", 3)
        assert (await ssh.run("kill -KILL $$")).exit_signal[0] == "KILL"
        assert "/dev/pts/" in (await ssh.run("tty", term_type="xterm")).stdout


async def test_output_that_is_not_read_holds_the_process_back(cloud):
    cloud.ready()
    async with cloud.ssh() as ssh:
        process = await ssh.create_process("head -c 30M /dev/zero; touch done", encoding=None)
        await process.stdout.readexactly(1)
        for _ in range(5):
            assert (await ssh.run("test -e done")).exit_status == 1
        assert len(await process.stdout.read()) == 30 * 2**20 - 1


async def test_a_session_ends_by_its_streams_closing_when_the_client_goes(cloud):
    cloud.ready()
    async with cloud.ssh() as ssh:
        for command in ("cat", "yes", "sleep 987"):
            await ssh.create_process(command)
        until(lambda: len(cloud.control.processes("tpu")) == 3)
    await asyncio.to_thread(until, lambda: len(cloud.control.processes("tpu")) == 1)
    assert pids(cloud)


async def test_workers_and_users_have_their_own_folders(cloud):
    keys = f"alice:{PUBLIC_KEY}\nbob:{PUBLIC_KEY} bob"
    cloud.ready(accelerator="v4-16", metadata={"ssh-keys": keys})
    await cloud.run('echo 1 > note; touch "$TMPDIR/note"')
    check = 'for file in note "$TMPDIR/note"; do test -e "$file"; printf $?; done'
    assert await cloud.run(check) == "00"
    assert await cloud.run(check, username="bob") == "10"
    assert await cloud.run(check, worker=1) == "11"
    assert Path(cloud.workers()[0]["home"], "note").read_text() == "1\n"


async def test_a_worker_gets_only_what_the_options_give_it(cloud, isolated):
    cloud.ready()
    assert await cloud.run('echo "${SECRET_TOKEN-unset} $JAX_PLATFORMS"') == "unset cpu"
    assert await cloud.run("greet") == "a b=c"
    assert await cloud.run("command -v python3") == str(Path(sys.executable).with_name("python3"))
    shared = isolated.options.share[0] / "note"
    await cloud.run(f"echo hello > {shared}")
    assert shared.read_text() == "hello\n"


async def test_sudo_only_runs_the_command(cloud):
    cloud.ready()
    assert (await cloud.run("command -v sudo")).endswith("/run/bin/sudo")
    for options in ("", "-n", "-E -u root", "-Eu root --", "-i"):
        assert await cloud.run(f"sudo {options} A=1 printenv A") == "1"


@pytest.mark.usefixtures("namespaces")
async def test_the_host_is_hidden_or_read_only(cloud, tmp_path):
    cloud.ready()
    (tmp_path / "private").touch()
    await cloud.run(f"test ! -e {tmp_path}/private && test ! -w /etc && test ! -w {ROOT}")
    assert await cloud.run("cat /proc/1/comm") == "cat"


async def test_a_preemption_kills_even_daemons_and_wipes_the_disk(cloud):
    cloud.ready()
    cloud.ready("bystander")
    await cloud.run(DAEMON, name="bystander")
    await cloud.run(DAEMON)
    (pid,) = until(lambda: pids(cloud))
    disk = Path(cloud.workers()[0]["disk"])
    async with cloud.ssh() as ssh:
        job = await ssh.create_process("sleep 986")
        cloud.control.preempt("tpu")
        assert not alive(pid)
        assert not disk.exists()
        assert (await job.wait()).returncode is None
    assert cloud.control.processes("bystander")


async def test_maintenance_reboots_with_new_host_keys_and_keeps_the_home(cloud, isolated):
    cloud.ready(metadata={"startup-script": 'echo up >> "$TMPDIR/../var/tmp/boots"; exit 1'})
    boots = Path(cloud.workers()[0]["disk"], "var/tmp/boots")
    until(lambda: boots.exists() and boots.read_text())
    boot_id = await cloud.run(f"{DAEMON}; touch note; cat /proc/sys/kernel/random/boot_id")
    (pid,), old_key = until(lambda: pids(cloud)), host_key(cloud)

    cloud.control.hold("UNHEALTHY_MAINTENANCE")
    cloud.control.maintenance("tpu")
    assert cloud.states() == ("ACTIVE", "READY")
    assert cloud.node().health.name == "UNHEALTHY_MAINTENANCE"
    assert not alive(pid)

    cloud.control.release()
    until(lambda: cloud.node().health.name == "HEALTHY" and boots.read_text() == "up\nup\n")
    assert "The TPU had a maintenance event at 2" in cloud.node().health_description
    assert host_key(cloud) != old_key
    new_boot_id = await cloud.run("test -e note && cat /proc/sys/kernel/random/boot_id")
    assert (new_boot_id != boot_id) == (isolated.options.isolation == "namespaces")


async def test_the_startup_script_and_sessions_share_a_temporary_folder(cloud):
    cloud.ready(metadata={"startup-script": '#!/bin/sh\necho "$USER" > "${TMPDIR:-/tmp}/marker"'})
    wait = 'cd "${TMPDIR:-/tmp}"; until test -s marker; do sleep 0.02; done; cat marker'
    assert await cloud.run(wait) == "root"


async def test_sftp_sees_what_the_workers_processes_see(cloud, tmp_path):
    cloud.ready()
    (tmp_path / "up").mkdir()
    (tmp_path / "up/data").write_text("payload")
    folder = await cloud.run('ln -s "$TMPDIR" link; echo "$TMPDIR"')
    async with cloud.ssh() as ssh, ssh.start_sftp_client() as sftp:
        await sftp.put(tmp_path / "up", "link", recurse=True)
        assert await cloud.run('cat "$TMPDIR/up/data"') == "payload"
        assert await sftp.realpath("link/up/../up") == f"{folder}/up"
        await sftp.get(f"{folder}/up", tmp_path / "down", recurse=True)
        await sftp.remove("link")
    assert (tmp_path / "down/data").read_text() == "payload"
    await cloud.run('test ! -e link && test -e "$TMPDIR/up"')


async def test_instance_metadata_tells_each_worker_its_place(cloud):
    cloud.request(slices=2, accelerator="v4-16")
    cloud.reach("ACTIVE", None)
    first, second = (cloud.workers(name) for name in ("tpu-0", "tpu-1"))
    tpu_env = await cloud.run(METADATA + "instance/attributes/tpu-env", worker=1, name="tpu-1")
    assert {
        "WORKER_ID: '1'",
        "MEGASCALE_SLICE_ID: '1'",
        f"MEGASCALE_COORDINATOR_ADDRESS: '{first[0]['address']}'",
    } <= set(tpu_env.splitlines())
    peers = await cloud.run(METADATA + "instance/attributes/worker-network-endpoints", name="tpu-1")
    assert [peer.split(":")[2] for peer in peers.split(",")] == [w["address"] for w in second]


JAX_JOB = """
import socket, sys, jax
jax.config.update("jax_cpu_collectives_implementation", "gloo")
coordinator, number = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(coordinator, 4, number, coordinator_bind_address=coordinator,
                           cluster_detection_method="deactivate")
from jax.experimental.multihost_utils import process_allgather
print("result", socket.gethostbyname(socket.gethostname()), process_allgather(number + 1).sum())
"""


@pytest.mark.usefixtures("namespaces")
async def test_jax_runs_across_four_workers_on_their_own_addresses(cloud):
    cloud.ready(accelerator="v6e-16")
    addresses = [worker["address"] for worker in cloud.workers()]
    job = f"python -c {shlex.quote(JAX_JOB)} {addresses[0]}:8482"
    outputs = await asyncio.gather(*(cloud.run(f"{job} {n}", worker=n) for n in range(4)))
    for address, output in zip(addresses, outputs, strict=True):
        assert f"result {address} 10" in output
