"""The everyday commands end a watch before they touch its TPU, and leave nothing of it behind."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from tests.support.leases import ZONE, until
from tpuflow.cli import app
from tpuflow.core.errors import BadInput

#: It takes a moment to save, so a SIGTERM with no grace period would not do.
SAVES = """
trap 'sleep 0.5; echo saved >> "$SHARED/job"; exit 0' TERM
echo started >> "$SHARED/job"
while :; do sleep 0.1 || true; done
"""


@pytest.fixture
def tpuflow(nursery, monkeypatch):
    settings = nursery.bench.settings
    monkeypatch.setenv("TPUFLOW_HOME", str(settings.home))
    monkeypatch.setenv("TPUFLOW_DEPLOYMENT", settings.deployment)
    monkeypatch.setenv("TPUFLOW_SECRET", settings.secret.get_secret_value())
    monkeypatch.setenv("TPUFLOW_POLL_INTERVAL", "0.05")

    async def run(*words, answer=None):
        invoke = CliRunner().invoke
        return await asyncio.to_thread(invoke, app, words, input=answer, catch_exceptions=False)

    return run


def while_the_question_stands(monkeypatch, happening):
    loop = asyncio.get_running_loop()

    def confirm(*_):
        asyncio.run_coroutine_threadsafe(happening(), loop).result()

    monkeypatch.setattr("tpuflow.cli.tpus.confirm", confirm)


@pytest.mark.parametrize(
    ("command", "states"), [("delete", []), ("stop", ["STOPPED"]), ("recreate", ["READY"])]
)
async def test_the_job_gets_its_grace_and_its_exit_is_not_taken_for_a_finish(
    nursery, tpuflow, command, states
):
    await nursery.make(provisioning="node", tier="on-demand")
    await nursery.watch(run=SAVES)
    await nursery.until(lambda: nursery.lines("job"))
    assert (await tpuflow(command, "train", "--yes")).exit_code == 0
    assert "was ended" in (await nursery.ending()).message
    assert (nursery.lines("job"), nursery.states()) == (["started", "saved"], states)


async def test_a_startup_script_gets_its_grace_with_no_babysitter_running(nursery, tpuflow):
    await nursery.watch(watchdog=nursery.watchdog(script=f"echo training\n{SAVES}"))
    await nursery.hears("[w0] training")
    await until(lambda: nursery.lines("job"))
    await nursery.interrupt()
    assert (await tpuflow("delete", "train", "--yes")).exit_code == 0
    assert (nursery.lines("job"), nursery.bench.left()) == (["started", "saved"], [])


@pytest.mark.parametrize("obstacle", ["no SSH", "another secret"])
async def test_a_job_that_cannot_be_stopped_does_not_keep_the_tpu(
    nursery, tpuflow, monkeypatch, obstacle
):
    await nursery.make()
    await nursery.watch(run=SAVES)
    await nursery.until(lambda: nursery.lines("job"))
    if obstacle == "no SSH":
        nursery.control.ssh("train", "refuse")
    else:
        monkeypatch.setenv("TPUFLOW_SECRET", "not-the-one-of-the-watch")
    assert (await tpuflow("delete", "train", "--yes")).exit_code == 0
    assert (nursery.saved(), nursery.bench.left()) == (None, [])


async def test_a_watch_between_two_tpus_is_ended_only_with_consent(nursery, tpuflow):
    await nursery.begin(watchdog=nursery.watchdog())
    assert "would end" in (await tpuflow("delete", "train", "--dry-run")).stdout
    assert (await tpuflow("delete", "train", answer="n\n")).exit_code == 1
    assert nursery.saved()
    told = json.loads((await tpuflow("delete", "train", "--yes", "--json")).stdout)
    assert (told["zone"], told["status"], nursery.saved()) == (ZONE, "deleted", None)
    with pytest.raises(BadInput, match="There is no TPU"):
        await tpuflow("delete", "train", "--yes")


async def test_a_first_tpu_that_came_while_the_question_stood_is_deleted(
    nursery, tpuflow, monkeypatch
):
    async def it_comes():
        nursery.follow(claim)
        await nursery.holds(1)

    claim = await nursery.begin(watchdog=nursery.watchdog())
    while_the_question_stands(monkeypatch, it_comes)
    assert (await tpuflow("delete", "train")).exit_code == 0
    assert (len(nursery.control.history()), nursery.bench.left()) == (1, [])


async def test_a_successor_that_came_while_the_question_stood_is_deleted(
    nursery, tpuflow, monkeypatch
):
    async def it_is_replaced():
        nursery.control.preempt("train")
        await nursery.holds(2)

    await nursery.make()
    await nursery.watch()
    await nursery.holds(1)
    while_the_question_stands(monkeypatch, it_is_replaced)
    assert (await tpuflow("delete", "train")).exit_code == 0
    assert (len(nursery.control.history()), nursery.bench.left()) == (2, [])


async def test_forget_takes_a_short_zone(nursery, tpuflow):
    await nursery.begin(watchdog=nursery.watchdog())
    assert (await tpuflow("babysit", "train", "-z", "use5b", "--forget")).exit_code == 0
    assert nursery.saved() is None
