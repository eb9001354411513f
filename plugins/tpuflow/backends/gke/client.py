"""A cluster's API server. Every call has a timeout, and fails only with a `CloudError`."""

import asyncio
import json
import tempfile
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, cast

import aiohttp
from google.auth.credentials import AnonymousCredentials, Credentials, Scoped

from tpuflow.backends.gke import library
from tpuflow.backends.gke.endpoints import Endpoint
from tpuflow.cloud.credentials import SCOPES
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.rest import Json
from tpuflow.cloud.sharing import SharedCalls
from tpuflow.cloud.tokens import Token
from tpuflow.core.clusters import CONTAINER
from tpuflow.core.durations import DAY
from tpuflow.core.outcomes import Fault, FaultKind

#: Without it, a RoleBinding does not know a service account by its address.
EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
PAGE = 500

_BY_STATUS = {
    400: FaultKind.INVALID,
    401: FaultKind.DENIED,
    403: FaultKind.DENIED,
    404: FaultKind.NOT_FOUND,
    409: FaultKind.WRONG_STATE,
    413: FaultKind.INVALID,
    422: FaultKind.INVALID,
    429: FaultKind.RATE_LIMITED,
}
_NETWORK_ERRORS = (aiohttp.ClientError, OSError)


class Kubernetes:
    """Objects stay plain JSON: the library's models would cost more than the calls do."""

    def __init__(
        self,
        locate: Callable[[], Coroutine[Any, Any, Endpoint]],
        credentials: Credentials,
        timeout: float,
    ) -> None:
        self._locate, self._timeout = locate, timeout
        self._credentials = _with_email_scope(credentials)
        self._token = Token(self._credentials, timeout)
        self._endpoint = SharedCalls[Endpoint](DAY, shares_failures=False)
        #: For plain calls and for exec. An earlier endpoint's stay, as sockets may be open on them.
        self._clients: dict[Endpoint, tuple[Any, Any]] = {}

    async def close(self) -> None:
        while self._clients:
            for client in self._clients.popitem()[1]:
                await client.close()

    async def call(self, verb: str, path: str, body: Json | None = None, **query: Any) -> Json:
        client, _ = await self._connect()
        media = "application/merge-patch+json" if verb == "PATCH" else "application/json"
        headers = {"Content-Type": media, "Accept": "application/json", **await self._login()}
        try:
            async with asyncio.timeout(self._timeout):
                reply = await _send(client, verb, path, headers, query, body)
                async with reply:
                    return content_of(reply.status, await reply.read())
        except _NETWORK_ERRORS as error:
            raise self._no_answer(client, error) from error

    async def get(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except CloudError as error:
            if error.fault.kind is FaultKind.NOT_FOUND:
                return None
            raise

    async def list(self, path: str, **selectors: str) -> list[Json]:
        items: list[Json] = []
        query: Json = {"limit": PAGE, **selectors}
        while True:
            page = await self.call("GET", path, **query)
            items += page["items"] or ()
            if not (token := page["metadata"].get("continue")):
                return items
            query["continue"] = token

    async def delete(self, path: str, uid: str) -> bool:
        """Delete only that very object, and return whether it was there.

        It goes in the foreground, as a Job would otherwise leave its pods.
        """
        options = {"propagationPolicy": "Foreground", "preconditions": {"uid": uid}}
        try:
            await self.call("DELETE", path, options)
        except CloudError as error:
            if error.fault.kind not in (FaultKind.NOT_FOUND, FaultKind.WRONG_STATE):
                raise
            return False
        return True

    async def exec(self, pod: str, command: Sequence[str]) -> aiohttp.ClientWebSocketResponse:
        _, client = await self._connect()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        query = {"container": CONTAINER, "command": list(command), **streams}
        headers = await self._login()
        try:
            async with asyncio.timeout(self._timeout):
                opening = await _send(client, "GET", f"{pod}/exec", headers, query)
                socket: aiohttp.ClientWebSocketResponse = await opening
                return socket
        except aiohttp.WSServerHandshakeError as error:
            advice = " It needs the right to get and create pods/exec." * (error.status == 403)
            message = f"the cluster answered with HTTP {error.status}.{advice}"
            raise CloudError(Fault(kind=FaultKind.TRANSIENT, message=message)) from error
        except _NETWORK_ERRORS as error:
            raise self._no_answer(client, error) from error

    async def _connect(self) -> tuple[Any, Any]:
        endpoint = await self._endpoint.get(None, self._locate)
        if endpoint not in self._clients:
            kubernetes = await library.load()
            if endpoint not in self._clients:
                self._clients[endpoint] = _clients_for(kubernetes, endpoint, self._timeout)
        return self._clients[endpoint]

    async def _login(self) -> dict[str, str]:
        if isinstance(self._credentials, AnonymousCredentials):
            return {}
        await self._token.ensure_valid()
        return {"Authorization": f"Bearer {self._credentials.token}"}

    def _no_answer(self, client: Any, error: Exception) -> CloudError:
        self._endpoint.forget(None)  # It may have a new address or authority, or be gone.
        message = (
            f"The cluster at {client.configuration.host} did not answer: "
            f"{str(error).rstrip('.') or type(error).__name__}. "
            "If this continues, check its authorized networks, and the setting gke_route."
        )
        return CloudError(Fault(kind=FaultKind.TRANSIENT, message=message))


def _send(
    client: Any, verb: str, path: str, headers: Json, query: Json, body: Json | None = None
) -> Any:
    options = {"header_params": headers, "query_params": list(query.items()), "body": body}
    return client.call_api(path, verb, _preload_content=False, **options)


def _clients_for(kubernetes: Any, endpoint: Endpoint, heartbeat: float) -> tuple[Any, Any]:
    configuration = kubernetes.client.Configuration(host=endpoint.url)
    with tempfile.NamedTemporaryFile() as file:  # It takes an authority only as a file.
        if endpoint.authority:
            file.write(endpoint.authority)
            file.flush()
            configuration.ssl_ca_cert = file.name
            # Older clusters' certificates lack a key identifier that Python 3.13 asks for.
            # The chain and the host's name are checked all the same.
            configuration.disable_strict_ssl_verification = True
        plain = kubernetes.client.ApiClient(configuration)
        configuration.connection_pool_maxsize = 0  # No limit, as each pod holds a connection.
        return plain, kubernetes.stream.WsApiClient(configuration, heartbeat=heartbeat)


def _with_email_scope(credentials: Credentials) -> Credentials:
    if not isinstance(credentials, Scoped):
        return credentials
    scopes = dict.fromkeys([*(credentials.scopes or SCOPES), EMAIL_SCOPE])
    return cast(Credentials, cast(Any, credentials).with_scopes(list(scopes)))


def content_of(status: int, data: bytes) -> Json:
    body = None
    with suppress(ValueError):
        body = json.loads(data)
    if isinstance(body, dict) and status < 300:
        return body
    if not (isinstance(body, dict) and body.get("kind") == "Status"):
        # A proxy's page, whose 404 proves no absence.
        message = f"The cluster gave an unreadable answer (HTTP {status})."
        raise CloudError(Fault(kind=FaultKind.TRANSIENT, message=message))
    message, kind = str(body.get("message")), _BY_STATUS.get(status, FaultKind.TRANSIENT)
    if body.get("reason") == "AlreadyExists":
        kind = FaultKind.EXISTS
    elif status == 403 and "exceeded quota" in message:
        kind = FaultKind.QUOTA_IN_USE
    raise CloudError(Fault(kind=kind, message=message))
