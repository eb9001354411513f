"""The helper that holds bodies to Google's discovery documents."""

import pytest

from tests.support.compute_schema import check_body

QUEUE = "tpu.projects.locations.queuedResources.create"


@pytest.mark.parametrize(
    ("method", "body", "problem"),
    [
        ("compute.instanceGroupManagers.insert", {"labels": {}}, "body.labels is unknown"),
        ("Instance", {"disks": [{"boot": "true"}]}, r"disks\[0\].boot .* not of type boolean"),
        ("Instance", {"scheduling": {"provisioningModel": "FLEX"}}, "not one of"),
        ("Instance", {"scheduling": {"maxRunDuration": {"seconds": 1.5}}}, "not of type"),
        ("Instance", {"status": "RUNNING"}, "output only"),
        (QUEUE, {"runDuration": {"maxRunDuration": "4h"}}, "not in format"),
    ],
)
def test_a_wrong_body_fails_naming_the_field(method, body, problem):
    with pytest.raises(AssertionError, match=problem):
        check_body(method, body)
