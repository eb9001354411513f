"""Copies a run's log, outputs and stack traces from a worker."""

import asyncio
import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tpuflow.core.errors import StepRefused, TryAgain
from tpuflow.core.steps import Step
from tpuflow.remote.session import AgentSession
from tpuflow.remote.uploads import BATCH_BYTES, BATCH_FILES


class Piece(NamedTuple):
    target: Path
    #: A file on the worker, an offset and a size; or none, for a text.
    stretch: tuple[str, int, int] | None
    text: str = ""
    #: A result file: a part of it could pass where all of it would not.
    whole: bool = False


async def fetch(session: AgentSession, run: str, step: Step, folder: Path) -> None:
    """Replace the folder, but only once all has arrived."""
    parts = await session.ask("manifest", run=run, reports=[report.path for report in step.reports])
    draft = await asyncio.to_thread(_make_draft, folder)
    try:
        for batch in _batches(parts, draft):
            ranges = [piece.stretch for piece in batch if piece.stretch]
            sizes, data = await session.transfer("read", b"", ranges=ranges)
            await asyncio.to_thread(_append, batch, sizes, data)
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        await asyncio.to_thread(draft.rename, folder)
    finally:
        await asyncio.to_thread(shutil.rmtree, draft.parent, ignore_errors=True)


def _make_draft(folder: Path) -> Path:
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".collecting-", dir=folder.parent), folder.name)
    (draft / "output").mkdir(parents=True)
    return draft


def _batches(parts: Sequence[dict[str, Any]], folder: Path) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for part in parts:
        for piece in _pieces(part, folder):
            batch.append(piece)
            size += piece.stretch[2] if piece.stretch else 0
            if size >= BATCH_BYTES or len(batch) >= BATCH_FILES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _pieces(part: dict[str, Any], folder: Path) -> Iterator[Piece]:
    name = PurePosixPath(part["target"])
    if name.is_absolute() or ".." in name.parts:
        raise StepRefused(f"{part['target']!r} is not a path within the run's folder")
    if "text" in part:
        yield Piece(folder / name, None, part["text"])
        return
    for offset in range(0, max(1, part["size"]), BATCH_BYTES):
        size = min(BATCH_BYTES, part["size"] - offset)
        yield Piece(folder / name, (part["source"], offset, size), whole=part.get("whole", False))


def _append(batch: Sequence[Piece], sizes: Sequence[int], data: bytes) -> None:
    stream, size = io.BytesIO(data), iter(sizes)
    for piece in batch:
        piece.target.parent.mkdir(parents=True, exist_ok=True)
        chunk = stream.read(next(size)) if piece.stretch else piece.text.encode()
        if piece.whole and piece.stretch and len(chunk) < piece.stretch[2]:
            raise TryAgain(f"{piece.target.name} changed while it was being collected")
        with piece.target.open("ab") as file:
            file.write(chunk)
