"""Settings in files and variables are as strict as suites. Python may still give seconds."""

import re
from collections.abc import Container, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from tpuflow.core.accelerators import GENERATIONS
from tpuflow.core.durations import parse_duration
from tpuflow.core.errors import BadInput
from tpuflow.core.tpu import Tier

URL = r"^https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/\S*)?$"
_DURATION = re.compile(r"(.*_)?(wait|max_age)|keep_on_failure|startup")
_DURATION_IN_A_TEST = re.compile(rf"{_DURATION.pattern}|(.*_)?timeout")


def check_written(name: str, value: Any, settings: Mapping[str, FieldInfo]) -> None:
    if isinstance(value, bool) and settings[name].annotation in (int, float):
        raise BadInput("must be a number.")
    if _DURATION.fullmatch(name):
        parse_duration(str(value))
    elif name == "prices" and isinstance(value, dict):
        _check_prices(value, settings)
    elif name == "test_overlay":
        _check_durations(value)
    elif name == "artifacts" and re.match(r"gs:(?!//[a-z0-9])", str(value), re.I):
        raise BadInput("a bucket is written like gs://my-bucket/tpuflow.")
    elif name == "api_endpoint" and re.match("https?://", str(value)):
        raise BadInput("write a host and its port, like tpu.googleapis.com:443.")
    elif name == "compute_endpoint" and not re.match(URL, str(value)):
        raise BadInput("write a URL that starts with https://.")


def _check_prices(prices: dict[str, Any], settings: Container[str]) -> None:
    generations = [*GENERATIONS, "v5e"]
    for key, price in prices.items():
        generation, colon, tier = key.partition(":")
        if key in settings:
            raise BadInput(f"{key!r} is a setting of its own. Move it above [prices].")
        if generation not in generations:
            raise BadInput(
                f"{generation!r} is no generation. Choose from {', '.join(generations)}."
            )
        if colon and tier not in list(Tier):
            raise BadInput(f"{tier!r} is no tier. Choose from {', '.join(Tier)}.")
        if isinstance(price, bool):
            raise BadInput(f"the price of {key!r} must be a number.")


def _check_durations(fields: Any) -> None:
    for item in fields if isinstance(fields, list) else ():
        _check_durations(item)
    for name, value in fields.items() if isinstance(fields, dict) else ():
        if _DURATION_IN_A_TEST.fullmatch(name) and value is not None:
            parse_duration(str(value))
        elif name not in ("env", "secrets", "labels", "metadata", "metrics", "dimensions"):
            _check_durations(value)
