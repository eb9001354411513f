"""History from elsewhere: a CSV of values, or the JSON lines that `export` writes."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tpuflow.core.accelerators import find_accelerator, parse_accelerator
from tpuflow.core.errors import BadInput
from tpuflow.core.journal import Journal
from tpuflow.core.metrics import Measurement, Metric
from tpuflow.core.names import Owner
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import MetricResult, Result
from tpuflow.core.validation import first_error
from tpuflow.results.files import JSON_SUFFIXES, MAX_TEXT, as_text, json_objects, read_text
from tpuflow.results.readers.csv_reader import DateOrder, Decimal, Sheet, oldest_first, read_sheet
from tpuflow.results.recording import judge_against_history
from tpuflow.results.spool import PendingResult
from tpuflow.store.database import Store
from tpuflow.store.keys import run_id
from tpuflow.store.nights import IMPORT
from tpuflow.store.runs import MEASURED, Selection

_REQUIRED = ("dag", "test", "metric", "accelerator")
_OPTIONAL = ("run", "outcome", "slices", "unit", "better", "realm", "excluded")
_OBJECTS = ("dimensions", "conditions", "versions", "overrides")
#: Airflow's rule for the ids of DAGs and tasks. A suite's own rule is narrower.
_NAME = re.compile(r"\w[\w.-]{0,249}")
_UNLISTED = re.compile(r"[a-z][a-z0-9-]{0,40}-\d{1,6}")
MAX_SLICES = 10_000


@dataclass(frozen=True)
class CsvOptions:
    #: For columns that the file lacks, and for their empty cells.
    defaults: dict[str, str]
    decimal: Decimal | None = None
    dates: DateOrder | None = None


def import_file(store: Store, path: Path, options: CsvOptions) -> tuple[int, int]:
    """Check the whole file, then store it. Returns how many runs were stored and left alone."""
    is_json = path.suffix.lower() in JSON_SUFFIXES
    results = _from_jsonl(path, store.realm) if is_json else _from_csv(path, store.realm, options)
    ordered = sorted(results, key=lambda result: (result.night, result.started_at))
    changed: dict[str, Result] = {}
    foreign = [result for result in ordered if not _ran_here(store, result)]
    for result in foreign:
        known = changed.get(result.id) or store.runs.get(result.id)
        with _prefixed(str(path)):
            if joined := _joined(known, result, is_whole=is_json):
                changed[result.id] = joined
    for result in changed.values():
        declared = {metric.name: Metric(better=metric.better) for metric in result.metrics}
        entry = PendingResult(result=result, owner=_owner(result), declared=declared)
        store.runs.save(
            result if is_json else judge_against_history(store, entry), entry.owner, Journal()
        )
    for result in foreign:
        _save_bisection(store, result)
    return len(changed), len(ordered) - len(changed)


def _save_bisection(store: Store, result: Result) -> None:
    """A result can have several regressions. The search belongs to that of its own metric."""
    if not (bisection := result.bisection):
        return
    own = (
        m.since or result.night for m in result.metrics if m.alerts and m.label == bisection.metric
    )
    if since := next(own, result.regressed_since):
        store.bisections.save(result.dag, result.test, since, bisection)


def _joined(stored: Result | None, new: Result, *, is_whole: bool) -> Result | None:
    """What to store for a run that an earlier import may have brought. None if nothing is new."""
    if stored is None:
        return new
    if is_whole:
        merged = _merged(stored, new)
        names = ("metrics", "versions", "excluded", "bisection")
        kept = {name: getattr(merged, name) for name in names}
        whole = new.model_copy(update=kept)
        return None if whole == stored else whole
    before = stored.model_copy(update={"metrics": tuple(map(_unjudged, stored.metrics))})
    if (merged := _merged(before, new)) == before or stored.outcome not in MEASURED:
        return None
    return merged.model_copy(update={"outcome": Outcome.PASSED, "reason": "", "known_since": None})


def _unjudged(metric: MetricResult) -> MetricResult:
    return MetricResult(**metric.model_dump(include=set(Measurement.model_fields)))


def _merged(known: Result, new: Result) -> Result:
    """One run with the metrics of both. Where both have one, the new value holds."""
    for field in ("night", "accelerator", "slices", "overrides"):
        if (own := getattr(known, field)) != (other := getattr(new, field)):
            raise BadInput(
                f"gives the run {new.run!r} of {new.test} the {field} {other}, but it has {own}. "
                "Give each run a name of its own in the column 'run'."
            )
    metrics = {metric.label: metric for metric in known.metrics}
    for metric in new.metrics:
        old = metrics.get(metric.label, metric)
        if old.conditions != metric.conditions:
            raise BadInput(
                f"has {metric.label!r} under other conditions than the run {new.run!r} has. "
                "Give each run a name of its own in the column 'run'."
            )
        # A file that does not give them says nothing against them.
        kept = {"unit": metric.unit or old.unit, "better": metric.better or old.better}
        metrics[metric.label] = metric.model_copy(update=kept)
    return known.model_copy(
        update={
            "metrics": tuple(metrics.values()),
            "versions": known.versions | new.versions,
            "excluded": known.excluded or new.excluded,
        }
    )


def _checked(result: Result, *, is_export: bool) -> Result:
    """Refuse what no test could have stored, and spell the accelerator as tests do."""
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
        raise BadInput(f"needs 1 to {MAX_SLICES:,} slices, and a generation that fits 63 bits.")
    if any(not 0 < len(metric.name) <= MAX_TEXT for metric in result.metrics):
        raise BadInput(f"has a metric name that is empty or over {MAX_TEXT} characters.")
    if any(text != as_text(text) for text in (result.run, *(m.label for m in result.metrics))):
        raise BadInput("has a control character in the name of its run or of a metric.")
    accelerator = result.accelerator and _accelerator(result.accelerator, is_export=is_export)
    return result.model_copy(update={"accelerator": accelerator})


def _accelerator(text: str, *, is_export: bool) -> str:
    if is_export and _UNLISTED.fullmatch(text) and not find_accelerator(text):
        return text  # A test with `allow_unlisted` has run on it.
    try:
        return parse_accelerator(text).name
    except BadInput as error:
        raise BadInput(f"has a wrong accelerator: {error}") from None


def _owner(result: Result) -> Owner:
    return Owner(deployment=IMPORT, dag=result.dag, run=result.run, test=result.test)


def _identified(result: Result, realm: str) -> Result:
    return result.model_copy(update={"id": run_id(realm, _owner(result), 1)})


def _ran_here(store: Store, result: Result) -> bool:
    """Importing a store's own export must not count its runs twice."""
    same = Selection(dags=[result.dag], test=result.test, run=result.run)
    return any(known.id != result.id for known in store.runs.find(same))


