"""What each fleet command does to one host."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from tpuflow.core.durations import format_duration
from tpuflow.core.errors import TpuflowError
from tpuflow.core.observation import Phase, TpuStatus, Worker
from tpuflow.remote.routes import Connection
from tpuflow.tools.fleet.jobs import DONE_BEFORE, Job
from tpuflow.tools.fleet.machines import is_lost
from tpuflow.tools.fleet.report import Answer
from tpuflow.tools.fleet.shell import Task, execute
from tpuflow.tools.fleet.site import Site
from tpuflow.tools.fleet.spec import Host
from tpuflow.tools.tpus.access import Access, Login

OnConnection = Callable[[Connection, Worker], Awaitable[Answer]]


async def on_workers(access: Access, action: OnConnection) -> list[Answer]:
    async def on_worker(worker: Worker) -> Answer:
        try:
            async with access.connect(worker) as connection:
                answer = await action(connection, worker)
        except TpuflowError as error:
            answer = Answer(False, str(error))
        return replace(answer, worker=worker.index if access.workers[1:] else None)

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
class Visit:
    """One host, as the survey found it."""

    site: Site
    login: Login
    host: Host
    seen: TpuStatus
    #: The names of hosts that exist or may, and so cost money.
    standing: set[str]

    async def status(self) -> list[Answer]:
        seen = self.seen
        if seen.phase is Phase.UNKNOWN:
            return [Answer(False, seen.detail)]
        if seen.phase is Phase.ABSENT:
            return [Answer(True, "missing")]
        return [Answer(True, seen.detail + ("" if self.site.is_ours(seen) else ", but not ours"))]

    async def plan_up(self, setup: Task | None) -> list[Answer]:
        self.site.check(self.seen)
        if self.seen.phase is not Phase.ABSENT and not is_lost(self.seen):
            return [Answer(True, f"would keep it ({self.seen.detail})")]
        verb = "replace" if is_lost(self.seen) else "create"
        return [Answer(True, f"would {verb} {self.host}", setup.shown if setup else "")]

    async def up(
        self, setup: Task | None, secrets: Mapping[str, str], timeout: float
    ) -> list[Answer]:
        site, driver = self.site, self.site.driver(self.host)
        site.check(self.seen)
        self.standing.add(self.host.name)
        seen = None
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                seen = await driver.up(site.machine(self.host), site.labels(), self.login.add_to)
        if seen is None:
            raise TpuflowError(
                f"not ready after {format_duration(timeout)} ({driver.state}). A request stands "
                "until `down` cancels it; `up` goes on waiting"
            )
        done = "replaced" if driver.removed else "created" if driver.asked else "up already"
        if not site.made(seen) or not (driver.asked or setup):
            return [Answer(True, done)]
        try:
            access = await site.access(
                self.host, seen, self.login, is_new=seen.uid != self.seen.uid
            )
            if setup:
                return await self._set_up(access, setup, secrets, done, timeout)
            await access.knock()
        except TpuflowError as error:
            return [Answer(False, f"{done}, but: {error}")]
        return [Answer(True, done)]

    async def _set_up(
        self, access: Access, setup: Task, secrets: Mapping[str, str], done: str, timeout: float
    ) -> list[Answer]:
        """It runs detached, so an `up` that was cut short is taken up where it was."""
        try:
            async with (
                access.worker_group(f"setup-{self.site.spec.name}") as worker_group,
                asyncio.timeout(timeout),
            ):
                job = Job(worker_group, min(self.site.settings.poll_interval, 2))
                if await job.start(setup, secrets, once=True) is DONE_BEFORE:
                    return [Answer(True, done)]
                ends = await job.follow(lambda *_: None, wait=True)
        except TimeoutError:
            raise TpuflowError(f"the setup still runs after {format_duration(timeout)}") from None
        failed = [replace(e, status=f"{done}, but setup: {e.status}") for e in ends if not e.ok]
        return failed or [Answer(True, f"{done}, and set up")]

    async def down(self, timeout: float, dry_run: bool) -> list[Answer]:
        self.site.check(self.seen)
        if self.seen.phase is Phase.ABSENT:
            return [Answer(True, "gone already")]
        if dry_run:
            return [Answer(True, f"would delete {self.host}")]
        driver = self.site.driver(self.host)
        try:
            async with asyncio.timeout(timeout):
                await driver.down(self.site.machine(self.host))
        except TimeoutError:
            waited = format_duration(timeout)
            raise TpuflowError(f"still there after {waited} ({driver.state})") from None
        self.standing.discard(self.host.name)
        return [Answer(True, "deleted")]

    async def access(self) -> Access:
        return await self.site.access(self.host, self.seen, self.login)

    async def on_job(
        self, name: str, action: Callable[[Job], Awaitable[list[Answer]]]
    ) -> list[Answer]:
        async with (await self.access()).worker_group(
            f"fleet-{self.site.spec.name}.{name}"
        ) as worker_group:
            return await action(Job(worker_group, min(self.site.settings.poll_interval, 2)))
