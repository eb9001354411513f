"""Copies a step's files into a worker's working folder."""

import asyncio
import hashlib
import mmap
import secrets
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from tpuflow.core.errors import StepRefused
from tpuflow.core.steps import Step, Upload
from tpuflow.remote.agent.protocol import KB, Limits
from tpuflow.remote.packs import pack_commit
from tpuflow.remote.session import AgentSession

BATCH_BYTES, BATCH_FILES = 512 * KB, 200
MOST_FOLDERS = 100_000

Batch = tuple[list[dict[str, Any]], bytes]


@dataclass(frozen=True)
class Item:
    target: str
    mode: int
    size: int = 0
    #: A file, or the content itself. A folder has none.
    source: Path | bytes | mmap.mmap | None = None


def list_items(step: Step, limits: Limits) -> list[Item]:
    """Find all that is to be copied, and refuse before anything is if some of it cannot be."""
    items: list[Item] = []
    size = files = folders = 0
    try:
        for item in _items(step, limits):
            items.append(item)
            size += item.size
            files += isinstance(item.source, Path)  # tpuflow's own texts do not count.
            folders += item.source is None
            if size > limits.upload or files > limits.files:
                raise StepRefused(
                    f"The files of step {step.name} pass the limit of {limits.upload:,} bytes and "
                    f"{limits.files:,} files at {item.target}. Fetch large data from a bucket."
                )
            if folders > MOST_FOLDERS:
                raise StepRefused(
                    f"The files of step {step.name} pass the limit of {MOST_FOLDERS:,} folders "
                    f"at {item.target}."
                )
    except OSError as error:
        what = error.filename or f"the files of step {step.name}"
        raise StepRefused(f"Cannot copy {what}: {error.strerror}.") from None
    return items


async def send(session: AgentSession, run: str, step: Step, items: Sequence[Item]) -> None:
    """Make the worker's copy of the step's files match their source."""
    if roots := [str(_inside(upload.target)) for upload in step.uploads]:
        wanted = {item.target: item.source is None for item in items}
        await session.ask("prune", run=run, roots=roots, wanted=wanted)
    sender, batches = secrets.token_hex(8), _batches(items)
    try:
        while batch := await asyncio.to_thread(next, batches, None):
            pieces, data = batch
            await session.transfer("put", data, run=run, sender=sender, pieces=pieces)
    except OSError as error:
        raise StepRefused(f"cannot copy {error.filename}: {error.strerror}") from None


def _items(step: Step, limits: Limits) -> Iterator[Item]:
    for upload in step.uploads:
        if upload.digest and upload.digest != _digest(upload):
            raise StepRefused(f"{upload.source} has changed since the first run was planned.")
        if upload.commit is None:
            yield from _walk(Path(upload.source), _inside(upload.target), ())
        else:
            pack = pack_commit(upload.source, upload.commit, limits.upload)
            yield Item(str(_inside(upload.target)), 0o644, len(pack), pack)
    for target, text in step.texts.items():
        data = text.encode(errors="surrogateescape")
        yield Item(str(_inside(target)), 0o644, len(data), data)


def with_digests(step: Step) -> Step:
    """Return a step that is refused if its files are no longer as they are now."""
    uploads = (
        upload.model_copy(update={"digest": _digest(upload)}) if upload.commit is None else upload
        for upload in step.uploads
    )
    return step.model_copy(update={"uploads": tuple(uploads)})


def _digest(upload: Upload) -> str:
    digest = hashlib.sha256()
    for item in _walk(Path(upload.source), PurePosixPath(), ()):
        if isinstance(item.source, Path) and "__pycache__" not in item.target:
            with item.source.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _inside(target: str) -> PurePosixPath:
    path = PurePosixPath(target)
    if path.is_absolute() or ".." in path.parts or "\0" in target:
        raise StepRefused(f"{target!r} is not a path within the working folder.")
    return path


def _walk(source: Path, target: PurePosixPath, above: tuple[Path, ...]) -> Iterator[Item]:
    """Follow links, since what they point to is not on the worker."""
    status = source.stat()
    mode = status.st_mode & 0o777
    if stat.S_ISREG(status.st_mode):
        source.open("rb").close()  # One that cannot be read is refused before a TPU is asked for.
        yield Item(str(target), mode, status.st_size, source)
    elif stat.S_ISDIR(status.st_mode):
        if source.resolve() in above:
            raise StepRefused(f"Cannot copy {source}: it links to a folder that holds it.")
        yield Item(str(target), mode)
        for child in sorted(source.iterdir()):
            if child.exists():  # Editors leave links to nowhere.
                yield from _walk(child, target / child.name, (*above, source.resolve()))
    elif not above:
        raise StepRefused(f"Cannot copy {source}: it is neither a file nor a folder.")


def _batches(items: Sequence[Item]) -> Iterator[Batch]:
    """A piece that continues a file goes alone: if repeated, it must not meet another's draft."""
    pieces: list[dict[str, Any]] = []
    data = bytearray()
    for item in items:
        for piece, chunk in _pieces(item):
            pieces.append(piece)
            data += chunk
            if len(data) >= BATCH_BYTES or len(pieces) >= BATCH_FILES or piece["offset"]:
                yield pieces, bytes(data)
                pieces, data = [], bytearray()
    if pieces:
        yield pieces, bytes(data)


def _pieces(item: Item) -> Iterator[tuple[dict[str, Any], bytes]]:
    about = {"target": item.target, "mode": item.mode, "is_folder": item.source is None}
    offset = 0
    for chunk in _chunks(item.source or b""):
        is_last = len(chunk) < BATCH_BYTES
        yield {**about, "offset": offset, "size": len(chunk), "is_last": is_last}, chunk
        offset += len(chunk)


def _chunks(source: Path | bytes | mmap.mmap) -> Iterator[bytes]:
    """Only the last is short, and it may be empty."""
    if not isinstance(source, Path):
        # By slices, since several workers read the same content at once.
        yield from (source[at : at + BATCH_BYTES] for at in range(0, len(source) + 1, BATCH_BYTES))
        return
    with source.open("rb") as file:
        while len(chunk := file.read(BATCH_BYTES)) == BATCH_BYTES:
            yield chunk
        yield chunk
