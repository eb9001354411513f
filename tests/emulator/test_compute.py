"""Compute Engine's VMs, addresses and firewall rules."""

import asyncssh
import httpx
import pytest

from tests.emulator.helpers import DAEMON, PUBLIC_KEY, ZONE, alive, until

INSTANCES = f"zones/{ZONE}/instances"
ADDRESSES = "regions/us-east5/addresses"
KEYS = {"key": "ssh-keys", "value": f"alice:{PUBLIC_KEY}"}


@pytest.fixture
def compute(emulator):
    base = f"{emulator.env['TPUFLOW_COMPUTE_ENDPOINT']}projects/{emulator.project}/"
    with httpx.Client(base_url=base, trust_env=False, timeout=60, verify=False) as client:
        yield client


def vm(name="vm", items=(KEYS,), **fields):
    return {
        "name": name,
        "machineType": f"zones/{ZONE}/machineTypes/e2-small",
        "disks": [{"boot": True}],
        "networkInterfaces": [{"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}],
        "metadata": {"items": list(items)},
        **fields,
    }


def finish(compute, reply):
    operation = compute.post(reply.raise_for_status().json()["selfLink"] + "/wait").json()
    assert operation["status"] == "DONE"
    return operation


def start(compute, name="vm", **fields):
    assert "error" not in finish(compute, compute.post(INSTANCES, json=vm(name, **fields)))
    instance = compute.get(f"{INSTANCES}/{name}").json()
    return instance, instance["networkInterfaces"][0]["accessConfigs"][0]["natIP"]


async def test_a_vm_runs_commands_and_publishes_its_host_key(compute, cloud):
    _, address = start(compute, items=[KEYS, {"key": "enable-guest-attributes", "value": "TRUE"}])
    reply = compute.get(f"{INSTANCES}/vm/getGuestAttributes?queryPath=hostkeys/").json()
    (item,) = reply["queryValue"]["items"]
    known = [asyncssh.import_public_key(f"{item['key']} {item['value']}")], [], []
    assert await cloud.run("echo $USER", address=address, known_hosts=known) == "alice"
    assert compute.post(INSTANCES, json=vm()).status_code == 409
    finish(compute, compute.delete(f"{INSTANCES}/vm"))
    assert compute.get(f"{INSTANCES}/vm").json()["error"]["errors"][0]["reason"] == "notFound"


async def test_metadata_changes_only_with_the_current_fingerprint(compute, cloud):
    instance, address = start(compute, items=[])
    assert compute.get(f"{INSTANCES}/vm/getGuestAttributes").status_code == 404
    change = {"fingerprint": instance["metadata"]["fingerprint"], "items": [KEYS]}
    finish(compute, compute.post(f"{INSTANCES}/vm/setMetadata", json=change))
    assert await cloud.run("echo in", address=address) == "in"
    assert compute.post(f"{INSTANCES}/vm/setMetadata", json=change).status_code == 412


@pytest.mark.parametrize(("action", "end"), [("STOP", "TERMINATED"), ("DELETE", None)])
async def test_a_preempted_vm_ends_as_its_termination_action_says(compute, cloud, action, end):
    spot = {"provisioningModel": "SPOT", "instanceTerminationAction": action}
    _, address = start(compute, scheduling=spot)
    await cloud.run(DAEMON, address=address)
    process, *_ = until(lambda: cloud.control.processes("vm"))
    cloud.control.preempt("vm")
    assert not alive(process["pid"])
    until(lambda: compute.get(f"{INSTANCES}/vm").json().get("status") == end)
    query = {"filter": 'operationType="compute.instances.preempted"'}
    assert len(compute.get(f"zones/{ZONE}/operations", params=query).json()["items"]) == 1


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"name": "VM"}, "name"),
        ({"machineType": "e2-small"}, "machineType"),
        ({"disks": []}, "disks"),
    ],
)
def test_a_bad_vm_is_refused_naming_the_field(compute, fields, field):
    error = compute.post(INSTANCES, json=vm(**fields)).json()["error"]
    assert (error["code"], f"'resource.{field}'" in error["message"]) == (400, True)


def test_a_stockout_fails_the_operation_and_leaves_no_vm(compute, cloud):
    cloud.control.stockout(ZONE)
    operation = finish(compute, compute.post(INSTANCES, json=vm()))
    assert operation["error"]["errors"][0]["code"] == "ZONE_RESOURCE_POOL_EXHAUSTED"
    assert compute.get(INSTANCES).json() == {}


def test_listings_are_paged_filtered_and_subject_to_faults(compute, cloud):
    for name, team in [("a", "x"), ("b", "y"), ("c", "x")]:
        start(compute, name, labels={"team": team})
    query = {"filter": "(labels.team = x) AND (status != TERMINATED)", "maxResults": 1}
    first = compute.get("aggregated/instances", params=query).json()
    query["pageToken"] = first["nextPageToken"]
    second = compute.get(INSTANCES, params=query).json()
    assert [each["name"] for each in first["items"][f"zones/{ZONE}"]["instances"]] == ["a"]
    assert ([each["name"] for each in second["items"]], "nextPageToken" in second) == (["c"], False)
    assert compute.get(INSTANCES, params={"filter": "name=a OR name=b"}).status_code == 400
    cloud.control.fail("ListInstances", 503)
    assert compute.get(INSTANCES).status_code == 503


def test_releasing_a_reserved_address_frees_quota(compute, cloud):
    cloud.control.quota(ZONE, addresses=1)
    finish(compute, compute.post(ADDRESSES, json={"name": "tpu-old"}))
    operation = finish(compute, compute.post(INSTANCES, json=vm()))
    assert operation["error"]["errors"][0]["code"] == "QUOTA_EXCEEDED"
    cloud.request("refused", network_config={"enable_external_ips": True})
    cloud.reach("FAILED", None, "refused")
    finish(compute, compute.delete(f"{ADDRESSES}/tpu-old"))
    cloud.ready(network_config={"enable_external_ips": True})


def test_an_address_in_use_cannot_be_deleted(compute):
    finish(compute, compute.post(ADDRESSES, json={"name": "busy", "users": ["vm"]}))
    assert compute.delete(f"{ADDRESSES}/busy").status_code == 400
    assert compute.get(f"{ADDRESSES}/busy").json()["status"] == "IN_USE"
