"""Compute over HTTP: single calls, and the multipart batches that gcloud sends for several."""

import asyncio
import email
import json
import re
import uuid
from email.message import Message
from http.client import responses
from urllib.parse import parse_qsl, unquote, urlsplit

from aiohttp import web

from tpuflow.emulator.compute.api import ComputeApi
from tpuflow.emulator.compute.errors import ComputeError
from tpuflow.emulator.compute.request import PREFIX, Request
from tpuflow.emulator.errors import HTTP_STATUS, ApiError, Code, ServiceDisabled
from tpuflow.emulator.options import Json
from tpuflow.emulator.web import error_body, parse_body

REASONS = {
    Code.INVALID_ARGUMENT: "invalid",
    Code.FAILED_PRECONDITION: "resourceInUseByAnotherResource",
    Code.PERMISSION_DENIED: "forbidden",
    Code.NOT_FOUND: "notFound",
    Code.ALREADY_EXISTS: "alreadyExists",
    Code.RESOURCE_EXHAUSTED: "rateLimitExceeded",
}
BATCHED_CALL = re.compile(r"(\w+) (\S+).*?\r?\n\r?\n(.*)", re.DOTALL)


def compute_routes(api: ComputeApi) -> list[web.RouteDef]:
    async def single(http: web.Request) -> web.Response:
        status, reply = await _answer(api, http.method, http.raw_path, await http.read())
        return web.json_response(reply, status=status)

    async def batch(http: web.Request) -> web.Response:
        head = f"Content-Type: {http.headers.get('Content-Type')}\r\n\r\n".encode()
        _, *parts = email.message_from_bytes(head + await http.read()).walk()
        boundary = uuid.uuid4().hex
        replies = await asyncio.gather(*(_answer_part(api, part) for part in parts))
        text = "".join(f"--{boundary}\r\n{reply}\r\n" for reply in replies) + f"--{boundary}--\r\n"
        headers = {"Content-Type": f"multipart/mixed; boundary={boundary}"}
        return web.Response(body=text.encode(), headers=headers)

    return [web.route("*", PREFIX + "{path:.*}", single), web.post("/batch/compute/v1", batch)]


async def _answer(api: ComputeApi, verb: str, target: str, body: str | bytes) -> tuple[int, Json]:
    url = urlsplit(target)
    path = unquote(url.path).removeprefix(PREFIX)
    try:
        return 200, await api.call(
            Request(verb, path, dict(parse_qsl(url.query)), parse_body(body))
        )
    except ComputeError as error:
        return _error(error.http_status, error.reason, error.message)
    except ServiceDisabled as error:
        errors = [
            {"message": error.message, "domain": "usageLimits", "reason": "accessNotConfigured"}
        ]
        return 403, {"error": error_body(error)["error"] | {"errors": errors}}
    except ApiError as error:
        return _error(
            HTTP_STATUS[error.code], REASONS.get(error.code, "backendError"), error.message
        )


async def _answer_part(api: ComputeApi, part: Message) -> str:
    call = BATCHED_CALL.match(f"{part.get_payload()}\n\n")
    if not call:
        raise ApiError(Code.INVALID_ARGUMENT, "A part of the batch is not an HTTP request")
    status, reply = await _answer(api, call[1], call[2], call[3].strip())
    content_id = str(part["Content-ID"]).replace("<", "<response-", 1)
    return (
        f"Content-Type: application/http\r\nContent-ID: {content_id}\r\n\r\n"
        f"HTTP/1.1 {status} {responses.get(status, 'Error')}\r\n"
        f"Content-Type: application/json\r\n\r\n{json.dumps(reply)}"
    )


def _error(status: int, reason: str, message: str) -> tuple[int, Json]:
    errors = [{"message": message, "domain": "global", "reason": reason}]
    return status, {"error": {"code": status, "message": message, "errors": errors}}
