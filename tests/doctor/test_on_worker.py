"""The script that looks at a worker. No test here lets it open a connection."""

import ast
import os
import resource
import socket
from pathlib import Path

import pytest

from tpuflow.tools.doctor import on_worker
from tpuflow.tools.doctor.worker_facts import inspection

REAL = {"DOCTOR_CLOUD": "google", "DOCTOR_WORKERS": "vms", "TPUFLOW_HOSTS": "10.0.0.1,10.0.0.2"}


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    for name in ("create_connection", "gethostbyname", "getaddrinfo"):
        monkeypatch.setattr(socket, name, lambda *_, **__: pytest.fail("It used the network."))


@pytest.mark.parametrize("local", [{"DOCTOR_CLOUD": "local"}, {"TPUFLOW_HOSTS": "127.1.2.3"}])
def test_a_local_worker_asks_only_a_metadata_server_on_loopback(local):
    env = REAL | local
    assert on_worker.metadata_server(env) is None
    assert on_worker.metadata_server(env | {"GCE_METADATA_HOST": "elsewhere.invalid:80"}) is None
    assert on_worker.metadata_server(env | {"GCE_METADATA_HOST": "127.1.2.3:8"}) == "127.1.2.3:8"
    assert on_worker.slice_facts(env) == {"asked_for_number": False}


def test_a_real_worker_has_a_metadata_server_and_the_step_says_which_kind_it_is_on():
    assert on_worker.metadata_server(REAL)
    assert on_worker.is_local(REAL | inspection(on_pods=False, is_local=True).env)
    assert not on_worker.is_local(REAL | inspection(on_pods=False, is_local=False).env)


def test_a_pod_goes_by_its_variables_and_connects_only_to_its_own_slice():
    env = REAL | {"DOCTOR_WORKERS": "pods", "DOCTOR_CLOUD": "local", "TPUFLOW_WORKER": "0"}
    assert on_worker.slice_facts(env)["number"] is None
    told = {"TPU_WORKER_ID": "1", "TPU_WORKER_HOSTNAMES": "nobody.invalid,name:id:127.9.9.9"}
    facts = on_worker.slice_facts(env | told)
    assert (facts["number"], facts["listed_peers"]) == (1, 2)
    assert "does not resolve" in facts["peers"][0]
    assert "outside the TPU" in facts["peers"][1]


@pytest.mark.parametrize(
    ("error", "said"), [(ConnectionRefusedError, "ok"), (TimeoutError, "no answer")]
)
def test_a_peer_that_refuses_was_reached_and_a_silent_one_was_not(monkeypatch, error, said):
    def connect(*_):
        raise error

    monkeypatch.setattr(socket, "create_connection", connect)
    assert said in on_worker.try_peer("127.1.2.3", ["127.1.2.3"], local=True)


def test_device_files_are_listed_with_whether_the_job_may_use_them(tmp_path, monkeypatch):
    (tmp_path / "vfio").mkdir()
    for name in ("accel0", "vfio/1", "vfio/vfio", "accelerometer"):
        (tmp_path / name).touch()
    monkeypatch.setattr(os, "access", lambda path, _: path.name != "1")  # Root may use any.
    found = on_worker.devices(tmp_path)
    assert [(Path(each["path"]).name, each["is_chip"], each["is_usable"]) for each in found] == [
        ("accel0", True, True),
        ("1", True, False),
        ("vfio", False, True),
    ]


def test_no_limit_is_none(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, resource.RLIM_INFINITY))
    assert on_worker.limit(resource.RLIMIT_NOFILE) == {"soft": 1024, "hard": None}


def test_it_is_written_for_the_oldest_python_of_a_worker():
    ast.parse(Path(on_worker.__file__).read_text(), feature_version=(3, 8))
