"""Identifiers of runs and series. They are a stored format."""

import hashlib
import json

from tpuflow.core.metrics import Measurement
from tpuflow.core.names import Owner
from tpuflow.core.result import Result


def run_id(realm: str, owner: Owner, generation: int) -> str:
    return _digest(realm, owner.digest, generation)


def series_id(realm: str, result: Result, metric: Measurement) -> str:
    """All that must be equal for two values to be compared, beside unit and conditions."""
    hardware = (result.accelerator or "", result.slices)
    return _digest(realm, result.dag, result.test, *hardware, metric.name, metric.dimensions)


def variant_id(series: str, metric: Measurement) -> str:
    """For a value whose unit or conditions are not those of the series."""
    return _digest(series, metric.unit, metric.conditions)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
