"""Whether the installed Airflow is one that tpuflow's operators run in."""

import re
from contextlib import suppress
from functools import cache
from importlib import metadata

OLDEST = (3, 2)


@cache
def installed_version() -> str | None:
    """Read without importing Airflow: version 2 fails to import beside our SQLAlchemy."""
    for name in ("apache-airflow-core", "apache-airflow"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def too_old(user: str) -> str | None:
    """Return the message for an Airflow that is too old for `user`, if this one is."""
    found = installed_version()
    if not found or tuple(map(int, re.findall(r"\d+", found)[:2])) >= OLDEST:
        return None
    return (
        f"{user} needs Airflow {OLDEST[0]}.{OLDEST[1]} or later, and this is Airflow {found}. "
        "Install tpuflow in an environment of its own, and have a task call `tpuflow run`: "
        'see "An older Airflow" in docs/reference/deployment.md.'
    )
