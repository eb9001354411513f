"""The JSON Schema of suite files, and the field reference, both made from the models.

`python -m tpuflow.suites.schema docs` writes them.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from types import GenericAlias
from typing import Any, get_args

from pydantic import BaseModel, Field, create_model
from pydantic.fields import FieldInfo

from tpuflow.core.model import Model
from tpuflow.core.steps import Report
from tpuflow.core.tpu import Tier
from tpuflow.results.readers import READERS
from tpuflow.suites.fields import models_in, shapes, workload_type
from tpuflow.suites.spec import Suite
from tpuflow.workloads.spec import TestSpec

Schema = dict[str, Any]

REFERENCE_MARK = (
    "<!-- The rest of this page is written by `python -m tpuflow.suites.schema docs`. -->"
)
_SHORT_FORMS = ("Secret", "Disk", "Image", "Source")
_NULL = {"type": "null"}


def _declared_suite() -> type[BaseModel]:
    """`Suite`, with a declared field for every workload that can be loaded."""
    fields: dict[str, Any] = {}
    for key, shape in shapes(TestSpec).items():
        if field := TestSpec.model_fields.get(key):
            fields[key] = (field.annotation, field)
        elif shape.model:
            description = workload_type(key).__doc__
            fields[key] = (shape.model | None, Field(None, description=description))
    test = create_model("TestSpec", __base__=Model, __doc__=TestSpec.__doc__, **fields)
    tests: Any = (GenericAlias(tuple, (test, ...)), Suite.model_fields["tests"])
    return create_model("Suite", __base__=Suite, __doc__=Suite.__doc__, tests=tests)


def suite_schema() -> Schema:
    """Describes files as written: any field of a test may come from `defaults` or `matrix`."""
    schema = _declared_suite().model_json_schema()
    definitions = schema["$defs"]
    definitions["Report"]["properties"]["format"] |= {"enum": list(READERS)}
    for name, definition in definitions.items():
        definition.pop("required", None)
        for field, described in definition.get("properties", {}).items():
            definition["properties"][field] = _field(field, described)
        if name in _SHORT_FORMS:
            definitions[name] = {"anyOf": [{"type": "string"}, definition]}
    definitions["TestSpec"]["properties"]["matrix"] = {
        "description": "Fields with their values to combine, or a list of combinations.",
        "anyOf": [{"type": "object"}, {"type": "array", "items": {"type": "object"}}, _NULL],
    }
    test = {"$ref": "#/$defs/TestSpec"}
    tests = {**schema["properties"]["tests"], "description": "The tests."}
    properties = {name: _field(name, described) for name, described in schema["properties"].items()}
    defaults = {**test, "description": "Fields that are merged into each test."}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "properties": {**properties, "defaults": defaults, "tests": tests},
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}},
    }


def _field(name: str, described: Schema) -> Schema:
    shape = {key: value for key, value in described.items() if key not in ("title", "default")}
    description = " ".join(shape.pop("description", "").split())
    if name == "rate":
        rate = {"anyOf": [shape["anyOf"][0], {"const": "inf"}]}
        shape = {"type": "array", "items": rate, "minItems": 1}
    forms = [*_forms(shape), _NULL]
    distinct = [form for index, form in enumerate(forms) if form not in forms[:index]]
    return {"description": description, "anyOf": distinct}


def _forms(shape: Schema) -> Iterator[Schema]:
    """Yield each way to write a value."""
    if "anyOf" in shape:
        for option in shape["anyOf"]:
            yield from _forms(option)
    elif shape.get("type") == "array" and shape.get("items"):
        items = list(_forms(shape["items"]))
        yield from (*items, {**shape, "items": {"anyOf": items}})
    elif isinstance(shape.get("additionalProperties"), dict):
        values = [*_forms(shape["additionalProperties"]), _NULL]
        yield {**shape, "additionalProperties": {"anyOf": values}}
    elif shape == {"type": "string"}:
        yield {"type": ["string", "number", "boolean"]}  # An editor sees a number in `3.10`.
    else:
        yield shape


def field_reference() -> str:
    models = _models(_declared_suite(), "", {})
    return "\n".join(_section(path, model) for model, path in models.items())


def _models(
    model: type[BaseModel], path: str, found: dict[type[BaseModel], str]
) -> dict[type[BaseModel], str]:
    found.setdefault(model, path)
    fields = model.model_fields.items()
    inner = [(name, each) for name, field in fields for each in models_in(field.annotation)]
    # A model's section is named for the nearest place where it can stand.
    for name, each in inner:
        found.setdefault(each, f"{path}.{name}".removeprefix(".").removeprefix("tests."))
    for _, each in inner:
        _models(each, found[each], found)
    return found


def _section(path: str, model: type[BaseModel]) -> str:
    title = {"": "The suite", "tests": "A test"}.get(path, f"`{path}`")
    rows = [_row(name, field) for name, field in model.model_fields.items()]
    table = ["| Field | Meaning |", "|---|---|", *rows]
    return "\n".join([f"### {title}", "", str(model.__doc__), "", *table, ""])


def _row(name: str, field: FieldInfo) -> str:
    notes = [" ".join(str(field.description).split())]
    choices = _choices(field)
    if choices and all(isinstance(choice, str) for choice in choices):
        notes.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}.")
    if field.is_required():
        notes.append("Required.")
    elif isinstance(default := field.default, str | int):
        notes.append(
            f"Default: `{str(default).lower() if isinstance(default, bool) else default}`."
        )
    return f"| `{name}` | {' '.join(notes)} |"


def _choices(field: FieldInfo) -> tuple[object, ...]:
    if field is Report.model_fields["format"]:
        return tuple(READERS)
    return tuple(Tier) if field.annotation is Tier else get_args(field.annotation)


def write(docs: Path) -> None:
    (docs / "suite.schema.json").write_text(json.dumps(suite_schema(), indent=1) + "\n")
    prose = (docs / "reference/suites.md").read_text().partition(REFERENCE_MARK)[0]
    (docs / "reference/suites.md").write_text(f"{prose}{REFERENCE_MARK}\n\n{field_reference()}")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
