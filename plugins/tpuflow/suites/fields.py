"""What the models say about their fields."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from tpuflow.core.specs import Suite, TestSpec


@dataclass(frozen=True)
class Shape:
    #: The model of its value, or of each of its items.
    model: type[BaseModel] | None = None
    #: A map whose keys the user chooses.
    is_map: bool = False
    is_list: bool = False
    is_flag: bool = False
    is_number: bool = False


@cache
def shapes(model: type[BaseModel]) -> dict[str, Shape]:
    """Return the fields that can be written, also those that are expanded before validation."""
    found = {name: _shape(field.annotation) for name, field in model.model_fields.items()}
    if model is Suite:
        found["defaults"] = Shape(TestSpec)
    if model is TestSpec:
        found["matrix"] = Shape()
    return found


def _shape(annotation: Any) -> Shape:
    origins = {get_origin(part) for part in _parts(annotation)}
    model = next(models_in(annotation), None)
    is_number = any(part in (int, float) for part in _parts(annotation))
    return Shape(model, dict in origins, tuple in origins, annotation is bool, is_number)


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for part in _parts(annotation):
        if not get_args(part) and BaseModel in getattr(part, "__mro__", ()):
            yield part


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)
