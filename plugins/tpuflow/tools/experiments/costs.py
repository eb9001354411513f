"""The most that further runs may cost, and the user's limit on that."""

import math
from dataclasses import dataclass
from typing import Self

from tpuflow.core.durations import HOUR, format_duration, parse_duration
from tpuflow.core.errors import BadInput
from tpuflow.core.experiments import MOST_RUNS
from tpuflow.core.plan import Plan
from tpuflow.core.tpu import Place
from tpuflow.results.timeline import chip_hour_price
from tpuflow.settings import Settings


@dataclass(frozen=True)
class Budget:
    """None leaves each to the strategy."""

    runs: int | None = None
    #: In USD.
    cost: float | None = None
    seconds: float | None = None

    @classmethod
    def parse(cls, runs: int | None, cost: float | None, time: str | None) -> Self:
        try:
            seconds = None if time is None else parse_duration(time)
        except BadInput as error:
            raise BadInput(f"The time limit: {error}") from None
        if seconds == 0:
            raise BadInput("The time limit must be above 0.")
        return cls(runs, cost, seconds)

    def most_runs(self, fewest: int, usual: int) -> int:
        if self.runs is not None and not fewest <= self.runs <= MOST_RUNS:
            raise BadInput(
                f"The limit on runs must be from {fewest} to {MOST_RUNS}, not {self.runs}."
            )
        return self.runs or usual

    def most_seconds(self, settings: Settings, places: tuple[Place, ...], needed: float) -> float:
        limits = [needed, self.seconds or needed]
        if self.cost is not None:
            if not (math.isfinite(self.cost) and self.cost > 0):
                raise BadInput("The cost limit must be above 0, in USD.")
            if (price := hourly_price(settings, places)) is None:
                raise BadInput("This TPU's price is not known beforehand. Limit the time instead.")
            limits.append(self.cost / price * HOUR if price else needed)
        return min(limits)


def hourly_price(settings: Settings, places: tuple[Place, ...]) -> float | None:
    """Of the dearest place. A borrowed TPU's type is not known until it is reached."""
    prices = []
    for tpu in (place.tpu for place in places):
        if not (kind := tpu.known_type):
            return None
        prices.append(chip_hour_price(kind, tpu.tier, settings.prices) * kind.chips * tpu.slices)
    return max(prices)


def describe_most(settings: Settings, plan: Plan, seconds: float) -> str:
    price = hourly_price(settings, plan.places)
    cost = "" if price is None else f", about ${price * seconds / HOUR:,.2f}"
    return f"at most {format_duration(seconds)} on the TPU{cost}"
