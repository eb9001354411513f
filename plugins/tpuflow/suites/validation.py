"""Validates a tree against a model, and explains the first thing that is wrong."""

import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tpuflow.core.validation import Location, cause_of
from tpuflow.suites.fields import shapes
from tpuflow.suites.keys import check_keys
from tpuflow.suites.tree import Map, Problem, is_null, locate, plain

M = TypeVar("M", bound=BaseModel)

_FLAGS = frozenset({"true", "false", "yes", "no", "on", "off", "t", "f", "y", "n"})


def validate(
    model: type[M], fields: Map, line: int | None = None, subject: str = "", **built: Any
) -> M:
    """Return the model. `subject` names the whole, and `built` holds fields that are ready."""
    check_keys(model, fields)
    _check_counts(model, fields)
    try:
        return model.model_validate({**plain(fields), **built})
    except ValidationError as error:
        first = error.errors()[0]
        field, line = locate(fields, first["loc"], line)
        raise Problem(_cause(first), field or subject, line) from None


def _check_counts(model: type[BaseModel], fields: Map) -> None:
    """For a flag that also takes a number. pydantic would read 1 as true, and give two errors."""
    for name, value in fields.items():
        if (counts := shapes(model)[name].counts) and not is_null(value):
            least, most = counts
            text = str(value)
            is_count = re.fullmatch("[0-9]{1,9}", text) and least <= int(text) <= most
            if not (is_count or text.lower() in _FLAGS):
                cause = f"must be true, false, or a whole number from {least} to {most}."
                raise Problem(cause, name, fields.lines[name])


def _cause(error: ErrorDetails) -> str:
    """Add to the usual wording what helps in a YAML file."""
    kind, written, cause = error["type"], error["input"], cause_of(error)
    if kind == "value_error":
        return _without_dropping(cause, str(written), error["loc"])
    if kind in ("dict_type", "model_type") and re.match(r"\w+:\S", str(written)):
        return "must be a map. YAML needs a space after a key's colon."
    if kind == "dict_type":
        return f"must be a map, as in {_map_example(error['loc'][-1], written)}."
    if kind == "string_type":
        return f"{cause} In YAML, quote text that holds ': ' or starts with {{ or [."
    if kind == "string_pattern_mismatch":
        return _pattern_cause(str(written), error["ctx"]["pattern"])
    return cause


def _without_dropping(cause: str, text: str, location: Location) -> str:
    """For `a, b` outside brackets, "Did you mean 'a'?" would have the user drop `b`."""
    if not re.fullmatch(r"(\w+(-\w+)+[, ]+)+\w+(-\w+)+", text) or len(text) > 200:
        return cause
    cause, words = cause.partition(" Did you mean ")[0], re.split("[, ]+", text)
    return f"{cause} Did you mean [{', '.join(words)}]?" if "zones" in location else cause


def _map_example(field: str | int, written: Any) -> str:
    first = str(written[0] if isinstance(written, list) and written else written)
    if field == "secrets":
        # Anything but a variable's name may be the secret itself.
        name = first if re.fullmatch(r"[A-Z]+(_[A-Z]+)*", first) else "NAME"
        return f'{{{name}: "env:{name}"}}'
    if field == "metrics":
        name = first if re.fullmatch(r"[\w.-]{1,100}", first) else "NAME"
        return f"{{{name}: {{}}}} or {{{name}: {{better: lower}}}}"
    return "{NAME: value}"


def _pattern_cause(text: str, pattern: str) -> str:
    with_dots = re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-.")
    plainest = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    mended = next((each for each in (with_dots, plainest) if re.fullmatch(pattern, each)), None)
    hint = f"Did you mean {mended!r}?" if mended else f"It must match {pattern}"
    return f"{text[:200]!r} is not allowed here. {hint}"
