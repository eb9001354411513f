"""Which runs make a history: one a night, and none from a terminal where Airflow has any."""

from collections.abc import Sequence
from datetime import date
from typing import Literal, Protocol, TypeVar

Source = Literal["airflow", "terminal", "import"]
#: The deployment that owns imported runs.
IMPORT = "import"
#: How the ids of terminal runs begin.
TERMINAL = "cli__"


class Run(Protocol):
    @property
    def night(self) -> date: ...
    @property
    def source(self) -> str: ...


R = TypeVar("R", bound=Run)


def source_of(run: str, deployment: str) -> Source:
    """Terminal and scheduled runs stay what they are when they move to another store."""
    if run.startswith(TERMINAL):
        return "terminal"
    return "import" if deployment == IMPORT and not run.startswith("scheduled__") else "airflow"


def one_a_night(oldest_first: Sequence[R], *, scheduled: bool = False) -> list[R]:
    """Each night's last run. `scheduled` says that an Airflow run is about to join these."""
    scheduled = scheduled or any(run.source == "airflow" for run in oldest_first)
    nights: dict[date, R] = {}
    for run in oldest_first:
        if scheduled and run.source == "terminal":
            continue
        known = nights.get(run.night)
        # An imported run's time of day may be made up.
        if not (known and known.source == "airflow" and run.source == "import"):
            nights[run.night] = run
    return list(nights.values())
