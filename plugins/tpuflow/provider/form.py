"""The fields of the UI's trigger form."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import DAG, Param

from tpuflow.core.tpu import Tier
from tpuflow.suites.overrides import Overrides

SECTION = "This run only"


def tpu_form(tests: Sequence[str] = ()) -> dict[str, Param]:
    """Return DAG params with which a manual run can choose tests and change their TPU or image.

    :param tests: The names to offer. Without them, any name can be typed.
    """
    offered = {"examples": list(tests)} if tests else {}
    schemas: dict[str, tuple[str, dict[str, Any]]] = {
        "tests": ("Tests", {"type": ["null", "array"], **offered}),
        "model": ("Model", {}),
        "accelerator": ("Accelerator", {}),
        "zones": ("Zones", {"type": ["null", "array"], "items": {"type": "string"}}),
        "tier": (
            "Tier",
            {"enum": [None, *map(str, Tier)], "values_display": {"null": "Unchanged"}},
        ),
        "image": ("Image", {}),
        "existing": ("Existing TPU", {}),
        "keep_minutes": (
            "Keep the TPU after a failure (minutes)",
            {"type": ["null", "integer"], "minimum": 0, "maximum": 1440},
        ),
    }
    return {
        name: Param(
            None,
            title=title,
            description=Overrides.model_fields[name].description,
            section=SECTION,
            **{"type": ["null", "string"], **schema},
        )
        for name, (title, schema) in schemas.items()
    }


def read_form(dag: DAG, params: Mapping[str, Any]) -> Overrides:
    return Overrides.parse(section_values(dag, params, SECTION))


def as_typed(dag: DAG, params: Mapping[str, Any]) -> dict[str, str]:
    """The fields that were filled in, for filing a run whose form is refused."""
    return {
        name: (", ".join(map(str, value)) if isinstance(value, list) else str(value))[:200]
        for name, value in section_values(dag, params, SECTION).items()
        if value not in (None, "", [])
    }


def section_values(dag: DAG, params: Mapping[str, Any], section: str) -> dict[str, Any]:
    """Only that section's: a DAG's own param may happen to be called `model` or `image`."""
    schemas = {name: dag.params.get_param(name).schema for name in dag.params}
    return {name: params.get(name) for name in schemas if schemas[name].get("section") == section}
