"""A startup script that starts its trainer in the background, and returns."""

import pytest

from tests.support.programs import require

TRAINER = """
export SHARED
cat >"$TMPDIR/trainer" <<'END'
echo "train $TPUFLOW_ATTEMPT" >>"$SHARED/job"
until [ -e "$SHARED/done" ]; do
    rm "$SHARED/crash" 2>/dev/null && exit 7
    sleep 0.05
done
echo finished >>"$SHARED/job"
END
"""
NOHUP = 'nohup bash "$TMPDIR/trainer" &'
#: As it is forwarded. A failure quotes the same line, without the worker.
RETURNED = "[w0] [tpuflow: the startup script has returned, and what it started runs on"


async def runs_on(nursery, attempts):
    await nursery.until(lambda: len(nursery.lines("job")) == attempts)
    await nursery.until(lambda: nursery.said.count(RETURNED) == attempts)
    await nursery.looks()
    assert any("/trainer" in each["command"] for each in nursery.control.processes("train"))


async def test_the_trainer_is_watched_through_a_preemption_and_a_crash(nursery):
    await nursery.watch(watchdog=nursery.watchdog(script=TRAINER + NOHUP), release=True)
    await runs_on(nursery, 1)
    assert not nursery.deletes()
    nursery.control.preempt("train")
    await runs_on(nursery, 2)
    nursery.bench.touch("crash")
    await runs_on(nursery, 3)
    assert "exited with status 7" in nursery.said
    nursery.bench.touch("done")
    assert (await nursery.ending()).ok
    assert nursery.lines("job") == ["train 1", "train 2", "train 3", "finished"]
    assert (len(nursery.control.history()), nursery.bench.left()) == (2, [])


@pytest.mark.parametrize(
    "start",
    [
        '(ulimit -m unlimited; setsid bash "$TMPDIR/trainer" >/dev/null 2>&1 &)',
        'tmux -S "$TMPDIR/tmux" new -d "bash $TMPDIR/trainer"',
    ],
    ids=["with its limits reset, as by su", "tmux"],
)
async def test_a_trainer_that_detaches_is_watched_too(nursery, start):
    require("tmux", package="tmux")
    await nursery.watch(watchdog=nursery.watchdog(script=TRAINER + start), release=True)
    await runs_on(nursery, 1)
    assert nursery.progress().run
    assert "worker 0 exited" not in nursery.said


async def test_a_startup_script_that_is_only_setup_does_not_hold_up_the_job(nursery):
    file = nursery.watchdog(script=TRAINER + NOHUP)
    await nursery.watch(watchdog=file, run="echo the job runs; sleep 600")
    await nursery.hears("[w0] the job runs")
    await runs_on(nursery, 1)
