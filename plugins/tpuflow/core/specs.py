"""What users ask of a lease, and what every job is told."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from tpuflow.core.durations import Duration, Timeout
from tpuflow.core.model import Model, OneOrMany
from tpuflow.core.tpu import Tpu


class LeaseSpec(Model):
    """Which TPUs will do, and how much time may go into each phase."""

    tpu: Annotated[tuple[Tpu, ...], OneOrMany, Field(min_length=1)]
    """The TPU to run on, or a list of TPUs to try in order."""
    timeout: Timeout | None = None
    """How long each attempt of the job may take. Default: 1h, unless the workload sets another."""
    setup_timeout: Timeout | None = None
    """How long the startup script and setup may take on each TPU. Default: 30m, unless the workload
    sets another."""
    queue_timeout: Timeout | None = None
    """How long to wait for a TPU. The timer starts again after each preemption. Default: 2h, or 12h
    for a borrowed TPU."""
    connect_timeout: Timeout | None = None
    """How long to wait for all workers to answer once the TPU is READY. Default: 10m."""
    unreachable_timeout: Timeout | None = None
    """How long a worker of a READY TPU may be unreachable. The timer starts again whenever the
    worker answers. Default: 15m."""
    release_timeout: Timeout | None = None
    """How long to wait for a delete to be confirmed. After that, the TPU is reported as leaked.
    Default: 20m."""
    max_preemptions: NonNegativeInt | None = None
    """How many times to start again on a new TPU after a preemption. Default: 3."""
    keep_on_failure: Duration | None = None
    """Keep the TPU this long after a failure, so that you can log in and debug."""


JOB_VARIABLES = frozenset(
    f"TPUFLOW_{name}"
    for name in ("WORKER", "WORKERS", "HOSTS", "SLICE", "ATTEMPT", "DATE", "OUTPUT", "RUN_ID")
) | {"TPUFLOW_SUITE_RUN_ID"}
