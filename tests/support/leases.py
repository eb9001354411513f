"""Real leases on the emulator, with the pauses shortened."""

import asyncio
import itertools
from datetime import date
from functools import partial

import pytest
from google.auth.credentials import AnonymousCredentials

from tpuflow.backends.cloud import Cloud
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.core.tpu import Tpu
from tpuflow.engine.lease import Lease
from tpuflow.engine.planning import plan_lease
from tpuflow.engine.services import Services
from tpuflow.results.recording import record_result
from tpuflow.settings import Settings
from tpuflow.suites import make_test

ZONE, OTHER_ZONE = "us-east5-b", "europe-west4-a"
ONE_WORKER = {"accelerator": "v6e-1", "zones": ZONE, "tier": "spot"}
FOUR_WORKERS = {**ONE_WORKER, "accelerator": "v6e-16"}
PATIENCE = 120


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return value


async def request(cloud, place, name, labels, metadata, wait):
    """Make every part, with no lease."""
    while not await cloud.backend(place).ensure(place, name, labels, metadata, wait):
        pass


async def delete(cloud, place, name):
    await cloud.backend(place).remove(place, name, await cloud.observe(place, name))


class Bench:
    """Plans and runs tests. Jobs can write to `$SHARED`, which is `self.shared` here."""

    def __init__(self, emulator, settings, cloud, shared, folder):
        self.control, self.project = emulator.control, emulator.project
        self.settings, self.cloud, self.shared, self.folder = settings, cloud, shared, folder
        self.tpu_api = cloud.backends["tpu_api"].api
        self.request, self.delete = partial(request, cloud), partial(delete, cloud)
        self.said = []
        self.services = Services(settings, cloud, self.said.append)
        self._runs = itertools.count()

    def lease(self, run_id=None, budgets=None, plan=None, **fields):
        env = {"SHARED": str(self.shared), **fields.pop("env", {})}
        test = make_test({"name": "t", "tpu": ONE_WORKER, "env": env, **fields}, self.folder)
        run_id = run_id or f"run-{next(self._runs)}"
        owner = Owner(deployment="tests", dag="suite", run=run_id, test=test.name)
        made, journal = plan_lease(test, owner, self.project, date(2026, 1, 2), **(plan or {}))
        quick = {"backoff": 0.1, "quota_backoff": 0.1, "late_create": 1, **(budgets or {})}
        made = made.model_copy(update={"budgets": made.budgets.model_copy(update=quick)})
        return Lease(made, journal, self.services)

    def successor(self, lease):
        """What a new process would build from the saved journal."""
        return Lease(lease.plan, lease.journal, self.services)

    async def finish(self, lease):
        async with lease:
            await lease.reach(Goal.CONCLUDED)
            await lease.ask_release()
            await lease.reach(Goal.RELEASED)
        return record_result(self.settings, lease.plan, lease.journal)

    async def run(self, **fields):
        return await self.finish(self.lease(**fields))

    def start(self, lease):
        return asyncio.create_task(self.finish(lease))

    def lines(self, name):
        path = self.shared / name
        return path.read_text().splitlines() if path.exists() else []

    def touch(self, name):
        (self.shared / name).touch()

    def left(self):
        return [each["name"] for kind in self.control.state().values() for each in kind]

    def never_two_at_once(self):
        lives = sorted(self.control.history(), key=lambda life: life["created"])
        return all(one["deleted"] <= two["created"] for one, two in itertools.pairwise(lives))

    async def existing_tpu(self, name="theirs", accelerator="v6e-1", metadata=None):
        tpu = Tpu(accelerator=accelerator, zones=ZONE, provisioning="node")
        (place,) = tpu.places(self.project)
        await self.request(place, name, {}, metadata or {}, None)
        await until(lambda: any(n["state"] == "READY" for n in self.control.state()["nodes"]))
        return place


@pytest.fixture
async def bench(emulator, shared_folder, tmp_path):
    settings = Settings.load(
        home=tmp_path / "home", deployment="tests", secret="only-for-these-tests", poll_interval=0.2
    )
    shared = shared_folder / tmp_path.name
    shared.mkdir()
    cloud = Cloud(settings, AnonymousCredentials())
    yield Bench(emulator, settings, cloud, shared, tmp_path)
    await cloud.close()
