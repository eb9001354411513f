"""The base of everything that users write or that tpuflow stores."""

import re
import shlex
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from tpuflow.core.errors import BadInput

_STORED = object()


class Model(BaseModel):
    """What users write: an unknown field is a mistake."""

    # Inputs stay out of errors, since one may be a token pasted where a reference belongs.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def from_stored(cls, fields: Any) -> Self:
        """Read what any release saved or the cloud reports, without the checks for users' input."""
        return cls.model_validate(fields, extra="ignore", context=_STORED)


class Stored(Model):
    """What tpuflow stores. Another release may have written it, with more fields."""

    model_config = ConfigDict(extra="ignore")


def is_stored(info: ValidationInfo) -> bool:
    """Checks tighten and tables of zones change, but what was once accepted must still open."""
    return info.context is _STORED


def as_stored(model: type[Model]) -> WrapValidator:
    """For a field of a `Stored` model that holds something a user wrote."""

    def read(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        # `check` would run the model's own validators again, even on an instance.
        return model.from_stored(value) if isinstance(value, dict | model) else check(value)

    return WrapValidator(read)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | range) else [value]


def _as_words(value: Any) -> Any:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise BadInput(f"cannot be split into arguments: {str(error).lower()}.") from None


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _without_nul(text: str, info: ValidationInfo) -> str:
    if "\0" in text and not is_stored(info):
        raise BadInput("holds a NUL character, which no command or variable can carry.")
    return text


def _variable_name(name: str, info: ValidationInfo) -> str:
    if not (is_stored(info) or re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)):
        raise BadInput(f"{name!r} is not a variable name: use letters, digits and underscores.")
    return name


#: Lets one item stand for a list of one.
OneOrMany = BeforeValidator(_as_list)
#: Text, where Python callers may also pass a number.
Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_without_nul)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
#: A command's arguments: a list, or one string that is split as a shell would, expanding nothing.
Arguments = Annotated[tuple[Text, ...], BeforeValidator(_as_words)]
