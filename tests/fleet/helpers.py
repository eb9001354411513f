import os
from pathlib import Path

import httpx

from tpuflow.demo.client import wait_until

ZONE, OTHER_ZONE = "us-east5-b", "europe-west4-a"
PROJECT = "emulated-project"


def tpus(indices="0-1", zone=ZONE, **tpu):
    return {"name": "t", "range": indices, "zone": zone, "tpu": {"accelerator": "v6e-8", **tpu}}


def vms(indices="0", zone=ZONE, **vm):
    return {"name": "w", "range": indices, "zone": zone, "vm": {"machine_type": "e2-small", **vm}}


def statuses(report):
    return {result.label: result.status for result in report}


def outputs(report):
    return [result.output for result in report.check()]


def machines(control):
    state = control.state()
    return {each["name"]: each for each in state["nodes"] + state["instances"]}


def home(control, name, worker=0):
    return Path(machines(control)[name]["workers"][worker]["home"])


def commands_on(control, name):
    return [process["command"] for process in control.processes(name)]


def eventually(condition):
    return wait_until(condition, "a condition", timeout=120, pause=0.05)


def rest(verb, path, **arguments):
    """Call the emulator as somebody else would, without tpuflow."""
    base = os.environ["CLOUDSDK_API_ENDPOINT_OVERRIDES_TPU"]
    return httpx.request(verb, base + path, trust_env=False, timeout=60, **arguments).json()


def node_path(name="", zone=ZONE):
    return f"v2/projects/{PROJECT}/locations/{zone}/nodes/{name}".rstrip("/")


def strangers_node(control, name, zone=ZONE, **fields):
    node = {"acceleratorType": "v6e-8", "runtimeVersion": "v2-alpha-tpuv6e", **fields}
    rest("POST", node_path(zone=zone), params={"nodeId": name}, json=node)
    eventually(lambda: rest("GET", node_path(name, zone))["state"] == "READY")
