"""Tests and suites, as users write them. Python and YAML have the same fields."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from tpuflow.core.durations import Duration, Timeout
from tpuflow.core.errors import BadInput
from tpuflow.core.images import Image
from tpuflow.core.metrics import Metric
from tpuflow.core.model import Arguments, Model, OneOrMany, Text, VariableName
from tpuflow.core.secrets import Secret
from tpuflow.core.steps import Report, Stall
from tpuflow.core.text import MAIL_ADDRESS
from tpuflow.core.tpu import Tpu
from tpuflow.core.vllm import Vllm

TEST_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,149}$"
SUITE_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}$"


class LeaseSpec(Model):
    """Which TPUs will do, and how much time may go into each phase."""

    tpu: Annotated[tuple[Tpu, ...], OneOrMany, Field(min_length=1)]
    """The TPU, or several to try in order."""
    timeout: Timeout | None = None
    """For the job, on each attempt. Default: 1h, or for vLLM 30m a load and 1h for accuracy."""
    setup_timeout: Timeout | None = None
    """For the startup script and setup, on each TPU. Default: 30m, or 90m for vLLM."""
    queue_timeout: Timeout | None = None
    """For getting a TPU, anew after each preemption. Default: 2h, or 12h for a borrowed one."""
    connect_timeout: Timeout | None = None
    """For every worker to answer over SSH once the TPU is READY. Default: 10m."""
    unreachable_timeout: Timeout | None = None
    """How long a worker of a READY TPU may stay silent without a break. Default: 15m."""
    release_timeout: Timeout | None = None
    """For a delete to be confirmed, before the TPU is reported as leaked. Default: 20m."""
    max_preemptions: NonNegativeInt | None = None
    """How many losses of the TPU to recover from. Default: 3."""
    keep_on_failure: Duration | None = None
    """Keep the TPU this long after a failure, to log in and look."""


class TestSpec(LeaseSpec):
    """One test: a TPU, what to run on it, and what to expect."""

    __test__: ClassVar[bool] = False  # Not one for pytest to collect.

    name: str = Field(pattern=TEST_NAME)
    """Unique within the suite: letters, digits, `_`, `.` and `-`."""
    setup: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Bash to run on every new TPU, before the job. A list is run as one script."""
    run: Annotated[tuple[Text, ...], OneOrMany] = ()
    """The job, in bash with `errexit` and `pipefail`."""
    vllm: Vllm | None = None
    """A vLLM benchmark, in place of `run`."""
    image: Image | None = None
    """Run `setup` and the job in this container image."""
    docker_args: Arguments = ()
    """More arguments for `docker run`."""
    host_setup: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Bash to run first, outside any container: to mount a disk, or to install Docker."""
    files: Annotated[tuple[Path, ...], OneOrMany] = ()
    """Files and folders to copy into each worker's working folder."""
    env: dict[VariableName, Text] = {}
    """Environment variables, passed as typed."""
    secrets: dict[VariableName, Secret] = {}
    """Environment variables whose values are looked up at launch and masked in what comes back."""
    workers: Annotated[tuple[NonNegativeInt, ...], OneOrMany, Field(min_length=1)] | None = None
    """Run on these workers only. Default: all."""
    stall: Stall | None = None
    """Stop a job that shows no progress."""
    diagnostics: bool = False
    """Collect Python stack traces: on a crash, periodically, and before a timeout or stall.
    With an image or `vllm`, only on a crash, and into the log."""
    metrics: dict[str, Metric] = {}
    """Metrics that the job must report, by name."""
    reports: Annotated[tuple[Report, ...], OneOrMany] = ()
    """Result files of other tools to read, beside `metrics.jsonl`."""
    quarantined: bool = False
    """Run and show the test, but do not let it fail the run."""

    @field_validator("env", "secrets")
    @classmethod
    def _not_ours(cls, variables: dict[str, object]) -> dict[str, object]:
        if taken := sorted(JOB_VARIABLES.intersection(variables)):
            raise BadInput(f"{taken[0]} is set by tpuflow.")
        return variables

    @model_validator(mode="after")
    def _one_value_each(self) -> Self:
        if twice := sorted(self.env.keys() & self.secrets.keys()):
            raise BadInput(f"has {twice[0]} in both `env` and `secrets`.")
        return self

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if self.vllm and self.run:
            raise BadInput("has both `run` and `vllm`. Keep one.")
        if not (self.vllm or "".join(self.run).strip()):
            raise BadInput("needs `run` or `vllm`: a test that runs nothing cannot pass.")
        return self

    @model_validator(mode="after")
    def _one_environment(self) -> Self:
        if self.image and self.vllm and self.vllm.venv:
            raise BadInput("has both `image` and `vllm.venv`. Keep one.")
        if self.image and not (self.image.name or self.vllm):
            raise BadInput("`image` needs a `name`: only vLLM tests have a default one.")
        if self.docker_args and not self.container:
            raise BadInput("has `docker_args`, but no `image` to run.")
        return self

    @model_validator(mode="after")
    def _vllm_fits(self) -> Self:
        if not self.vllm:
            return self
        for tpu in self.tpu:
            kind = tpu.known_type
            if (hosts := (kind.workers if kind else 1) * tpu.slices) > 1:
                raise BadInput(
                    f"`vllm` runs on one host, and this {tpu.accelerator} has {hosts}. "
                    "Choose one slice of a type such as v6e-1, v6e-4 or v6e-8."
                )
            if kind and (self.vllm.tensor_parallel or 0) > kind.chips:
                raise BadInput(
                    f"`vllm.tensor_parallel` is {self.vllm.tensor_parallel}, "
                    f"but {kind.name} has only {kind.chips} chip(s)."
                )
        return self

    @model_validator(mode="after")
    def _workers_exist(self) -> Self:
        for tpu in self.tpu:
            count = tpu.known_type.workers * tpu.slices if tpu.known_type else None
            if count and self.workers and max(self.workers) >= count:
                raise BadInput(
                    f"`workers` names worker {max(self.workers)}, "
                    f"but {tpu.accelerator} has workers 0 to {count - 1}."
                )
        return self

    @property
    def container(self) -> Image | None:
        """The image to resolve before the test runs, if it runs in one."""
        return self.image or (Image() if self.vllm and not self.vllm.venv else None)


