"""CSV as spreadsheets save it. Where a cell could mean two things, the caller has to choose."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Literal, TypeVar

from tpuflow.core.errors import BadInput, nearest
from tpuflow.results.files import as_text, read_text

Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]
K = TypeVar("K")
T = TypeVar("T")

#: How far down the header may be.
HEADER_ROWS = 50
#: A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_FOOTER = re.compile(r"(grand |sub)?totals?:?|sum|average|mean|median", re.IGNORECASE)
_NUMBERS: dict[Decimal, re.Pattern[str]] = {
    "point": re.compile(r"[+-]?(([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?"),
    "comma": re.compile(r"[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)(e[+-]?\d+)?"),
}
_CLOCK = re.compile(
    r"[T ,]+(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([AP]M)? ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)?$"
)
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_ORDERED_DATES: dict[DateOrder, tuple[str, ...]] = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
}
_SERIAL_ZERO = datetime(1899, 12, 30, tzinfo=UTC)


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    columns: list[str]
    #: Each row's line in the file.
    lines: list[int]
    rows: list[list[str]]

    def texts(self, column: str) -> list[str]:
        """A column's cells; all empty if there is no such column."""
        if column not in self.columns:
            return [""] * len(self.rows)
        if self.columns.count(column) > 1:
            raise BadInput(f"{self.path} has two columns named {column!r}.")
        index = self.columns.index(column)
        cells = (row[index] if index < len(row) else "" for row in self.rows)
        return [as_text(_unguarded(cell)) for cell in cells]

    def numbers(self, column: str, decimal: Decimal | None = None) -> list[float | None]:
        """A column's numbers, with None for an empty cell. All have the same decimal mark."""
        cells = self.texts(column)
        marks = [decimal] if decimal else list(_NUMBERS)
        readings = {mark: [_number(cell, mark) for cell in cells] for mark in marks}
        whole = self._complete(column, cells, readings, "a finite number")
        if "point" in whole and self.delimiter != ";" and not any("," in cell for cell in cells):
            return readings["point"]
        return self._agreed(cells, whole, "--decimal point or --decimal comma")

    def moments(self, column: str, order: DateOrder | None = None) -> list[datetime | None]:
        """A column's dates and times as written, whatever their zone."""
        cells = self.texts(column)
        orders = [order] if order else list(_ORDERED_DATES)
        if not order and any(re.match(r"\d\d?\.\d\d?\.", cell) for cell in cells):
            orders = ["dmy"]  # Nobody writes the month first with dots.
        readings = {one: [_moment(cell, one) for cell in cells] for one in orders}
        whole = self._complete(column, cells, readings, "a date like 2026-03-31")
        return self._agreed(cells, whole, "--dates dmy or --dates mdy")

    @property
    def date_column(self) -> str | None:
        return next((n for n in ("date", "night", "timestamp", "time") if n in self.columns), None)

    def _complete(
        self, column: str, cells: list[str], readings: dict[K, list[T | None]], wanted: str
    ) -> dict[K, list[T | None]]:
        """Return those ways of reading the column under which every cell makes sense."""
        misses = {
            way: [n for n, value in enumerate(values) if value is None and cells[n]]
            for way, values in readings.items()
        }
        if whole := {way: readings[way] for way, missed in misses.items() if not missed}:
            return whole
        row = min(misses.values(), key=len)[0]
        mixed = any(values[row] is not None for values in readings.values())
        fault = "is written differently from the others" if mixed else f"is not {wanted}"
        raise self.error(row, f"{cells[row][:40]!r} in the column {column!r} {fault}.")

    def _agreed(self, cells: list[str], readings: dict[K, list[T]], options: str) -> list[T]:
        first, *others = readings.values()
        for other in others:
            for row, (one, another) in enumerate(zip(first, other, strict=True)):
                if one != another:
                    meanings = " or ".join(_shown(value) for value in (one, another))
                    raise self.error(row, f"{cells[row]!r} could be {meanings}. Pass {options}.")
        return first

    def error(self, row: int, message: str) -> BadInput:
        return BadInput(f"{self.path}, line {self.lines[row]}: {message}")


