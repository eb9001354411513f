"""Projects, zones, and the names of what lives in them."""

import re
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from tpuflow.emulator.errors import ApiError, Code, bad_request

REGION = "[a-z]+-[a-z]+[0-9]+"
ZONE = f"{REGION}-[a-z][a-z0-9]*"
NAME = re.compile(r"projects/(?P<project>[\w.:-]+)/locations/(?P<zone>[^/]+)(?P<rest>/.*)?")


@dataclass(frozen=True)
class Location:
    project: str
    zone: str

    @property
    def parent(self) -> str:
        return f"projects/{self.project}/locations/{self.zone}"

    @property
    def number(self) -> str:
        return project_number(self.project)

    @property
    def numbered_parent(self) -> str:
        """The service spells some names with the project's number."""
        return f"projects/{self.number}/locations/{self.zone}"

    @property
    def region(self) -> str:
        return self.zone.rpartition("-")[0]

    def summary(self, id_: str, name: str) -> dict[str, str]:
        """How `Control.state` names something here."""
        return {"name": id_, "full_name": name, "project": self.project, "zone": self.zone}

    def identity(self) -> dict[str, str]:
        """What the instance metadata of a VM here says of its location."""
        return {
            "project/project-id": self.project,
            "project/numeric-project-id": self.number,
            "instance/zone": f"projects/{self.number}/zones/{self.zone}",
        }


class Projects:
    """Any project exists. It answers to its id and, once that has been used, to its number."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}

    def parse(self, name: str, *, any_zone: bool = False) -> tuple[Location, str]:
        """Split a name into its location and the rest."""
        match = NAME.fullmatch(name)
        if not match:
            raise bad_request(f"Malformed name: {name!r}")
        zone = match["zone"]
        if not re.fullmatch(ZONE, zone) and not (any_zone and zone == "-"):
            reason = f"Location {zone} is not found or access is unauthorized."
            raise ApiError(Code.PERMISSION_DENIED, reason)
        project = self._ids.get(match["project"], match["project"])
        self._ids[project_number(project)] = project
        return Location(project, zone), match["rest"] or ""


def project_number(project: str) -> str:
    return project if project.isdigit() else str(10**11 + zlib.crc32(project.encode()))


def timestamp(seconds_ahead: float = 0) -> str:
    moment = datetime.now(UTC) + timedelta(seconds=seconds_ahead)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
