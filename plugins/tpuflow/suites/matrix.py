"""Expands one test with a `matrix` into many."""

import hashlib
import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tpuflow.core.names import slug
from tpuflow.suites.fields import Shape, spec_fields, workload_key
from tpuflow.suites.merging import has, merge_maps, merge_test
from tpuflow.suites.tree import Map, Problem, Seq, is_blank, is_null, weight
from tpuflow.workloads.spec import is_workload

MAX_LABEL = 80
SHORT_FORMS = {"accelerator": "tpu.accelerator", "zones": "tpu.zones", "tier": "tpu.tier"}
#: Their values make sense in a name without saying what they are.
_SELF_EVIDENT = frozenset({*SHORT_FORMS, "model", "image", "tag", "tpu", "existing"})
_REPOSITORY = ("source", "source.git")


def count(test: Map) -> int:
    """Return how many tests this one expands to, without expanding it."""
    if not has(test, "matrix"):
        return 1
    matrix, line = test["matrix"], test.lines["matrix"]
    if isinstance(matrix, Map) and (axes := _axes(matrix)):
        return math.prod(map(len, axes.values()))
    if isinstance(matrix, Seq) and matrix and all(isinstance(row, Map) and row for row in matrix):
        return len(matrix)
    usage = "must be a map of fields to lists of values, or a list of maps of fields to values."
    raise Problem(usage, "matrix", line)


def total_weight(test: Map) -> int:
    """Return how many values the matrix puts into all of its tests together."""
    matrix = test.get("matrix")
    if not isinstance(matrix, Map):
        return weight(matrix)
    tests = count(test)
    axes = _axes(matrix).values()
    return sum(weight(value) * tests // len(axis) for axis in axes for value, _ in axis)


def expand(test: Map) -> Iterator[Map]:
    base = test.without("matrix")
    if not has(test, "matrix"):
        yield base
        return
    rows = _rows(test["matrix"])
    for row, label in zip(rows, _labels(rows), strict=True):
        expanded = base.without()
        for field in repository_first(row.without("name")):
            expanded = set_field(expanded, str(field), row[field], row.lines[field])
        if has(base, "name") and isinstance(base["name"], str):
            line = row.lines.get("name") or base.lines["name"]
            expanded.put("name", f"{base['name']}-{label}", line)
        yield expanded


def repository_first(fields: Iterable[str]) -> list[str]:
    """Another repository drops the token, which must not be one that is given along with it."""
    return sorted(fields, key=lambda field: field not in _REPOSITORY)


def set_field(test: Map, field: str, value: Any, line: int | None) -> Map:
    """Return the test with a value laid over one field, named by a dotted path or a short form."""
    if field == "model":
        key = workload_key(test)
        field = f"{key}.model" if "model" in spec_fields(key) else "env.MODEL"
    path = _split(SHORT_FORMS.get(field, field))
    if len(path) > 2 and _is_list_of_maps(*path[:2]):
        items = test[path[0]][path[1]] if has(test.get(path[0]), path[1]) else Map()
        path, value = path[:2], _change_each(items, _nest(path[2:], value, line), line)
    return merge_test(test, _nest(path, value, line))


def _split(field: str) -> list[str]:
    if not field.startswith("metrics."):
        return field.split(".")
    name, dot, rule = field.removeprefix("metrics.").rpartition(".")  # As in p99.9_ttft_ms.max
    return ["metrics", name, rule] if dot else ["metrics", rule]


def _nest(path: list[str], value: Any, line: int | None) -> Map:
    nested = Map()
    nested.put(path[0], _nest(path[1:], value, line) if len(path) > 1 else value, line)
    return nested


def _is_list_of_maps(key: str, field: str) -> bool:
    """A path through such a field of a workload, as in `vllm.loads.rate`, reaches every item."""
    shape = spec_fields(key).get(field, Shape()) if is_workload(key) else Shape()
    return shape.is_list and shape.model is not None


def _change_each(items: Any, change: Map, line: int | None) -> Seq:
    changed = Seq()
    for item in items if isinstance(items, Seq) else [items]:
        changed.add(merge_maps(item, change) if isinstance(item, Map) else item, line)
    return changed


def _axes(matrix: Map) -> dict[str, list[tuple[Any, int | None]]]:
    axes = {}
    for field, values in matrix.items():
        if is_blank(values) or values == []:
            raise Problem("has no values.", f"matrix.{field}", matrix.lines[field])
        if isinstance(values, Seq):
            axes[field] = list(zip(values, values.lines, strict=True))
        elif not is_null(values):
            axes[field] = [(values, matrix.lines[field])]
    return axes


def _rows(matrix: Map | Seq) -> list[Map]:
    if isinstance(matrix, Seq):
        return matrix
    axes, rows = _axes(matrix), []
    for combination in itertools.product(*axes.values()):
        rows.append(row := Map())
        for field, (value, line) in zip(axes, combination, strict=True):
            row.put(field, value, line)
    return rows


def _labels(rows: list[Map]) -> list[str]:
    """A label depends on its own row alone, unless two rows would otherwise share it."""
    labels = [_label(row) for row in rows]
    uses = Counter(labels)
    return [
        label
        if has(row, "name") or (uses[label] == 1 and 0 < len(label) <= MAX_LABEL)
        else f"{slug(label, MAX_LABEL - 7)}-{_fingerprint(row)}".lstrip("-")
        for row, label in zip(rows, labels, strict=True)
    ]


def _label(row: Map) -> str:
    return str(row["name"]) if has(row, "name") else slug(_words(row), MAX_LABEL * 2)


def _words(value: Any, path: str = "") -> str:
    if isinstance(value, Map):
        return " ".join(_words(item, f"{path}.{key}") for key, item in value.items())
    if isinstance(value, Seq):
        return " ".join(_words(item, path) for item in value)
    if path.removeprefix(".") in _REPOSITORY:
        return str(value).rstrip("/").removesuffix(".git").rpartition("/")[2]
    field = path.rpartition(".")[2]
    if field.lower() in _SELF_EVIDENT:
        return str(value).rstrip("/").rpartition("/")[2]
    return f"{field} {value}"


def _fingerprint(row: Map) -> str:
    return hashlib.sha256(json.dumps(row, default=str).encode()).hexdigest()[:6]
