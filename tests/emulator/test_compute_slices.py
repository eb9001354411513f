"""TPU slices on Compute Engine: a template, a workload policy and a bulk instance group."""

import pytest

from tests.emulator.compute import (
    AFFINITY,
    DELETE,
    FLEX,
    GROUPS,
    HOUR,
    POLICIES,
    RESERVED,
    SPOT,
    TEMPLATES,
    Refused,
    boot_disk,
    error_code,
    metadata_of,
    properties,
)
from tests.emulator.helpers import DAEMON, ZONE, alive, pids, until
from tests.support.compute_schema import check_requests

RANK = (
    "curl -sf --noproxy '*' -H Metadata-Flavor:Google "
    "$GCE_METADATA_HOST/computeMetadata/v1/instance/attributes/agent-worker-number"
)


def address(instance):
    return instance["networkInterfaces"][0]["networkIP"]


def waiting_for(gce, name="tpu"):
    check = gce.status(name)["bulkInstanceOperation"].get("lastProgressCheck")
    return check and [each["code"] for each in check["error"]["errors"]]


async def test_ranks_are_in_the_metadata_and_not_in_the_order_of_names(gce, cloud):
    first, second = gce.slice(group={"baseInstanceName": "tpu-###"})
    assert (first["name"], second["name"]) == ("tpu-001", "tpu-002")
    metadata = metadata_of(first)
    assert (metadata["accelerator-type"], metadata["agent-worker-number"]) == ("tpu7x-16", "1")
    assert metadata["worker-network-endpoints"] == "tpu-002,tpu-001"
    assert "HOST_BOUNDS: '1,1,2'" in metadata["tpu-env"]
    assert (
        await cloud.run(f"{RANK}; echo '' $JAX_NUM_CPU_DEVICES", address=address(second)) == "0 8"
    )
    assert gce.get(first["selfLink"] + "/getGuestAttributes", queryPath="hostkeys/")["queryValue"]
    assert cloud.control.state()["instance_group_managers"][0]["instances"] == [
        "tpu-002",
        "tpu-001",
    ]
    assert check_requests(cloud.control) == 3


def test_a_slice_is_active_only_after_its_vms_run(gce, cloud):
    for state in ("PROVISIONING", "ACTIVATING"):
        cloud.control.hold(state)
    gce.insert_slice(templates="global/instanceTemplates")
    gce.reach("INCOMPLETE", "PROVISIONING")
    cloud.control.release("PROVISIONING")
    gce.reach("ACTIVATING", "RUNNING")
    cloud.control.release()
    gce.reach("ACTIVE", "RUNNING")
    assert gce.status()["isStable"]


def test_the_template_and_policy_can_be_deleted_only_after_the_group(gce, cloud):
    gce.slice(scheduling=RESERVED, reservationAffinity=AFFINITY)
    for collection in (TEMPLATES, POLICIES):
        with pytest.raises(Refused, match=r"400 resourceInUseByAnotherResource .* being used by"):
            gce.call("DELETE", f"{collection}/tpu")
    for collection in (GROUPS, TEMPLATES, POLICIES):
        gce.do("DELETE", f"{collection}/tpu")
    assert not any(cloud.control.state().values())


def test_a_template_cannot_be_used_until_its_operation_is_done(gce, cloud):
    cloud.control.hold("CREATING")
    link = gce.call("POST", TEMPLATES, {"name": "t", "properties": properties()})["targetLink"]
    with pytest.raises(Refused, match="400 resourceNotReady"):
        gce.call("POST", GROUPS, {"name": "g", "instanceTemplate": link, "targetSize": 1})


def test_a_member_takes_labels_and_metadata_but_cannot_be_stopped_or_deleted(gce):
    member, _ = gce.slice(labels={"team": "x"})
    link = member["selfLink"]
    labels = {"labels": {"team": "y"}, "labelFingerprint": member["labelFingerprint"]}
    gce.do("POST", f"{link}/setLabels", labels)
    gce.do("POST", f"{link}/setMetadata", {"fingerprint": member["metadata"]["fingerprint"]})
    changed = gce.get(link)
    assert (changed["labels"], "items" in changed["metadata"]) == ({"team": "y"}, False)
    with pytest.raises(Refused, match="412"):
        gce.call("POST", f"{link}/setLabels", labels)
    for verb, path in [("POST", f"{link}/stop"), ("POST", f"{link}/start"), ("DELETE", link)]:
        with pytest.raises(Refused, match=r"400 .* belongs to"):
            gce.call(verb, path)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"group": {"targetSize": 3}}, "needs 0 or 2 VMs"),
        ({"topology": "4x4"}, "does not support topology"),
        ({"group": {"targetSizePolicy": {}}}, "needs BULK"),
        ({"group": {"instanceLifecyclePolicy": {}}}, "DO_NOTHING"),
        ({"group": {"baseInstanceName": "a" * 59}}, "baseInstanceName"),
        ({"group": {"instanceTemplate": "tpu"}}, "malformed"),
        ({"group": {"instanceTemplate": "global/instanceTemplates/none"}}, "404"),
        ({"templates": "regions/us-west1/instanceTemplates"}, "another region"),
        ({"scheduling": SPOT | DELETE}, "need termination action STOP"),
        ({"scheduling": HOUR | SPOT}, "cannot have a time limit"),
        ({"scheduling": RESERVED | HOUR, "reservationAffinity": AFFINITY}, "cannot have a time"),
        ({"scheduling": HOUR | {"instanceTerminationAction": "STOP"}}, "needs action DELETE"),
        ({"scheduling": {"automaticRestart": False}}, "automaticRestart"),
        ({"disks": [boot_disk(diskType=f"zones/{ZONE}/diskTypes/hyperdisk-balanced")]}, "bare"),
        ({"disks": [boot_disk(), {"source": "data"}]}, "READ_ONLY"),
    ],
)
def test_a_bad_slice_is_refused(gce, fields, reason):
    with pytest.raises(Refused, match=reason):
        gce.insert_slice(**fields)


