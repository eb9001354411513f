"""The saved watches. A row's existence is the permission to go on: whoever deletes it ends one."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from tpuflow.core.errors import BadInput, TpuflowError
from tpuflow.core.journal import Journal
from tpuflow.core.plan import Plan
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.tools.babysitter.options import WatchOptions
from tpuflow.tools.encryption import seal, unseal

KIND = "watch"


class WatchEnded(TpuflowError):
    """Someone ended the watch, as `tpuflow delete` does."""

    def __init__(self, key: str) -> None:
        super().__init__(f"The watch of {key} was ended, by `tpuflow delete` or the like.")


class WatchChanged(TpuflowError):
    """Another babysitter has acted since this one read the watch."""


@dataclass(frozen=True)
class SavedWatch:
    options: WatchOptions
    plan: Plan
    journal: Journal


def watch_key(project: str, zone: str, name: str) -> str:
    return f"{project}/{zone}/{name}"


def find_watch(settings: Settings, project: str, zone: str | None, name: str) -> str | None:
    """Return the key of the watch of a node or queued resource, in one zone or any."""
    start = f"{project}/{zone}/" if zone else f"{project}/"
    saved = Store.open(settings).documents.list(KIND).items()
    keys = [k for k, body in saved if k.startswith(start) and name in json.loads(body)["names"]]
    by_zone = {key.split("/")[1]: key for key in keys}
    return by_zone[only_zone(name, by_zone)] if keys else None


def only_zone(name: str, zones: Collection[str]) -> str:
    if len(zones) > 1:
        raise BadInput(f"There is a {name} in each of {', '.join(sorted(zones))}. Give the zone.")
    return next(iter(zones))


class WatchRecord:
    """One watch's row. It is only ever changed from the state that was last read."""

    def __init__(self, settings: Settings, key: str) -> None:
        self.key, self._settings = key, settings
        self.store = Store.open(settings)
        self._body: str | None = None

    def read(self) -> SavedWatch | None:
        self._body = self.store.documents.get(KIND, self.key)
        if self._body is None:
            return None
        parts = json.loads(self._body)
        parts["plan"]["places"][0]["tpu"]["metadata"] = self._unseal(parts["metadata"])
        return SavedWatch(
            WatchOptions.from_stored(parts["options"]),
            Plan.model_validate_json(json.dumps(parts["plan"])),
            Journal.model_validate_json(json.dumps(parts["journal"])),
        )

    def write(self, saved: SavedWatch) -> None:
        plan, place = saved.plan.model_dump(mode="json"), saved.plan.places[0]
        slices = [f"{saved.plan.name}-{n}" for n in range(place.tpu.slices) if place.tpu.slices > 1]
        metadata = plan["places"][0]["tpu"].pop("metadata")
        parts = {
            "names": [saved.plan.name, *slices, *filter(None, [place.request_name])],
            "options": saved.options.model_dump(exclude_defaults=True),
            "plan": plan,
            "metadata": seal(self._settings, metadata),
            "journal": saved.journal.model_dump(mode="json"),
        }
        self._replace(json.dumps(parts))

    def save(self, journal: Journal) -> None:
        assert self._body
        parts = {**json.loads(self._body), "journal": journal.model_dump(mode="json")}
        self._replace(json.dumps(parts))

    def check(self) -> None:
        """Raise `WatchEnded` or `WatchChanged` unless the row is as it was last seen."""
        body = self.store.documents.get(KIND, self.key)
        if body is None:
            raise WatchEnded(self.key)
        if body != self._body:
            raise WatchChanged(f"Another babysitter has changed the watch of {self.key}.")

    def remove(self) -> None:
        self.store.documents.delete(KIND, self.key)

    def _replace(self, body: str) -> None:
        documents = self.store.documents
        if self._body is None:
            done = documents.put(KIND, self.key, body, replace=False) == body
        else:
            done = documents.swap(KIND, self.key, self._body, body)
        if done:
            self._body = body
        else:
            self.check()

    def _unseal(self, sealed: str) -> dict[str, str]:
        if (metadata := unseal(self._settings, sealed)) is None:
            raise BadInput(
                f"The watch of {self.key} was saved with another TPUFLOW_SECRET. Use that one, "
                "or drop the watch with `tpuflow babysit NAME --forget`."
            )
        return metadata
