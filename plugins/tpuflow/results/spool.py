"""Results that wait on disk for the store to come back."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pydantic import ValidationError

from tpuflow.core.journal import Journal
from tpuflow.core.metrics import StoredMetric
from tpuflow.core.model import Stored
from tpuflow.core.names import Owner
from tpuflow.core.result import Result
from tpuflow.settings import Settings

log = logging.getLogger(__name__)


class PendingResult(Stored):
    """All that is needed to judge and store a result."""

    result: Result
    owner: Owner
    declared: dict[str, StoredMetric] = {}
    journal: Journal = Journal()


class Spool:
    def __init__(self, settings: Settings) -> None:
        self.folder = settings.home.expanduser() / "spool" / quote(settings.realm, safe="")

    def add(self, entry: PendingResult) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        result = entry.result
        # Names sort into the order of the history.
        name = f"{result.night}-{result.started_at:017.3f}-{result.id}-{len(entry.journal.events)}"
        with tempfile.NamedTemporaryFile("wb", dir=self.folder, delete=False) as draft:
            draft.write(entry.model_dump_json().encode())
        Path(draft.name).replace(self.folder / f"{name}.json")

    def drain(self, store: Callable[[PendingResult], bool]) -> None:
        """Offer each entry, oldest first, and remove those that were taken."""
        for path in sorted(self.folder.glob("*.json")):
            try:
                entry = PendingResult.model_validate_json(path.read_bytes())
            except FileNotFoundError:  # Another process has stored it.
                continue
            except (OSError, ValidationError):
                log.warning(
                    "Cannot read %s, a result saved while the store was down. It is left there.",
                    path,
                )
                continue
            if store(entry):
                # A page's server may only be able to read here. Storing again does no harm.
                with suppress(OSError):
                    path.unlink()