def test_a_machine_type_url_in_a_template_is_an_internal_error(gce, cloud):
    body = {"name": "t", "properties": properties(f"zones/{ZONE}/machineTypes/ct6e-standard-4t")}
    assert error_code(gce.wait(gce.call("POST", TEMPLATES, body))) == "INTERNAL_ERROR"
    assert not cloud.control.state()["instance_templates"]


def test_a_group_waits_through_a_stockout_without_vms_and_starts_when_it_ends(gce, cloud):
    cloud.control.stockout(ZONE)
    gce.insert_slice(scheduling=FLEX)
    assert until(lambda: waiting_for(gce)) == ["ZONE_RESOURCE_POOL_EXHAUSTED"]
    cloud.control.fast_forward(10**6)
    gce.reach(None, "PENDING")
    assert not cloud.control.state()["instances"]
    (listed,) = gce.get(f"{GROUPS}/tpu/listErrors")["items"]
    assert listed["error"]["message"].startswith("Waiting for resources.")
    cloud.control.stockout(ZONE, "off")
    gce.reach("ACTIVE", "RUNNING")


def test_a_group_waits_for_quota_until_another_gives_it_back(gce, cloud):
    cloud.control.quota(ZONE, cores=16)
    gce.slice("first")
    gce.insert_slice()
    assert until(lambda: waiting_for(gce)) == ["QUOTA_EXCEEDED"]
    gce.do("POST", f"{GROUPS}/first/resize", size=0)
    gce.reach("ACTIVE", "RUNNING")


def test_deleting_a_group_cancels_its_wait(gce, cloud):
    cloud.control.stockout(ZONE)
    gce.insert_slice()
    gce.do("DELETE", f"{GROUPS}/tpu")
    cloud.control.heal()
    gce.slice("later")
    assert {each["name"][:5] for each in cloud.control.history()} == {"later"}


async def test_preempting_one_vm_terminates_all_and_fails_the_slice(gce, cloud):
    first, second = gce.slice(scheduling=SPOT)
    await cloud.run(DAEMON, address=address(first))
    (pid,) = until(lambda: pids(cloud))
    cloud.control.preempt(second["name"])
    assert not alive(pid)
    gce.reach("FAILED", "TERMINATED")
    assert "compute.instances.preempted" in gce.events(first)


async def test_a_repaired_slice_comes_back_with_its_jobs_dead(gce, cloud):
    first, _ = gce.slice()
    await cloud.run(f"touch kept; {DAEMON}", address=address(first))
    until(lambda: pids(cloud))
    cloud.control.hold("UNHEALTHY_MAINTENANCE")
    cloud.control.maintenance("tpu", seconds=0)
    gce.reach("REACTIVATING", "REPAIRING")
    cloud.control.release()
    gce.reach("ACTIVE", "RUNNING")
    assert (await cloud.run("ls", address=address(first)), pids(cloud)) == ("kept", [])


def test_a_link_fault_fails_the_slice_and_leaves_its_vms_running(gce, cloud):
    gce.slice()
    cloud.control.fail_slice("tpu")
    gce.reach("FAILED", "RUNNING")


def test_the_time_limit_deletes_the_vms_and_leaves_an_empty_group(gce, cloud):
    first, _ = gce.slice(scheduling=FLEX)
    cloud.control.fast_forward(3600)
    gce.reach(None, None)
    assert gce.get(f"{GROUPS}/tpu")["targetSize"] == 0
    assert "compute.instances.deferredDelete" in gce.events(first)


@pytest.mark.parametrize("path", [GROUPS, TEMPLATES, POLICIES])
def test_aggregated_lists_are_filtered_and_paged(gce, path):
    for name in ("a-1", "a-2", "b"):
        gce.insert_slice(name, group={"targetSize": 0})
    scope, _, collection = path.rpartition("/")
    query = {"filter": "name eq a-.*", "maxResults": 1}
    first = gce.get(f"aggregated/{collection}", **query)
    second = gce.get(f"aggregated/{collection}", **query, pageToken=first["nextPageToken"])
    names = [each["name"] for page in (first, second) for each in page["items"][scope][collection]]
    assert (names, "nextPageToken" in second) == (["a-1", "a-2"], False)


def test_an_unreachable_zone_fails_a_list_unless_partial_success_is_accepted(gce, cloud):
    gce.insert_slice()
    cloud.control.unreachable(ZONE)
    with pytest.raises(Refused, match="503"):
        gce.get("aggregated/instanceGroupManagers")
    reply = gce.get("aggregated/instanceGroupManagers", returnPartialSuccess=True)
    assert reply["unreachables"] == [f"zones/{ZONE}"]
    assert all(scope.keys() == {"warning"} for scope in reply["items"].values())


def test_a_lost_reply_still_leaves_the_group(gce, cloud):
    cloud.control.fail("InsertInstanceGroupManager", 503, after_effect=True)
    with pytest.raises(Refused, match="503"):
        gce.insert_slice()
    gce.reach("ACTIVE", "RUNNING")
    assert [call["status"] for call in cloud.control.calls("Insert*")] == [
        "OK",
        "OK",
        "UNAVAILABLE",
    ]
