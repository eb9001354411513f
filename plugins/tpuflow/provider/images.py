"""The build that a DAG run tests."""

import time
from datetime import date, tzinfo
from typing import TYPE_CHECKING

from airflow.sdk import Context

from tpuflow.provider.hook import TpuHook

if TYPE_CHECKING:
    from tpuflow.engine.images import RunKind
    from tpuflow.tools.builds import BuildResolver

#: A look at the registry every this many of the setting `poll_interval`: two minutes by default.
POLLS_BETWEEN_LOOKS = 24

_KINDS: "dict[str, RunKind]" = {"scheduled": "scheduled", "backfill": "backfill"}


def build_resolver(
    context: Context, hook: TpuHook, night: date, timezone: tzinfo
) -> "BuildResolver":
    from tpuflow.engine.images import ImageResolver
    from tpuflow.store.database import Store
    from tpuflow.tools.builds import BuildResolver

    run = context["dag_run"]
    images = ImageResolver(
        settings=hook.settings,
        night=night,
        kind=_KINDS.get(run.run_type, "manual"),
        pins=Store.open(hook.settings).pins,
        run_key=f"{hook.settings.deployment} {context['dag'].dag_id} {run.run_id}",
        secret=hook.reveal,
        credentials=lambda: hook.credentials,
        timezone=timezone,
    )
    return BuildResolver(images)


def seconds_waited(context: Context) -> float:
    """Counted from the run's start, so that neither a retry nor a deferral extends the wait."""
    run = context["dag_run"]
    return time.time() - (run.start_date or run.run_after).timestamp()
