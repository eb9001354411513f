"""The journals of terminal runs, on disk, so that a later run can clean up after a killed one.

Each run holds a lock on a file of its own, which the system lets go of however the process ends.
Nothing here may fail a run: on a full disk the TPUs must still be released.
"""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from tpuflow.core.journal import Journal
from tpuflow.core.model import Stored
from tpuflow.core.plan import Plan
from tpuflow.settings import Settings


class Record(Stored):
    plan: Plan
    journal: Journal
    realm: str | None = None
    #: A lock on a shared file system may say nothing about another machine's processes.
    host: str | None = None


class RunRecords:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = settings.home / "leases"

    def write(self, plan: Plan, journal: Journal) -> None:
        record = Record(
            plan=plan, journal=journal, realm=self._settings.realm, host=socket.gethostname()
        )
        draft = self._folder / f"{plan.name}.draft"
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            draft.write_text(record.model_dump_json(), "utf-8")
            draft.replace(draft.with_suffix(".json"))

    def remove(self, plan: Plan) -> None:
        with suppress(OSError):
            (self._folder / f"{plan.name}.json").unlink()

    @contextmanager
    def running(self, run: str) -> Iterator[None]:
        """Show that the run is alive."""
        with ExitStack() as held:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(self._locked(run, wait=True))
            yield

    @contextmanager
    def of_dead_runs(self) -> Iterator[list[Record]]:
        """Yield the leases that ended processes have left. Meanwhile no other run takes them."""
        with ExitStack() as held:
            dead = set()
            for run in {record.plan.owner.run for record in self._ours()}:
                with suppress(OSError):
                    if self._lock_file(run).exists():
                        held.enter_context(self._locked(run, wait=False))
                        dead.add(run)
            # Read again, since a run may have gone on until just now.
            yield [record for record in self._ours() if record.plan.owner.run in dead]

    @contextmanager
    def _locked(self, run: str, *, wait: bool) -> Iterator[None]:
        with self._lock_file(run).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            try:
                yield
            finally:
                if all(record.plan.owner.run != run for record in self._ours()):
                    with suppress(OSError):
                        self._lock_file(run).unlink()

    def _lock_file(self, run: str) -> Path:
        return self._folder / f"{run}.lock"

    def _ours(self) -> list[Record]:
        settings, records = self._settings, []
        with suppress(OSError):
            for path in sorted(self._folder.glob("*.json")):
                with suppress(OSError, ValidationError):
                    records.append(Record.model_validate_json(path.read_bytes()))
        here = (settings.realm, socket.gethostname(), settings.deployment)
        return [r for r in records if (r.realm, r.host, r.plan.owner.deployment) == here]
