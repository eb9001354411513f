"""Looks up tags and digests through the OCI distribution API."""

import hashlib
import re
from datetime import datetime
from typing import Any, Self

import httpx
from google.auth.credentials import Credentials

from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.tokens import refresh
from tpuflow.core.errors import BadInput, TryAgain
from tpuflow.core.images import DIGEST, DOCKER_HUB, split_name
from tpuflow.settings import is_loopback

MAX_PAGES = 1000
_ACCEPT = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        "oci.image.index.v1",
        "oci.image.manifest.v1",
        "docker.distribution.manifest.list.v2",
        "docker.distribution.manifest.v2",
    )
)
_WORKERS_PLATFORM = {"os": "linux", "architecture": "amd64"}


class Repository:
    """One image name. Raises TryAgain for transient trouble, and BadInput if access is refused."""

    def __init__(
        self,
        name: str,
        login: tuple[str, str] | None = None,
        *,
        timeout: float = 30,
        page_size: int = 1000,
    ) -> None:
        self.name, self._login, self._page_size = name, login, page_size
        host, self._path = split_name(name)
        self._local = is_loopback(host.partition(":")[0])
        host = f"registry-1.{host}" if host == DOCKER_HUB else host
        self._base = httpx.URL(f"{'http' if self._local else 'https'}://{host}/v2/{self._path}/")
        self._authorization: dict[str, str] = {}
        # httpx drops Authorization when a redirect leaves the host, as those to blobs do.
        self._client = httpx.Client(
            timeout=timeout,
            follow_redirects=True,
            trust_env=not self._local,
            event_hooks={"request": [self._check_private]},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def tags(self) -> list[str]:
        tags: list[str] = []
        url = self._base.join(f"tags/list?n={self._page_size}")
        for _ in range(MAX_PAGES):
            response = self._ask("GET", url)
            if response.status_code == 404:
                raise BadInput(f"The registry has no image {self.name}. Check the name.")
            tags += map(str, self._json(response).get("tags") or ())
            if "next" not in response.links:
                return tags
            url = url.join(response.links["next"]["url"])
            if url.netloc != self._base.netloc:
                raise BadInput(
                    f"The tag list of {self.name} continues on another host, {url.host}, "
                    "which tpuflow does not follow."
                )
        raise BadInput(f"The tag list of {self.name} is over the limit of {MAX_PAGES} pages.")

    def digest(self, reference: str) -> str | None:
        """Return the digest of a tag or digest, or None if the registry does not have it."""
        url = self._base.join(f"manifests/{reference}")
        response = self._ask("HEAD", url)  # Unlike a GET, it counts against no pull limit.
        if response.status_code == 404:
            return None
        if DIGEST.fullmatch(digest := response.headers.get("Docker-Content-Digest", "")):
            return str(digest)
        response = self._ask("GET", url)  # The header is optional.
        self._json(response)
        return f"sha256:{hashlib.sha256(response.content).hexdigest()}"

    def created(self, digest: str) -> datetime | None:
        """Return when a build was made, if it says."""
        try:
            manifest = self._document(f"manifests/{digest}")
            for entry in manifest.get("manifests", ()):
                if _WORKERS_PLATFORM.items() <= entry.get("platform", {}).items():
                    manifest = self._document(f"manifests/{entry['digest']}")
                    break
            config = self._document(f"blobs/{manifest['config']['digest']}")
            created = datetime.fromisoformat(config["created"])
        except BadInput:
            raise
        except (AttributeError, KeyError, TypeError, ValueError):
            return None
        # Reproducible builds claim to be from 1970 or 1980.
        return created if created.tzinfo and created.year > 2000 else None

    def _document(self, path: str) -> dict[str, Any]:
        response = self._ask("GET", self._base.join(path))
        return {} if response.status_code == 404 else self._json(response)

    def _ask(self, method: str, url: httpx.URL) -> httpx.Response:
        """Return a success or a 404. Any 401 earns one new token, since they last only minutes."""
        response = self._send(method, url, headers={"Accept": _ACCEPT, **self._authorization})
        if response.status_code == 401 and response.url.netloc == self._base.netloc:
            self._authorize(response.headers.get("WWW-Authenticate", ""))
            response = self._send(method, url, headers={"Accept": _ACCEPT, **self._authorization})
        return response if response.status_code == 404 else self._checked(response)

    def _authorize(self, challenge: str) -> None:
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if challenge.lower().startswith("bearer") and "realm" in fields:
            query = {"service": fields.get("service", ""), "scope": f"repository:{self._path}:pull"}
            reply = self._send("GET", fields["realm"], params=query, auth=self._login)
            body = self._json(self._checked(reply))
            token = body.get("token") or body.get("access_token")
            self._authorization = {"Authorization": f"Bearer {token}"}
        elif self._login:
            basic = next(httpx.BasicAuth(*self._login).auth_flow(httpx.Request("GET", self._base)))
            self._authorization = {"Authorization": basic.headers["Authorization"]}

    def _send(self, method: str, url: httpx.URL | str, **options: Any) -> httpx.Response:
        try:
            return self._client.request(method, url, **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise TryAgain(f"The registry of {self.name} did not answer: {error}") from None

    def _checked(self, response: httpx.Response) -> httpx.Response:
        status = f"{response.status_code} {response.reason_phrase}"
        if response.is_success:
            return response
        if response.status_code in (401, 403):
            advice = "check the login" if self._login else "give `image.username` and `password`"
            raise BadInput(
                f"The registry refused access to {self.name} ({status}). "
                f"Check the name, and if the image is private, {advice}."
            )
        transient = response.is_server_error or response.status_code in (408, 429)
        raise (TryAgain if transient else BadInput)(f"The registry of {self.name} said {status}.")

    def _json(self, response: httpx.Response) -> dict[str, Any]:
        try:
            body = response.json()
        except ValueError:
            body = None
        if not isinstance(body, dict):
            raise TryAgain(f"The registry of {self.name} did not answer with a JSON object.")
        return body

    def _check_private(self, request: httpx.Request) -> None:
        if request.url.scheme != "https" and not (self._local and is_loopback(request.url.host)):
            raise BadInput(f"The registry of {self.name} leads to {request.url.host} without TLS.")


def access_token(credentials: Credentials) -> str:
    """Return the password that Google's registries take."""
    try:
        refresh(credentials)
    except CloudError as error:
        raise (TryAgain if error.fault.kind.is_transient else BadInput)(str(error)) from None
    if not credentials.token:
        raise BadInput("Google gave no token: anonymous credentials have none.")
    return str(credentials.token)
