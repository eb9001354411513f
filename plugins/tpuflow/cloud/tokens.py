"""Access tokens. They are fetched before a call, as gRPC would turn a refusal into UNAVAILABLE."""

import asyncio
from typing import Any

from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.transport.requests import Request
from google.rpc import code_pb2 as code

from tpuflow.cloud.faults import CloudError, classify, classify_login

DEFAULT_TIMEOUT = 30


class Token:
    """Keeps the credentials' token valid. Belongs to the event loop that it is first used in."""

    def __init__(self, credentials: Credentials, timeout: float) -> None:
        self._credentials = credentials
        self._timeout = timeout
        self._refreshing = asyncio.Lock()

    async def ensure_valid(self) -> None:
        """Raises `CloudError`."""
        try:
            async with asyncio.timeout(self._timeout), self._refreshing:
                if not self._credentials.valid:
                    await asyncio.to_thread(refresh, self._credentials, self._timeout)
        except TimeoutError:
            message = f"Google's token server gave no answer in {self._timeout:g} s."
            raise CloudError(classify(code.DEADLINE_EXCEEDED, message)) from None


def refresh(credentials: Credentials, timeout: float = DEFAULT_TIMEOUT) -> None:
    """Get a token unless there is a valid one. Blocks, and raises `CloudError`."""
    if credentials.valid or isinstance(credentials, AnonymousCredentials):
        return
    request = _Request(timeout)
    try:
        credentials.refresh(request)
    except Exception as error:  # A proxy's page in place of JSON raises just about anything.
        raise CloudError(classify_login(error, request.last_status)) from error


class _Request(Request):
    """Notes the HTTP status, which most kinds of credentials leave out of their errors."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._timeout = timeout
        self.last_status: int | None = None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.last_status = None
        options.setdefault("timeout", self._timeout)
        response = super().__call__(*arguments, **options)  # type: ignore[no-untyped-call]
        self.last_status = response.status
        return response