JOB_VARIABLES = frozenset(
    f"TPUFLOW_{name}"
    for name in ("WORKER", "WORKERS", "HOSTS", "SLICE", "ATTEMPT", "DATE", "OUTPUT", "RUN_ID")
)


def _mail_address(text: str) -> str:
    if not re.fullmatch(MAIL_ADDRESS, text):
        raise BadInput(f"{text!r} is not one e-mail address. Write several as a list.")
    return text


class Suite(Model):
    """Tests that run together, as one DAG."""

    name: str = Field(pattern=SUITE_NAME)
    """The DAG's id."""
    description: str | None = None
    """Shown in Airflow."""
    schedule: str | None = None
    """A cron expression, or a preset such as `@daily`. Without one, runs are manual."""
    timezone: str = "UTC"
    """Defines the schedule, `TPUFLOW_DATE` and the night that a result belongs to."""
    start_date: date | None = None
    """The first night that can be scheduled or backfilled."""
    tags: Annotated[tuple[str, ...], OneOrMany] = ()
    """The DAG's tags."""
    max_tpus: PositiveInt | None = None
    """How many TPUs all runs of this suite may hold at once."""
    notify: Annotated[tuple[Annotated[str, AfterValidator(_mail_address)], ...], OneOrMany] = ()
    """E-mail addresses that get a digest of each run, through Airflow's SMTP connection."""
    tests: tuple[TestSpec, ...] = Field(min_length=1)
    """The tests, after `defaults` and `matrix` have been applied."""
