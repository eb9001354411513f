"""From a test to its job."""

from dataclasses import dataclass, field
from pathlib import Path

from tpuflow.core.errors import BadInput
from tpuflow.core.images import ResolvedImage, split_name
from tpuflow.core.metrics import Metric
from tpuflow.core.steps import Report, Step
from tpuflow.results.readers import READERS, Reader
from tpuflow.workloads import script
from tpuflow.workloads.files import resolve_files
from tpuflow.workloads.shipping import driver_files
from tpuflow.workloads.source import checkout_steps
from tpuflow.workloads.spec import TestSpec


@dataclass(frozen=True)
class Job:
    steps: tuple[Step, ...]
    #: The test's own, and those that its workload always reports.
    metrics: dict[str, Metric]
    #: How many of the steps come before the workload's own.
    preparing: int = 0
    #: What is known to be under test before it runs.
    versions: dict[str, str] = field(default_factory=dict)
    #: Defaults for a test that sets none, where the workload knows better than the engine.
    setup_timeout: float | None = None
    timeout: float | None = None

    @property
    def may_regress(self) -> bool:
        """Another tool's report brings metrics with directions of its own."""
        has_direction = any(rule.better for rule in self.metrics.values())
        return has_direction or any(reader.has_directions for reader in self.readers)

    @property
    def readers(self) -> set[type[Reader]]:
        return {READERS.load(report.format) for step in self.steps for report in step.reports}


def build_job(test: TestSpec, image: ResolvedImage | None) -> Job:
    """`image` is the build that `test.container` was resolved to, if the test has one."""
    if bool(test.container) != bool(image):
        raise ValueError(f"{test.name}: a build is needed exactly when the test has a container.")
    test, versions = _without_foreign_login(test, image), image.versions if image else {}
    preparing = [
        *script.host_setup_steps(test),
        *test.workload.host_steps(),
        *checkout_steps(test),
        *script.setup_steps(test, image),
    ]
    steps = _finished([*preparing, *test.workload.steps()], test, image)
    return Job(steps, _metrics(test), len(preparing), versions, **test.workload.timeouts())


def may_have_setup(test: TestSpec) -> bool:
    """Told without building the job, which would read its files."""
    prepares = test.host_setup or test.source or test.container or test.setup
    return bool(prepares) or not isinstance(test.workload, script.Script)


def _without_foreign_login(test: TestSpec, image: ResolvedImage | None) -> TestSpec:
    """A password goes only to the registry that it was written for."""
    own = test.image
    if not (image and own and own.name) or split_name(own.name)[0] == split_name(image.name)[0]:
        return test
    anonymous = own.model_copy(update={"username": None, "password": None})
    return test.model_copy(update={"image": anonymous})


def _metrics(test: TestSpec) -> dict[str, Metric]:
    built_in = test.workload.metrics()
    refined = {
        name: built_in.get(name, rule).model_copy(update=rule.model_dump(exclude_unset=True))
        for name, rule in test.metrics.items()
    }
    return {**built_in, **refined}


def _finished(steps: list[Step], test: TestSpec, image: ResolvedImage | None) -> tuple[Step, ...]:
    workload = test.workload
    _check_order(steps, test.workload_key)
    driver = driver_files(test, image) if image or workload.driver else {}
    uploads = (*steps[0].uploads, *resolve_files(test.files, Path()))
    files = {"uploads": uploads, "texts": {**steps[0].texts, **driver}}
    steps[0] = steps[0].model_copy(update=files)
    steps[-1] = steps[-1].model_copy(update={"reports": (*steps[-1].reports, *test.reports)})
    return tuple(_on_workers(_with_patterns(step), test) for step in steps)


def _with_patterns(step: Step) -> Step:
    return step.model_copy(update={"reports": tuple(map(_readable, step.reports))})


def _readable(report: Report) -> Report:
    """Workers know only globs."""
    try:
        reader = READERS.load(report.format)
    except BadInput as error:
        raise BadInput(f"The report {report.path!r} {error}") from None
    return report.model_copy(update={"path": reader.glob_for(report.path)})


def _on_workers(step: Step, test: TestSpec) -> Step:
    update: dict[str, object] = {"workers": test.workers or step.workers}
    if step.kind == "work" and test.until == "worker-0":
        update["ends_with_first_worker"] = True
    return step.model_copy(update=update)


def _check_order(steps: list[Step], key: str) -> None:
    """A plugin's mistake here would let a test pass without all of its work."""
    if not steps or steps[-1].kind != "work":
        raise BadInput(f"The workload `{key}` must end with a step of the kind `work`.")
    names = [step.name for step in steps]
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"With the workload `{key}`, two steps are called {twice[0]!r}.")
