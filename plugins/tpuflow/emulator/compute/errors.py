"""Compute's errors: those of a call, and those that an operation or a group reports later."""

from typing import NamedTuple

from tpuflow.emulator.errors import ApiError, Code
from tpuflow.emulator.options import Json


class ComputeError(ApiError):
    """An error whose HTTP status or `reason` does not follow from its code."""

    def __init__(self, http_status: int, reason: str, message: str) -> None:
        super().__init__(Code.FAILED_PRECONDITION, message)
        self.http_status = http_status
        self.reason = reason


class OperationError(NamedTuple):
    http_status: int
    code: str
    message: str

    def render(self) -> Json:
        return {"code": self.code, "message": self.message}


def invalid(field: str, reason: str) -> ApiError:
    return ApiError(Code.INVALID_ARGUMENT, f"Invalid value for field 'resource.{field}': {reason}")


def not_ready(name: str) -> ApiError:
    return ComputeError(400, "resourceNotReady", f"The resource '{name}' is not ready")


def in_use(kind: str, name: str, user: str) -> ApiError:
    message = f"The {kind} resource '{name}' is already being used by '{user}'"
    return ComputeError(400, "resourceInUseByAnotherResource", message)


def stale_fingerprint(what: str) -> ApiError:
    message = f"Supplied fingerprint does not match current {what} fingerprint."
    return ComputeError(412, "conditionNotMet", message)
