"""The regression rule over a CSV, row by row as if nightly."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.metrics import Metric
from tpuflow.core.outcomes import Outcome
from tpuflow.results.detector import Detector
from tpuflow.results.files import JSON_SUFFIXES
from tpuflow.results.readers.csv_reader import DateOrder, Decimal, Sheet, oldest_first, read_sheet
from tpuflow.store.nights import IMPORT, one_a_night, source_of
from tpuflow.store.runs import MEASURED

log = logging.getLogger(__name__)

#: Rows that differ in one of these columns are not compared.
_SERIES = ("dag", "test", "accelerator", "slices", "dimensions", "unit", "conditions")
#: Another tool's word for an outcome, such as `success`, leaves no row out.
_UNMEASURED = frozenset(Outcome) - set(MEASURED)


class _Row(NamedTuple):
    number: int
    night: date
    source: str


def replay(
    path: Path,
    rule: Metric,
    column: str = "value",
    decimal: Decimal | None = None,
    dates: DateOrder | None = None,
    only: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """Return each row's index, verdict, value, baseline and the start of its change.

    Indexes count from 0 within a series, oldest first. `only` chooses rows by their cells.
    """
    if path.suffix.lower() in JSON_SUFFIXES:
        raise BadInput(f"{path} is JSON, and replay reads CSV. Export with --format csv.")
    column = column.strip().lower()
    sheet = read_sheet(path, column)
    values, moments = sheet.numbers(column, decimal), _moments(sheet, column, dates)
    found = _series(sheet, moments, only or {})
    rows = []
    for label, numbers in found.items():
        detector = Detector(rule)
        for index, number in enumerate(_nightly(sheet, moments, numbers)):
            if (value := values[number]) is None:
                raise sheet.error(
                    number, f"the column {column!r} is empty. Fill or remove the row."
                )
            verdict, baseline, _, since = detector.judge(value)
            row = {"index": index, "verdict": str(verdict), "value": value, "baseline": baseline}
            rows.append(row | {"since": since} | ({"series": label} if len(found) > 1 else {}))
    return rows


def _moments(sheet: Sheet, judged: str, order: DateOrder | None) -> list[datetime | None]:
    # A judged column called `time` holds durations, which can look like a spreadsheet's dates.
    if sheet.date_column is None or sheet.date_column == judged:
        return [None] * len(sheet.rows)
    try:
        if None not in (moments := sheet.moments(sheet.date_column, order)):
            return moments
        trouble = "Some rows have no date."
    except BadInput as error:
        trouble = str(error)
    log.warning("%s The rows are judged in the order of the file.", trouble)
    return [None] * len(sheet.rows)


def _series(
    sheet: Sheet, moments: list[datetime | None], only: Mapping[str, str]
) -> dict[str, list[int]]:
    """The numbers of each series' rows, without those of runs that are in no history."""
    names = (*_SERIES, "metric", "outcome", "overrides", "excluded")
    cells = {name: sheet.texts(name) for name in names}
    rows = [
        row
        for row in oldest_first(moments)
        if cells["outcome"][row].lower() not in _UNMEASURED
        and not (cells["overrides"][row] or cells["excluded"][row])
        and (cells["metric"][row] or "metric" not in sheet.columns)
    ]
    for name, wanted in only.items():
        if wanted not in cells[name]:
            raise BadInput(f"{sheet.path} has no {name} {wanted!r}.{nearest(wanted, cells[name])}")
        rows = [row for row in rows if cells[name][row] == wanted]
    if not rows:
        raise BadInput(f"{sheet.path} has no value of a run that passed or regressed.")
    if len(metrics := sorted({cells["metric"][row] for row in rows})) > 1:
        raise BadInput(
            f"{sheet.path} has several metrics, such as {metrics[0]!r} and {metrics[1]!r}. "
            "Choose one with --metric."
        )
    telling = [name for name in _SERIES if len({cells[name][row] for row in rows}) > 1]
    found = defaultdict(list)
    for row in rows:
        found[" ".join(cells[name][row] or "-" for name in telling)].append(row)
    return found


def _nightly(sheet: Sheet, moments: list[datetime | None], numbers: list[int]) -> list[int]:
    """In a file of runs, as an export is, each night counts once."""
    if "run" not in sheet.columns or None in moments:
        return numbers
    runs = sheet.texts("run")
    rows = [_Row(n, at.date(), source_of(runs[n], IMPORT)) for n in numbers if (at := moments[n])]
    return [row.number for row in one_a_night(rows)]
