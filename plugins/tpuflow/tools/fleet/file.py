"""From a fleet file to a checked spec."""

import os
from pathlib import Path

from tpuflow.suites.building import explained
from tpuflow.suites.reading import read_yaml
from tpuflow.suites.tree import Map, Problem
from tpuflow.suites.validation import validate
from tpuflow.tools.fleet.spec import FleetSpec


def load_fleet(path: str | os.PathLike[str]) -> FleetSpec:
    """Read a fleet file. What is wrong with it is raised as `FILE:LINE: field: cause`."""
    with explained(Path(path)):
        fields = read_yaml(Path(path))
        if not isinstance(fields, Map):
            raise Problem("must be a map with `name` and `groups`.", line=1)
        return validate(FleetSpec, fields, line=1)
