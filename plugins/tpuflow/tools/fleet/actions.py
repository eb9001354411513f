"""What each fleet command does to one host."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tpuflow.core.durations import format_duration
from tpuflow.core.errors import TpuflowError
from tpuflow.core.observation import Phase, TpuStatus, Worker
from tpuflow.engine.access import Login
from tpuflow.remote.routes import Connection
from tpuflow.tools.access import Access
from tpuflow.tools.fleet.jobs import DONE_BEFORE, Job
from tpuflow.tools.fleet.project import FleetProject
from tpuflow.tools.fleet.report import Answer
from tpuflow.tools.fleet.shell import Task, execute
from tpuflow.tools.fleet.spec import Host
from tpuflow.tools.leasing import NOT_OURS, InteractiveLease

OnConnection = Callable[[Connection, Worker], Awaitable[Answer]]


async def on_workers(access: Access, action: OnConnection) -> list[Answer]:
    async def on_worker(worker: Worker) -> Answer:
        try:
            async with access.connect(worker) as connection:
                answer = await action(connection, worker)
        except TpuflowError as error:
            answer = Answer(False, str(error))
        return replace(answer, worker=worker.index if len(access.workers) > 1 else None)

    return await asyncio.gather(*map(on_worker, access.workers))


async def run_task(
    access: Access, task: Task, secrets: Mapping[str, str], timeout: float | None
) -> list[Answer]:
    async def run(connection: Connection, worker: Worker) -> Answer:
        env = {"TPUFLOW_WORKER": str(worker.index), **task.env}
        ending = await execute(connection, replace(task, env=env), secrets, timeout)
        if ending.exit_code is None:
            return Answer(False, ending.trouble, ending.output)
        return Answer.of_exit(ending.exit_code, ending.output)

    return await on_workers(access, run)


@dataclass(frozen=True)
class HostActions:
    """One host, as the survey found it."""

    project: FleetProject
    login: Login
    host: Host
    seen: TpuStatus
    #: The names of hosts that exist or may, and so cost money.
    standing: set[str]

    @cached_property
    def lease(self) -> InteractiveLease:
        return self.project.lease(self.host)

    @property
    def may_cost(self) -> bool:
        is_there = self.seen.exists and self.lease.is_ours(self.seen)
        return is_there or self.seen.phase is Phase.UNKNOWN

    def _check(self) -> None:
        """Refuse to act on what is unknown or somebody else's."""
        if self.seen.phase is Phase.UNKNOWN:
            raise TpuflowError(f"{self.seen.detail}, so it was left alone")
        if self.seen.exists and not self.lease.is_ours(self.seen):
            raise TpuflowError(NOT_OURS)

    async def status(self) -> list[Answer]:
        seen = self.seen
        if seen.phase is Phase.UNKNOWN:
            return [Answer(False, seen.detail)]
        if seen.phase is Phase.ABSENT:
            return [Answer(True, "missing")]
        return [
            Answer(
                True, seen.detail + ("" if self.lease.is_ours(seen) else ", but not this fleet's")
            )
        ]

    async def plan_up(self, setup: Task | None) -> list[Answer]:
        self._check()
        if self.seen.exists and not self.seen.is_dead:
            return [Answer(True, f"would keep it ({self.seen.detail})")]
        verb = "replace" if self.seen.is_dead else "create"
        return [Answer(True, f"would {verb} {self.host}", setup.shown if setup else "")]

    async def up(
        self, setup: Task | None, secrets: Mapping[str, str], timeout: float
    ) -> list[Answer]:
        self._check()
        self.standing.add(self.host.name)
        lease = self.lease
        try:
            await asyncio.wait_for(lease.create(self.login), timeout)
        except TimeoutError:
            raise TpuflowError(
                f"not ready after {format_duration(timeout)} ({lease.status.detail}). The request "
                "stays open: run `up` again to keep waiting, or `down` to cancel it"
            ) from None
        seen, asked = lease.status, lease.has_sent("create")
        done = "replaced" if lease.has_sent("delete") else "created" if asked else "up already"
        if not self.project.made(seen) or not (asked or setup):
            return [Answer(True, done)]
        try:
            access = await lease.log_in(seen, self.login, is_new=seen.uid != self.seen.uid)
            if setup:
                return await self._set_up(access, setup, secrets, done, timeout)
        except TpuflowError as error:
            return [Answer(False, f"{done}, but: {error}")]
        return [Answer(True, done)]

    async def _set_up(
        self, access: Access, setup: Task, secrets: Mapping[str, str], done: str, timeout: float
    ) -> list[Answer]:
        """It runs detached, so an `up` that was cut short is taken up where it was."""
        try:
            async with (
                access.worker_group(f"setup-{self.project.spec.name}") as worker_group,
                asyncio.timeout(timeout),
            ):
                job = Job(worker_group, min(self.project.settings.poll_interval, 2))
                if await job.start(setup, secrets, once=True) is DONE_BEFORE:
                    return [Answer(True, done)]
                ends = await job.follow(lambda *_: None, wait=True)
        except TimeoutError:
            raise TpuflowError(f"the setup still runs after {format_duration(timeout)}") from None
        failed = [replace(e, status=f"{done}, but setup: {e.status}") for e in ends if not e.ok]
        return failed or [Answer(True, f"{done}, and set up")]

    async def down(self, timeout: float, dry_run: bool) -> list[Answer]:
        self._check()
        if not (self.seen.exists or self.lease.unanswered_create()):
            return [Answer(True, "gone already")]
        if dry_run:
            return [Answer(True, f"would delete {self.host}")]
        await self.lease.delete(self.seen, release=timeout)
        self.standing.discard(self.host.name)
        was_there = self.seen.exists or self.lease.has_sent("delete")
        return [Answer(True, "deleted" if was_there else "gone already")]

    async def access(self) -> Access:
        self._check()
        if self.seen.phase is not Phase.READY:
            raise TpuflowError(f"not ready ({self.seen.detail})")
        if not self.seen.accelerator and self.host.group.tpu:
            raise TpuflowError("it is a VM without a TPU")
        return await self.lease.log_in(self.seen, self.login)

    async def on_job(
        self, name: str, action: Callable[[Job], Awaitable[list[Answer]]]
    ) -> list[Answer]:
        access = await self.access()
        async with access.worker_group(f"fleet-{self.project.spec.name}.{name}") as worker_group:
            return await action(Job(worker_group, min(self.project.settings.poll_interval, 2)))