def read_sheet(path: Path, required: str) -> Sheet:
    """Read the table whose header has the column `required`. Column names are lower-cased."""
    try:
        text = read_text(path)
    except BadInput as error:
        raise BadInput(f"{path} {error}") from None
    if text.startswith("PK\x03\x04") or "\0" in text[:1000]:
        raise BadInput(f"{path} is not a text file. Save it as CSV.")
    delimiter, header_line, columns = _find_header(path, text, required)
    lines, rows = [], []
    for line, row in _rows(path, text, delimiter):
        if line > header_line and _is_data(row, columns):
            if len(row) > len(columns) and any(row[len(columns) :]):
                raise BadInput(
                    f"{path}, line {line}: there are more cells than columns. "
                    f"A cell that holds {delimiter!r} needs quotes."
                )
            lines.append(line)
            rows.append(row)
    if not rows:
        raise BadInput(f"{path} has no rows below its header.")
    return Sheet(path, delimiter, columns, lines, rows)


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise BadInput(f"{path}, line {reader.line_num}: {error}.") from None


def _find_header(path: Path, text: str, required: str) -> tuple[str, int, list[str]]:
    top = "\n".join(text[: 2**16].split("\n")[:HEADER_ROWS])
    candidates = [
        (delimiter, line, [cell.lower() for cell in row])
        for delimiter in "\t;,|"
        for line, row in islice(_rows(path, top, delimiter), HEADER_ROWS)
    ]
    if headers := [candidate for candidate in candidates if required in candidate[2]]:
        return max(headers, key=lambda header: sum(map(bool, header[2])) + (len(header[2]) > 1))
    hint = nearest(required, {cell for _, _, row in candidates for cell in row})
    raise BadInput(f"{path} has no column named {required!r}.{hint}")


def _is_data(row: Sequence[str], columns: list[str]) -> bool:
    if not (filled := [cell for cell in row if cell]) or filled[0].startswith("# "):
        return False
    # Our own columns of names may well hold a test or metric called "mean".
    is_footer = _FOOTER.fullmatch(row[0]) and columns[0] not in ("dag", "test", "metric")
    return not is_footer and [cell.lower() for cell in row] != columns


def oldest_first(moments: Sequence[datetime | None]) -> list[int]:
    """Row numbers by date. Rows of one moment follow the file's direction, as exports descend."""
    dated = [moment for moment in moments if moment]
    rows = list(range(len(moments)))
    if dated and dated[0] > dated[-1]:
        rows.reverse()
    return sorted(rows, key=lambda row: moments[row] or _SERIAL_ZERO)


def guarded(text: str) -> str:
    """Keep text from being run as a formula."""
    return f"'{text}" if text.lstrip("'").startswith(FORMULA_STARTS) else text


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def _number(cell: str, mark: Decimal) -> float | None:
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(\D|$))", "", cell.lower().replace("\u2212", "-"))
    if not _NUMBERS[mark].fullmatch(text):
        return None
    grouping, decimal = (",", ".") if mark == "point" else (".", ",")
    number = float(text.replace(grouping, "").replace(decimal, "."))
    return number if math.isfinite(number) else None


def _moment(cell: str, order: DateOrder) -> datetime | None:
    if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", cell):  # A spreadsheet's count of days.
        return _SERIAL_ZERO + timedelta(seconds=round(float(cell.replace(",", ".")) * 86400))
    text = " ".join(cell.upper().split())
    clock = _CLOCK.search(text)
    if not (day := _day(text[: clock.start()] if clock else text, order)):
        return None
    if not clock:
        return datetime.combine(day, time(), UTC)
    hour = int(clock[1]) % 12 + 12 * (clock[4] == "PM") if clock[4] else int(clock[1])
    try:
        return datetime.combine(day, time(hour, int(clock[2]), int(clock[3] or 0)), UTC)
    except ValueError:
        return None


def _day(text: str, order: DateOrder) -> date | None:
    text = re.sub(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|(?<=\d)(ST|ND|RD|TH)\b", "", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)
    words = " ".join(re.findall(r"[A-Z]+|\d+", text.replace("SEPT ", "SEP ")))
    for layout in (*_PLAIN_DATES, *_ORDERED_DATES[order]):
        try:
            day = datetime.strptime(words, layout).replace(tzinfo=UTC).date()
        except ValueError:
            continue
        return day if day.year >= 1970 else None
    return None


def _shown(value: object) -> str:
    return str(value.date()) if isinstance(value, datetime) else f"{value:g}"
