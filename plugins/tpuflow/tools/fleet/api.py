"""The `Fleet` class."""

import asyncio
import copy
import os
import re
import shlex
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from google.auth.credentials import Credentials

from tpuflow.backends.cloud import Cloud
from tpuflow.backends.inventory import FoundTpu
from tpuflow.cloud.credentials import default_credentials
from tpuflow.core.durations import parse_duration
from tpuflow.core.errors import BadInput, StepRefused, TpuflowError
from tpuflow.core.observation import Worker
from tpuflow.core.secrets import Secret
from tpuflow.engine.services import secret_from_environment
from tpuflow.remote.open_files import raise_open_file_limit
from tpuflow.remote.routes import Connection
from tpuflow.settings import Settings
from tpuflow.tools.access import login_of
from tpuflow.tools.fleet import transfer
from tpuflow.tools.fleet.actions import HostActions, on_workers, run_task
from tpuflow.tools.fleet.file import load_fleet
from tpuflow.tools.fleet.firewall import parse_source_range
from tpuflow.tools.fleet.jobs import Job
from tpuflow.tools.fleet.project import FleetProject
from tpuflow.tools.fleet.report import Answer, HostResult, Report
from tpuflow.tools.fleet.shell import Task, command_line, read_script, script_line
from tpuflow.tools.fleet.spec import FleetSpec, Host, with_index

Action = Callable[[HostActions], Awaitable[list[Answer]]]
Seconds = float | str


