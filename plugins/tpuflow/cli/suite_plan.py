"""Planning a suite's tests for a run from a terminal."""

import secrets
from collections.abc import Sequence

import pendulum

from tpuflow.cloud.credentials import default_credentials
from tpuflow.core.errors import BadInput
from tpuflow.core.images import Image, ResolvedImage
from tpuflow.core.journal import Journal
from tpuflow.core.names import Owner
from tpuflow.core.plan import Limit, Plan
from tpuflow.core.specs import Suite, TestSpec
from tpuflow.engine.images import ImageResolver
from tpuflow.engine.planning import check_steps, plan_lease
from tpuflow.engine.world import secret_from_environment
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.suites.overrides import with_overlay


def plan_suite(
    suite: Suite, tests: Sequence[TestSpec], settings: Settings
) -> list[tuple[Plan, Journal]]:
    """Every test is checked before any asks for a TPU."""
    now = pendulum.now(suite.timezone)
    run_id = f"cli__{now:%Y-%m-%dT%H:%M:%S}_{secrets.token_hex(4)}"
    deployment, _ = settings.identity()
    limit = Limit.of_suite(suite.name, suite.max_tpus)
    leases = []
    for written in tests:
        test, changed = with_overlay(written, settings.test_overlay)
        image = _build_of(test.container, settings, run_id, now) if test.container else None
        owner = Owner(deployment=deployment, dag=suite.name, run=run_id, test=test.name)
        plan, journal = plan_lease(
            test, owner, settings.project, now.date(), image, limit=limit, overrides=changed
        )
        check_steps(journal.steps, secret_from_environment)
        leases.append((plan, journal))
    return leases


def _build_of(
    image: Image, settings: Settings, run_id: str, now: pendulum.DateTime
) -> ResolvedImage:
    found = ImageResolver(
        settings=settings,
        night=now.date(),
        kind="manual",
        pins=Store.open(settings).pins,
        run_key=run_id,
        secret=secret_from_environment,
        credentials=lambda: default_credentials(settings),
        timezone=now.tzinfo or pendulum.UTC,
    ).resolve(image)
    if not isinstance(found, ResolvedImage):
        raise BadInput(found.reason)
    return found
