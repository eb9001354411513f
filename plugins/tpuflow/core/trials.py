"""One test at one build, on a lease that runs several."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from tpuflow.core.builds import Build
from tpuflow.core.experiments import Experiment, PlannedTest
from tpuflow.core.journal import StepEnded, TrialStarted
from tpuflow.core.metrics import Measurement, keyed
from tpuflow.core.outcomes import Outcome
from tpuflow.core.rules import merged, missing_evidence
from tpuflow.core.steps import WORK_FOLDER, Step


@dataclass(frozen=True)
class TrialResult:
    """All that a strategy may know of a trial."""

    #: Its place among the experiment's tests.
    test: int
    build: Build
    #: Equal for trials whose work ran on one TPU without a loss between. None if a loss cut it.
    tpu: int | None
    outcome: Outcome
    measurements: tuple[Measurement, ...] = ()
    reason: str = ""
    #: The step that failed, if one did.
    step: str | None = None
    accelerator: str = ""
    slices: int = 1

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED

    @cached_property
    def metrics(self) -> dict[str, Measurement]:
        return keyed(self.measurements)


@dataclass
class Trial:
    """A trial as far as the journal tells it."""

    #: Counted from 1.
    number: int
    started: TrialStarted
    test: PlannedTest
    #: The steps that it shares with its neighbours, and the folder that they run in.
    shared: tuple[Step, ...]
    setup_folder: str | None
    #: The lease's counts when it began.
    first_attempt: int
    preemptions_before: int
    #: It is not the first of a test with that name.
    is_repeat: bool
    #: The latest end of each step, also of a shared one that an earlier trial ran.
    ended: dict[str, StepEnded] = field(default_factory=dict)
    #: A shared step's failure, which the next trial need not pay for again.
    setup_failure: StepEnded | None = None
    #: As its steps had it. The result also requires the metrics that the test declares.
    outcome: Outcome | None = None
    result: TrialResult | None = None

    @classmethod
    def begin(
        cls,
        experiment: Experiment,
        started: TrialStarted,
        earlier: list[Self],
        attempt: int,
        preemptions: int,
    ) -> Self:
        number, test = len(earlier) + 1, experiment.tests[started.test]
        shared = experiment.setups[test.setup] if test.setup else ()
        is_repeat = any(each.test.name == test.name for each in earlier)
        folder = f"setup-{number}" if shared else None
        trial = cls(number, started, test, shared, folder, attempt, preemptions, is_repeat)
        if earlier and trial._can_follow(earlier[-1]):
            last = earlier[-1]
            trial.setup_folder, trial.setup_failure = last.setup_folder, last.setup_failure
            trial.ended = {s.name: last.ended[s.name] for s in shared if s.name in last.ended}
        return trial

    def _can_follow(self, last: Self) -> bool:
        """Any other setup in between may have undone this one, outside its folder."""
        same = (self.test.setup, self.started.build) == (last.test.setup, last.started.build)
        is_sound = last.setup_failure or all(end.outcome is Outcome.PASSED for end in last.setup)
        return bool(self.shared and same and is_sound)

    @property
    def setup(self) -> list[StepEnded]:
        return [self.ended[step.name] for step in self.shared if step.name in self.ended]

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        own = WORK_FOLDER if self.number == 1 else f"{WORK_FOLDER}-{self.number}"
        placed = [(step, self.setup_folder) for step in self.shared]
        placed += [(step, own) for step in self.test.steps]
        return tuple(
            step.at(self.started.build).model_copy(
                update={"folder": folder, "setup_folder": self.setup_folder}
            )
            for step, folder in placed
        )

    def end(
        self, outcome: Outcome, reason: str, step: str | None, hardware: tuple[str, int]
    ) -> None:
        self.outcome = outcome
        passed = [end for end in self.ended.values() if end.outcome is Outcome.PASSED]
        found = merged([m for end in passed for m in end.readings.measurements], self.test.metrics)
        if outcome is Outcome.PASSED and (missing := missing_evidence(found, self.test.metrics)):
            outcome, reason = Outcome.FAILED, "\n".join(missing)
        work = {each.name for each in self.steps if each.kind == "work"}
        tpus = {end.attempt for end in self.ended.values() if end.step in work}
        tpu = tpus.pop() if len(tpus) == 1 else None
        test, build = self.started.test, self.started.build
        self.result = TrialResult(test, build, tpu, outcome, found, reason, step, *hardware)
