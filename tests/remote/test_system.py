"""What tpuflow changes on a worker beyond its own folder, and what it must leave as it was."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.remote.helpers import complete, step
from tests.support.programs import require
from tpuflow.remote import wrap_startup_script
from tpuflow.remote.agent import apt


def recorder(path):
    """A program that only notes its arguments."""
    path.write_text(f'#!/bin/sh\nprintf "%s\\n" "$*" >>{path}.calls\n')
    path.chmod(0o755)
    return Path(f"{path}.calls")


@pytest.mark.parametrize("product", ["Google Compute Engine", "A laptop"])
def test_apt_waits_for_its_lock_and_stops_upgrading_on_a_cloud_vm_alone(tmp_path, product):
    for folder in ("etc/apt/apt.conf.d", "run/systemd/system", "sys/class/dmi/id"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "sys/class/dmi/id/product_name").write_text(product)
    calls, settings = recorder(tmp_path / "systemctl"), tmp_path / "etc/apt/apt.conf.d/99tpuflow"
    for _ in range(2):
        environment = {"PATH": f"{tmp_path}:{os.defpath}"}
        subprocess.run(["sh", "-c", apt.script(str(tmp_path))], env=environment, check=True)
    if product == "A laptop":
        assert (settings.exists(), calls.exists()) == (False, False)
        return
    dump = [require("apt-config", package="apt"), "-c", settings, "dump"]
    read = subprocess.run(dump, capture_output=True, text=True, check=True).stdout
    assert 'DPkg::Lock::Timeout "900";' in read
    assert 'APT::Periodic::Unattended-Upgrade "0";' in read
    assert calls.read_text().count("apt-daily-upgrade.timer") == 1


@pytest.mark.parametrize(
    ("created", "api", "configured"),
    [(True, "api.invalid:443", True), (False, "api.invalid:443", False), (True, "[::1]:9", False)],
    ids=["ours", "borrowed", "emulated"],
)
async def test_apt_is_configured_only_on_real_tpus_that_we_made(site, created, api, configured):
    calls = recorder(site.first.bin / "sudo")
    await complete(
        site.worker_group(created=created, api_endpoint=api, ssh_route="internal"), step("true")
    )
    assert (calls.exists() and apt.script() in calls.read_text()) == configured


def test_a_startup_script_runs_after_apt_is_configured_if_that_is_asked_for():
    assert apt.script() not in wrap_startup_script("true")
    wrapped = wrap_startup_script("true", configure_apt=True)
    assert wrapped.index(apt.script()) < wrapped.index("$folder/script")


async def test_a_job_leaves_libtpu_usable_for_the_tpus_owner(site):
    worker_group = site.worker_group()
    script = 'touch "$TMPDIR/libtpu_lockfile" "$TPU_LOG_DIR/tpu_driver.INFO"'
    (run,), _ = await complete(worker_group, step(script))
    assert run.succeeded
    assert not (site.first.tmp / "libtpu_lockfile").exists()
    assert list(site.first.home.glob("tpuflow-leases/*/*/tpu_logs/tpu_driver.INFO"))
    _, lines = await complete(
        worker_group, step("echo $TPU_LOG_DIR", env={"TPU_LOG_DIR": "mine"}), "2"
    )
    assert lines == ["[w0] mine"]
    await complete(worker_group, step(script, kind="setup"), "3")
    await worker_group.vacate()
    assert not [*site.first.tmp.glob("*tpu_l*"), *site.first.home.rglob("tpu_logs")]


async def test_a_lock_file_that_someone_holds_stays(site):
    worker_group, lock = site.worker_group(), site.first.tmp / "libtpu_lockfile"
    with lock.open("w"):
        await complete(worker_group, step("true"))
        await worker_group.vacate()
        assert lock.exists()


async def test_a_wrong_host_key_names_the_setting_that_lets_it_in(site):
    first, second = site.start(2)
    workers = [first.worker(host_keys=(second.host_key,))]
    (seen,) = (await site.worker_group(workers=workers).look(None, None, {})).views
    assert "TPUFLOW_SSH_CHECK_HOST_KEYS=false" in seen.detail
    trusting = site.worker_group(workers=workers, ssh_check_host_keys=False)
    assert (await trusting.look(None, None, {})).views[0].trouble is None
