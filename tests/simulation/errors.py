"""The APIs' errors. They pass through the real classification."""

from functools import cache

from google.rpc import code_pb2 as code

from tpuflow.cloud.faults import CloudError, classify

ERRORS = {
    "503": (code.UNAVAILABLE, "The service is currently unavailable."),
    "429": (code.RESOURCE_EXHAUSTED, "Quota exceeded for 'requests per minute'"),
    "403": (code.PERMISSION_DENIED, "Permission 'tpu.nodes.get' denied"),
    "timeout": (code.DEADLINE_EXCEEDED, "Deadline Exceeded"),
}
_classify = cache(classify)


def error(status, message):
    return CloudError(_classify(status, message))
