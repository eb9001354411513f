"""The API over REST, as gcloud and the Python client speak it."""

import re

from aiohttp import web
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from tpuflow.emulator.errors import ApiError, Code
from tpuflow.emulator.faults import Faults
from tpuflow.emulator.options import Json
from tpuflow.emulator.tpu import alpha
from tpuflow.emulator.tpu.api import TpuApi
from tpuflow.emulator.tpu.protos import messages_of
from tpuflow.emulator.web import parse_body

LOCATION = "projects/[^/]+/locations/[^/]+"
ID = "[^/:]+"
ALPHA_PREFIX = "/v2alpha1/"
ALPHA_METHODS = ("CreateQueuedResource", "GetOperation")

# RPC: the HTTP method, the path, and the field of the request that the body fills ("" for all).
ROUTES = {
    "CreateNode": ("POST", "{parent:LOCATION}/nodes", "node"),
    "GetNode": ("GET", "{name:LOCATION/nodes/ID}", ""),
    "ListNodes": ("GET", "{parent:LOCATION}/nodes", ""),
    "DeleteNode": ("DELETE", "{name:LOCATION/nodes/ID}", ""),
    "UpdateNode": ("PATCH", "{name:LOCATION/nodes/ID}", "node"),
    "StopNode": ("POST", "{name:LOCATION/nodes/ID}:stop", ""),
    "StartNode": ("POST", "{name:LOCATION/nodes/ID}:start", ""),
    "GetGuestAttributes": ("POST", "{name:LOCATION/nodes/ID}:getGuestAttributes", ""),
    "CreateQueuedResource": ("POST", "{parent:LOCATION}/queuedResources", "queuedResource"),
    "GetQueuedResource": ("GET", "{name:LOCATION/queuedResources/ID}", ""),
    "ListQueuedResources": ("GET", "{parent:LOCATION}/queuedResources", ""),
    "DeleteQueuedResource": ("DELETE", "{name:LOCATION/queuedResources/ID}", ""),
    "GetAcceleratorType": ("GET", "{name:LOCATION/acceleratorTypes/ID}", ""),
    "ListAcceleratorTypes": ("GET", "{parent:LOCATION}/acceleratorTypes", ""),
    "GetRuntimeVersion": ("GET", "{name:LOCATION/runtimeVersions/ID}", ""),
    "ListRuntimeVersions": ("GET", "{parent:LOCATION}/runtimeVersions", ""),
    "GetOperation": ("GET", "{name:LOCATION/operations/ID}", ""),
    "ListOperations": ("GET", "{name:LOCATION}/operations", ""),
}


def tpu_routes(api: TpuApi, faults: Faults) -> list[web.RouteDef]:
    return [
        *(_route(api, faults, "/v2/", method) for method in ROUTES),
        *(_route(api, faults, ALPHA_PREFIX, method) for method in ALPHA_METHODS),
    ]


def _route(api: TpuApi, faults: Faults, prefix: str, method: str) -> web.RouteDef:
    verb, path, body_field = ROUTES[method]
    request_type, _ = messages_of(method)

    async def handle(http: web.Request) -> web.Response:
        body = parse_body(await http.read())
        faults.log_request(method, verb, http.path, dict(body))
        body, alpha_fields = alpha.split(body) if prefix == ALPHA_PREFIX else (body, {})
        fields = {**({body_field: body} if body_field else body), **_query(http), **http.match_info}
        if method == "UpdateNode":
            body["name"] = fields.pop("name")
        try:
            # The round trip refuses unknown fields, and spells enums and defaults one way.
            request = MessageToDict(ParseDict(fields, request_type()))
        except ParseError as error:
            reason = f"Invalid JSON payload received. {error}"
            raise ApiError(Code.INVALID_ARGUMENT, reason) from error
        return web.json_response(await api.call(method, request | {"alphaFields": alpha_fields}))

    return web.route(verb, prefix + path.replace("LOCATION", LOCATION).replace("ID", ID), handle)


def _query(http: web.Request) -> Json:
    query: Json = {key: text for key, text in http.query.items() if key not in ("alt", "$alt")}
    if "force" in query:
        query["force"] = query["force"].lower() == "true"
    if "updateMask" in query:
        query["updateMask"] = re.sub("_(.)", lambda match: match[1].upper(), query["updateMask"])
    return query