def _check_realm(given: object, realm: str) -> None:
    if given and given != realm:
        raise BadInput(f"is from the realm {given!r}, and cannot be mixed into {realm!r}.")


@contextmanager
def _prefixed(subject: str) -> Iterator[None]:
    """Start the message of any mistake with `subject`, which says where it is."""
    try:
        yield
    except ValidationError as error:
        location, cause = first_error(error)
        raise BadInput(f"{subject} has a wrong {'.'.join(map(str, location))!r}: {cause}") from None
    except BadInput as error:
        raise BadInput(f"{subject} {error}") from None


def _from_jsonl(path: Path, realm: str) -> Iterator[Result]:
    with _prefixed(str(path)):
        for line, fields in json_objects(read_text(path)):
            with _prefixed(f"line {line}"):
                _check_realm(stated := fields.pop("realm", None), realm)
                result = _checked(Result.model_validate(fields), is_export=bool(stated))
            yield _identified(result, realm)


def _from_csv(path: Path, realm: str, options: CsvOptions) -> Iterator[Result]:
    sheet = read_sheet(path, "value")
    runs: dict[str, Result] = {}
    repeats: Counter[tuple[object, ...]] = Counter()
    for row, cells in _measured_rows(sheet, options):
        with _prefixed(str(sheet.error(row, "it"))):
            _check_realm(cells["realm"], realm)
            metric = _metric(cells)
            # Without a `run` column, a metric's second value of a day belongs to a second run.
            day = cells["date"].date()
            key = (cells["dag"], cells["test"], day, _hardware(cells), metric.label)
            repeats[key] += 1
            result = _checked(_result(cells, repeats[key], metric), is_export=bool(cells["realm"]))
            result = _identified(result, realm)
            known = runs.setdefault(result.id, result)
            if any(m.label == metric.label and m != metric for m in known.metrics):
                raise BadInput(f"gives the run {result.run!r} two values for {metric.label!r}.")
            runs[result.id] = _merged(known, result)
    yield from runs.values()


def _measured_rows(sheet: Sheet, options: CsvOptions) -> Iterator[tuple[int, dict[str, Any]]]:
    if not (dated := sheet.date_column):
        raise BadInput(f"{sheet.path} has no column named 'date'.")
    columns: dict[str, list[Any]] = {
        name: [cell or options.defaults.get(name, "") for cell in sheet.texts(name)]
        for name in (*_REQUIRED, *_OPTIONAL, *_OBJECTS)
    }
    columns["value"] = sheet.numbers("value", options.decimal)
    columns["date"] = sheet.moments(dated, options.dates)
    for row in oldest_first(columns["date"]):
        cells = {name: column[row] for name, column in columns.items()}
        outcome = cells["outcome"].lower()
        if outcome and outcome not in list(Outcome):
            raise sheet.error(row, f"{outcome!r} is not one of {', '.join(Outcome)}.")
        if outcome and (outcome not in MEASURED or cells["value"] is None):
            continue
        for name in ("date", "value", *_REQUIRED):
            if cells[name] in (None, ""):
                option = f" Add that column, or pass --{name}." if name in _REQUIRED else ""
                raise sheet.error(row, f"there is no {name}.{option}")
        yield row, cells


def _object(cells: dict[str, Any], name: str) -> Any:
    try:
        return json.loads(cells[name] or "{}")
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


def _result(cells: dict[str, Any], repeat: int, metric: MetricResult) -> Result:
    moment: datetime = cells["date"]
    accelerator, slices = _hardware(cells)
    started_at = moment.timestamp() + repeat / 1000
    return Result(
        id="",
        dag=cells["dag"],
        test=cells["test"],
        run=cells["run"] or f"import-{moment.date()}-{slices}x{accelerator}-{repeat}",
        night=moment.date(),
        outcome=Outcome.PASSED,
        accelerator=accelerator,
        slices=slices,
        metrics=(metric,),
        versions=_object(cells, "versions"),
        overrides=_object(cells, "overrides"),
        excluded=cells["excluded"] or None,
        started_at=started_at,
        ended_at=started_at,
    )
