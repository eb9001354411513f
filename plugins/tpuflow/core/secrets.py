"""Secrets travel as references, and become values only at launch."""

from typing import Annotated, Any, Self

from pydantic import ValidationInfo, model_validator

from tpuflow.core.errors import BadInput
from tpuflow.core.model import Model, as_stored, is_stored

_SOURCES = ("env", "variable", "connection")
_USAGE = "a secret is a reference, never a value: env:NAME, variable:KEY or connection:ID."


class Secret(Model):
    """Where to find a secret. Also written `env:NAME`, `variable:KEY` or `connection:ID`."""

    env: str | None = None
    """An environment variable of the process that launches the job."""
    variable: str | None = None
    """An Airflow Variable."""
    connection: str | None = None
    """An Airflow connection, whose password is the secret."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        source, _, name = value.partition(":")
        if source not in _SOURCES:
            raise BadInput(_USAGE)
        return {source: name.strip()}

    @model_validator(mode="after")
    def _one_source(self, info: ValidationInfo) -> Self:
        if not is_stored(info) and sum(bool(getattr(self, source)) for source in _SOURCES) != 1:
            raise BadInput(_USAGE)
        return self

    def __str__(self) -> str:
        if self.env:
            return f"the environment variable {self.env}"
        if self.variable:
            return f"the Airflow Variable {self.variable}"
        return f"the password of the Airflow connection {self.connection}"


StoredSecret = Annotated[Secret, as_stored(Secret)]
