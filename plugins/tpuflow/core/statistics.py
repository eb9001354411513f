"""Student's t, for the few samples that a TPU's price allows."""

import math
from collections.abc import Sequence
from statistics import fmean


def student(score: float, freedom: float) -> float:
    """The t that is as rare as this normal score, by Wallace's formula, which errs high."""
    adjusted = score * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(adjusted**2 / freedom))


def margin(sample: Sequence[float], score: float, prior: float = 0, weight: int = 0) -> float:
    """How far the true mean may be from the sample's.

    :param prior: A standard deviation known beforehand, which counts as `weight` more samples.
    """
    if not (freedom := len(sample) - 1 + weight):
        return math.inf
    mean = fmean(sample)
    spread = math.hypot(math.sqrt(weight) * prior, *(value - mean for value in sample))
    return student(score, freedom) * spread / math.sqrt(freedom * len(sample))
