"""The one place that reads Google's error codes and texts."""

import re

from google.auth.exceptions import GoogleAuthError, TransportError
from google.rpc import code_pb2 as code

from tpuflow.core.errors import TryAgain
from tpuflow.core.outcomes import Fault, FaultKind

_API_DISABLED = "API has not been used in project"
# Texts come first: one code covers stockouts, quotas and rate limits, and one cause has many codes.
_BY_TEXT = [
    (r"per[ _]?(minute|second|\d+ ?seconds)|/qps/", FaultKind.RATE_LIMITED),
    (r"rate[ _]?(limit[ _]?)?exceeded", FaultKind.RATE_LIMITED),
    (r"IN_USE_ADDRESSES", FaultKind.NO_ADDRESSES),
    (
        r"no more capacity|insufficient (reserved )?capacity|RESOURCE_POOL_EXH",
        FaultKind.NO_CAPACITY,
    ),
    (r"reservation not found", FaultKind.NO_CAPACITY),
    (r"quota.*(exceeded|exhausted)|reached \S+ limit", FaultKind.QUOTA_IN_USE),
    (r"while in state PREEMPTED", FaultKind.PREEMPTED),
    (r"submit requests into this queue|LOCATION_POLICY_VIOLATED", FaultKind.WRONG_PLACE),
    (r"location \S+ is not found|not (found|available) in zone", FaultKind.WRONG_PLACE),
    (r"permission denied on '?locations/", FaultKind.WRONG_PLACE),
    (r"constraints/\w+\.|org(ani[sz]ation)?('s)?[ _]polic(y|ies)", FaultKind.DENIED),
    (r"permissions? denied (on|when)|required '[\w.]+' permission", FaultKind.DENIED),
    (rf"billing.*(disabled|enabled)|{_API_DISABLED}", FaultKind.DENIED),
    (
        r"(\b(sub)?networks?|\bsubnet|service account)\b.*"
        r"(not (be )?found|does not exist|is not valid)|private (ip )?google access",
        FaultKind.INVALID,
    ),
]
#: Users choose these names, so their words say nothing about the error.
_OWN_NAMES = re.compile(
    r"projects/\S+/(nodes|queuedResources|instance\w+|resourcePolicies|firewalls)/[\w-]+"
)
_REMEDIES = {
    "compute.requireShieldedVm": "Set `secure_boot: true` on the TPU.",
    "compute.vmExternalIpAccess": "Set `external_ips: false` on the TPU.",
    "access the customer project": "Check that the TPU service agent, service-PROJECT_NUMBER@"
    "cloud-tpu.iam.gserviceaccount.com, has the role Cloud TPU API Service Agent.",
}
_LOG_IN = (
    "Run `gcloud auth application-default login`, or fix the key file, the Airflow connection "
    "or the impersonation that is in use."
)
_BY_CODE = {
    code.INVALID_ARGUMENT: FaultKind.INVALID,
    code.OUT_OF_RANGE: FaultKind.INVALID,
    code.NOT_FOUND: FaultKind.NOT_FOUND,
    code.ALREADY_EXISTS: FaultKind.EXISTS,
    code.PERMISSION_DENIED: FaultKind.DENIED,
    code.UNAUTHENTICATED: FaultKind.DENIED,
    code.FAILED_PRECONDITION: FaultKind.WRONG_STATE,
}


class CloudError(TryAgain):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


def classify(status: int, message: str, *, final: bool = False, cores: int = 0) -> Fault:
    """Say what an error means.

    :param status: The gRPC status code.
    :param final: It is an operation's or a request's last word, rather than a call's answer.
    :param cores: How much quota the request needs, if known.
    """
    words = _OWN_NAMES.sub("", message)
    kind = next((kind for text, kind in _BY_TEXT if re.search(text, words, re.I)), None)
    if kind is FaultKind.QUOTA_IN_USE and _limit_is_below(message, cores):
        kind = FaultKind.QUOTA_TOO_SMALL
    if kind is None and status == code.RESOURCE_EXHAUSTED:
        kind = FaultKind.NO_CAPACITY if final else FaultKind.RATE_LIMITED
    otherwise = FaultKind.INTERNAL if final else FaultKind.TRANSIENT
    remedies = [remedy for text, remedy in _REMEDIES.items() if text in message]
    if status == code.UNAUTHENTICATED:
        remedies.append(_LOG_IN)
    explained = " ".join([message or f"code {status}", *remedies])
    kind = kind or _BY_CODE.get(status, otherwise)
    return Fault(kind=kind, message=explained, api_disabled=_API_DISABLED in message)


def classify_login(error: Exception, http_status: int | None = None) -> Fault:
    """Say what a failure to get a token means. A token server out of reach has refused nothing.

    :param http_status: Of the token server's last answer, if there was one.
    """
    said = " ".join(str(part) for part in error.args if not isinstance(part, dict))
    cause = " ".join(said.split())[:500]
    if _is_refusal(error, http_status):
        message = f"Google refused the login ({cause}). {_LOG_IN}"
        return Fault(kind=FaultKind.DENIED, message=message)
    message = f"Google's token server cannot be reached, or returned an error ({cause})."
    return Fault(kind=FaultKind.TRANSIENT, message=message)


def _is_refusal(error: Exception, http_status: int | None) -> bool:
    if not isinstance(error, GoogleAuthError) or error.retryable:
        return False
    if http_status is not None:
        return http_status < 500 and http_status not in (408, 429)
    # A VM's own credentials wrap the transport's error.
    return not any(isinstance(each, TransportError) for each in (error, error.__cause__))


def _limit_is_below(message: str, cores: int) -> bool:
    limit = re.search(r"Limit:? (\d+)", message)
    needed = 1 if "QueuedResourcePer" in message else max(cores, 1)
    return limit is not None and int(limit[1]) < needed
