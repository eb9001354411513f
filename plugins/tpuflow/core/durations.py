"""Durations as people write them. Inside tpuflow every duration and instant is float seconds."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, WithJsonSchema

from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.model import is_stored

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
LONGEST = 3650 * DAY

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")


def parse_duration(value: object) -> float:
    """Return the seconds in `90m`, `1h30m`, `1.5h`, a timedelta, or a number of seconds."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    else:
        seconds = _parse_text(str(value).strip().lower())
    if not 0 <= seconds <= LONGEST:  # NaN is not, either.
        raise BadInput(f"{value!r} is out of range: a duration is between 0s and 3650d.")
    return float(seconds)


def _parse_text(text: str) -> float:
    if text == "0":
        return 0.0
    if re.fullmatch(_NUMBER, text):
        raise BadInput(f"{text!r} has no unit. Did you mean '{text}m' or '{text}s'?")
    parts = _PART.findall(text) if len(text) < 100 else []
    if not parts or _PART.sub("", text):
        raise BadInput(f"{text!r} is not a duration. Write it like '45s', '90m', '1h30m' or '2d'.")
    for _, unit in parts:
        if unit not in _UNITS:
            hint = nearest(unit, _UNITS) or " Use s, m, h or d."
            raise BadInput(f"{text!r} has the unknown unit {unit!r}.{hint}")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    """Return the two largest units, such as `1h30m` or `45s`."""
    if seconds < 10:
        return f"{round(max(seconds, 0), 1):g}s"
    minutes, secs = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (secs, "s")]
    largest = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[largest : largest + 2] if count)


def _positive(seconds: float, info: ValidationInfo) -> float:
    if seconds <= 0 and not is_stored(info):
        raise BadInput("must be longer than zero.")
    return seconds


Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": "string", "examples": ["90m", "1h30m", "1.5h"]}),
]
Timeout = Annotated[Duration, AfterValidator(_positive)]
