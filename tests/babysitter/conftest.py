"""Babysitters in this process, on the emulator."""

import asyncio

import pytest

from tests.support.leases import PATIENCE, ZONE, until
from tpuflow.backends.tpu_api.client import location
from tpuflow.core.lifecycle import work
from tpuflow.core.progress import Progress
from tpuflow.core.tpu import Place, Tpu
from tpuflow.tools.babysitter.run import babysit
from tpuflow.tools.babysitter.start import WatchTarget, begin
from tpuflow.tools.babysitter.watches import WatchRecord, watch_key

NAME = "train"


class Nursery:
    """Knows one TPU, `train`. Jobs can write to `$SHARED`."""

    def __init__(self, bench):
        self.bench, self.control, self.lines = bench, bench.control, bench.lines
        self.key = watch_key(bench.project, ZONE, NAME)
        self.tasks = []

    async def make(self, stamp=None, place=None, **fields):
        """Create the TPU as a person would, without tpuflow's labels."""
        tpu = Tpu(**{"accelerator": "v6e-1", "zones": ZONE, "tier": "spot", **fields})
        made = Place(project=self.bench.project, zone=ZONE, tpu=tpu, **(place or {}))
        await self.bench.request(made, NAME, stamp or {}, tpu.metadata, None)
        await until(lambda: self.states() == ["READY"])
        return made

    async def begin(self, holder="a test", zone=None, **options):
        bench = self.bench
        target = WatchTarget("" if "watchdog" in options else NAME, None, zone)
        options["env"] = {"SHARED": str(bench.shared), **options.get("env", {})}
        return await begin(bench.services, target, options, holder, bench.folder)

    def follow(self, claim):
        self.tasks.append(asyncio.create_task(babysit(self.bench.services, claim)))

    async def watch(self, **options):
        self.follow(await self.begin(**options))

    async def ending(self):
        return await asyncio.wait_for(self.tasks[-1], PATIENCE)

    async def interrupt(self):
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)

    async def until(self, condition):
        """Also fails, with what the babysitter said, if it has stopped."""

        def holds():
            stopped = self.tasks[-1].done()
            value = condition()
            assert value or not stopped, (self.tasks[-1].result(), self.bench.said)
            return value

        return await until(holds)

    async def hears(self, text):
        await self.until(lambda: text in self.said)

    async def looks(self, count=4):
        """Wait until the babysitter has looked at the API several more times."""
        before = len(self.control.calls())
        await self.until(lambda: len(self.control.calls()) >= before + 2 * count)

    async def holds(self, request):
        """Wait until the TPU of that request is READY, and known to be."""

        def is_ready():
            hold = self.progress().hold
            return hold and hold.ready and hold.request.number == request

        await self.until(is_ready)

    async def node(self):
        return await self.bench.tpu_api.get_node(location(self.bench.project, ZONE), NAME)

    async def call(self, method):
        api = self.bench.tpu_api
        path = f"{location(self.bench.project, ZONE)}/nodes/{NAME}"
        await api.call(getattr(api.client, method), name=path)

    @property
    def said(self):
        return "\n".join(self.bench.said)

    def saved(self):
        return WatchRecord(self.bench.settings, self.key).read()

    def progress(self):
        return Progress(self.saved().journal)

    def stored_text(self):
        files = (path for path in self.bench.settings.home.rglob("*") if path.is_file())
        return "".join(path.read_text(errors="replace") for path in files)

    def states(self):
        return [node["state"] for node in self.control.state()["nodes"]]

    def deletes(self):
        return self.control.calls("Delete*")

    def watchdog(self, more="", script=None):
        text = f"QR_NAME={NAME}\nZONE={ZONE}\nACCEL_TYPE=v6e-1\nIS_SPOT=true\n{more}"
        (self.bench.folder / "run.env").write_text(text)
        if script:
            opening = f"#!/bin/bash\nSHARED={self.bench.shared}\n"
            (self.bench.folder / "tpu_startup.sh").write_text(opening + script)
        return "run.env"


@pytest.fixture
async def nursery(bench, monkeypatch):
    monkeypatch.setattr(work, "SHORTEST_WAIT_AFTER_A_JOB", 0.2)
    made = Nursery(bench)
    yield made
    await made.interrupt()
