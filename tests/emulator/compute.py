"""Talks to the emulated Compute Engine, and holds every body and reply to Google's schema."""

import httpx

from tests.emulator.helpers import PUBLIC_KEY, ZONE, until
from tests.support.compute_schema import check_call

INSTANCES = f"zones/{ZONE}/instances"
GROUPS = f"zones/{ZONE}/instanceGroupManagers"
DISKS = f"zones/{ZONE}/disks"
TEMPLATES = "regions/us-east5/instanceTemplates"
POLICIES = "regions/us-east5/resourcePolicies"
IMAGE = (
    "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accel-2404-amd64-tpu-tpu7x"
)

DELETE = {"instanceTerminationAction": "DELETE"}
HOUR = {**DELETE, "maxRunDuration": {"seconds": 3600}}
SPOT = {"provisioningModel": "SPOT", "instanceTerminationAction": "STOP"}
FLEX = {"provisioningModel": "FLEX_START", **HOUR}
RESERVED = {"provisioningModel": "RESERVATION_BOUND", **DELETE}
AFFINITY = {
    "consumeReservationType": "SPECIFIC_RESERVATION",
    "key": "compute.googleapis.com/reservation-name",
    "values": ["ours"],
}


def boot_disk(auto_delete=True, **params):
    params = {"sourceImage": IMAGE, **params}
    return {"boot": True, "autoDelete": auto_delete, "initializeParams": params}


def properties(machine="tpu7x-standard-4t", scheduling=None, **fields):
    metadata = {"ssh-keys": f"alice:{PUBLIC_KEY}", "enable-guest-attributes": "TRUE"}
    return {
        "machineType": machine,
        "disks": [boot_disk()],
        "networkInterfaces": [{"accessConfigs": [{"type": "ONE_TO_ONE_NAT"}]}],
        "metadata": {"items": [{"key": key, "value": text} for key, text in metadata.items()]},
        "scheduling": {"onHostMaintenance": "TERMINATE", **(scheduling or {})},
        **fields,
    }


def metadata_of(instance):
    return {item["key"]: item["value"] for item in instance["metadata"]["items"]}


def error_code(operation):
    return operation["error"]["errors"][0]["code"]


class Refused(Exception):
    """Its text is the status, the reason and the message."""


class Compute:
    def __init__(self, emulator):
        base = f"{emulator.env['TPUFLOW_COMPUTE_ENDPOINT']}projects/{emulator.project}/"
        self.http = httpx.Client(base_url=base, trust_env=False, timeout=60, verify=False)

    def call(self, verb, path, body=None, **query):
        reply = self.http.request(verb, path, json=body, params=query)
        if body:
            check_call(verb, reply.url.path, body)
        if error := reply.is_error and reply.json()["error"]:
            raise Refused(f"{error['code']} {error['errors'][0]['reason']} {error['message']}")
        check_call(verb, reply.url.path, reply.json(), reply=True)
        return reply.json()

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def wait(self, operation):
        return self.call("POST", operation["selfLink"] + "/wait")

    def do(self, verb, path, body=None, **query):
        operation = self.wait(self.call(verb, path, body, **query))
        assert "error" not in operation
        return operation

    def insert_vm(self, name="vm", machine="tpu7x-standard-4t", **fields):
        body = properties(f"zones/{ZONE}/machineTypes/{machine}", name=name, **fields)
        return self.call("POST", INSTANCES, body)

    def vm(self, name="vm", **fields):
        assert "error" not in self.wait(self.insert_vm(name, **fields))
        return self.get(f"{INSTANCES}/{name}")

    def insert_slice(self, name="tpu", topology="2x2x2", group=None, templates=TEMPLATES, **vm):
        template = self.do("POST", templates, {"name": name, "properties": properties(**vm)})
        workload = {"type": "HIGH_THROUGHPUT", "acceleratorTopology": topology}
        policy = self.do("POST", POLICIES, {"name": name, "workloadPolicy": workload})
        self.insert_group(template["targetLink"], policy["targetLink"], name, group)

    def insert_group(self, template, policy, name="tpu", fields=None):
        body = {
            "name": name,
            "baseInstanceName": name,
            "instanceTemplate": template,
            "targetSize": 2,
            "targetSizePolicy": {"mode": "BULK"},
            "instanceLifecyclePolicy": {"defaultActionOnFailure": "DO_NOTHING"},
            "resourcePolicies": {"workloadPolicy": policy},
        }
        self.do("POST", GROUPS, body | (fields or {}))

    def slice(self, name="tpu", **fields):
        """Make a slice, and return its VMs in the order of the listing."""
        self.insert_slice(name, **fields)
        self.reach("ACTIVE", "RUNNING", name)
        return [self.get(each["instance"]) for each in self.members(name)]

    def status(self, name="tpu"):
        return self.get(f"{GROUPS}/{name}")["status"]

    def members(self, name="tpu"):
        return self.call("POST", f"{GROUPS}/{name}/listManagedInstances").get(
            "managedInstances", []
        )

    def reach(self, slice_state, vm_state, name="tpu"):
        def states():
            (topology,) = self.status(name).get("appliedAcceleratorTopologies", [{}])
            return topology.get("state"), {each["instanceStatus"] for each in self.members(name)}

        until(lambda: states() == (slice_state, {vm_state} - {None}))

    def events(self, instance):
        """The types of the operations on a VM."""
        found = self.get(f"zones/{ZONE}/operations", filter=f"targetId={instance['id']}")
        return {each["operationType"] for each in found["items"]}
