"""Reading and checking a file to import: a CSV of values, or the JSON lines of `export`."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import ValidationError

from tpuflow.core.accelerators import find_accelerator, parse_accelerator
from tpuflow.core.errors import BadInput
from tpuflow.core.names import Owner
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import MetricResult, Result
from tpuflow.core.validation import first_error
from tpuflow.results.files import MAX_TEXT, as_text, json_objects, read_text
from tpuflow.results.merging import merged
from tpuflow.results.readers.csv_reader import DateOrder, Decimal, Sheet, oldest_first, read_sheet
from tpuflow.store.keys import run_id
from tpuflow.store.nights import IMPORT
from tpuflow.store.runs import MEASURED

_REQUIRED = ("dag", "test", "metric", "accelerator")
_OPTIONAL = ("run", "outcome", "slices", "unit", "better", "realm", "excluded", "owner")
_OBJECTS = ("dimensions", "conditions", "versions", "overrides")
#: Airflow's rule for the ids of DAGs and tasks. A suite's own rule is narrower.
_NAME = re.compile(r"\w[\w.-]{0,249}")
_UNLISTED = re.compile(r"[a-z][a-z0-9-]{0,40}-\d{1,6}")
_OUTCOMES = frozenset(Outcome)
#: The cells that are about a run, and not about one of its metrics.
_OF_THE_RUN = itemgetter(
    "accelerator", "slices", "realm", "versions", "overrides", "excluded", "owner"
)
MAX_SLICES = 10_000

T = TypeVar("T")


@dataclass(frozen=True)
class CsvOptions:
    #: For columns that the file lacks, and for their empty cells.
    defaults: dict[str, str]
    decimal: Decimal | None = None
    dates: DateOrder | None = None


class Track(Protocol):
    """Shows progress through some items, as `rich.progress.Progress.track` does."""

    def __call__(self, items: Iterable[T], /, *, total: float, description: str) -> Iterable[T]: ...


def _check(result: Result) -> None:
    """Refuse what no test could have stored."""
    far_east = datetime.now(UTC) + timedelta(hours=14)  # No clock is further ahead.
    if not date(1970, 1, 1) <= result.night <= far_east.date():
        raise BadInput(f"is dated {result.night}, which is in the future or before 1970.")
    latest = (far_east + timedelta(days=1)).timestamp()
    if not all(0 <= moment <= latest for moment in (result.started_at, result.ended_at)):
        raise BadInput("has a start or an end that is in the future or before 1970.")
    for kind, name in (("dag", result.dag), ("test", result.test)):
        if not _NAME.fullmatch(name):
            raise BadInput(
                f"has the {kind} {name[:60]!r}. A name has up to 250 letters, digits, _, . and -."
            )
    if not (1 <= result.slices <= MAX_SLICES and 0 <= result.generation < 2**63):
        raise BadInput(f"needs 1 to {MAX_SLICES:,} slices, and a `generation` that fits 63 bits.")
    for metric in result.metrics:
        _check_metric(metric)
    _check_name(result.run)
    if result.owner and result.owner != as_text(result.owner):
        raise BadInput("has a control character in its owner.")


def _check_metric(metric: MetricResult) -> None:
    if not 0 < len(metric.name) <= MAX_TEXT:
        raise BadInput(f"has a metric name that is empty or over {MAX_TEXT} characters.")
    _check_name(metric.label)


def _check_name(name: str) -> None:
    if name != as_text(name):
        raise BadInput("has a control character in the name of its run or of a metric.")


@lru_cache
def _accelerator(text: str, *, is_export: bool) -> str:
    """As tests spell it."""
    if is_export and _UNLISTED.fullmatch(text) and not find_accelerator(text):
        return text  # A test with `allow_unlisted` has run on it.
    try:
        return parse_accelerator(text).name
    except BadInput as error:
        raise BadInput(f"has a wrong accelerator: {error}") from None


def import_owner(result: Result) -> Owner:
    return Owner(deployment=IMPORT, dag=result.dag, run=result.run, test=result.test)


def _id(realm: str, dag: str, test: str, run: str) -> str:
    return run_id(realm, Owner(deployment=IMPORT, dag=dag, run=run, test=test), 1)


def _check_realm(given: object, realm: str) -> None:
    if given and given != realm:
        raise BadInput(
            f"is one of the {given!r} results, "
            f"which are kept apart from the {realm!r} results (see the setting `realm`)."
        )


@contextmanager
def prefixed(subject: str) -> Iterator[None]:
    """Start the message of any mistake with `subject`, which says where it is."""
    try:
        yield
    except ValidationError as error:
        location, cause = first_error(error)
        raise BadInput(f"{subject} has a wrong {'.'.join(map(str, location))!r}: {cause}") from None
    except BadInput as error:
        raise BadInput(f"{subject} {error}") from None


def from_jsonl(path: Path, realm: str, track: Track) -> Iterator[Result]:
    with prefixed(str(path)):
        text = read_text(path)
        for line, fields in track(
            json_objects(text), total=text.count("\n"), description="Checking"
        ):
            with prefixed(f"line {line}"):
                _check_realm(stated := fields.pop("realm", None), realm)
                _check(result := Result.model_validate(fields))
                kind = result.accelerator and _accelerator(
                    result.accelerator, is_export=bool(stated)
                )
            identity = _id(realm, result.dag, result.test, result.run)
            yield result.model_copy(update={"accelerator": kind, "id": identity})


class _Draft:
    """A run of a CSV, whose further rows mostly add a metric and repeat the rest."""

    def __init__(self, first: Result, cells: dict[str, Any]) -> None:
        self._result, self._said = first, _OF_THE_RUN(cells)
        self._metrics = {metric.label: metric for metric in first.metrics}

    def extend(self, metric: MetricResult, cells: dict[str, Any]) -> bool:
        """Take a row if it is such a one, and say whether it was."""
        same = _OF_THE_RUN(cells) == self._said
        if not same or cells["date"].date() != self._result.night or metric.label in self._metrics:
            return False
        _check_metric(metric)
        self._metrics[metric.label] = metric
        return True

    def merge(self, row: Result, cells: dict[str, Any]) -> None:
        [metric] = row.metrics
        if self._metrics.get(metric.label, metric) != metric:
            raise BadInput(f"gives the run {row.run!r} two values for {metric.label!r}.")
        self._result, self._said = merged(self.result(), row), _OF_THE_RUN(cells)
        self._metrics[metric.label] = metric

    def result(self) -> Result:
        if len(self._metrics) == len(self._result.metrics):
            return self._result
        return self._result.model_copy(update={"metrics": tuple(self._metrics.values())})


def from_csv(path: Path, realm: str, options: CsvOptions, track: Track) -> list[Result]:
    sheet = read_sheet(path, "value")
    drafts: dict[tuple[str, str, str], _Draft] = {}
    repeats: Counter[tuple[object, ...]] = Counter()
    rows = _measured_rows(sheet, options)
    for row, cells in track(rows, total=len(sheet.rows), description="Checking"):
        with prefixed(f"{path}, line {sheet.lines[row]}: it"):
            _check_realm(cells["realm"], realm)
            metric = _metric(cells)
            # Without a `run` column, a metric's second value of a day belongs to a second run.
            day, (accelerator, slices) = cells["date"].date(), _hardware(cells)
            key = (cells["dag"], cells["test"], day, accelerator, slices, metric.label)
            repeat = repeats[key] = repeats[key] + 1
            run = cells["run"] or f"import-{day}-{slices}x{accelerator}-{repeat}"
            draft = drafts.get(name := (cells["dag"], cells["test"], run))
            if draft and draft.extend(metric, cells):
                continue
            _check(alone := _result(cells, realm, run, repeat, metric))
            if draft:
                draft.merge(alone, cells)
            else:
                drafts[name] = _Draft(alone, cells)
    return [draft.result() for draft in drafts.values()]


def _measured_rows(sheet: Sheet, options: CsvOptions) -> Iterator[tuple[int, dict[str, Any]]]:
    if not (dated := sheet.date_column):
        raise BadInput(f"{sheet.path} has no column named 'date'.")
    columns: dict[str, list[Any]] = {
        name: [cell or options.defaults.get(name, "") for cell in sheet.texts(name)]
        for name in (*_REQUIRED, *_OPTIONAL, *_OBJECTS)
    }
    columns["value"] = sheet.numbers("value", options.decimal)
    columns["date"] = _moments(sheet, dated, options.dates)
    rows = list(zip(*columns.values(), strict=True))
    for row in oldest_first(columns["date"]):
        cells = dict(zip(columns, rows[row], strict=True))
        outcome = cells["outcome"].lower()
        if outcome and outcome not in _OUTCOMES:
            raise sheet.error(row, f"{outcome!r} is not one of {', '.join(Outcome)}.")
        if outcome and (outcome not in MEASURED or cells["value"] is None):
            continue
        for name in ("date", "value", *_REQUIRED):
            if cells[name] in (None, ""):
                option = f" Add that column, or pass --{name}." if name in _REQUIRED else ""
                raise sheet.error(row, f"there is no {name}.{option}")
        yield row, cells


def _moments(sheet: Sheet, column: str, order: DateOrder | None) -> list[datetime | None]:
    """Dates are slow to read, and many rows share one."""
    cells = sheet.texts(column)
    firsts = sorted({cell: row for row, cell in reversed(list(enumerate(cells)))}.values())
    lines, rows = [sheet.lines[row] for row in firsts], [sheet.rows[row] for row in firsts]
    moments = replace(sheet, lines=lines, rows=rows).moments(column, order)
    read = {cells[row]: moment for row, moment in zip(firsts, moments, strict=True)}
    return [read[cell] for cell in cells]


def _object(cells: dict[str, Any], name: str) -> Any:
    try:
        return json.loads(cells[name]) if cells[name] else {}
    except (ValueError, RecursionError):
        raise BadInput(f'has {name} that are not like {{"key": "text"}}.') from None


def _metric(cells: dict[str, Any]) -> MetricResult:
    return MetricResult(
        name=cells["metric"],
        value=cells["value"],
        dimensions=_object(cells, "dimensions"),
        conditions=_object(cells, "conditions"),
        unit=cells["unit"] or None,
        better=cells["better"].lower() or None,
    )


def _hardware(cells: dict[str, Any]) -> tuple[str, Any]:
    return _accelerator(cells["accelerator"], is_export=bool(cells["realm"])), cells["slices"] or 1


def _result(
    cells: dict[str, Any], realm: str, run: str, repeat: int, metric: MetricResult
) -> Result:
    moment: datetime = cells["date"]
    accelerator, slices = _hardware(cells)
    started_at = moment.timestamp() + repeat / 1000
    return Result(
        id=_id(realm, cells["dag"], cells["test"], run),
        dag=cells["dag"],
        test=cells["test"],
        run=run,
        night=moment.date(),
        outcome=Outcome.PASSED,
        accelerator=accelerator,
        slices=slices,
        metrics=(metric,),
        versions=_object(cells, "versions"),
        overrides=_object(cells, "overrides"),
        excluded=cells["excluded"] or None,
        owner=cells["owner"] or None,
        started_at=started_at,
        ended_at=started_at,
    )
