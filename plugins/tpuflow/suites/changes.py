"""`tpuflow run --set FIELD=VALUE`. A value is text, and is never read as YAML or by a shell."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tpuflow.core.errors import BadInput
from tpuflow.suites.assignments import looks_secret
from tpuflow.suites.building import build_test
from tpuflow.suites.fields import workload_type
from tpuflow.suites.keys import check_path
from tpuflow.suites.matrix import repository_first, set_field
from tpuflow.suites.overrides import Overrides, with_distinct_places
from tpuflow.suites.secret_values import values_to_mask
from tpuflow.suites.tree import Null, Problem, adopt
from tpuflow.suites.validation import validate
from tpuflow.workloads.spec import TestSpec, is_workload

MAX_RECORDED = 200
HIDDEN = "***"

_WORD_LISTS = frozenset({"tpu.zones", "tpu.scopes", "tpu.tags", "tpu.disks", "workers", "files"})
_TEXT_MAPS = ("env.", "tpu.labels.", "tpu.metadata.")
#: As in `--hf-token VALUE`, `API_KEY=VALUE` and `https://VALUE@host`.
_CREDENTIAL = re.compile(
    r"((?:token|secret|password|[_-]key|bearer)[=: ]+)\S+|(://)[^/\s@]+(?=@)", re.I
)


@dataclass(frozen=True)
class Changes:
    """Fields of the trigger form, and fields of a test by dotted path."""

    typed: dict[str, str]
    form: Overrides
    #: What the user gave them to, for messages.
    option: str = "--set"

    @classmethod
    def parse(cls, assignments: Iterable[str], option: str = "--set") -> Self:
        typed: dict[str, str] = {}
        try:
            for assignment in assignments:
                field, value = _split(assignment)
                if typed.setdefault(field, value) != value:
                    raise Problem("is given twice. Put commas between a list's items.", field)
            in_form = {key: text for key, text in typed.items() if _is_in_form(key, text)}
            validate(Overrides, adopt({key: text.strip() for key, text in in_form.items()}))
        except Problem as problem:
            in_our_syntax = re.sub(r"`([\w.]+): ", r"`\1=", str(problem))
            raise BadInput(f"{option} {in_our_syntax}") from None
        return cls(typed, Overrides.parse(in_form), option)

    def apply(self, test: TestSpec) -> TestSpec:
        """The test is checked once, after all changes, as one may need another."""
        if not self.typed:
            return test
        try:
            fields = self.form.revised_fields(test)
            for field in repository_first(self.typed):
                text, (key, dot, _) = self.typed[field], field.partition(".")
                if dot and is_workload(key) and key != test.workload_key:
                    title = workload_type(key).title or f"`{key}`"
                    raise Problem(f"is for {title} tests. Choose those with --test.", field)
                if not _is_in_form(field, text):
                    fields = set_field(fields, field, _value(field, text), None)
            return with_distinct_places(build_test(fields, Path(), None))
        except Problem as problem:
            subject = f"test {test.name!r}: "
            raise BadInput(
                f"With {self.option}, {subject}{str(problem).removeprefix(subject)}"
            ) from None

    def recorded(self, tests: Sequence[TestSpec], environment: Mapping[str, str]) -> dict[str, str]:
        """Return a result's `overrides`. They are stored and shown, so they hold no secret."""
        references = [secret for test in tests for secret in test.secrets.values()]
        references += [test.image.password for test in tests if test.image and test.image.password]
        references += [test.source.token for test in tests if test.source and test.source.token]
        secrets = values_to_mask(references, environment)
        return {field: _masked(field, text, secrets) for field, text in self.typed.items()}


def _split(assignment: str) -> tuple[str, str]:
    field, equals, text = assignment.partition("=")
    if not (equals and (field := field.strip())):
        raise Problem("takes FIELD=VALUE, as in timeout=5m.")
    if re.search("[\ud800-\udfff]", assignment):
        raise Problem("takes UTF-8 text.")
    if field.partition(".")[0] in ("name", "matrix"):
        raise Problem("makes the suite's tests, so it can only be changed in the file.", field)
    if field == "needs":
        raise Problem(
            "can only be changed in the file. To run a test without those it needs, use --test.",
            field,
        )
    if field not in Overrides.model_fields:
        check_path(field, _value(field, text), None, also=Overrides.model_fields)
    if not (text.strip(", \t\n") or field.startswith(_TEXT_MAPS)):
        # Most often a shell variable that is not set.
        raise Problem("has no value.", field)
    return field, text


def _is_in_form(field: str, text: str) -> bool:
    """The form has no `null`, and would look for an image of that name."""
    return field in Overrides.model_fields and not (text == "null" and field in ("image", "tier"))


def _value(field: str, text: str) -> Any:
    if text == "null":
        return Null(text)
    is_list = field in _WORD_LISTS or (field == "vllm.loads.rate" and "," in text)
    return adopt([item.strip() for item in text.split(",")]) if is_list else text


def _masked(field: str, text: str, secrets: Iterable[str]) -> str:
    if field.startswith(_TEXT_MAPS) and looks_secret(field.replace(".", "_")):
        return HIDDEN
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    text = _CREDENTIAL.sub(lambda found: f"{found[1] or found[2]}{HIDDEN}", text)
    return text if len(text) <= MAX_RECORDED else f"{text[: MAX_RECORDED - 3]}..."
