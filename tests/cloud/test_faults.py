import pytest
from google.rpc import code_pb2 as code

from tpuflow.cloud.faults import classify

QUOTA = "Quota limit 'TPUV6EPreemptiblePerProjectPerZoneForTPUAPI' has been exceeded. Limit: {} in"


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (8, 'There is no more capacity in the zone "us-east5-b"; you can try', "no_capacity"),
        (5, "Reservation not found", "no_capacity"),
        (9, "Insufficient reserved capacity. Contact customer support", "no_capacity"),
        (8, QUOTA.format(0), "quota_too_small"),
        (8, QUOTA.format(8), "quota_too_small"),
        (8, QUOTA.format(16), "quota_in_use"),
        (8, "Quota 'TPUS' exhausted. Limit 32 in region us-east5", "quota_in_use"),
        (8, "Quota limit 'QueuedResourcePerProjectPerZone' exceeded. Limit: 5", "quota_in_use"),
        (13, "You have reached IN_USE_ADDRESSES limit. Please request", "no_addresses"),
        (8, "Quota exceeded for 'CreateNode requests per minute'", "rate_limited"),
        (7, "User does not have permission to submit requests into this queue for", "wrong_place"),
        (7, "Location us-east5-b is not found or access is unauthorized.", "wrong_place"),
        (7, "Permission 'tpu.nodes.get' denied", "denied"),
        (3, "the accelerator v6e-1 was not found in zone us-east5-b", "wrong_place"),
        (3, 'The field "Network" cannot be "x": requested resource not found', "invalid"),
        (3, "update is not supported while in state PREEMPTED", "preempted"),
        (6, "Resource 'x' already exists", "exists"),
        (5, "Resource 'x' was not found", "not_found"),
        (9, "DeleteQueuedResource is not supported when state is ACTIVE", "wrong_state"),
        *((status, "", "transient") for status in (4, 10, 13, 14, 2)),
    ],
)
def test_errors_are_classified_by_text_and_code(status, message, kind):
    assert classify(status, message, cores=16).kind == kind


def test_an_internal_error_is_final_in_an_operation_but_leaves_a_call_in_doubt():
    message = "an internal error has occurred"
    assert classify(code.INTERNAL, message, final=True).kind == "internal"
    assert classify(code.INTERNAL, message).kind == "transient"


@pytest.mark.parametrize(
    "message",
    [
        "Quota exceeded for quota metric 'Queries' and limit 'Queries per minute per user'",
        "Quota limit 'CreateRequestsPerMinutePerProject' has been exceeded. Limit: 0",
        "Quota exceeded for quota group 'default' and limit 'Queries per 100 seconds'",
        "Quota exceeded: RATE_LIMIT_EXCEEDED",
        "Operation rate exceeded for resource 'x'. Too frequent operations",
    ],
)
@pytest.mark.parametrize("status", [code.RESOURCE_EXHAUSTED, code.PERMISSION_DENIED])
def test_a_rate_limit_is_not_quota_in_use(status, message):
    assert classify(status, message, cores=16).kind == "rate_limited"


SHIELDED = "Constraint constraints/compute.requireShieldedVm violated for project projects/p."
EXTERNAL = "Constraint constraints/compute.vmExternalIpAccess violated for project 1."
NO_AGENT = "Cloud TPU got permissions denied when trying to access the customer project."


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (SHIELDED, "denied"),
        (EXTERNAL, "denied"),
        (NO_AGENT, "denied"),
        ("Operation denied by custom org policy: [customConstraints/custom.noSpot]", "denied"),
        ("Request is prohibited by organization's policy.", "denied"),
        ("Permission denied on resource project p.", "denied"),
        ("Required 'compute.subnetworks.use' permission for 'projects/host'", "denied"),
        ("This API method requires billing to be enabled.", "denied"),
        ("Permission denied on 'locations/us-east5-b' (or it may not exist).", "wrong_place"),
        ("The resource 'projects/p/regions/us-east5/subnetworks/s' was not found", "invalid"),
        ("The referenced subnetwork resource cannot be found.", "invalid"),
        ('The field "Subnetwork" cannot be "s": requested resource not found', "invalid"),
        ("Subnetwork s does not have Private Google Access enabled", "invalid"),
        ("Service account jobs@p.iam.gserviceaccount.com does not exist.", "invalid"),
    ],
)
def test_a_refusal_is_one_whatever_its_code_and_wherever_it_shows(message, kind):
    kinds = {
        classify(status, message, final=final).kind
        for status in (2, 3, 5, 7, 8, 9, 10, 13)
        for final in (False, True)
    }
    assert kinds == {kind}


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        (SHIELDED, "`secure_boot: true`"),
        (EXTERNAL, "`external_ips: false`"),
        (NO_AGENT, "@cloud-tpu.iam.gserviceaccount.com"),
    ],
)
def test_a_refusal_that_has_a_remedy_names_it(message, remedy):
    explained = classify(code.FAILED_PRECONDITION, message).message
    assert explained.startswith(message)
    assert remedy in explained


@pytest.mark.parametrize("name", ["network-test", "quota-exceeded", "tokenspersecond"])
def test_the_words_in_a_tpus_name_do_not_hide_that_it_is_gone(name):
    message = f"Resource 'projects/my-network/locations/z/nodes/{name}' was not found"
    assert classify(code.NOT_FOUND, message).kind == "not_found"
