"""docker-compose.yaml, as Compose itself reads it."""

import os
import subprocess

import pytest

from tests.install import compose
from tests.support.programs import ROOT
from tpuflow.demo.airflow import QUICK_PARSING

pytestmark = pytest.mark.real_clock


@pytest.fixture
def project(tmp_path):
    compose.prepare(tmp_path)
    return tmp_path


def test_no_secret_has_a_default(project):
    lines = (project / ".env").read_text().splitlines()
    secret = [line for line in lines if any(w in line for w in ("PASSWORD=", "SECRET", "KEY="))]
    assert len(secret) == 8
    for missing in secret:
        (project / ".env").write_text("\n".join(line for line in lines if line != missing))
        refusal = compose.config(project)
        assert refusal.returncode
        assert f"{missing.partition('=')[0]} is missing a value: run docker/" in refusal.stderr


def test_secrets_are_private_random_and_never_replaced(project):
    first, other = (project / ".env").read_text(), project / "other.env"
    other.write_text("TPUFLOW_SECRET=mine")
    for arguments in ([], [other]):
        subprocess.run([project / "docker/make-env.sh", *arguments], check=True)
    assert (project / ".env").read_text() == first
    assert {path.stat().st_mode & 0o777 for path in (project / ".env", other)} == {0o600}
    lines = other.read_text().splitlines()
    assert [line for line in lines if "TPUFLOW_SECRET" in line] == ["TPUFLOW_SECRET=mine"]
    alike = {line.partition("=")[0] for line in lines if line in first.splitlines()}
    assert alike == {"USER_ID", "TPUFLOW_PROJECT", "GOOGLE_CREDENTIALS"}


def test_ports_are_on_loopback_host_files_are_read_only_and_services_are_checked(project):
    services = compose.services(project, "--profile=emulator")
    ports = [port for each in services.values() for port in each.get("ports", [])]
    assert [(port["host_ip"], port["published"]) for port in ports] == [("127.0.0.1", "8080")]
    mounts = [mount for each in services.values() for mount in each.get("volumes", [])]
    binds = [mount for mount in mounts if mount["type"] == "bind"]
    assert "/run/google/credentials.json" in {mount["target"] for mount in binds}
    assert all(mount["read_only"] for mount in binds)
    unchecked = {name for name, each in services.items() if "healthcheck" not in each}
    assert unchecked == {"loopback", "migrate"}


def test_the_emulator_is_opt_in_has_no_secret_and_shares_its_clients_network(project):
    assert "emulator" not in compose.services(project)
    services = compose.services(project, "--profile=emulator")
    assert set(services["emulator"]["environment"]) == {"REALM_FOLDER", "WANTED_REALM"}
    together = ("emulator", "worker-1", "worker-2", "triggerer-1", "triggerer-2")
    assert {services[name]["network_mode"] for name in together} == {"service:loopback"}


@pytest.mark.parametrize(
    ("key", "seen"), [("", "unset"), ("/keys/mine.json", "/run/google/credentials.json")]
)
def test_without_a_key_file_the_machines_own_account_is_left_to_be_found(project, key, seen):
    with (project / ".env").open("a") as file:
        file.write(f"GOOGLE_CREDENTIALS={key}\n")
    env = compose.services(project)["worker-1"]["environment"]
    env |= {"PATH": os.environ["PATH"], "REALM_FOLDER": str(project)}
    show = ["sh", "-c", "echo ${GOOGLE_APPLICATION_CREDENTIALS-unset}"]
    printed = subprocess.check_output(["sh", project / "docker/entrypoint.sh", *show], env=env)
    assert printed.decode() == f"{seen}\n"


def test_suites_are_read_as_often_as_in_tpuflow_up_unless_the_user_says_otherwise(project):
    env = compose.services(project)["dag-processor"]["environment"]
    assert QUICK_PARSING.items() <= env.items()
    interval = "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL"
    (project / "docker/.env").write_text(f"{interval}=900\n")
    assert compose.services(project)["dag-processor"]["environment"][interval] == "900"


def start(folder, **env):
    command = ["sh", ROOT / "docker/entrypoint.sh", "echo", "started"]
    env = {"PATH": os.environ["PATH"], "REALM_FOLDER": str(folder), **env}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_a_project_on_the_real_cloud_refuses_the_emulator(tmp_path):
    assert start(tmp_path).stdout == "started\n"
    refused = start(tmp_path, WANTED_REALM="emulator")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "uses the real cloud" in refused.stderr


def test_an_emulated_project_never_falls_back_to_the_real_cloud(tmp_path):
    assert start(tmp_path, WANTED_REALM="emulator").stdout == "started\n"
    without_its_settings = start(tmp_path)
    assert without_its_settings.returncode
    assert "emulator.env" in without_its_settings.stderr
