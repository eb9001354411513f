"""Uploaded files in the working folder. An index tells them from what the job wrote there."""

from __future__ import annotations

import itertools
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tpuflow.remote.agent.protocol import Json
from tpuflow.remote.agent.runs import WORK


class Uploads:
    def __init__(self, work: Path) -> None:
        self._work = work
        #: Lines of a path and its `_stamp` as uploaded. A folder's stamp is null.
        self._index = work.with_name("uploaded" if work.name == WORK else f"{work.name}.uploaded")

    def write(self, draft: Path, piece: Json, data: bytes) -> None:
        target = self._work / piece["target"]
        if piece["is_folder"]:
            if os.path.lexists(target) and not target.is_dir():
                _set_aside(target)
            target.mkdir(parents=True, exist_ok=True)
            target.chmod(piece["mode"] | 0o700)
            self._record({piece["target"]: None}, "a")
            return
        if piece["offset"] and not (draft.exists() and draft.stat().st_size >= piece["offset"]):
            raise RuntimeError(f"the start of {target.name} went missing")
        with draft.open("r+b" if piece["offset"] else "wb") as file:
            file.seek(piece["offset"])
            file.write(data)
        if piece["is_last"]:
            draft.chmod(piece["mode"])
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_dir():
                _set_aside(target)
            shutil.move(str(draft), target)
            self._record({piece["target"]: _stamp(target)}, "a")

    def prune(self, roots: Sequence[str], wanted: Mapping[str, bool]) -> None:
        """Remove earlier uploads under the roots that are no longer wanted, unless they changed.

        :param wanted: Whether each path that is about to be uploaded is a folder.
        """
        uploaded = self._read()
        for name in sorted(uploaded, reverse=True):  # A folder comes after what it holds.
            path, is_folder = PurePosixPath(name), uploaded[name] is None
            is_ours = not {name, *map(str, path.parents)}.isdisjoint(roots)
            if is_ours and wanted.get(name) != is_folder:
                stamp, target = uploaded.pop(name), self._work / name
                with suppress(OSError):  # It is gone, or is a folder with the job's files.
                    if is_folder:
                        target.rmdir()
                    elif _stamp(target) == stamp:
                        target.unlink()
        self._record(uploaded, "w")

    def _read(self) -> dict[str, list[int] | None]:
        uploaded = {}
        for line in self._index.read_text().splitlines() if self._index.exists() else ():
            with suppress(ValueError):  # Cut short by a full disk.
                name, stamp = json.loads(line)
                uploaded[name] = stamp
        return uploaded

    def _record(self, stamps: Mapping[str, list[int] | None], mode: str) -> None:
        with self._index.open(mode) as index:
            index.writelines(f"{json.dumps(entry)}\n" for entry in stamps.items())


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]


def _set_aside(path: Path) -> None:
    """What the job wrote is in an upload's way, and may be a checkpoint."""
    names = (path.with_name(f"{path.name}.kept-{number}") for number in itertools.count(1))
    path.rename(next(name for name in names if not os.path.lexists(name)))
