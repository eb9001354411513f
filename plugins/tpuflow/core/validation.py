"""The wording of pydantic's errors. It never repeats the input, which may be a secret."""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tpuflow.core.errors import nearest

Location = tuple[str | int, ...]

_CAUSES = {
    "missing": "is required.",
    "extra_forbidden": "is not a known field.",
    "too_short": "must not be empty.",
    "model_type": "must be a map of fields.",
    "dict_type": "must be a map.",
    "tuple_type": "must be a list.",
    "path_type": "must be a path.",
    "string_type": "must be text.",
    "bool_parsing": "must be true or false.",
    "date_from_datetime_parsing": "must be a date, written like 2025-01-31.",
    "date_from_datetime_inexact": "must be a date, written like 2025-01-31.",
    "int_parsing": "must be a whole number.",
    "float_parsing": "must be a number, written like 1250.5.",
}


def first_error(error: ValidationError) -> tuple[Location, str]:
    """Return the first field that is wrong, and a sentence to follow its name."""
    first = error.errors()[0]
    return first["loc"], cause_of(first)


def cause_of(error: ErrorDetails) -> str:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"must be {context['expected']}.{nearest(str(error['input']).lower(), choices)}"
    return _CAUSES.get(kind) or re.sub(r"^\w+ should", "must", error["msg"]) + "."
