"""Which series a number belongs to."""

from typing import Any

import sqlalchemy as sa

from tpuflow.core.metrics import Measurement
from tpuflow.core.result import Result
from tpuflow.store.keys import series_id, variant_id
from tpuflow.store.tables import series


def find_series(connection: sa.Connection, realm: str, result: Result) -> list[str]:
    """The id for each of the result's metrics, in their order.

    A series keeps the first unit and conditions that it is given, so a history that lacks them
    goes on. A value with others belongs to a series of its own.
    """
    ids = [series_id(realm, result, metric) for metric in result.metrics]
    query = sa.select(series.c.id, series.c.unit, series.c.conditions).where(series.c.id.in_(ids))
    known = {row.id: row for row in connection.execute(query)}
    return [
        variant_id(key, metric) if key in known and _differs(known[key], metric) else key
        for key, metric in zip(ids, result.metrics, strict=True)
    ]


def _differs(row: sa.Row[Any, Any, Any], metric: Measurement) -> bool:
    if row.unit and metric.unit and row.unit != metric.unit:
        return True
    return any(row.conditions.get(name, new) != new for name, new in metric.conditions.items())


def describe(row: sa.Row[Any] | None, metric: Measurement, *, counts: bool) -> dict[str, Any]:
    """What a series knows once it has this value. A run that does not count teaches it nothing."""
    if row is None:
        return metric.model_dump(include={"unit", "better", "conditions"})
    if not counts:
        return {"unit": row.unit, "better": row.better, "conditions": row.conditions}
    return {
        "unit": metric.unit or row.unit,
        "better": metric.better or row.better,
        "conditions": row.conditions | metric.conditions,
    }
