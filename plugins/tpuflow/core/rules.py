"""What a metric's declaration means for its values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from tpuflow.core.metrics import Measurement, Metric

_UNDECLARED = Metric()


def rule_for(measurement: Measurement, declared: Mapping[str, Metric]) -> Metric:
    """The declaration, with a reader's own direction and unit where it gives none."""
    rule = declared.get(measurement.name, _UNDECLARED)
    better, unit = rule.better or measurement.better, rule.unit or measurement.unit
    return rule.model_copy(update={"better": better, "unit": unit})


def within_bounds(value: float, rule: Metric) -> bool:
    return (rule.min is None or value >= rule.min) and (rule.max is None or value <= rule.max)


def worst(values: Sequence[float], rule: Metric) -> float:
    """One value for several workers, such that no worker's trouble is hidden."""
    low, high = min(values), max(values)
    if (rule.counter and low <= 0) or (rule.min is not None and low < rule.min):
        return low
    if rule.max is not None and high > rule.max:
        return high
    if rule.better:
        return low if rule.better == "higher" else high
    if (rule.min is None) != (rule.max is None):
        return low if rule.max is None else high
    return middle(values)


def combined(alike: Sequence[Measurement], rule: Metric) -> Measurement:
    """One measurement for those of several workers or steps."""
    value = worst([one.value for one in alike], rule)
    source = min(alike, key=lambda one: abs(one.value - value))
    finals = [one.final for one in alike if one.final is not None]
    final = worst(finals, rule.model_copy(update={"counter": False})) if finals else None
    return source.model_copy(
        update={"value": value, "final": final, "unit": rule.unit, "better": rule.better}
    )


def told_apart(
    measurements: Sequence[Measurement], traits: Sequence[Mapping[str, str]]
) -> list[Measurement]:
    """Add as dimensions those traits that differ among measurements with the same label."""
    seen: dict[object, set[str]] = defaultdict(set)
    for one, own in zip(measurements, traits, strict=True):
        for name, value in own.items():
            seen[identity(one), name].add(value)
    apart = []
    for one, own in zip(measurements, traits, strict=True):
        added = {name: value for name, value in own.items() if len(seen[identity(one), name]) > 1}
        apart.append(one.model_copy(update={"dimensions": one.dimensions | added}))
    return apart


def identity(measurement: Measurement) -> object:
    return measurement.name, frozenset(measurement.dimensions.items())


def middle(values: Sequence[float]) -> float:
    """The median. Halving first keeps the mean of two huge values finite."""
    return median(value / 2 for value in values) * 2
