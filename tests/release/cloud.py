"""What the emulated cloud holds, read and put back over REST, without tpuflow's help."""

import httpx

from tpuflow.demo.client import wait_until

ZONE = "us-east5-b"
SPEC = ("acceleratorType", "runtimeVersion", "labels", "metadata", "networkConfig", "description")


def call(emulator, verb, path, **arguments):
    base = emulator.env["CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"]
    url = f"{base}v2/projects/{emulator.project}/locations/{ZONE}/{path}"
    reply = httpx.request(verb, url, trust_env=False, timeout=60, **arguments)
    assert reply.is_success, reply.text
    return reply.json()


def read(emulator):
    """Return the `queuedResources` and the `nodes`, as the API lists them."""
    kinds = ("queuedResources", "nodes")
    return {kind: call(emulator, "GET", kind).get(kind, []) for kind in kinds}


def create_node(emulator, name, **spec):
    call(emulator, "POST", "nodes", params={"nodeId": name}, json=spec)
    return ready_node(emulator, name)


def ready_node(emulator, name):
    def ready():
        nodes = (each for each in read(emulator)["nodes"] if _id(each) == name)
        return next((each for each in nodes if each["state"] == "READY"), None)

    return wait_until(ready, f"{name} to be READY", 120, 0.05)


def restore(emulator, held):
    """Make the same TPUs again. Return what the cloud chose differently, as `{old: new}`."""
    for request in held["queuedResources"]:
        body = {key: request[key] for key in ("tpu", "spot") if key in request}
        name = {"queuedResourceId": _id(request)}
        call(emulator, "POST", "queuedResources", params=name, json=body)
    changed = {}
    for old in held["nodes"]:
        if "queuedResource" not in old:
            create_node(emulator, _id(old), **{key: old[key] for key in SPEC if key in old})
        changed |= zip(_chosen(old), _chosen(ready_node(emulator, _id(old))), strict=True)
    return changed


def _id(resource):
    return resource["name"].rpartition("/")[2]


def _chosen(node):
    yield node["id"]
    for worker in node["networkEndpoints"]:
        yield worker["ipAddress"]
        yield from worker["accessConfig"].values()
