"""The network between clients and a worker's SSH server, which can be cut, hung or closed."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from tpuflow.emulator import loopback
from tpuflow.emulator.tasks import TaskSet

CHUNK_BYTES = 256 * 1024


class TcpRelay:
    def __init__(
        self, address: str, port: int, serve: Callable[[socket.socket], Coroutine[Any, Any, None]]
    ) -> None:
        self._address = address, port
        self._serve = serve
        self._listener: socket.socket | None = None
        self._relays = TaskSet()
        self._servers = TaskSet()
        self._flowing = asyncio.Event()
        self._flowing.set()

    def set_listening(self, listening: bool) -> None:
        loop = asyncio.get_running_loop()
        if listening and not self._listener:
            self._listener = loopback.listen(*self._address)
            loop.add_reader(self._listener, self._accept, self._listener)
        elif self._listener and not listening:
            loop.remove_reader(self._listener)
            self._listener.close()
            self._listener = None

    def set_hung(self, hung: bool) -> None:
        (self._flowing.clear if hung else self._flowing.set)()

    def cut(self) -> None:
        self._relays.cancel()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            client, _ = listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            relay = self._relays.start(self._relay(client))
            relay.add_done_callback(lambda _: client.close())

    async def _relay(self, client: socket.socket) -> None:
        near, far = socket.socketpair()
        for end in (client, near, far):
            end.setblocking(False)
        self._servers.start(self._serve(far))
        with near:
            await asyncio.gather(
                self._copy(client, near), self._copy(near, client), return_exceptions=True
            )

    async def _copy(self, source: socket.socket, target: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while data := await loop.sock_recv(source, CHUNK_BYTES):
                await self._flowing.wait()
                await loop.sock_sendall(target, data)
        await self._flowing.wait()
        target.shutdown(socket.SHUT_WR)
