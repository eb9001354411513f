"""The trigger forms of `tpu_compare` and `tpu_bisect`."""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import Param

from tpuflow.core.errors import BadInput
from tpuflow.core.experiments import BISECT_RUNS, COMPARE_RUNS

BUILD = "A git ref or an image's tag."
LIST = {"type": ["null", "array"], "items": {"type": "string"}}
NUMBER = {"type": ["null", "number"]}


def _param(title: str, description: str, **schema: Any) -> Param:
    return Param(
        None, title=title, description=description, **{"type": ["null", "string"], **schema}
    )


def _form(own: dict[str, Param], runs: int) -> dict[str, Param]:
    budget = {"section": "Budget"}
    return {
        "suite": _param("Suite", "The id of the DAG that has the test."),
        "test": _param("Test", "The test's name."),
        **own,
        "set": _param("Settings for all runs", "FIELD=VALUE, one on a line.", **LIST),
        "max_runs": _param("Most runs", f"Default: {runs}.", type=["null", "integer"], **budget),
        "max_cost": _param("Most cost", "In USD.", **NUMBER, **budget),
        "max_time": _param("Time limit on the TPU", "Such as 3h.", **budget),
    }


def compare_form() -> dict[str, Param]:
    own = {
        "base": _param("Base", f"{BUILD} Default: the test's own."),
        "head": _param("Head", f"{BUILD} Default: the test's own."),
        "base_set": _param("Settings of the base", "FIELD=VALUE, one on a line.", **LIST),
        "head_set": _param("Settings of the head", "FIELD=VALUE, one on a line.", **LIST),
        "threshold": _param("Threshold", "The smallest change that matters, in percent.", **NUMBER),
    }
    return _form(own, COMPARE_RUNS)


def bisect_form() -> dict[str, Param]:
    own = {
        "good": _param("Good", f"{BUILD} Leave both empty for the test's open regression."),
        "bad": _param("Bad", f"{BUILD} Default with a good one: the test's own."),
        "metric": _param("Metric", "Default: the one that differs most clearly."),
        "result": _param("Result", "The id of a regressed result, in place of the latest."),
    }
    return _form(own, BISECT_RUNS)


def filled_in(params: Mapping[str, Any], form: Mapping[str, Param]) -> dict[str, Any]:
    """Every field of the form, with None for one that was left empty."""
    if unknown := sorted(params.keys() - form.keys()):
        raise BadInput(f"The form has no field {unknown[0]!r}. It has {', '.join(form)}.")
    values = {name: _trimmed(params.get(name)) for name in form}
    if not (values["suite"] and values["test"]):
        raise BadInput("Fill in the suite and the test.")
    return values


def _trimmed(value: Any) -> Any:
    if isinstance(value, list):
        return [line for line in value if line.strip()]
    return (value.strip() or None) if isinstance(value, str) else value