class Fleet:
    """The machines of a fleet file, or some of them. Each call returns a `Report` on all.

    :param fleet: The file, or a spec.
    :param user: Who commands run as. Default: the file's `user`, then the local user's name.
    :param reveal: Turns a secret's reference into its value.
    :param on_done: Called with a host's results as soon as it has them.
    """

    def __init__(
        self,
        fleet: FleetSpec | str | os.PathLike[str],
        *,
        user: str | None = None,
        settings: Settings | None = None,
        credentials: Credentials | None = None,
        reveal: Callable[[Secret], str] = secret_from_environment,
        on_done: Callable[[Sequence[HostResult]], None] = lambda _: None,
    ) -> None:
        self.spec = fleet if isinstance(fleet, FleetSpec) else load_fleet(fleet)
        self.hosts = self.spec.select()
        self.on_done = on_done
        #: The hosts that the latest call saw or asked for, and did not see go. They cost money.
        self.standing: set[str] = set()
        self._user = user or self.spec.user
        self._given_settings, self._credentials, self._reveal = settings, credentials, reveal

    def select(
        self,
        group: str | None = None,
        *,
        count: int | None = None,
        offset: int | None = None,
        only: str | Iterable[int] | None = None,
    ) -> Self:
        """Narrow it to a group, and to `count` indices from `offset`, or `only` like `3,10-19`."""
        names = {host.name for host in self.spec.select(group, count, offset, only)}
        chosen = copy.copy(self)
        chosen.hosts = [host for host in self.hosts if host.name in names]
        if not chosen.hosts:
            raise BadInput("None of those hosts is among the ones selected before.")
        return chosen

    def status(self) -> Report:
        """Say what state each host is in. It fails for unknown states, and for dropped hosts."""

        async def work(project: FleetProject) -> Report:
            report = await self._on_all_hosts(project, HostActions.status)
            return replace(report, notes=tuple(await project.strays() if self._is_whole else ()))

        return self._in_project(work)

    def up(
        self, *, allow_ssh_from: str | None = None, timeout: Seconds = "30m", dry_run: bool = False
    ) -> Report:
        """Make what is missing or preempted, and set up what has not been."""
        seconds, setups = parse_duration(timeout), {host: self._setup(host) for host in self.hosts}
        source = allow_ssh_from and parse_source_range(allow_ssh_from)
        secrets = self._secrets({}) if any(setups.values()) and not dry_run else {}

        others: dict[tuple[str, str], FoundTpu] = {}

        async def act(actions: HostActions) -> list[Answer]:
            setup = setups[actions.host]
            if other := others.get((actions.host.zone, actions.host.name)):
                raise TpuflowError(f"it exists as {other.place}: delete that first")
            return await (
                actions.plan_up(setup) if dry_run else actions.up(setup, secrets, seconds)
            )

        async def work(project: FleetProject) -> Report:
            others.update(await project.made_otherwise())
            networks = {host.group.network for host in self.hosts}
            notes = await project.firewall.open(networks, source, dry_run) if source else []
            return replace(await self._on_all_hosts(project, act), notes=tuple(notes))

        return self._in_project(work)

    def down(self, *, timeout: Seconds = "30m", dry_run: bool = False) -> Report:
        """Delete the hosts and see them gone. The whole fleet takes its firewall rules along."""
        seconds = parse_duration(timeout)

        async def work(project: FleetProject) -> Report:
            report = await self._on_all_hosts(
                project, lambda actions: actions.down(seconds, dry_run)
            )
            if not self._is_whole:
                return report
            strays = await project.strays()
            rules = await project.firewall.close(dry_run) if report.ok else []
            return replace(report, notes=(*rules, *strays))

        return self._in_project(work)

    def run(
        self,
        command: str | Callable[[int], str],
        *,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, Secret] | None = None,
        detach: bool = False,
        job: str = "job",
        timeout: Seconds | None = None,
        dry_run: bool = False,
    ) -> Report:
        """Run a command, with `{index}` filled in, or the one that a function gives each index.

        With `detach` it only starts, as `job`, on the hosts where that job is not running.
        """

        def task(host: Host) -> Task:
            text = command(host.index) if callable(command) else with_index(command, host.index)
            if not isinstance(text, str) or not text.strip():
                raise BadInput(f"There is no command for {host.name}: got {text!r}.")
            return Task(text, command_line(text), self._env(host, env or {}))

        return self._execute(task, secrets or {}, job if detach else None, timeout, dry_run)

    def script(
        self,
        path: str | os.PathLike[str],
        arguments: Sequence[str] = (),
        *,
        env: Mapping[str, str] | None = None,
        secrets: Mapping[str, Secret] | None = None,
        detach: bool = False,
        job: str = "job",
        timeout: Seconds | None = None,
        dry_run: bool = False,
    ) -> Report:
        """Run a local script as it is. `{index}` is filled in in its arguments and variables."""
        text = read_script(Path(path))

        def task(host: Host) -> Task:
            words = [with_index(word, host.index) for word in arguments]
            shown = shlex.join([Path(path).name, *words])
            return Task(shown, script_line(text, words), self._env(host, env or {}))

        return self._execute(task, secrets or {}, job if detach else None, timeout, dry_run)

    def follow(
        self, job: str = "job", *, wait: bool = True, show: Callable[[str], None] = print
    ) -> Report:
        """Show a detached job's log and wait for its end, or without `wait` say how it stands."""
        _check_job(job)

        async def act(actions: HostActions) -> list[Answer]:
            def mark(worker: int, lines: list[str]) -> None:
                suffix = f"/w{worker}" if len(actions.seen.workers) > 1 else ""
                if lines:
                    show("\n".join(f"[{actions.host.name}{suffix}] {line}" for line in lines))

            return await actions.on_job(job, lambda found: found.follow(mark, wait))

        return self._each(act)

    def stop(self, job: str = "job", *, dry_run: bool = False) -> Report:
        """End a detached job, with all its processes."""
        _check_job(job)

        async def stop(found: Job) -> list[Answer]:
            return [await found.stop()]

        if dry_run:
            return self._rehearse(lambda _: Answer(True, f"would stop {job!r}"))
        return self._each(lambda actions: actions.on_job(job, stop))

    def copy(self, source: str | os.PathLike[str], target: str, *, dry_run: bool = False) -> Report:
        """Copy a local file or folder to every host. `{index}` is filled in in both paths."""
        sources = {host: Path(with_index(str(source), host.index)) for host in self.hosts}
        if missing := [path for path in sources.values() if not path.exists()]:
            raise BadInput(f"Cannot copy {missing[0]}: there is no such file or folder.")

        async def send(host: Host, connection: Connection, _: Worker) -> str:
            path = Path(os.path.abspath(sources[host]))  # noqa: ASYNC240, PTH100 - Keeps links' names.
            await transfer.upload(connection, path, with_index(target, host.index))
            return "copied"

        if dry_run:
            plan = {
                host: f"{sources[host]} to {with_index(target, host.index)}" for host in sources
            }
            return self._rehearse(lambda host: Answer(True, f"would copy {plan[host]}"))
        return self._transfer(send)

    def fetch(
        self, source: str, folder: str | os.PathLike[str], *, dry_run: bool = False
    ) -> Report:
        """Copy a file, folder or glob from every host to `folder/HOST`, or `folder/HOST/wN`."""

        async def take(host: Host, connection: Connection, worker: Worker) -> str:
            known = host.group.tpu and host.group.tpu.known_type
            alone = worker.index == 0 and not (known and known.workers > 1)
            into = Path(folder, host.name, "" if alone else f"w{worker.index}")
            await transfer.download(connection, with_index(source, host.index), into)
            return "fetched"

        if dry_run:
            return self._rehearse(
                lambda host: Answer(True, f"would fetch {with_index(source, host.index)}")
            )
        return self._transfer(take)

    @property
    def _is_whole(self) -> bool:
        return len(self.hosts) == len(self.spec.select())

    @cached_property
    def _settings(self) -> Settings:
        return self._given_settings or Settings.load().with_identity()

    def _env(self, host: Host, extra: Mapping[str, str]) -> dict[str, str]:
        _check_variables(extra)
        variables = {"TPUFLOW_INDEX": "{index}", **self.spec.env, **extra}
        return {name: with_index(str(text), host.index) for name, text in variables.items()}

    def _secrets(self, extra: Mapping[str, Secret]) -> dict[str, str]:
        _check_variables(extra)
        references = {**self.spec.secrets, **extra}
        try:
            return {name: self._reveal(Secret.model_validate(s)) for name, s in references.items()}
        except StepRefused as error:
            raise BadInput(f"A secret is missing: {error}") from None

    def _setup(self, host: Host) -> Task | None:
        given = self.spec.setup if host.group.setup is None else host.group.setup
        commands = [with_index(command, host.index) for command in given]
        line = " && ".join(map(command_line, commands))
        return Task("\n".join(commands), line, self._env(host, {})) if commands else None

    def _execute(
        self,
        make_task: Callable[[Host], Task],
        references: Mapping[str, Secret],
        job: str | None,
        timeout: Seconds | None,
        dry_run: bool,
    ) -> Report:
        tasks = {host: make_task(host) for host in self.hosts}
        seconds = None if timeout is None else parse_duration(timeout)
        if job is not None:
            _check_job(job)
        if dry_run:
            return self._rehearse(lambda host: Answer(True, "would run", tasks[host].shown))
        secrets = self._secrets(references)

        async def act(actions: HostActions) -> list[Answer]:
            async def start(found: Job) -> list[Answer]:
                return [await found.start(tasks[actions.host], secrets, kill_after=seconds)]

            if job is not None:
                return await actions.on_job(job, start)
            return await run_task(await actions.access(), tasks[actions.host], secrets, seconds)

        return self._each(act)

    def _transfer(self, move: Callable[[Host, Connection, Worker], Awaitable[str]]) -> Report:
        turns = asyncio.Semaphore(transfer.AT_ONCE)

        async def act(actions: HostActions) -> list[Answer]:
            async def on_one(connection: Connection, worker: Worker) -> Answer:
                async with turns:
                    return Answer(True, await move(actions.host, connection, worker))

            return await on_workers(await actions.access(), on_one)

        return self._each(act)

    def _rehearse(self, describe: Callable[[Host], Answer]) -> Report:
        return Report(tuple(_result(host, describe(host)) for host in self.hosts))

    def _each(self, action: Action) -> Report:
        return self._in_project(lambda project: self._on_all_hosts(project, action))

    async def _on_all_hosts(self, project: FleetProject, action: Action) -> Report:
        login, survey = login_of(self._settings, self._user), await project.survey(self.hosts)
        self.standing = set()
        by_host = {
            host: HostActions(project, login, host, survey[host], self.standing) for host in survey
        }
        self.standing.update(host.name for host, each in by_host.items() if each.may_cost)

        async def on_host(host: Host) -> list[HostResult]:
            try:
                answers = await action(by_host[host])
            except TpuflowError as error:
                answers = [Answer(False, str(error))]
            except Exception as error:  # Even a bug must not cut the other hosts short.
                answers = [Answer(False, f"{type(error).__name__}: {error}")]
            results = [_result(host, answer) for answer in answers]
            self.on_done(results)
            return results

        async with asyncio.TaskGroup() as group:  # When cancelled, it lets each stop its command.
            tasks = [group.create_task(on_host(host)) for host in self.hosts]
        return Report(tuple(result for task in tasks for result in task.result()))

    def _in_project(self, work: Callable[[FleetProject], Awaitable[Report]]) -> Report:
        settings = self._settings
        if not (project_id := self.spec.project or settings.project):
            raise BadInput(
                "No Google Cloud project. Set `project` in the file, or TPUFLOW_PROJECT."
            )
        self._credentials = credentials = self._credentials or default_credentials(settings)
        raise_open_file_limit()

        async def main() -> Report:
            async with aclosing(
                FleetProject(self.spec, Cloud(settings, credentials), project_id)
            ) as project:
                return await work(project)

        return _block_on(main())


def _result(host: Host, answer: Answer) -> HostResult:
    return HostResult(name=host.name, index=host.index, zone=host.zone, **asdict(answer))


def _check_job(job: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", job):
        raise BadInput(
            f"{job!r} cannot name a job: use up to 64 letters, digits, '.', '-' and '_'."
        )


def _check_variables(names: Iterable[str]) -> None:
    for name in names:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise BadInput(f"{name!r} is not a variable name: use letters, digits and underscores.")


def _block_on(work: Coroutine[Any, Any, Report]) -> Report:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # A notebook's thread has a loop of its own.
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(asyncio.run, work).result()
    return asyncio.run(work)
