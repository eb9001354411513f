"""A suite, as users write it. Python and YAML have the same fields."""

from datetime import date
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from tpuflow.core.model import Model, OneOrMany
from tpuflow.core.names import OwnerName
from tpuflow.suites.routes import Notify
from tpuflow.workloads.spec import TestSpec

SUITE_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}$"


class Suite(Model):
    """Tests that run together, as one DAG."""

    noun: ClassVar[str] = "file"

    name: str = Field(pattern=SUITE_NAME)
    """The DAG's id."""
    description: str | None = None
    """The DAG's description in Airflow."""
    owner: OwnerName | None = None
    """The team or person responsible for the tests. A test can name its own owner."""
    schedule: str | None = None
    """A cron expression, or a preset such as `@daily`. Without one, runs are manual."""
    timezone: str = "UTC"
    """The time zone of the schedule, of `TPUFLOW_DATE` and of the date on each result."""
    start_date: date | None = None
    """The first night that can be scheduled or backfilled."""
    tags: Annotated[tuple[str, ...], OneOrMany] = ()
    """The DAG's tags."""
    max_tpus: PositiveInt | None = None
    """The most TPUs that all runs of this suite together may hold at once."""
    share_tpu: bool = False
    """Run tests that have the same `tpu` one after another on one TPU, in file order."""
    notify: Notify = ()
    """Who gets the digest of each run: e-mail addresses, Slack, webhooks and GitHub."""
    tests: tuple[TestSpec, ...] = Field(min_length=1)
    """The tests, after `defaults` and `matrix` have been applied."""
