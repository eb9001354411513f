"""The OS Login API. Nobody is authenticated, so anyone may edit any profile."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import partial

from aiohttp import web

from tpuflow.emulator.errors import ApiError, Code, not_found
from tpuflow.emulator.faults import Faults
from tpuflow.emulator.options import Json
from tpuflow.emulator.web import parse_body
from tpuflow.emulator.workers.accounts import Accounts, user_name

PREFIX = "/oslogin/v1/"
PROFILE_BYTES = 32 * 1024

Handler = Callable[[Accounts, Mapping[str, str], Json], Json]


def _get_profile(accounts: Accounts, given: Mapping[str, str], _: Json) -> Json:
    account = given["account"]
    if account not in accounts.keys:
        return {"name": account}
    user = user_name(account)
    posix = {"primary": True, "username": user, "homeDirectory": f"/home/{user}"}
    keys = {"sshPublicKeys": accounts.keys[account]} if accounts.keys[account] else {}
    return {"name": account, "posixAccounts": [posix], **keys}


def _import_key(accounts: Accounts, given: Mapping[str, str], body: Json) -> Json:
    expiry = str(body.get("expirationTimeUsec", 0))
    unknown = body.keys() - {"key", "expirationTimeUsec"}
    if unknown or not isinstance(body.get("key"), str) or not expiry.isdecimal():
        raise ApiError(Code.INVALID_ARGUMENT, "Request contains an invalid argument.")
    fingerprint = hashlib.sha256(body["key"].encode()).hexdigest()
    known = accounts.keys.get(given["account"], {})
    keys = {fingerprint: {**body, "fingerprint": fingerprint}} | known
    if len(json.dumps(keys)) > PROFILE_BYTES:
        raise ApiError(Code.INVALID_ARGUMENT, "Login profile size exceeds 32 KiB.")
    accounts.keys[given["account"]] = keys
    return {"loginProfile": _get_profile(accounts, given, {})}


def _delete_key(accounts: Accounts, given: Mapping[str, str], _: Json) -> Json:
    if not accounts.keys.get(given["account"], {}).pop(given["fingerprint"], None):
        raise not_found(given["fingerprint"])
    return {}


OS_LOGIN_CALLS: dict[str, tuple[str, str, Handler]] = {
    "GetLoginProfile": ("GET", "/loginProfile", _get_profile),
    "ImportSshPublicKey": ("POST", ":importSshPublicKey", _import_key),
    "DeleteSshPublicKey": ("DELETE", "/sshPublicKeys/{fingerprint}", _delete_key),
}


def os_login_routes(accounts: Accounts, faults: Faults) -> list[web.RouteDef]:
    async def answer(method: str, handler: Handler, http: web.Request) -> web.Response:
        async def effect() -> Json:
            return handler(accounts, http.match_info, parse_body(await http.read()))

        return web.json_response(await faults.call(method, http.path.removeprefix(PREFIX), effect))

    return [
        web.route(verb, f"{PREFIX}users/{{account:[^/:]+}}{path}", partial(answer, method, handler))
        for method, (verb, path, handler) in OS_LOGIN_CALLS.items()
    ]
