"""The everyday commands that log in: `ssh`, `scp`, `logs` and `stacks`."""

import re
import shlex
import signal
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.common import Json, Project, load_settings, open_cloud, print_json
from tpuflow.cli.lookup import Name, Zone, locate
from tpuflow.cli.options import INTERRUPTED, DryRun, User
from tpuflow.core.errors import BadInput, TpuflowError

if TYPE_CHECKING:
    from tpuflow.backends.inventory import FoundTpu
    from tpuflow.settings import Settings
    from tpuflow.tools.access import Access
    from tpuflow.tools.tpus.workers import Entered

Workers = Annotated[
    str, typer.Option("--worker", "-w", help="Which workers, such as 2, 0-3 or all.")
]
_REMOTE_PATH = re.compile(r"(?:([\w.-]+)@)?([\w.~+%-]+):(.*)", re.DOTALL)


def ssh(
    name: Name,
    command: Annotated[list[str] | None, typer.Argument(help="A command, after --.")] = None,
    zone: Zone = None,
    workers: Workers = "0",
    flags: Annotated[
        list[str] | None,
        typer.Option("--ssh-flag", "-l", help="A flag to pass to ssh. Repeatable."),
    ] = None,
    user: User = None,
    project: Project = None,
    dry_run: DryRun = False,
) -> None:
    """Log in to a worker with OpenSSH, or run a command on several."""
    from tpuflow.tools.tpus.kubectl import exec_lines, pods_of
    from tpuflow.tools.tpus.ssh import hand_over, need_program

    account, _, name = name.rpartition("@")
    extra = [word for flag in flags or () for word in _words(flag)]
    settings = load_settings(project)
    target = locate(settings, name, zone)
    if target.place.has_pods:
        lines = exec_lines(target, pods_of(target, name, workers), command or ())
        tunnel = "\nFor a tunnel, use `kubectl port-forward`." if extra else ""
        target.refuse_pods(f"which have no SSH. Use:{lines}{tunnel}")
    if not (access := _enter(settings, target, user or account or None, workers, dry_run)):
        return
    if len(access.workers) > 1:
        if extra or not command:
            raise BadInput("Several workers need a command after --, and take no --ssh-flag.")
        raise typer.Exit(_run_on_all(target, access, " ".join(command)))
    with hand_over(access, target.status, access.workers[0]) as way:
        words = [need_program("ssh"), *extra, *way.options, "--", way.destination, *(command or ())]
        raise typer.Exit(_call(words))


def scp(
    paths: Annotated[
        list[str], typer.Argument(help="Sources, then the target. NAME:PATH is remote.")
    ],
    zone: Zone = None,
    workers: Workers = "0",
    recursive: Annotated[bool, typer.Option("--recurse", "-r", help="Copy folders.")] = False,
    user: User = None,
    project: Project = None,
    dry_run: DryRun = False,
) -> None:
    """Copy files to or from a TPU. From several workers, they go to TARGET/worker-N/."""
    from tpuflow.tools.tpus.ssh import hand_over, need_program

    remote = [_REMOTE_PATH.fullmatch(path) for path in paths]
    tpus = {found.group(1, 2) for found in remote if found}
    if len(paths) < 2 or len(tpus) != 1 or any(bool(f) == bool(remote[-1]) for f in remote[:-1]):
        raise BadInput("Give local sources and NAME:PATH, or NAME:PATH sources and a local target.")
    account, name = tpus.pop()
    settings = load_settings(project)
    target = locate(settings, name, zone)
    if target.place.has_pods:
        _refuse_copy(target, name, workers, paths)
    if not (access := _enter(settings, target, user or account, workers, dry_run)):
        return
    flags, failed = ["-r"] if recursive else [], []
    for worker in access.workers:
        with hand_over(access, target.status, worker) as way:
            ends = [
                f"{way.destination}:{f[3]}" if f else p for p, f in zip(paths, remote, strict=True)
            ]
            if len(access.workers) > 1 and not remote[-1]:
                ends[-1] = _made(Path(paths[-1], f"worker-{worker.index}"))
            if _call([need_program("scp"), *flags, *way.options, "--", *ends]):
                failed.append(str(worker.index))
    if failed:
        raise TpuflowError(f"The copy failed for worker {', '.join(failed)}.")


