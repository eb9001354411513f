"""Copies files over SFTP. Repeating a copy gives the same tree, never one within another."""

import posixpath
from pathlib import Path

from tpuflow.core.errors import TpuflowError
from tpuflow.remote.routes import SSH_ERRORS, Connection

#: Each holds some megabytes in flight.
AT_ONCE = 16


async def upload(connection: Connection, source: Path, target: str) -> None:
    """A target that ends in `/` is a folder to put it in. Missing folders are made."""
    into = target.endswith("/") or target in ("", ".", "~")
    path = posixpath.join(_from_home(target), source.name) if into else _from_home(target)
    sources, folder = _contents(source, path)
    try:
        async with connection.start_sftp_client() as sftp:
            await sftp.makedirs(folder or ".", exist_ok=True)
            if sources:
                await sftp.put(sources, path, preserve=True, recurse=True, follow_symlinks=True)
    except SSH_ERRORS as error:
        raise TpuflowError(f"cannot copy to {target}: {error}") from None


async def download(connection: Connection, source: str, folder: Path) -> None:
    """`source` may be a glob."""
    try:
        async with connection.start_sftp_client() as sftp:
            found = await sftp.glob(_from_home(source))
            _make(folder)
            await sftp.get(found, folder, preserve=True, recurse=True, follow_symlinks=True)
    except SSH_ERRORS as error:
        raise TpuflowError(f"cannot copy {source}: {error}") from None


def _contents(source: Path, path: str) -> tuple[list[Path], str]:
    """Return what to send, and the folder that must exist for it."""
    if source.is_dir():
        return sorted(source.iterdir()), path
    return [source], posixpath.dirname(path)


def _make(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)


def _from_home(path: str) -> str:
    return posixpath.normpath("." + path[1:] if path == "~" or path.startswith("~/") else path)
