"""One boot of a worker. It costs nothing until something runs on it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from subprocess import DEVNULL

from aiohttp import web

from tpuflow.emulator import loopback
from tpuflow.emulator.workers.host import Host
from tpuflow.emulator.workers.sandbox import Sandbox, SandboxError, Stream

MetadataHandler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Boot:
    def __init__(
        self,
        host: Host,
        address: str,
        env: Mapping[str, str],
        make_sandbox: Callable[[], Awaitable[Sandbox]],
        metadata: MetadataHandler,
    ) -> None:
        self.running: Sandbox | None = None
        self._host = host
        self._address = address
        self._env = env
        self._make_sandbox = make_sandbox
        self._metadata = metadata
        self._metadata_server: asyncio.Server | None = None
        self._starting: asyncio.Task[Sandbox] | None = None
        self._ended = False

    async def sandbox(self) -> Sandbox:
        if self._ended:
            raise SandboxError("The worker is off")
        self._starting = self._starting or asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)

    def home(self, sandbox: Sandbox, user: str) -> Path:
        (sandbox.disk / home_of(user)).mkdir(exist_ok=True)
        return sandbox.inside(home_of(user))

    async def spawn(
        self,
        user: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        streams: tuple[Stream, Stream, Stream],
    ) -> asyncio.subprocess.Process:
        sandbox = await self.sandbox()
        login = {"HOME": str(self.home(sandbox, user)), "USER": user, "LOGNAME": user}
        inherited = self._host.environment(sandbox, self._address)
        return await sandbox.spawn(argv, {**login, **self._env, **inherited, **env}, streams)

    async def run_startup_script(self, script: str) -> None:
        sandbox = await self.sandbox()
        file = sandbox.disk / "run/startup-script"
        file.write_text(script)
        file.chmod(0o755)
        # bash runs a file without a `#!` line as a shell script, as the guest agent does.
        argv = ["bash", "--norc", "-c", '"$0"', str(sandbox.inside("run/startup-script"))]
        with (sandbox.disk / "var/log/startup-script.log").open("ab") as log:
            await self.spawn("root", argv, {}, (DEVNULL, log, log))

    def end(self) -> Awaitable[None]:
        """Refuse new processes from now on. Await the result to kill those there are."""
        self._ended = True
        return self._stop()

    async def _start(self) -> Sandbox:
        self.running = await self._make_sandbox()
        await self.running.start()
        self._metadata_server = await asyncio.get_running_loop().create_server(
            web.Server(self._metadata, access_log=None),
            sock=loopback.listen(self._address, self._host.metadata_port),
        )
        return self.running

    async def _stop(self) -> None:
        if self._starting:
            await asyncio.gather(self._starting, return_exceptions=True)
        if self._metadata_server:
            self._metadata_server.close()
        if self.running:
            await self.running.stop()


def home_of(user: str) -> str:
    return "root" if user == "root" else f"home/{user}"
