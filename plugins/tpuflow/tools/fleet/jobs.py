"""Detached work on one host. All its state is there, so any process can follow or stop it."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace

from tpuflow.core.errors import TpuflowError
from tpuflow.core.observation import RunState
from tpuflow.core.steps import Step
from tpuflow.remote import Latest, WorkerGroup
from tpuflow.tools.fleet.report import Answer
from tpuflow.tools.fleet.shell import Task

#: Looks in a row that a worker may miss, before it is given up on.
MISSED_LOOKS = 6
DONE_BEFORE = Answer(True, "done before")

#: Takes a worker's index and new lines of its log.
Show = Callable[[int, list[str]], None]


class Job:
    def __init__(self, worker_group: WorkerGroup, poll: float) -> None:
        self._worker_group, self._poll = worker_group, poll

    async def start(
        self,
        task: Task,
        secrets: Mapping[str, str],
        *,
        once: bool = False,
        kill_after: float | None = None,
    ) -> Answer:
        """Skip a host that is busy, and with `once` also one where it has succeeded."""
        runs = await self._runs()
        if any(run.view.state is RunState.RUNNING for run in runs):
            return Answer(True, "busy, so skipped")
        if once and all(run.view.succeeded for run in runs):
            return DONE_BEFORE
        # Two callers at once arrive at the same name, and a name is started only once.
        name = str(1 + max(int(run.name or 0) for run in runs))
        await self._worker_group.launch(
            name, _step(f"cd && {task.line}"), task.env, secrets, (), kill_after
        )
        return Answer(True, "started")

    async def stop(self) -> Answer:
        runs = await self._runs()
        for name in {run.name for run in runs if run.name}:
            if silent := await self._worker_group.stop(name, _step()):
                return Answer(False, f"worker {silent[0]} did not confirm the stop")
        was_running = any(run.view.state is RunState.RUNNING for run in runs)
        return Answer(True, "stopped" if was_running else "was not running")

    async def follow(self, show: Show, wait: bool) -> list[Answer]:
        runs = await watch(self._worker_group, show, self._poll, wait=wait)
        several = len(runs) > 1
        return [replace(_verdict(run), worker=w if several else None) for w, run in runs.items()]

    async def _runs(self) -> list[Latest]:
        runs = []
        for run in (await self._worker_group.latest({}, lines=0)).values():
            if isinstance(run, TpuflowError):
                raise run
            runs.append(run)
        return runs


async def watch(
    worker_group: WorkerGroup,
    show: Show,
    poll: float,
    *,
    wait: bool,
    lines: int = 100,
    any_lease: bool = False,
) -> dict[int, Latest | TpuflowError]:
    """Pass on the end of each worker's log, and with `wait` all that follows until it is over."""
    latest: dict[int, Latest] = {}
    missed = 0
    while True:
        seen = await worker_group.latest(latest, lines, any_lease)
        answered = {worker: run for worker, run in seen.items() if isinstance(run, Latest)}
        for worker, run in answered.items():
            show(worker, run.lines)
        latest |= answered
        missed = missed + 1 if len(answered) < len(seen) else 0
        behind = any(run.has_more for run in answered.values())
        running = any(run.view.state is RunState.RUNNING for run in answered.values())
        if not (wait and (behind or running or 0 < missed < MISSED_LOOKS)):
            return seen
        await asyncio.sleep(0 if behind else poll)


def _step(script: str = "") -> Step:
    """What a setup step leaves running lives on."""
    return Step(name="fleet", kind="setup", script=script)


def _verdict(run: Latest | TpuflowError) -> Answer:
    if isinstance(run, TpuflowError):
        return Answer(False, str(run))
    if run.view.exit_code is not None:
        return Answer.of_exit(run.view.exit_code, run.view.tail)
    return {
        RunState.RUNNING: Answer(True, "running"),
        RunState.MISSING: Answer(False, "it was never started here"),
    }.get(run.view.state, Answer(False, "it vanished without an exit code", run.view.tail))
