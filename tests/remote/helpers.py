import asyncio
import inspect
import time
from pathlib import Path

from tpuflow.core.observation import RunState
from tpuflow.core.steps import Step
from tpuflow.remote import LeaseKey

KEY = LeaseKey("a secret of the deployment", "lease")
# Leaves a process with no parent, session or environment to tell whose it is.
DAEMON = (
    '(env -i setsid sh -c \'echo $$ >"$0"; exec sleep 600\' "$HOME/{0}" &)\n'
    'until [ -s "$HOME/{0}" ]; do sleep 0.01; done\n'
)


def step(script, kind="work", **fields):
    return Step(name="test", kind=kind, script=script, **fields)


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)


async def follow(worker_group, run, what, done=None):
    """Look until the run is over on its workers, or `done(lines)`. Return runs and lines."""
    lines, offsets = [], {}

    async def look():
        seen = await worker_group.look(run, what, offsets)
        lines.extend(seen.lines)
        offsets.update(seen.offsets)
        views = [v for v in seen.views if what.workers is None or v.index in what.workers]
        over = all(view.run.state in (RunState.EXITED, RunState.VANISHED) for view in views)
        return (done(lines) if done else over) and [view.run for view in views]

    return await until(look), lines


async def complete(worker_group, what, run="run", env=None, secrets=None, **options):
    await worker_group.launch(run, what, env or {}, secrets or {}, **options)
    return await follow(worker_group, run, what)


async def view(worker_group, run=None, what=None, worker=0):
    return (await worker_group.look(run, what, {})).views[worker]


async def stacks(worker_group):
    """The dumps of the workers that gave one."""
    answers = await worker_group.latest_stacks()
    return {worker: dump for worker, dump in answers.items() if dump and isinstance(dump, str)}


async def pid_in(path):
    return int(await until(lambda: path.exists() and path.read_text().strip()))


def alive(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False