def logs(
    name: Name,
    zone: Zone = None,
    workers: Workers = "all",
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing the log until the job ends.")
    ] = False,
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=1, help="How many lines to show for each worker.")
    ] = 100,
    user: User = None,
    project: Project = None,
) -> None:
    """Show the log of the newest job on a TPU, or else of its startup script."""
    import asyncio

    from tpuflow.tools.fleet.jobs import watch

    settings = load_settings(project)
    target = locate(settings, name, zone)

    def show(worker: int, new: list[str]) -> None:
        typer.echo("".join(f"[w{worker}] {line}\n" for line in new), nl=False)

    async def read() -> list[str]:
        async with _workers_of(settings, target, user, workers) as (worker_group, account):
            poll = min(settings.poll_interval, 2)
            runs = await watch(worker_group, show, poll, wait=follow, lines=lines, any_lease=True)
        problems, there = [], f"as {account}" if account else "in its pod"
        for worker, run in runs.items():
            if isinstance(run, TpuflowError):
                problems.append(f"Worker {worker}: {run}")
            elif run.view.state == "missing":
                problems.append(f"Worker {worker}: tpuflow has run nothing {there}.")
        return problems

    try:
        problems = asyncio.run(read())
    except KeyboardInterrupt:
        typer.echo(f"The job goes on, and {target.name} still costs money.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    if problems:
        raise TpuflowError("\n".join(problems))


def stacks(
    name: Name,
    zone: Zone = None,
    user: User = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Show a running job's Python stack on each worker. Workers that differ come first."""
    import asyncio

    from tpuflow.core.stacks import group_stacks, render_stacks

    settings = load_settings(project)
    target = locate(settings, name, zone)

    async def ask() -> dict[int, str | TpuflowError]:
        async with _workers_of(settings, target, user, "all") as (worker_group, _):
            return await worker_group.latest_stacks()

    answers = asyncio.run(ask())
    groups = group_stacks({w: dump for w, dump in answers.items() if isinstance(dump, str)})
    if as_json:
        print_json([asdict(group) for group in groups])
    elif groups:
        typer.echo(render_stacks(groups))
    if problems := [f"Worker {w}: {why}" for w, why in answers.items() if not isinstance(why, str)]:
        raise TpuflowError("\n".join(problems))


@asynccontextmanager
async def _workers_of(
    settings: "Settings", target: "FoundTpu", user: str | None, workers: str
) -> "AsyncIterator[Entered]":
    from tpuflow.engine.services import Services
    from tpuflow.tools.tpus.workers import open_workers

    async with open_cloud(settings) as cloud:
        services = Services(settings, cloud, lambda _: None)
        async with open_workers(services, target, user, workers) as entered:
            yield entered


def _refuse_copy(target: "FoundTpu", name: str, workers: str, paths: Sequence[str]) -> None:
    from tpuflow.tools.tpus.kubectl import copy_lines, pods_of

    copies = []
    for pod in pods_of(target, name, workers):
        *sources, end = (f"{pod}:{f[3]}" if (f := _REMOTE_PATH.fullmatch(p)) else p for p in paths)
        copies += [(source, end) for source in sources]
    target.refuse_pods(f"which have no SSH. Use:{copy_lines(target, copies)}")


def _enter(
    settings: "Settings", target: "FoundTpu", user: str | None, workers: str, dry_run: bool
) -> "Access | None":
    import asyncio

    from tpuflow.engine.services import Services
    from tpuflow.tools.tpus.ssh import choose_login, enter

    login = choose_login(settings, target.status, user, for_jobs=False)
    if dry_run:
        key = "" if login.is_in(target.status) else ", after installing a key"
        typer.echo(f"Would log in to worker {workers} of {target} as {login.user}{key}.")
        return None

    async def get_in() -> "Access":
        async with open_cloud(settings) as cloud:
            return await enter(Services(settings, cloud, lambda _: None), target, login, workers)

    return asyncio.run(get_in())


def _run_on_all(target: "FoundTpu", access: "Access", command: str) -> bool:
    """Return whether any worker failed."""
    import asyncio

    from tpuflow.tools.fleet.actions import run_task
    from tpuflow.tools.fleet.report import HostResult, Report
    from tpuflow.tools.fleet.shell import Task, command_line

    answers = asyncio.run(run_task(access, Task(command, command_line(command)), {}, None))
    about = {"name": target.name, "index": 0, "zone": target.place.zone}
    report = Report(tuple(HostResult(**about, **asdict(answer)) for answer in answers))  # type: ignore[arg-type]
    typer.echo(report.summary())
    return not report.ok


def _words(flag: str) -> list[str]:
    try:
        return shlex.split(flag)
    except ValueError as error:
        raise BadInput(f"--ssh-flag {flag!r} cannot be split into words: {error}.") from None


def _made(folder: Path) -> str:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot make {folder}: {error.strerror}.") from None
    return str(folder)


def _call(words: Sequence[str]) -> int:
    """A closed terminal or a `kill` ends the program through us, so that the key file goes."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    before = {number: signal.signal(number, leave) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        return subprocess.call(words)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
