"""One call to Compute."""

from collections.abc import Mapping
from dataclasses import dataclass

from tpuflow.emulator.location import Location
from tpuflow.emulator.options import Json

PREFIX = "/compute/v1/"


@dataclass(frozen=True)
class Request:
    verb: str
    path: str  # From "projects/" on.
    query: Mapping[str, str]
    body: Json

    @property
    def project(self) -> str:
        return self.path.split("/")[1]

    @property
    def location(self) -> Location:
        return Location(self.project, self.path.split("/")[3])

    @property
    def parent(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def inserted(self) -> str:
        """The full name of what an insert makes."""
        return f"{self.path}/{self.body.get('name')}"
