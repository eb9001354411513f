"""Checks a suite's schedule and timezone."""

import difflib
import zoneinfo

from tpuflow.core.errors import BadInput

PRESETS = ("@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")
_OTHER_PRESETS = {"nightly": "@daily", "midnight": "@daily", "annually": "@yearly"}


def check_schedule(schedule: str) -> None:
    if schedule in PRESETS:
        return
    if len(schedule.split()) != 5:
        typed = schedule.lower().removeprefix("@")
        names = {preset.removeprefix("@"): preset for preset in PRESETS} | _OTHER_PRESETS
        hint = _spelling(typed, names) or " Write five fields, like '0 2 * * *'."
        raise BadInput(f"{schedule!r} is not a cron expression or a preset.{hint}")

    from croniter import CroniterBadDateError, croniter  # Slow to import, and often not needed.

    try:
        croniter(schedule, 0).get_next()
    except CroniterBadDateError:
        raise BadInput(f"{schedule!r} names a day that never comes.") from None
    except ValueError:
        raise BadInput(
            f"{schedule!r} is not a cron expression. "
            "Its fields are minute (0-59), hour (0-23), day, month and weekday."
        ) from None


def check_timezone(name: str) -> None:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        # Where several end alike, as for Pacific, the last wins.
        zones = sorted(zoneinfo.available_timezones(), key=lambda z: (z.startswith("Am"), z))
        cities = {zone.lower().rpartition("/")[2]: zone for zone in zones} | {"utc": "UTC"}
        city = name.lower().replace(" ", "_").rpartition("/")[2]
        # Abbreviations and offsets that look alike are hours apart, and Etc/GMT+2 is UTC-2.
        is_a_word = city.replace("_", "").isalpha() and (len(city) > 4 or city in cities)
        hint = _spelling(city, cities) if is_a_word else ""
        usage = " Timezones look like 'America/Los_Angeles'."
        raise BadInput(f"{name!r} is not a timezone.{hint or usage}") from None


def _spelling(typed: str, names: dict[str, str]) -> str:
    close = difflib.get_close_matches(typed, names, cutoff=0.8)
    slips = [name for name in close if abs(len(name) - len(typed)) <= 1]
    return f" Did you mean {names[slips[0]]!r}?" if slips else ""
