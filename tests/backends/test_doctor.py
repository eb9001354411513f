"""The doctor checks the backend that is asked for, or else the first that the project uses."""

import json

import pytest

from tests.backends.helpers import bodies
from tests.engine.test_doctor import GET_POLICY, check, having
from tests.support.discovery import described_api
from tests.support.leases import ZONE
from tpuflow.tools.doctor.scope import Scope

COMPUTE = {"provisioning": "compute"}
TEST_PERMISSIONS = "cloudresourcemanager.projects.testIamPermissions"


@pytest.mark.parametrize(
    ("scope", "machine"),
    [
        (Scope.of(ZONE, "tpu7x-16", new={}), "tpu7x-standard-4t"),
        (Scope.of(ZONE, "v6e-16", new={}, **COMPUTE), "ct6e-standard-1t"),
        (Scope.of(ZONE, "v5p-16", new={}), "ct5p-hightpu-4t"),
    ],
)
async def test_a_small_tpu_is_tried_on_compute_engine_alone(bench, scope, machine):
    bench.control.disable_api("tpu")
    found = await check(bench, scope)
    assert having("ok", found) == ["credentials", "api", "artifacts", "zone", "type", "ssh"]
    (made,) = bodies(bench.control, "InsertInstance")
    assert (made["machineType"].rpartition("/")[2], bench.left()) == (machine, [])


async def test_the_tpu_to_make_is_the_smallest_that_the_zone_offers(bench):
    needs = bench.cloud.backends["compute"].requirements
    tpu = Scope.of(ZONE, "tpu7x-64", new={}).tpu_in(needs, ["tpu7x-16", "tpu7x-8"])
    assert (tpu.accelerator, tpu.provisioning) == ("tpu7x-8", "compute")


@pytest.mark.parametrize(
    ("off", "scope", "status", "enable"),
    [
        (["compute"], Scope(), "ok", []),
        (["tpu"], Scope(), "ok", []),
        (["tpu", "compute"], Scope(), "failed", ["tpu", "compute"]),
        (["compute"], Scope.of(**COMPUTE), "failed", ["compute"]),
        (["compute"], Scope.of(ZONE, "tpu7x-8"), "failed", ["compute"]),
        (["tpu"], Scope.of(ZONE, "v6e-1", new={"provisioning": "node"}), "failed", ["tpu"]),
    ],
)
async def test_an_api_that_is_off_fails_if_it_was_asked_for_or_none_answers(
    bench, off, scope, status, enable
):
    for api in off:
        bench.control.disable_api(api)
    found = (await check(bench, scope))["api"]
    assert (found.status, found.detail.count("switched off")) == (status, len(off))
    assert [api for api in ("tpu", "compute") if f"enable {api}." in found.remedy] == enable


@pytest.mark.parametrize(("code", "status"), [(403, "ok"), (503, "warning")])
async def test_trouble_with_the_other_backend_fails_nothing(bench, code, status):
    bench.control.fail("ListInstances", code)
    found = await check(bench, Scope.of(ZONE, "v6e-1"))
    assert (found["api"].status, having("failed", found)) == (status, [])


async def test_compute_engines_own_roles_are_asked_for(bench):
    needed = bench.cloud.backends["compute"].requirements.needed
    granted = [name for name in needed if name != "compute.instanceGroupManagers.delete"]
    agent = "1@cloudservices.gserviceaccount.com"
    policy = {"bindings": [{"role": "roles/editor", "members": [f"serviceAccount:{agent}"]}]}
    replies = {TEST_PERMISSIONS: {"permissions": granted}, GET_POLICY: policy}
    async with described_api("cloudresourcemanager", replies) as (url, _):
        scope = Scope.of(ZONE, "tpu7x-8", new={})
        found = await check(bench, scope, resource_manager_endpoint=url)
    assert (having("failed", found), found["service-agent"].detail) == (["permissions"], agent)
    assert "Grant roles/compute.instanceAdmin.v1;" in found["permissions"].remedy
    assert "tpu." not in found["permissions"].detail
    assert bench.control.calls("Insert*") == []


def test_the_flag_checks_types_and_runtimes_against_compute_engine(control, cli):
    words = ("doctor", "--compute", "-z", ZONE, "--accelerator", "v5e-8", "--runtime", "r")
    found = json.loads(cli(*words, "--json", code=1).out)
    failed = {each["check"]: each["remedy"] for each in found if each["status"] == "failed"}
    assert list(failed) == ["type", "runtime"]
    assert "gcloud compute machine-types list" in failed["type"]
