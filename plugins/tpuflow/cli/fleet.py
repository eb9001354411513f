"""`tpuflow fleet`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tpuflow.cli.common import Json, Project, load_settings, make_table, print_json, print_table
from tpuflow.cli.options import (
    INTERRUPTED,
    DryRun,
    User,
    Yes,
    confirm,
    grouped,
    pairs,
    secret_references,
)
from tpuflow.cli.terminal import echo, stopping_as_for_ctrl_c

if TYPE_CHECKING:
    from tpuflow.tools.fleet.api import Fleet
    from tpuflow.tools.fleet.report import HostResult, Report

app = typer.Typer(
    help="Manage many TPUs and VMs at once. Exits 1 if any host fails or is unknown.",
    no_args_is_help=True,
)

JobName = Annotated[str, typer.Option("--job", help="The name of the detached work.")]
Timeout = Annotated[str, typer.Option(help="How long to wait for a machine.")]


@dataclass(frozen=True)
class Hosts:
    """Which machines a command is about, and how it reports on them."""

    file: Annotated[Path, typer.Argument(help="A fleet file.")]
    group: Annotated[
        str | None, typer.Option("--group", "-g", help="Only groups of this name.")
    ] = None
    count: Annotated[
        int | None, typer.Option(help="Only this many indices, starting at --offset.")
    ] = None
    offset: Annotated[int | None, typer.Option(help="Only hosts from this index on.")] = None
    only: Annotated[str | None, typer.Option(help="Only these indices, such as 3,7,10-19.")] = None
    project: Project = None
    as_json: Json = False

    def open(self, user: str | None = None) -> "Fleet":
        from tpuflow.tools.fleet.file import load_fleet

        spec = load_fleet(self.file)  # Before the slow imports, so that a mistake shows at once.
        spec = spec.model_copy(update={"project": self.project or spec.project})

        from tpuflow.tools.fleet.api import Fleet

        fleet = Fleet(spec, user=user, settings=load_settings())
        return fleet.select(self.group, count=self.count, offset=self.offset, only=self.only)


@dataclass(frozen=True)
class RunOptions:
    """How a command or script is run."""

    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", help="NAME=value. Repeatable.")
    ] = None
    secret: Annotated[
        list[str] | None,
        typer.Option(help="The name of a local variable to pass on, masked. Repeatable."),
    ] = None
    detach: Annotated[
        bool,
        typer.Option(
            "--detach", "-d", help="Start it in the background and return. Busy hosts are skipped."
        ),
    ] = False
    job: JobName = "job"
    timeout: Annotated[str | None, typer.Option(help="Stop it after this long, such as 10m.")] = (
        None
    )
    dry_run: DryRun = False

    def keywords(self) -> dict[str, Any]:
        return {
            "env": pairs(self.env, "--env"),
            "secrets": secret_references(self.secret),
            "detach": self.detach,
            "job": self.job,
            "timeout": self.timeout,
            "dry_run": self.dry_run,
        }


@app.command()
@grouped
def up(
    hosts: Hosts,
    allow_ssh_from: Annotated[
        str | None,
        typer.Option(
            metavar="RANGE", help="Create a firewall rule that allows SSH from this address range."
        ),
    ] = None,
    timeout: Timeout = "30m",
    user: User = None,
    dry_run: DryRun = False,
) -> None:
    """Make and set up the hosts that are missing or preempted."""
    fleet = hosts.open(user)
    action = partial(fleet.up, timeout=timeout, allow_ssh_from=allow_ssh_from, dry_run=dry_run)
    _perform(fleet, action, hosts.as_json)


@app.command()
@grouped
def down(hosts: Hosts, timeout: Timeout = "30m", dry_run: DryRun = False, yes: Yes = False) -> None:
    """Delete the hosts, with their disks."""
    fleet = hosts.open()
    if not (dry_run or yes):
        typer.echo(fleet.down(timeout=timeout, dry_run=True).summary(), err=True)
        confirm("Go ahead?", yes)
    _perform(fleet, lambda: fleet.down(timeout=timeout, dry_run=dry_run), hosts.as_json)


@app.command()
@grouped
def status(hosts: Hosts) -> None:
    """Show the state of each host."""
    fleet = hosts.open()
    report = fleet.status()
    if hosts.as_json:
        print_json(report.to_json())
    else:
        _print_states(fleet, report)
    for note in report.notes:
        typer.echo(note.status, err=True)
    raise typer.Exit(not report.ok)


@app.command()
@grouped
def run(
    hosts: Hosts,
    command: Annotated[
        str, typer.Argument(help="A bash command, in quotes. {index} becomes each host's index.")
    ],
    options: RunOptions,
    user: User = None,
) -> None:
    """Run a command on each host."""
    fleet = hosts.open(user)
    _perform(fleet, lambda: fleet.run(command, **options.keywords()), hosts.as_json)


@app.command()
@grouped
def script(
    hosts: Hosts,
    path: Annotated[Path, typer.Argument(metavar="SCRIPT", help="A local script.")],
    options: RunOptions,
    arguments: Annotated[list[str] | None, typer.Argument(help="Its arguments, after --.")] = None,
    user: User = None,
) -> None:
    """Run a local script on each host."""
    fleet = hosts.open(user)
    _perform(
        fleet, lambda: fleet.script(path, arguments or (), **options.keywords()), hosts.as_json
    )


@app.command()
@grouped
def copy(
    hosts: Hosts,
    source: str,
    target: str,
    fetch: Annotated[
        bool, typer.Option("--fetch", help="Copy from the hosts instead, to TARGET/HOST/.")
    ] = False,
    user: User = None,
    dry_run: DryRun = False,
) -> None:
    """Copy a file or folder to each host."""
    fleet = hosts.open(user)
    move = fleet.fetch if fetch else fleet.copy
    _perform(fleet, lambda: move(source, target, dry_run=dry_run), hosts.as_json)


@app.command()
@grouped
def follow(
    hosts: Hosts,
    job: JobName = "job",
    wait: Annotated[
        bool, typer.Option(help="Keep following until the work has ended on every host.")
    ] = True,
    user: User = None,
) -> None:
    """Show the log of detached work, and how it ended."""
    fleet = hosts.open(user)
    show = partial(typer.echo, err=hosts.as_json)
    _perform(fleet, lambda: fleet.follow(job, wait=wait, show=show), hosts.as_json, bar=False)


@app.command()
@grouped
def stop(
    hosts: Hosts, job: JobName = "job", user: User = None, dry_run: DryRun = False, yes: Yes = False
) -> None:
    """Stop detached work. The hosts stay."""
    fleet = hosts.open(user)
    confirm(f"Stop {job!r} on {len(fleet.hosts)} hosts?", yes or dry_run)
    _perform(fleet, lambda: fleet.stop(job, dry_run=dry_run), hosts.as_json)


def _perform(
    fleet: "Fleet", action: Callable[[], "Report"], as_json: bool, bar: bool = True
) -> None:
    from tpuflow.tools.fleet.report import compact

    try:
        with stopping_as_for_ctrl_c(), _progress(fleet, bar):
            report = action()
    except KeyboardInterrupt:
        standing = compact(sorted(fleet.standing)) or "see `tpuflow fleet status`"
        echo(
            "Interrupted. Detached work and setup go on. These hosts are up or requested, "
            f"and cost money until `tpuflow fleet down`: {standing}.",
            err=True,
        )
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        print_json(report.to_json())
    echo(report.summary(), err=as_json)
    raise typer.Exit(not report.ok)


@contextmanager
def _progress(fleet: "Fleet", wanted: bool) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    failed: list[HostResult] = []
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "[red]{task.description}")
    hidden = not (wanted and console.is_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden) as progress:
        hosts = progress.add_task("", total=len(fleet.hosts))

        def advance(results: "Sequence[HostResult]") -> None:
            failed.extend(result for result in results if not result.ok)
            progress.update(hosts, advance=1, description=f"{len(failed)} failed" if failed else "")

        fleet.on_done = advance
        yield


def _print_states(fleet: "Fleet", report: "Report") -> None:
    from tpuflow.tools.fleet.report import compact

    alike = defaultdict(list)
    for host, result in zip(fleet.hosts, report, strict=True):
        alike[str(host), result.status].append(host.name)
    rows = [(compact(names), len(names), *about) for about, names in alike.items()]
    colours = ["green" if state in ("READY", "RUNNING") else "yellow" for _, state in alike]
    print_table(make_table(("HOSTS", "COUNT", "MACHINE", "STATE"), rows, colours))
