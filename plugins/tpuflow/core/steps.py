"""A job is a list of steps, each run on all workers at once."""

from typing import Literal

from pydantic import Field

from tpuflow.core.builds import Build
from tpuflow.core.durations import Duration, Timeout
from tpuflow.core.model import Model, Stored, Text, VariableName
from tpuflow.core.outcomes import Outcome
from tpuflow.core.secrets import Secret

WORK_FOLDER = "work"


class Stall(Model):
    """When to treat a running job as stuck."""

    timeout: Timeout
    """How long all workers may go without a sign of progress."""
    startup: Duration = 0
    """The job is not stopped for a stall during this initial period, when it may be compiling."""
    heartbeat: str | None = None
    """A file on the workers that the job touches to show progress. Without it, any log output
    counts as progress."""


class Upload(Stored):
    #: A file or folder on the machine that launches the step.
    source: str
    #: Its path within the worker's working folder.
    target: str
    #: `source` is a git repository, and what is sent is this commit of it, as one pack file.
    #: It is empty until the step is given its build.
    commit: str | None = None
    #: Of its content when it was planned, where runs are compared and it must not change.
    digest: str | None = None


class Report(Model):
    """A result file that a step must leave in `TPUFLOW_OUTPUT`, in another tool's format."""

    format: str
    """Which tool wrote it."""
    path: str
    """The file, or a glob, within `TPUFLOW_OUTPUT`."""
    dimensions: dict[str, Text] = {}
    """Dimensions to add to each metric in the file."""
    output_tokens: int | None = None
    """For a serving benchmark with fixed lengths: the tokens expected for each request. tpuflow
    uses it to detect responses that were cut short."""


class Step(Stored):
    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")
    #: Setup repeats on every new TPU, and what it leaves running lives until release.
    #: Work that has been collected is not repeated, and leaves nothing running.
    kind: Literal["setup", "work"]
    #: Run by bash with `errexit` and `pipefail`, in the lease's working folder.
    script: Text
    env: dict[VariableName, Text] = {}
    secrets: dict[VariableName, Secret] = {}
    uploads: tuple[Upload, ...] = ()
    #: Small files to write into the working folder, by path.
    texts: dict[str, str] = {}
    #: None means all.
    workers: tuple[int, ...] | None = None
    #: It has passed when the first of its workers has. The others are then stopped.
    ends_with_first_worker: bool = False
    #: A limit of its own, within the lease's budget for its kind.
    timeout: Timeout | None = None
    stall: Stall | None = None
    #: Time between SIGTERM and SIGKILL.
    grace: Duration = 10
    #: A script for what signals cannot reach, such as a container. It runs whenever the step's
    #: processes are ended: when work ends or is stopped, and for setup at release.
    cleanup: Text | None = None
    #: Work that is repeated after all if a new TPU's setup reports other versions or devices.
    #: A result has one set of those, and all its numbers must belong to it.
    bound_to_versions: bool = False
    #: Check first that nobody else's process holds the chips.
    needs_chips: bool = False
    #: Seconds between Python stack dumps; None turns diagnostics off.
    stack_interval: Timeout | None = None
    reports: tuple[Report, ...] = ()
    #: What its failure means, if not the usual for its kind.
    on_failure: Outcome | None = None
    #: Its working folder's name. What earlier steps left in any other is removed first.
    folder: str = WORK_FOLDER
    #: One more folder that stays, with its processes: that of a setup which tests share.
    setup_folder: str | None = None

    def at(self, build: Build) -> "Step":
        commit = build.commit and build.commit.hash
        uploads = tuple(
            upload if upload.commit is None else upload.model_copy(update={"commit": commit})
            for upload in self.uploads
        )
        return self.model_copy(update={"env": self.env | build.variables, "uploads": uploads})

    @property
    def failure(self) -> Outcome:
        return self.on_failure or (Outcome.ERROR if self.kind == "setup" else Outcome.FAILED)
