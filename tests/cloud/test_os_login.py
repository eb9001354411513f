"""The calls that OS Login gets, held against Google's own description of that API."""

import base64
import json
import time

import pytest
from google.auth.credentials import AnonymousCredentials
from google.oauth2.credentials import Credentials

from tests.support.discovery import described_api
from tpuflow.cloud.os_login import OsLogin, account_of
from tpuflow.core.errors import TryAgain
from tpuflow.settings import Settings

LOCAL = {"api_endpoint": "127.0.0.1:9", "os_login_account": "a+b@example.com"}
PROFILE = {
    "posixAccounts": [{"username": "other"}, {"username": "main", "primary": True}],
    "sshPublicKeys": {
        "ours": {"key": "ssh-ed25519 OURS tpuflow", "expirationTimeUsec": "9" * 16},
        "litter": {"key": "ssh-ed25519 OLD tpuflow\n", "expirationTimeUsec": "1"},
        "theirs": {"key": "ssh-ed25519 THEIRS laptop", "expirationTimeUsec": "1"},
    },
}
REPLIES = {
    "oslogin.users.getLoginProfile": PROFILE,
    "oslogin.users.importSshPublicKey": {"loginProfile": PROFILE},
    "oslogin.users.sshPublicKeys.delete": {},
}


async def test_a_key_replaces_itself_and_our_expired_ones_in_the_documented_form():
    async with described_api("oslogin", REPLIES) as (url, calls):
        logins = OsLogin(Settings(os_login_endpoint=url, **LOCAL), AnonymousCredentials())
        assert await logins.admits("p", "ssh-ed25519 OURS")
        assert not await logins.admits("p", "ssh-ed25519 OLD")
        calls.clear()
        assert await logins.add("p", "ssh-ed25519 OURS", 1_800_000_000) == "main"
        await logins.close()
    user, project = "/v1/users/a+b@example.com", {"projectId": "p"}
    key = {"key": "ssh-ed25519 OURS tpuflow", "expirationTimeUsec": "1800000000000000"}
    assert calls == [
        (f"{user}/loginProfile", project, None),
        (f"{user}/sshPublicKeys/ours", {}, None),
        (f"{user}/sshPublicKeys/litter", {}, None),
        (f"{user}:importSshPublicKey", project, key),
    ]


async def test_with_a_local_tpu_api_no_other_host_is_called(monkeypatch):
    monkeypatch.setattr("httpx.AsyncClient.request", lambda *_, **__: pytest.fail("it was called"))
    logins = OsLogin(Settings(**LOCAL), AnonymousCredentials())
    assert not await logins.is_on_in("p")
    with pytest.raises(TryAgain, match=r"was not called, because .* use the emulator"):
        await logins.add("p", "ssh-ed25519 OURS", time.time())


def test_the_account_comes_from_a_service_account_or_a_persons_id_token():
    parts = ({"alg": "RS256"}, {"email": "someone@example.com"}, {})
    token = ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
    assert account_of(Credentials("token", id_token=token)) == "someone@example.com"
    robot = Credentials("token")
    assert account_of(robot) is None
    robot.service_account_email = "robot@example.com"
    assert account_of(robot) == "robot@example.com"
