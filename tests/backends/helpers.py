import asyncio
from pathlib import Path

from tests.support.leases import PATIENCE, ZONE
from tpuflow.core.tpu import Tpu

VM = {"accelerator": "tpu7x-8", "zones": ZONE}
SLICE = {"accelerator": "tpu7x-16", "zones": ZONE}
NODE = {"accelerator": "v6e-1", "zones": ZONE, "provisioning": "node"}
QUEUED = {"accelerator": "v6e-1", "zones": ZONE}
ON_COMPUTE = {"vm": VM, "slice": SLICE}
#: Says that it has started, and on the first attempt never ends.
STUCK_ONCE = 'echo "$TPUFLOW_ATTEMPT" >> "$SHARED/log"; [ "$TPUFLOW_ATTEMPT" != 1 ] || sleep 1000'


def place_of(bench, tpu, **fields):
    return Tpu(**{**tpu, **fields}).places(bench.project)[0]


async def seen_as(bench, place, name, *phases):
    async with asyncio.timeout(PATIENCE):
        while (status := await bench.cloud.observe(place, name)).phase not in phases:  # noqa: ASYNC110
            await asyncio.sleep(0.03)
    return status


async def make(bench, place, name="x", labels=None):
    await bench.request(place, name, labels or {}, place.tpu.metadata, None)
    return await seen_as(bench, place, name, "ready")


async def remove_all(bench, place, name="x"):
    while (status := await seen_as(bench, place, name, "ready", "partial", "absent")).exists:
        await bench.cloud.backend(place).remove(place, name, status)


def left(control):
    """The names of what exists, by kind."""
    state = control.state().items()
    return {kind: sorted(each["name"] for each in found) for kind, found in state if found}


def files_named(name, vm):
    """In the home of any user of a VM in the emulator's state."""
    paths = (Path(home) / name for home in vm["workers"][0]["homes"].values())
    return [path for path in paths if path.exists()]


def bodies(control, method):
    return [each["body"] for each in control.requests(method)]
