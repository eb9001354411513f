import pytest
from pydantic import BaseModel, Field, ValidationError

from tpuflow.core.validation import first_error


class Form(BaseModel):
    counts: dict[str, int] = {}
    token: str = Field(default="ab", pattern="^[a-z]+$")
    size: int = Field(default=1, ge=1)


@pytest.mark.parametrize(
    ("fields", "location", "cause"),
    [
        ({"counts": {"a": "many"}}, ("counts", "a"), "must be a whole number."),
        ({"size": 0}, ("size",), "must be greater than or equal to 1."),
        ({"token": "hf_SECRET"}, ("token",), "must match pattern '^[a-z]+$'."),
    ],
)
def test_an_error_is_a_sentence_that_does_not_repeat_the_input(fields, location, cause):
    with pytest.raises(ValidationError) as caught:
        Form(**fields)
    assert first_error(caught.value) == (location, cause)
