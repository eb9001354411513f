"""From a test to its job."""

from dataclasses import dataclass, field
from pathlib import Path

from tpuflow.core.errors import BadInput
from tpuflow.core.images import ResolvedImage
from tpuflow.core.metrics import Metric
from tpuflow.core.steps import Step
from tpuflow.workloads import script
from tpuflow.workloads.files import resolve_files
from tpuflow.workloads.shipping import driver_files
from tpuflow.workloads.spec import TestSpec


@dataclass(frozen=True)
class Job:
    steps: tuple[Step, ...]
    #: The test's own, and those that its workload always reports.
    metrics: dict[str, Metric]
    #: What is known to be under test before it runs.
    versions: dict[str, str] = field(default_factory=dict)
    #: Defaults for a test that sets none, where the workload knows better than the engine.
    setup_timeout: float | None = None
    timeout: float | None = None


def build_job(test: TestSpec, image: ResolvedImage | None) -> Job:
    """`image` is the build that `test.container` was resolved to, if the test has one."""
    if bool(test.container) != bool(image):
        raise ValueError(f"{test.name}: a build is needed exactly when the test has a container.")
    versions = image.versions if image else {}
    return Job(_steps(test, image), _metrics(test), versions, **test.workload.timeouts())


def _metrics(test: TestSpec) -> dict[str, Metric]:
    built_in = test.workload.metrics()
    refined = {
        name: built_in.get(name, rule).model_copy(update=rule.model_dump(exclude_unset=True))
        for name, rule in test.metrics.items()
    }
    return {**built_in, **refined}


def _steps(test: TestSpec, image: ResolvedImage | None) -> tuple[Step, ...]:
    workload = test.workload
    steps = [
        *script.host_setup_steps(test),
        *workload.host_steps(),
        *script.setup_steps(test, image),
        *workload.steps(),
    ]
    _check_order(steps, test.workload_key)
    driver = driver_files(test, image) if image or workload.driver else {}
    files = {"uploads": resolve_files(test.files, Path()), "texts": {**steps[0].texts, **driver}}
    steps[0] = steps[0].model_copy(update=files)
    steps[-1] = steps[-1].model_copy(update={"reports": (*steps[-1].reports, *test.reports)})
    return tuple(
        step.model_copy(update={"workers": test.workers or step.workers}) for step in steps
    )


def _check_order(steps: list[Step], key: str) -> None:
    """A plugin's mistake here would let a test pass without all of its work."""
    if not steps or steps[-1].kind != "work":
        raise BadInput(f"The workload `{key}` must end with a step of the kind `work`.")
    names = [step.name for step in steps]
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"With the workload `{key}`, two steps are called {twice[0]!r}.")
