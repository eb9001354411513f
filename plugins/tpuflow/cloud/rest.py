"""Google's REST APIs. Every call has a timeout, and fails only with a `CloudError`."""

from functools import cached_property
from typing import Any, Self
from urllib.parse import urlsplit

import httpx
from google.auth.credentials import AnonymousCredentials, Credentials
from google.rpc import code_pb2 as code

from tpuflow.cloud.faults import CloudError, classify
from tpuflow.cloud.tokens import Token
from tpuflow.core.outcomes import Fault, FaultKind
from tpuflow.settings import Settings, is_loopback

Json = dict[str, Any]

BY_HTTP_STATUS = {
    400: code.INVALID_ARGUMENT,
    401: code.UNAUTHENTICATED,
    403: code.PERMISSION_DENIED,
    404: code.NOT_FOUND,
    412: code.FAILED_PRECONDITION,
    429: code.RESOURCE_EXHAUSTED,
}
# Compute sends rate limits as 403 and wrong states as 400, so its reason outranks the status.
_BY_REASON = {
    "alreadyExists": code.ALREADY_EXISTS,
    "rateLimitExceeded": code.RESOURCE_EXHAUSTED,
    "userRateLimitExceeded": code.RESOURCE_EXHAUSTED,
    "resourceInUseByAnotherResource": code.FAILED_PRECONDITION,
    "resourceNotReady": code.FAILED_PRECONDITION,
}


class RestApi:
    """Belongs to the event loop that it is first used in."""

    def __init__(
        self, title: str, endpoint: str, settings: Settings, credentials: Credentials
    ) -> None:
        self._title = title
        self._endpoint = endpoint
        self._settings = settings
        self._credentials = credentials
        self._token = Token(credentials, settings.api_timeout)

    @property
    def is_off_limits(self) -> bool:
        """With a local TPU API, an endpoint left at its default must not lead to Google."""
        host = urlsplit(self._endpoint).hostname or ""
        return self._settings.api_is_local and not is_loopback(host)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        tls = self._endpoint.startswith("https:")
        timeout = httpx.Timeout(self._settings.api_timeout, pool=None)
        return httpx.AsyncClient(base_url=self._endpoint, timeout=timeout, trust_env=tls)

    async def call(self, verb: str, path: str, body: Json | None = None, **query: Any) -> Json:
        if self.is_off_limits:
            message = (
                f"{self._title} at {self._endpoint} was not called, "
                "because tpuflow is set to use the emulator."
            )
            raise CloudError(Fault(kind=FaultKind.INVALID, message=message, api_disabled=True))
        headers = await self._authorization()
        try:
            reply = await self._client.request(verb, path, json=body, params=query, headers=headers)
        except httpx.HTTPError as error:
            message = f"{self._title} did not answer: {str(error) or type(error).__name__}"
            raise CloudError(classify(code.UNAVAILABLE, message)) from error
        return _content(self._title, reply)

    async def get(self, path: str, **query: Any) -> Json | None:
        return await self._or_none("GET", path, **query)

    async def delete(self, path: str) -> Json | None:
        """Return the operation, or None if there was nothing to delete."""
        return await self._or_none("DELETE", path)

    async def _or_none(self, verb: str, path: str, **query: Any) -> Json | None:
        try:
            return await self.call(verb, path, **query)
        except CloudError as error:
            if error.fault.kind is FaultKind.NOT_FOUND:
                return None
            raise

    async def _authorization(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        in_clear = self._client.base_url.scheme != "https"
        if in_clear or isinstance(self._credentials, AnonymousCredentials):
            return headers
        await self._token.ensure_valid()
        self._credentials.apply(headers)
        return headers


def _content(title: str, reply: httpx.Response) -> Json:
    try:
        body = reply.json()
    except ValueError:
        body = None
    if reply.is_success and isinstance(body, dict):
        return body
    error = body.get("error") if isinstance(body, dict) else None
    if not isinstance(error, dict):  # A proxy's page, whose 404 proves no absence.
        message = f"{title} gave an unreadable answer (HTTP {reply.status_code})."
        raise CloudError(classify(code.UNAVAILABLE, message))
    reason = next((each.get("reason") for each in error.get("errors", [])), "")
    if error.get("status") == "ALREADY_EXISTS":  # How the APIs other than Compute say it.
        reason = "alreadyExists"
    status = _BY_REASON.get(reason) or BY_HTTP_STATUS.get(reply.status_code, code.UNAVAILABLE)
    raise CloudError(classify(status, str(error.get("message", ""))))
