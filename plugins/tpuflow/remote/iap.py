"""A tunnel through Identity-Aware Proxy, by way of gcloud."""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE

ERROR_BYTES = 1000


class Tunnel:
    """asyncssh's own `proxy_command` would mix gcloud's warnings into the SSH stream."""

    def __init__(self, ours: socket.socket, stderr: asyncio.StreamReader) -> None:
        self.socket = ours
        self._stderr = b""
        self.listening = asyncio.create_task(self._listen(stderr))

    async def last_error(self) -> str:
        await asyncio.wait([self.listening], timeout=1)
        return " ".join(self._stderr.decode(errors="replace").split())

    async def _listen(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(ERROR_BYTES):
            self._stderr = (self._stderr + data)[-ERROR_BYTES:]


def tunnel_command(instance: str, port: int, project: str, zone: str) -> list[str]:
    return [
        *("gcloud", "compute", "start-iap-tunnel", instance, str(port)),
        *("--listen-on-stdin", f"--project={project}", f"--zone={zone}"),
        "--quiet",  # A question would take its answer from the SSH stream.
    ]


@asynccontextmanager
async def open_tunnel(instance: str, port: int, project: str, zone: str) -> AsyncIterator[Tunnel]:
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            gcloud = await asyncio.create_subprocess_exec(
                *tunnel_command(instance, port, project, zone),
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=PIPE,
                start_new_session=True,
            )
        assert gcloud.stderr
        tunnel = Tunnel(ours, gcloud.stderr)
        try:
            yield tunnel
        finally:
            if gcloud.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(gcloud.pid, signal.SIGKILL)
            await gcloud.wait()
            await asyncio.wait([tunnel.listening], timeout=1)
