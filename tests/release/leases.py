"""Today's loop, on a plan and a journal that were stored as JSON."""

import asyncio
import json

from google.auth.credentials import AnonymousCredentials

from tests.support.leases import PATIENCE
from tpuflow.backends.cloud import Cloud
from tpuflow.core.journal import Journal
from tpuflow.core.plan import Plan
from tpuflow.engine.services import Services
from tpuflow.settings import Settings
from tpuflow.tools.runner.run import run_lease


def opened(stored):
    plan, journal = json.dumps(stored["plan"]), json.dumps(stored["journal"])
    return Plan.model_validate_json(plan), Journal.model_validate_json(journal)


async def finish(plan, journal, cancel=False):
    settings, cancelled = Settings.load(), asyncio.Event()
    if cancel:
        cancelled.set()
    tpus = Cloud(settings, AnonymousCredentials())
    try:
        async with asyncio.timeout(PATIENCE):
            ended = await run_lease(plan, journal, Services(settings, tpus, print), cancelled)
            return ended.results[0]
    finally:
        await tpus.close()


def held(emulator):
    state = emulator.control.state()
    return [each["name"].rpartition("/")[2] for kind in state.values() for each in kind]
