"""The lock by which leases take turns on a worker, whatever their deployment and login user."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tpuflow.remote.agent import disk
from tpuflow.remote.agent.protocol import Json


class Lock:
    """Its record has the `owner`, and the `remains` of owners that were put out of it."""

    def __init__(self, lease: str, generation: int, folder: Path) -> None:
        self._us: Json = {
            "lease": lease,
            "generation": generation,
            "folder": str(folder),
            "uid": os.getuid(),
        }
        self._record = disk.Record(disk.temporary("tpuflow-lock") / "record")

    def rival(self) -> str | None:
        """Describe the owner that keeps us out, if there is one."""
        owner = self._record.read().get("owner")
        if not owner:
            return None
        if owner["lease"] == self._us["lease"]:
            excludes = owner["generation"] > self._us["generation"]
        else:
            excludes = owner["until"] is None or time.time() < owner["until"]
        return str(owner["holder"] or owner["lease"]) if excludes else None

    def take(self, until: float | None, holder: str) -> Json | None:
        """Return whether the lock is `new` to us and what `remains` to be ended, or None."""
        with self._changing() as record:
            if self.rival():
                return None
            owner, remains = record.get("owner"), record.get("remains", [])
            remains = [each for each in [*remains, owner] if each and not self._is_us(each)]
            self._record.update(
                owner={**self._us, "until": until, "holder": holder}, remains=remains
            )
            return {"new": not (owner and self._is_us(owner)), "remains": remains}

    def expire(self, holder: str) -> None:
        """Let the next lease take over from that holder, which ends what it has left."""
        with self._changing() as record:
            if self.rival() == holder:
                self._record.update(owner={**record["owner"], "until": 0})

    def forget_remains(self) -> None:
        with self._changing() as record:
            if record.get("owner") and self._is_us(record["owner"]):
                self._record.update(remains=[])

    def release(self) -> None:
        if not self._record.path.exists():
            return
        with self._changing() as record:
            owner = record.get("owner")
            if owner and owner["lease"] == self._us["lease"] and not self.rival():
                # Whatever has not been cleared away is left for the next owner to end.
                is_gone = self._is_us(owner) and not Path(owner["folder"]).exists()
                remains = record["remains"] + ([] if is_gone else [owner])
                self._record.update(owner=None, remains=remains)

    def _is_us(self, owner: Json) -> bool:
        return bool(owner["folder"] == self._us["folder"])

    @contextmanager
    def _changing(self) -> Iterator[Json]:
        with disk.for_all_users():
            self._record.path.parent.mkdir(exist_ok=True)
            with disk.exclusively(self._record.path.parent):
                yield self._record.read()
