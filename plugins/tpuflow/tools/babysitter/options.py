"""What a user can ask of a babysitter. A stored format."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from tpuflow.core.compaction import MOST_RESTARTS
from tpuflow.core.durations import MINUTE, Duration, Timeout
from tpuflow.core.errors import BadInput, nearest
from tpuflow.core.model import Model, OneOrMany, Text, VariableName
from tpuflow.core.secrets import Secret
from tpuflow.core.validation import first_error

Texts = Annotated[tuple[Text, ...], OneOrMany]


class WatchOptions(Model):
    watchdog: str | None = None
    """The watchdog file that describes the TPU."""
    startup_script: str | None = None
    """With a watchdog file: the script that is the job."""
    secrets_in_metadata: bool = False
    """Put that script's secrets in metadata, where all who can see the TPU can read them."""

    setup: Texts = ()
    """Bash for every worker of every new TPU."""
    run: Text | None = None
    """The job: bash for every worker."""
    files: Texts = ()
    """Files and folders to copy to each worker's working folder."""
    env: dict[VariableName, Text] = {}
    secrets: dict[VariableName, Secret] = {}
    diagnostics: bool = False
    """Keep Python stacks of the job, to show where it hung."""
    grace: Duration = MINUTE
    """Time between SIGTERM and SIGKILL, when the job is stopped."""
    stall: Timeout | None = None
    """Restart a job that shows no progress for this long."""
    stall_startup: Duration = 0
    """Silence is not held against a job this young."""
    heartbeat: str | None = None
    """A file that the job touches. Without it, any log output is progress."""
    restarts: int = Field(default=3, ge=0, le=MOST_RESTARTS)
    """How many times in a row a job that fails within ten minutes is started again."""
    release: bool = False
    """Delete the TPU when the job is over."""

    commands: Texts = ()
    """Shell commands for the babysitter's own machine, after each recreation."""
    release_addresses: bool = False
    """When out of address quota, delete unused reserved addresses named `tpu-*`."""
    queue_timeout: Timeout | None = None
    """Give up after this long without a TPU."""
    max_preemptions: int | None = Field(default=None, ge=0)
    """Give up after losing the TPU more often than this."""
    repair_timeout: Timeout = 30 * MINUTE
    """Replace a TPU that stays under maintenance or repair for this long."""

    def with_changes(self, changes: dict[str, Any]) -> Self:
        try:
            return self.model_validate({**dict(self), **changes})
        except ValidationError as error:
            location, cause = first_error(error)
            if (name := str(location[0])) not in type(self).model_fields:
                cause = f"there is no such option.{nearest(name, type(self).model_fields)}"
            raise BadInput(f"{name}: {cause}") from None
