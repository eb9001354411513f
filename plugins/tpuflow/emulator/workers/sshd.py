"""A worker's SSH server."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

import asyncssh

from tpuflow.emulator.workers.boot import Boot
from tpuflow.emulator.workers.session import Channel, run_session
from tpuflow.emulator.workers.sftp import WorkerFiles

KeyCheck = Callable[[str, str], bool]


async def serve_ssh(
    connection: socket.socket, host_key: asyncssh.SSHKey, boot: Boot, is_authorized: KeyCheck
) -> None:
    async def session(channel: Channel) -> None:
        await run_session(channel, partial(boot.spawn, channel.get_extra_info("username")))

    async def files(channel: asyncssh.SSHServerChannel[bytes]) -> WorkerFiles:
        sandbox = await boot.sandbox()
        home = boot.home(sandbox, channel.get_extra_info("username"))
        return WorkerFiles(channel, sandbox.root, home)

    with suppress(asyncssh.Error, OSError):
        await asyncssh.run_server(
            connection,
            server_factory=lambda: SshServer(is_authorized),
            server_host_keys=[host_key],
            process_factory=session,
            sftp_factory=files,
            encoding=None,
            line_editor=False,
            agent_forwarding=False,
            gss_host=None,  # The default looks this machine's name up in DNS.
        )


class SshServer(asyncssh.SSHServer):
    def __init__(self, is_authorized: KeyCheck) -> None:
        self._is_authorized = is_authorized

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        return self._is_authorized(username, public_text(key))

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> bool:
        try:
            return ip_address(dest_host).is_loopback
        except ValueError:
            return dest_host == "localhost"


def public_text(key: asyncssh.SSHKey) -> str:
    """The algorithm and base64 of a key, without its comment."""
    return " ".join(key.export_public_key().decode().split()[:2])
