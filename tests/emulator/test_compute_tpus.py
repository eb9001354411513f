"""Single TPU VMs on Compute Engine."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest
from google.api_core.exceptions import PermissionDenied

from tests.emulator.compute import (
    AFFINITY,
    DELETE,
    DISKS,
    FLEX,
    HOUR,
    INSTANCES,
    RESERVED,
    SPOT,
    Refused,
    boot_disk,
    error_code,
    metadata_of,
)
from tests.emulator.helpers import ZONE, until

VM = f"{INSTANCES}/vm"
WAIT = {"requestValidForDuration": {"seconds": 600}}
TOMORROW = {"terminationTime": (datetime.now(UTC) + timedelta(days=1)).isoformat()}


def states(cloud):
    return [each["state"] for each in cloud.control.state()["instances"]]


@pytest.mark.parametrize(
    ("machine", "accelerator"),
    [
        ("ct5p-hightpu-4t", "v5p-8"),
        ("ct6e-standard-1t", "v6e-1"),
        ("ct6e-standard-8t", "v6e-8"),
        ("tpu7x-standard-4t", "tpu7x-8"),
    ],
)
def test_compute_names_the_accelerator_in_the_metadata(gce, cloud, machine, accelerator):
    metadata = metadata_of(gce.vm(machine=machine, advancedMachineFeatures={"threadsPerCore": 1}))
    assert (metadata["accelerator-type"], metadata["agent-worker-number"]) == (accelerator, "0")
    assert not list(cloud.client.list_nodes(parent=cloud.parent))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"machine": "ct5lp-hightpu-1t"}, "user agent is not allowed"),
        ({"machine": "tpu7x-standard-8t"}, "does not exist"),
        ({"machine": "ct6e-standard-8t"}, "threadsPerCore"),
        ({"scheduling": {"onHostMaintenance": "MIGRATE"}}, "onHostMaintenance"),
        ({"scheduling": DELETE}, "only with a time limit"),
        ({"scheduling": TOMORROW}, "required with a time limit"),
        ({"scheduling": HOUR | TOMORROW}, "together"),
        ({"scheduling": DELETE | {"terminationTime": "2020-01-01T00:00:00Z"}}, "30 seconds"),
        ({"scheduling": SPOT | {"automaticRestart": True}}, "automaticRestart"),
        ({"scheduling": FLEX | {"maxRunDuration": {"seconds": 599}}}, "600 to 604800"),
        ({"scheduling": FLEX | {"instanceTerminationAction": "STOP"}}, "must be DELETE"),
        ({"scheduling": FLEX, "reservationAffinity": AFFINITY}, "cannot use a reservation"),
        ({"scheduling": FLEX, "params": {"requestValidForDuration": {"seconds": 89}}}, "90 to"),
        ({"params": WAIT}, "needs FLEX_START"),
        ({"scheduling": RESERVED}, "SPECIFIC_RESERVATION"),
        ({"disks": [boot_disk(diskType=f"zones/{ZONE}/diskTypes/pd-ssd")]}, "pd-ssd disk type"),
        ({"disks": [boot_disk(diskType="hyperdisk-balanced")]}, "URL is malformed"),
        ({"disks": [boot_disk(diskSizeGb="9")]}, "smaller than the image"),
        ({"disks": [boot_disk(), {"source": f"{DISKS}/none"}]}, "404"),
    ],
)
def test_a_bad_tpu_vm_is_refused(gce, cloud, fields, reason):
    with pytest.raises(Refused, match=reason):
        gce.insert_vm(**fields)
    assert not any(cloud.control.state().values())


def test_a_disk_without_auto_delete_stays_behind_and_blocks_the_name(gce, cloud):
    gce.vm(disks=[boot_disk(auto_delete=False, labels={"team": "x"})])
    with pytest.raises(Refused, match="resourceInUseByAnotherResource"):
        gce.call("DELETE", f"{DISKS}/vm")
    gce.do("DELETE", VM)
    assert [each["labels"] for each in cloud.control.state()["disks"]] == [{"team": "x"}]
    with pytest.raises(Refused, match=r"409 .*disks/vm"):
        gce.insert_vm()
    gce.do("DELETE", f"{DISKS}/vm")
    gce.vm()


@pytest.mark.parametrize("limit", [HOUR, DELETE | TOMORROW])
def test_a_vm_is_deleted_at_its_time_limit(gce, cloud, limit):
    vm = gce.vm(scheduling=limit)
    due = datetime.fromisoformat(vm["resourceStatus"]["scheduling"]["terminationTimestamp"])
    seconds = (due - datetime.now(UTC)).total_seconds()
    cloud.control.fast_forward(seconds - 600)
    assert states(cloud) == ["RUNNING"]
    cloud.control.fast_forward(600)
    until(lambda: not any(cloud.control.state().values()))
    assert "compute.instances.deferredDelete" in gce.events(vm)


def test_a_stopped_vm_starts_again_only_with_capacity(gce, cloud):
    gce.vm()
    gce.do("POST", f"{VM}/stop")
    cloud.control.stockout(ZONE)
    assert error_code(gce.wait(gce.call("POST", f"{VM}/start"))) == "ZONE_RESOURCE_POOL_EXHAUSTED"
    assert states(cloud) == ["TERMINATED"]
    cloud.control.heal()
    gce.do("POST", f"{VM}/start")
    assert states(cloud) == ["RUNNING"]


def test_a_vm_is_repairing_during_maintenance(gce, cloud):
    before = gce.vm()
    cloud.control.hold("UNHEALTHY_MAINTENANCE")
    cloud.control.maintenance("vm", seconds=0)
    assert gce.get(VM)["status"] == "REPAIRING"
    cloud.control.release()
    until(lambda: states(cloud) == ["RUNNING"])
    assert gce.get(VM)["lastStartTimestamp"] > before["lastStartTimestamp"]


def test_spot_and_on_demand_have_separate_quotas(gce, cloud):
    cloud.control.quota(ZONE, cores=8)
    gce.vm()
    gce.vm("spot", scheduling=SPOT)
    assert error_code(gce.wait(gce.insert_vm("third"))) == "QUOTA_EXCEEDED"


@pytest.mark.parametrize("fault", [("stockout", {"mode": "wait"}), ("quota", {"cores": 0})])
def test_flex_start_is_pending_until_there_is_capacity(gce, cloud, fault):
    getattr(cloud.control, fault[0])(ZONE, **fault[1])
    operation = gce.insert_vm(scheduling=FLEX, params=WAIT)
    cloud.control.fast_forward(300)
    assert (states(cloud)[0], gce.get(operation["selfLink"])["status"]) == ("PENDING", "RUNNING")
    cloud.control.heal()
    assert "error" not in gce.wait(operation)


def test_flex_start_fails_and_leaves_nothing_when_its_wait_is_over(gce, cloud):
    cloud.control.stockout(ZONE, "wait")
    operation = gce.insert_vm(scheduling=FLEX, params=WAIT)
    cloud.control.fast_forward(600)
    assert "error" in gce.wait(operation)
    assert not any(cloud.control.state().values())


def test_a_repeated_request_id_gives_the_first_operation(gce):
    gce.vm()
    request_id = str(uuid.uuid4())
    first = gce.do("DELETE", VM, requestId=request_id)
    assert gce.call("DELETE", VM, requestId=request_id) == first


def test_a_stockout_can_be_limited_to_one_api(gce, cloud):
    cloud.control.stockout(ZONE, api="tpu")
    gce.vm()
    cloud.request()
    cloud.reach("FAILED", None)


def test_an_api_that_is_switched_off_says_so_in_that_project_only(gce, cloud):
    cloud.control.disable_api("compute")
    error = gce.http.get("aggregated/instances").json()["error"]
    assert (error["code"], error["details"][0]["reason"]) == (403, "SERVICE_DISABLED")
    gce.get("../another-project/aggregated/instances")
    cloud.client.list_nodes(parent=cloud.parent)

    cloud.control.disable_api("compute", on=False)
    cloud.control.disable_api("tpu")
    gce.get("aggregated/instances")
    with pytest.raises(PermissionDenied) as refused:
        cloud.client.list_nodes(parent=cloud.parent)
    assert refused.value.reason == "SERVICE_DISABLED"
