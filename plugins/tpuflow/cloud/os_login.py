"""OS Login: SSH keys in the caller's profile, for VMs that ignore those in their metadata."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial
from urllib.parse import quote

from google.auth import jwt
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.exceptions import GoogleAuthError

from tpuflow.cloud.compute import Compute
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.rest import Json, RestApi
from tpuflow.cloud.sharing import SharedCalls
from tpuflow.cloud.tokens import refresh
from tpuflow.core.durations import MINUTE
from tpuflow.core.errors import TryAgain
from tpuflow.settings import Settings

#: The comment of our keys, which tells them from the account's others.
COMMENT = "tpuflow"
PROJECT_REREAD_AFTER = MINUTE


def os_login_in(metadata: Mapping[str, str]) -> bool | None:
    """Return None where the metadata does not say."""
    value = metadata.get("enable-oslogin")
    return None if value is None else value.strip().lower() in ("true", "1", "yes", "y")


class OsLogin:
    """Calls fail with `TryAgain`. Belongs to the event loop that it is first used in."""

    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        self._api = RestApi("OS Login", settings.os_login_endpoint, settings, credentials)
        self._compute = Compute(settings, credentials)
        self._credentials = credentials
        self._account = settings.os_login_account
        # A fleet's hosts all ask the same.
        self._projects = SharedCalls[Json](PROJECT_REREAD_AFTER, shares_failures=False)
        self._additions = SharedCalls[str](PROJECT_REREAD_AFTER, shares_failures=False)

    async def close(self) -> None:
        await self._api.close()
        await self._compute.close()

    async def is_on_in(self, project: str) -> bool:
        """Tell what the project's metadata says. False if it cannot be read."""
        try:
            read = partial(self._compute.call, "GET", f"projects/{project}")
            found = await self._projects.get(project, read)
        except CloudError:
            return False
        items = found.get("commonInstanceMetadata", {}).get("items", [])
        return bool(os_login_in({item["key"]: item.get("value", "") for item in items}))

    async def admits(self, project: str, public: str) -> bool:
        keys = _keys(await self._profile(project)).values()
        if not (is_in := any(_is(key, public) and not _has_expired(key) for key in keys)):
            self._additions.forget((project, public))
        return is_in

    async def add(self, project: str, public: str, expires_at: float) -> str:
        """Put the key into the profile, or set its expiry. Return the user to log in as."""
        add = partial(self._add, project, public, expires_at)
        return await self._additions.get((project, public), add)

    async def _add(self, project: str, public: str, expires_at: float) -> str:
        await self._remove(project, public)  # An import need not change a known key's expiry.
        body = {"key": f"{public} {COMMENT}", "expirationTimeUsec": str(int(expires_at * 1e6))}
        path = f"{await self._user()}:importSshPublicKey"
        profile = (await self._api.call("POST", path, body, projectId=project))["loginProfile"]
        accounts = sorted(profile.get("posixAccounts", []), key=lambda one: not one.get("primary"))
        if not accounts:
            raise TryAgain(f"OS Login has no POSIX account for {self._account} in {project}.")
        return str(accounts[0]["username"])

    async def remove(self, project: str, public: str) -> None:
        self._additions.forget((project, public))
        await self._remove(project, public)

    async def _remove(self, project: str, public: str) -> None:
        """Remove the key, and our expired ones: those that crashes left would fill the profile."""
        for fingerprint, key in _keys(await self._profile(project)).items():
            is_litter = key.get("key", "").split()[2:] == [COMMENT] and _has_expired(key)
            if is_litter or _is(key, public):
                await self._api.delete(f"{await self._user()}/sshPublicKeys/{fingerprint}")

    async def _profile(self, project: str) -> Json:
        return await self._api.get(f"{await self._user()}/loginProfile", projectId=project) or {}

    async def _user(self) -> str:
        self._account = self._account or await asyncio.to_thread(account_of, self._credentials)
        if not self._account:
            raise TryAgain(
                "OS Login needs the e-mail address that the credentials belong to. "
                "Set TPUFLOW_OS_LOGIN_ACCOUNT."
            )
        return f"users/{quote(self._account, safe='@')}"


def account_of(credentials: Credentials) -> str | None:
    """Blocks: a VM's or a person's credentials learn whose they are with their first token."""
    if isinstance(credentials, AnonymousCredentials):
        return None
    refresh(credentials)
    if email := getattr(credentials, "service_account_email", None):
        return str(email)
    token = getattr(credentials, "id_token", None)
    try:
        return jwt.decode(token, verify=False).get("email") if token else None
    except GoogleAuthError as error:
        raise TryAgain(f"The credentials' ID token cannot be read: {error}") from error


def _keys(profile: Json) -> dict[str, Json]:
    return dict(profile.get("sshPublicKeys", {}))


def _is(key: Json, public: str) -> bool:
    return bool(key.get("key", "").split()[:2] == public.split()[:2])


def _has_expired(key: Json) -> bool:
    return 0 < int(key.get("expirationTimeUsec", 0)) < time.time() * 1e6
