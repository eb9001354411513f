"""What further runs on one TPU have shown. A stored format."""

from datetime import date
from enum import StrEnum
from typing import Literal

from tpuflow.core.builds import Build
from tpuflow.core.metrics import Better
from tpuflow.core.model import Stored
from tpuflow.core.outcomes import Outcome


class Finding(StrEnum):
    """Why a night looked slow, the gravest first."""

    #: Tonight's build is slower than the last good one.
    BUILD = "build"
    #: The runs did not tell, so the verdict against the history stands.
    UNDECIDED = "undecided"
    #: The last good build is slow here too.
    ENVIRONMENT = "environment"
    #: It did not happen again.
    NOISE = "noise"


class Change(Stored):
    """One metric, from one build to another."""

    base: float
    head: float
    #: As a fraction of `base`. Whether a rise is good depends on the metric.
    change: float
    #: The interval of `change`. One pair of runs gives none.
    low: float | None = None
    high: float | None = None
    unit: str | None = None
    better: Better | None = None

    def describe(self, change: float) -> str:
        """A base of zero has no fractions, so its changes are plain differences."""
        return f"{change:+.1%}" if self.base else f"{change:+.5g}"


class Sample(Stored):
    """One run, for a plot of the runs by build."""

    #: The build's label.
    build: str
    #: The build's place in the order of builds, oldest first.
    position: int
    outcome: Outcome = Outcome.PASSED
    #: None for a run that did not report the metric.
    value: float | None = None


class MetricFinding(Stored):
    finding: Finding
    #: None where no pair of runs was made.
    change: Change | None = None
    samples: tuple[Sample, ...] = ()


class Confirmation(Stored):
    #: The gravest of the metrics' findings.
    finding: Finding
    #: Beside the one that raised the suspicion.
    runs: int
    #: The last good build, and its night. None where there was none to run.
    base: Build | None = None
    base_night: date | None = None
    #: By the label of each suspect metric.
    metrics: dict[str, MetricFinding] = {}
    #: The runs were stopped early, so the next night tries again.
    cut_short: bool = False
    #: One sentence for people.
    message: str = ""


Comparing = Literal["regressed", "improved", "same", "inconclusive"]


class MetricComparison(Change):
    verdict: Comparing
    #: The least change that matters, as a fraction.
    threshold: float


class Comparison(Stored):
    verdict: Comparing
    runs: int
    metrics: dict[str, MetricComparison] = {}
    #: What was compared: a build's label, and the settings that differ.
    base: str = ""
    head: str = ""
    message: str = ""

    @property
    def is_fine(self) -> bool:
        return self.verdict in ("improved", "same")


class Bisection(Stored):
    #: A commit's full hash or an image's tag. None where no one build could be named.
    culprit: str | None = None
    #: The same names for the builds that may be to blame, oldest first.
    #: Empty if the difference was not reproduced.
    candidates: tuple[str, ...] = ()
    runs: int = 0
    #: The culprit's build, whose commit has the subject, the author and the link.
    build: Build | None = None
    good: Build
    bad: Build
    #: None where the test fails, and is not just slower.
    metric: str | None = None
    #: From the builds before the candidates to those after them.
    change: Change | None = None
    #: The names of the builds that did not run.
    skipped: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()
    #: One sentence for people.
    message: str = ""
