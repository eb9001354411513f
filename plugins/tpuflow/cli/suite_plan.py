"""Planning a suite's tests for a run from a terminal."""

import os
import secrets
from collections.abc import Sequence
from datetime import date
from functools import partial

import pendulum

from tpuflow.cloud.credentials import default_credentials
from tpuflow.core.errors import BadInput
from tpuflow.core.images import ResolvedImage
from tpuflow.core.journal import Ended, Journal
from tpuflow.core.names import Owner
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Limit, Plan
from tpuflow.core.specs import LeaseSpec
from tpuflow.engine.images import ImageResolver, RunKind
from tpuflow.engine.planning import check_steps, plan_lease
from tpuflow.engine.services import secret_from_environment
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.suites.changes import Changes
from tpuflow.suites.overrides import Overrides, with_overlay
from tpuflow.suites.spec import Suite
from tpuflow.workloads.spec import TestSpec

#: Before the first Cloud TPU: an earlier date is a typo.
EARLIEST_NIGHT = date(2018, 1, 1)


def choose_tests(suite: Suite, names: Sequence[str]) -> list[TestSpec]:
    chosen = Overrides(tests=tuple(names))
    if names and not chosen.tests:
        raise BadInput("--test needs a test's name.")
    chosen.check_tests([test.name for test in suite.tests])
    return [test for test in suite.tests if chosen.selects(test.name)]


def parse_night(text: str, suite: Suite) -> date:
    try:
        night = date.fromisoformat(text)
    except ValueError:
        raise BadInput(f"--date: {text!r} is not a date. Write it as YYYY-MM-DD.") from None
    today = pendulum.now(suite.timezone).date()
    if night > today:
        raise BadInput(f"--date: {night} has not begun. In {suite.timezone}, it is {today}.")
    if night < (first := suite.start_date or EARLIEST_NIGHT):
        raise BadInput(f"--date: {night} is before the suite's first night, {first}.")
    return night


def plan_suite(
    suite: Suite,
    tests: Sequence[TestSpec],
    settings: Settings,
    night: date | None = None,
    changes: Changes | None = None,
) -> list[tuple[Plan, Journal]]:
    """Every test is checked before any asks for a TPU. With `night`, the run is a backfill."""
    now, changes = pendulum.now(suite.timezone), changes or Changes.parse(())
    run_id = f"cli__{now:%Y-%m-%dT%H:%M:%S}_{secrets.token_hex(4)}"
    kind: RunKind = "backfill" if night else "manual"
    night = night or now.date()
    deployment, _ = settings.identity()
    limit = Limit.of_suite(suite.name, suite.max_tpus)
    overlaid = [with_overlay(test, settings.test_overlay) for test in tests]
    changed = [changes.apply(test) for test, _ in overlaid]
    recorded = changes.recorded([*suite.tests, *changed], os.environ)
    leases = []
    for test, (_, overlay) in zip(changed, overlaid, strict=True):
        owner = Owner(deployment=deployment, dag=suite.name, run=run_id, test=test.name)
        plan = partial(
            plan_lease,
            owner=owner,
            project=settings.project,
            night=night,
            limit=limit,
            overrides=overlay | recorded,
        )
        image = None
        if test.container:
            image = _resolver(settings, night, kind, run_id, now).resolve(test.container)
        if image is None or isinstance(image, ResolvedImage):
            leases.append(lease := plan(test, image=image))
            check_steps(lease[1].steps, secret_from_environment)
        else:
            bare = plan(LeaseSpec(tpu=test.tpu), quarantined=test.quarantined)
            leases.append(_skipped(*bare, image.reason))
    return leases


def _skipped(plan: Plan, journal: Journal, reason: str) -> tuple[Plan, Journal]:
    """A backfill skips a night that has no image, and asks for no TPU."""
    ended = Ended(at=journal.events[0].at, outcome=Outcome.SKIPPED, message=reason)
    return plan, journal.with_event(ended)


def _resolver(
    settings: Settings, night: date, kind: RunKind, run_id: str, now: pendulum.DateTime
) -> ImageResolver:
    return ImageResolver(
        settings=settings,
        night=night,
        kind=kind,
        pins=Store.open(settings).pins,
        run_key=run_id,
        secret=secret_from_environment,
        credentials=lambda: default_credentials(settings),
        timezone=now.tzinfo or pendulum.UTC,
    )
