"""Two things are compared only on one TPU, in pairs of runs whose order alternates.

The order (base, head, head, base, ...) cancels a TPU that slowly warms up or wears down.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from tpuflow.core.builds import Build
from tpuflow.core.findings import Change
from tpuflow.core.metrics import Measurement
from tpuflow.core.statistics import margin
from tpuflow.core.trials import TrialResult

#: In standard errors: a two-sided interval of 99%.
INTERVAL_SCORE = 2.576


class Choice(NamedTuple):
    test: int
    build: Build
    #: For the log.
    purpose: str


class Pair(NamedTuple):
    base: TrialResult
    head: TrialResult


class Pairing:
    def __init__(
        self, trials: Sequence[TrialResult], is_head: Callable[[TrialResult], bool]
    ) -> None:
        self._is_head = is_head
        #: A pair that the loss of a TPU has cut is not among them.
        self.pairs: list[Pair] = []
        self._waiting: TrialResult | None = None
        for trial in trials:
            first: TrialResult | None = self._waiting
            if first and first.tpu == trial.tpu and is_head(first) != is_head(trial):
                self.pairs.append(Pair(first, trial) if is_head(trial) else Pair(trial, first))
                self._waiting = None
            else:
                self._waiting = None if trial.tpu is None else trial

    def is_half_done(self, tpu: int) -> bool:
        return bool(self._waiting and self._waiting.tpu == tpu)

    def head_is_next(self, tpu: int) -> bool:
        if self._waiting and self.is_half_done(tpu):
            return not self._is_head(self._waiting)
        return len(self.pairs) % 2 == 1


def change_between(bases: Sequence[Measurement], heads: Sequence[Measurement]) -> Change:
    """The paired t-interval. A base of zero has no fractions, so the change is then absolute."""
    base, head = fmean(each.value for each in bases), fmean(each.value for each in heads)
    scale = abs(base) or 1
    changes = [(new.value - old.value) / scale for old, new in zip(bases, heads, strict=True)]
    change, reach = fmean(changes), margin(changes, INTERVAL_SCORE)
    low, high = (change - reach, change + reach) if math.isfinite(reach) else (None, None)
    about = heads[0].model_dump(include={"unit", "better"})
    return Change(base=base, head=head, change=change, low=low, high=high, **about)


def first_line(trial: TrialResult) -> str:
    return trial.reason.partition("\n")[0].rstrip(".")
