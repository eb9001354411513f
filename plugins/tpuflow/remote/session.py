"""The lasting SSH session with one worker's agent."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from tpuflow.core.errors import StepRefused
from tpuflow.core.observation import Worker
from tpuflow.remote import agent
from tpuflow.remote.agent.protocol import MARK, frame
from tpuflow.remote.routes import SSH_ERRORS, Connector, Unreachable
from tpuflow.remote.ssh import asyncssh

PYTHON = "python3 -I -S -X utf8 -c 'import sys; exec(eval(sys.stdin.buffer.readline()))'"
BROKEN = (*SSH_ERRORS, asyncio.IncompleteReadError, ValueError)


@cache
def _program() -> bytes:
    """Return what a new session is sent first: the loader, then the modules that it loads."""
    files = [each for each in resources.files(agent).iterdir() if each.name.endswith(".py")]
    sources = {f"{agent.__name__}.{each.name[:-3]}": each.read_text("utf-8") for each in files}
    packages = dict.fromkeys(("tpuflow", "tpuflow.remote", agent.__name__), "")
    loader = sources.pop(f"{agent.__name__}.loader")
    return f"{loader!a}\n{json.dumps(packages | sources)}\n".encode()


@dataclass
class _Session:
    connection: asyncssh.SSHClientConnection
    process: asyncssh.SSHClientProcess[bytes]

    async def exchange(self, request: bytes) -> tuple[dict[str, Any], bytes]:
        self.process.stdin.write(request)
        output = self.process.stdout
        await output.readuntil(MARK)
        line, payload = map(int, (await output.readline()).split())
        return json.loads(await output.readexactly(line)), await output.readexactly(payload)


class AgentSession:
    """Connects on first use and again when cut. `uid` runs the agent as another user."""

    def __init__(
        self,
        connector: Connector,
        worker: Worker,
        greeting: dict[str, Any],
        timeout: float,
        uid: int | None = None,
    ) -> None:
        self.worker = worker
        self.host_key = ""
        self._connector = connector
        self._greeting = greeting
        self._timeout = timeout
        self._command = f"exec {PYTHON}" if uid is None else f"sudo -n -u '#{uid:d}' {PYTHON}"
        self._session: _Session | None = None
        self._opening: asyncio.Task[_Session | Unreachable] | None = None
        self._turn = asyncio.Lock()

    def as_user(self, uid: int) -> "AgentSession":
        return AgentSession(self._connector, self.worker, self._greeting, self._timeout, uid)

    async def ask(self, what: str, **arguments: Any) -> Any:
        return (await self.transfer(what, b"", **arguments))[0]

    async def transfer(self, what: str, payload: bytes, **arguments: Any) -> tuple[Any, bytes]:
        """Make one request within the timeout. Raises Unreachable or StepRefused."""
        try:
            async with asyncio.timeout(self._timeout), self._turn:
                reply, data = await self._exchange(frame({"ask": what, **arguments}, payload))
        except TimeoutError:
            raise Unreachable(self._connector.silence(self.worker)) from None
        if "refused" in reply:
            raise StepRefused(reply["refused"])
        if "failed" in reply:
            raise Unreachable(f"The agent failed: {reply['failed']}")
        return reply["result"], data

    async def finish(self, what: str, **arguments: Any) -> None:
        """Repeat a request until its work is done, for as long as the worker says it may take."""
        pending = await self.ask(what, **arguments)
        started, allowed, pause = time.monotonic(), pending, 0.02
        while pending:
            allowed = max(allowed, pending)
            if time.monotonic() - started > allowed:
                raise Unreachable(f"Its processes have not ended in {allowed:g} s.")
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 1)
            pending = await self.ask(what, **arguments)

    async def close(self) -> None:
        if opening := self._opening:
            self._opening = None
            opening.cancel()
            await asyncio.wait([opening])
            if not opening.cancelled() and isinstance(session := opening.result(), _Session):
                session.connection.abort()
        self._drop()

    async def _exchange(self, request: bytes) -> tuple[dict[str, Any], bytes]:
        if self._session:
            with suppress(Unreachable):  # It may have been cut since its last use.
                return await self._exchange_on(self._session, request)
        # A slow connection goes on being made after its caller has run out of time.
        opening = self._opening = self._opening or asyncio.create_task(self._open())
        is_stale = opening.done()
        await asyncio.wait([opening])
        self._opening = None
        opened = (
            Unreachable("The connection was closed.") if opening.cancelled() else opening.result()
        )
        if isinstance(opened, _Session):
            self._session = opened
        elif not is_stale:
            raise opened
        if is_stale or not self._session:
            return await self._exchange(request)
        return await self._exchange_on(self._session, request)

    async def _exchange_on(self, session: _Session, request: bytes) -> tuple[dict[str, Any], bytes]:
        try:
            return await session.exchange(request)
        except BROKEN:
            self._drop()
            raise Unreachable("The SSH connection was cut.") from None
        except asyncio.CancelledError:  # The reply would be taken for the next request's.
            self._drop()
            raise

    async def _open(self) -> _Session | Unreachable:
        try:
            connection = await self._connector.connect(self.worker)
        except Unreachable as error:
            return error
        if key := connection.get_server_host_key():
            self.host_key = " ".join(key.export_public_key().decode().split()[:2])
        session = None
        try:
            async with asyncio.timeout(self._timeout):
                process = await connection.create_process(self._command, encoding=None)
                session = _Session(connection, process)
                await session.exchange(_program() + frame(self._greeting) + frame({"ask": "ping"}))
            return session
        except BROKEN as error:
            connection.abort()
            return Unreachable(await _explain_failed_start(session, error))
        except asyncio.CancelledError:
            connection.abort()
            raise

    def _drop(self) -> None:
        if self._session:
            self._session.connection.abort()
            self._session = None


async def _explain_failed_start(session: _Session | None, error: Exception) -> str:
    stderr = b""
    if session:
        with suppress(*BROKEN):
            stderr = await asyncio.wait_for(session.process.stderr.read(), 1)
    words = " ".join(stderr[-300:].decode(errors="replace").split()) or type(error).__name__
    return f"SSH works, but the agent, which needs python3 (3.8 or later), did not start: {words}"
