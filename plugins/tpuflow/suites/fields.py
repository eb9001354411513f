"""What the models say about their fields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from tpuflow.core.errors import BadInput
from tpuflow.suites.spec import Suite
from tpuflow.suites.tree import Map, is_null
from tpuflow.workloads.spec import WORKLOADS, TestSpec, Workload, is_workload


@dataclass(frozen=True)
class Shape:
    #: The model of its value, or of each of its items.
    model: type[BaseModel] | None = None
    #: A map whose keys the user chooses.
    is_map: bool = False
    is_list: bool = False
    is_flag: bool = False
    is_number: bool = False
    #: For a flag that also takes a number: the least and the most.
    counts: tuple[int, int] | None = None


class _TestShapes(Mapping[str, Shape]):
    """Adds the workloads' keys, and imports a workload only when its own key is looked up."""

    def __init__(self, declared: dict[str, Shape]) -> None:
        self._declared = declared

    def __getitem__(self, key: str) -> Shape:
        if key in self._declared or not is_workload(key):
            return self._declared[key]
        return Shape(workload_type(key).spec_type)

    def __iter__(self) -> Iterator[str]:
        for key in self._declared:
            yield key
            if key == "run":
                yield from (other for other in WORKLOADS if other not in self._declared)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def workload_type(key: str) -> type[Workload[Any]]:
    """A plugin that cannot be loaded counts as one with no fields. Validation then says why."""
    try:
        return WORKLOADS.load(key)
    except BadInput:
        return Workload


def workload_key(test: Map) -> str | None:
    """Return the key by which a written test chooses its workload, if it has one yet."""
    keys = (key for key in test if is_workload(key) and not is_null(test[key]))
    return next(keys, None)


def spec_fields(key: str | None) -> Mapping[str, Shape]:
    """Return the fields that can stand under a workload's key."""
    model = workload_type(key).spec_type if key else None
    return shapes(model) if model else {}


@cache
def shapes(model: type[BaseModel]) -> Mapping[str, Shape]:
    """Return the fields that can be written, also those that are expanded before validation."""
    found = {name: _shape(field.annotation) for name, field in model.model_fields.items()}
    if model is Suite:
        found["defaults"] = Shape(TestSpec)
    if model is TestSpec:
        return _TestShapes({**found, "matrix": Shape()})
    return found


def _shape(annotation: Any) -> Shape:
    origins = {get_origin(part) for part in _parts(annotation)}
    model = next(models_in(annotation), None)
    is_number = any(part in (int, float) for part in _parts(annotation))
    counts = _counts(annotation)
    is_flag = annotation is bool or bool(counts)
    return Shape(model, dict in origins, tuple in origins, is_flag, is_number, counts)


def _counts(annotation: Any) -> tuple[int, int] | None:
    if bool not in get_args(annotation):
        return None
    bounds = [bound for part in _parts(annotation) for bound in getattr(part, "metadata", ())]
    limits = [
        getattr(bound, end) for end in ("ge", "le") for bound in bounds if hasattr(bound, end)
    ]
    return (limits[0], limits[1]) if len(limits) == 2 else None


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for part in _parts(annotation):
        if not get_args(part) and BaseModel in getattr(part, "__mro__", ()):
            yield part


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)
