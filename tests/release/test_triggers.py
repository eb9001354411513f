"""Tasks that were deferred under a pinned release wake up under today's."""

import asyncio
import json

import pytest

from tests.release.leases import finish, held
from tests.support.leases import PATIENCE

pytestmark = pytest.mark.airflow


@pytest.fixture
def triggers(release, emulator, monkeypatch):
    """Each deferred task's trigger, built as the triggerer does, after both TPUs were lost."""
    from airflow.models.trigger import Trigger
    from airflow.sdk.execution_time.xcom import XCom
    from airflow.sdk.module_loading import import_string

    release.restore_cloud(emulator, release.json("airflow/cloud.json"))
    release.restore_home("airflow")
    for node in emulator.control.state()["nodes"]:
        emulator.control.preempt(node["name"])
    rows = release.json("airflow/xcoms.json")
    xcoms = {(row["task_id"], row["key"]): release.edit(row["value"]) for row in rows}
    monkeypatch.setattr(XCom, "get_one", lambda *, key, task_id, **_: xcoms.get((task_id, key)))
    monkeypatch.setattr("tpuflow.provider.trigger.SOONEST_EVENT", 0)

    def build(classpath, kwargs, **_):
        stored = json.dumps({name: release.edit(value) for name, value in kwargs.items()})
        return import_string(classpath)(**Trigger._decrypt_kwargs(stored))

    return {task: build(**row) for task, row in release.json("airflow/triggers.json").items()}


async def event_of(trigger):
    async with asyncio.timeout(PATIENCE):
        [event] = [event.payload async for event in trigger.run()]
    return event


async def test_the_triggers_fire_and_the_lease_goes_on_from_its_xcoms(triggers, emulator):
    from tpuflow.provider.xcoms import TaskXComs

    assert (await event_of(triggers["job"]))["status"] == "act"
    assert (await event_of(triggers["lost"]))["status"] == "lost"

    calls = len(emulator.control.calls())
    assert (await event_of(triggers["watch"]))["status"] == "act"
    # It fires for a watch that it cannot read, too.
    assert any(call["resource"].endswith("/train") for call in emulator.control.calls()[calls:])

    xcoms = TaskXComs("pinned", triggers["job"].state["task"]["run_id"], "plan")
    plan, _ = xcoms.plan()
    result = await finish(plan, xcoms.read(plan))
    assert (result.outcome, result.preemptions, held(emulator)) == ("passed", 1, ["train"])
