"""One VM: an address, a disk, and what runs on them while it is switched on."""

import asyncio
import shutil
import socket
from collections.abc import Awaitable, Iterable, Mapping
from functools import partial
from pathlib import Path

import asyncssh
from aiohttp import web

from tpuflow.emulator.options import Json, SshMode
from tpuflow.emulator.tasks import TaskSet
from tpuflow.emulator.workers import metadata
from tpuflow.emulator.workers.boot import Boot, home_of
from tpuflow.emulator.workers.host import Host
from tpuflow.emulator.workers.keys import AuthorizedKeys
from tpuflow.emulator.workers.relay import TcpRelay
from tpuflow.emulator.workers.sandbox import CLEARED_AT_BOOT, Sandbox
from tpuflow.emulator.workers.sshd import public_text, serve_ssh


class Worker:
    def __init__(self, host: Host, hostname: str, identity: Mapping[str, str]) -> None:
        """`identity` is the fixed part of the instance metadata, by path."""
        self.hostname = hostname
        self.address = next(host.addresses)
        self.disk = host.folder / "workers" / self.address
        self.peers = {hostname: self.address}
        self.env: dict[str, str] = {}
        self.guest_attributes: dict[str, str] = {}
        self._host = host
        self._identity = identity
        self._attributes: Mapping[str, str] = {}
        self._keys = AuthorizedKeys()
        self._relay = TcpRelay(self.address, host.ssh_port, self._serve_ssh)
        self._ssh_mode: SshMode = "ok"
        self._sshd_up = False
        self._host_key: asyncssh.SSHKey | None = None
        self._boot: Boot | None = None
        self._booting = TaskSet()
        self._last_cleanup: asyncio.Task[None] | None = None

    @property
    def is_on(self) -> bool:
        return self._boot is not None

    def set_attributes(self, attributes: Mapping[str, str]) -> None:
        self._attributes = attributes
        if self.is_on:
            self._keys.update(attributes, self._host.faults.boot_delays.keys)

    def power_on(self, new_host_key: bool = False) -> None:
        if new_host_key or not self._host_key:
            self._host_key = asyncssh.generate_private_key("ssh-ed25519")
        algorithm, key = public_text(self._host_key).split()
        self.guest_attributes[f"hostkeys/{algorithm}"] = key
        self.guest_attributes["deviceInfo/hostname"] = self.hostname
        make_sandbox = partial(self._make_sandbox, after=self._last_cleanup)
        self._boot = Boot(self._host, self.address, self.env, make_sandbox, self._serve_metadata)
        self.set_attributes(self._attributes)
        boot_delays = self._host.faults.boot_delays
        if boot_delays.sshd:
            self._booting.start(self._start_sshd_after(boot_delays.sshd))
        else:
            self._set_sshd(up=True)
        if script := self._attributes.get("startup-script"):
            self._booting.start(self._run_startup_script(self._boot, script, boot_delays.startup))

    def power_off(self, wipe: bool) -> None:
        """Drop off the network at once. `Host.wait_for_cleanup` waits for the processes to die."""
        self._booting.cancel()
        self._set_sshd(up=False)
        self._relay.cut()
        ending = self._boot.end() if self._boot else None
        self._boot = None
        to_delete = [self.disk] if wipe else [self.disk / folder for folder in CLEARED_AT_BOOT]
        cleanup = self._clean_up(self._last_cleanup, ending, to_delete)
        self._last_cleanup = self._host.cleanups.start(cleanup)

    def set_ssh_mode(self, mode: SshMode) -> None:
        if mode in ("cut", "refuse"):
            self._relay.cut()
        if mode != "cut":
            self._ssh_mode = mode
            self._relay.set_hung(mode == "hang")
            self._set_sshd(up=self._sshd_up)

    def query_guest_attributes(self, query_path: str) -> Json:
        items = []
        for path, value in self.guest_attributes.items():
            namespace, key = path.split("/")
            if query_path in ("", f"{namespace}/", path):
                items.append({"namespace": namespace, "key": key, "value": value})
        return {"queryPath": query_path, "queryValue": {"items": items}}

    def processes(self) -> list[Json]:
        return self._boot.running.processes() if self._boot and self._boot.running else []

    def summary(self) -> Json:
        homes = {user: str(self.disk / home_of(user)) for user in self._keys.users}
        return {
            "address": self.address,
            "hostname": self.hostname,
            "home": next(iter(homes.values()), None),
            "homes": homes,
            "tmp": str(self.disk / "tmp"),
            "disk": str(self.disk),
        }

    def _set_sshd(self, up: bool) -> None:
        self._sshd_up = up
        self._relay.set_listening(up and self._ssh_mode != "refuse")

    async def _start_sshd_after(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._set_sshd(up=True)

    async def _run_startup_script(self, boot: Boot, script: str, delay: float) -> None:
        await asyncio.sleep(delay)
        await boot.run_startup_script(script)

    async def _make_sandbox(self, after: Awaitable[None] | None) -> Sandbox:
        if after:
            await after
        return self._host.sandbox(self.disk, self.hostname, self.peers)

    async def _serve_ssh(self, connection: socket.socket) -> None:
        if self._boot and self._host_key:
            await serve_ssh(connection, self._host_key, self._boot, self._is_authorized)
        else:
            connection.close()

    def _is_authorized(self, user: str, key: str) -> bool:
        accounts = self._host.accounts
        os_login = accounts.is_on(self._identity["project/project-id"], self._attributes)
        return self._ssh_mode != "reject" and (accounts if os_login else self._keys).is_authorized(
            user, key
        )

    async def _serve_metadata(self, request: web.BaseRequest) -> web.Response:
        values = {
            **self._identity,
            "instance/name": self.hostname,
            "instance/hostname": self.hostname,
            "instance/network-interfaces/0/ip": self.address,
            **{f"instance/attributes/{key}": text for key, text in self._attributes.items()},
        }
        return await metadata.answer(request, self.address, values, self.guest_attributes)

    @staticmethod
    async def _clean_up(
        earlier: Awaitable[None] | None, ending: Awaitable[None] | None, to_delete: Iterable[Path]
    ) -> None:
        for step in (earlier, ending):
            if step:
                await step
        for folder in filter(Path.exists, to_delete):
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
