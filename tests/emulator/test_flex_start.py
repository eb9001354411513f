"""Flex-start through the Cloud TPU API: made in v2alpha1, read and deleted in v2."""

import httpx
import pytest

from tests.emulator.helpers import ZONE
from tests.support.compute_schema import check_call, check_requests

FLEX = {"provisioningModel": "FLEX_START", "runDuration": {"maxRunDuration": "14400s"}}


def create(cloud, fields, accelerator="v6e-4", version="v2alpha1"):
    node = {"acceleratorType": accelerator, "runtimeVersion": "v2-alpha-tpuv6e"}
    body = {"tpu": {"nodeSpec": [{"parent": cloud.parent, "nodeId": "tpu", "node": node}]}}
    base = cloud.env["TPUFLOW_TPU_ALPHA_ENDPOINT"].replace("v2alpha1", version)
    url = f"{base}{cloud.parent}/queuedResources?queuedResourceId=tpu"
    return httpx.post(url, json=body | fields, trust_env=False, timeout=60, verify=False)


def test_the_run_ends_in_suspended_and_the_request_stays(cloud):
    reply = create(cloud, FLEX).raise_for_status()
    check_call("POST", reply.url.path, reply.json(), reply=True)
    assert check_requests(cloud.control) == 1
    cloud.reach("ACTIVE", "READY")
    cloud.control.hold("SUSPENDING")
    cloud.control.fast_forward(14400)
    cloud.reach("SUSPENDING", "DELETING")
    cloud.control.release()
    cloud.reach("SUSPENDED", None)
    cloud.finish(cloud.delete())
    assert cloud.states() == (None, None)


def test_the_wait_ends_in_failed(cloud):
    cloud.control.stockout(ZONE, "wait")
    create(cloud, FLEX | {"queueingPolicy": {"validUntilDuration": "7200s"}}).raise_for_status()
    cloud.reach("WAITING_FOR_RESOURCES", None)
    cloud.control.fast_forward(7200)
    cloud.reach("FAILED", None)


@pytest.mark.parametrize(
    "arguments",
    [
        {"fields": FLEX, "version": "v2"},
        {"fields": FLEX, "accelerator": "v4-8"},
        {"fields": FLEX | {"spot": {}}},
        {"fields": FLEX | {"runDuration": {"maxRunDuration": "604801s"}}},
        {"fields": FLEX | {"runDuration": {"maxRunDuration": {"seconds": 600}}}},
        {"fields": {"provisioningModel": "FLEX_START"}},
    ],
)
def test_a_bad_request_is_refused(cloud, arguments):
    assert create(cloud, **arguments).status_code == 400
