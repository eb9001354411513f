"""What a job measures, and what is expected of it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, Self, TypeVar

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tpuflow.core.cases import Case, CaseCounts
from tpuflow.core.errors import BadInput
from tpuflow.core.model import Model, Stored, as_stored, is_stored

Better = Literal["higher", "lower"]
Take = Literal["last", "median", "mean", "min", "max"]
#: The conditions that say how a value was made of many. A series without one has its default.
SUMMARY_CONDITIONS = ("take", "skip_first")


class Metric(Model):
    """A metric that the job must report, and how to judge it."""

    better: Better | None = None
    """Whether `lower` or `higher` is better. If set, the metric is compared with earlier nights."""
    min: FiniteFloat | None = None
    """The lowest value that passes."""
    max: FiniteFloat | None = None
    """The highest value that passes."""
    percent: FiniteFloat | None = Field(default=None, gt=0)
    """How many percent worse than the baseline the value may be. This replaces the default rule,
    which adapts to the metric's noise."""
    counter: bool = False
    """The metric counts work done, such as steps or tokens, so a value of zero fails the test."""
    unit: str | None = None
    """Shown beside the value."""
    regex: str | None = None
    """A regular expression that reads the value from the log. Its first group is the value."""
    take: Take | None = None
    """How to reduce many reported values to one: `last`, `median`, `mean`, `min` or `max`. By
    default tpuflow takes the median, and also checks the median of the last tenth of the values
    against the bounds."""
    skip_first: NonNegativeInt = 0
    """Leave out this many of each worker's first values, as warm-up."""

    @field_validator("regex")
    @classmethod
    def _captures(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        try:
            if pattern is None or is_stored(info) or re.compile(pattern).groups:
                return pattern
        except (re.error, OverflowError, RecursionError) as error:
            raise BadInput(f"is not a regular expression: {error}.") from None
        raise BadInput(r"needs a group around the number, as in 'loss=(\S+)'.")

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if is_stored(info):
            return self
        if self.min is not None and self.max is not None and self.min > self.max:
            raise BadInput(f"`min` ({self.min:g}) is above `max` ({self.max:g}).")
        if self.percent and not self.better:
            raise BadInput("`percent` needs `better: higher` or `better: lower`.")
        return self


StoredMetric = Annotated[Metric, as_stored(Metric)]


def format_number(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"


def metric_label(name: str, dimensions: Mapping[str, str]) -> str:
    pairs = ",".join(f"{key}={value}" for key, value in sorted(dimensions.items()))
    return f"{name}[{pairs}]" if pairs else name


def split_label(label: str) -> tuple[str, dict[str, str]]:
    """The reverse of `metric_label`. Other brackets, as in `time[ms]`, are part of the name."""
    if not (match := re.fullmatch(r"(.+?)\[([^=,\[]+=[^,]*(?:,[^=,]+=[^,]*)*)\]", label)):
        return label, {}
    pairs = (pair.partition("=") for pair in match[2].split(","))
    return match[1], {key.strip(): value.strip() for key, _, value in pairs}


class Measurement(Stored):
    name: str
    value: FiniteFloat
    dimensions: dict[str, str] = {}
    unit: str | None = None
    better: Better | None = None
    #: What a report says it measured, such as the model. Other conditions are another series.
    conditions: dict[str, str] = {}
    #: How many reported values `value` stands for.
    samples: int = 1
    #: How it was made of them. None means their median.
    take: Take | None = None
    #: The median of the last tenth of them, which must be within the bounds too.
    final: FiniteFloat | None = None

    @property
    def label(self) -> str:
        return metric_label(self.name, self.dimensions)


M = TypeVar("M", bound=Measurement)


def keyed(measurements: Iterable[M]) -> dict[str, M]:
    """Key each by its name, and by those dimensions that tell it from its namesakes."""
    namesakes = defaultdict(list)
    for each in measurements:
        namesakes[each.name].append(each)
    found = {}
    for name, group in namesakes.items():
        common = set.intersection(*(set(each.dimensions.items()) for each in group))
        for each in group:
            found[metric_label(name, dict(each.dimensions.items() - common))] = each
    return found


class Readings(Stored):
    """What was read from one step's outputs."""

    measurements: tuple[Measurement, ...] = ()
    #: What really ran: package versions, image digest, devices.
    versions: dict[str, str] = {}
    #: Why the outputs cannot be trusted. Any problem fails the step.
    problems: tuple[str, ...] = ()
    #: What people should know, though it fails nothing, such as files that were left out.
    warnings: tuple[str, ...] = ()
    #: These are read after a failure too.
    cases: tuple[Case, ...] = ()
    case_counts: CaseCounts | None = None
