"""`tpuflow sweep`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.common import Json, load_settings, need_project, print_json
from tpuflow.cli.options import DryRun, Yes

if TYPE_CHECKING:
    from tpuflow.tools.sweeper.sweep import SweepReport

Projects = Annotated[
    list[str] | None,
    typer.Option(
        "--project",
        "-p",
        help="A project to sweep. Repeatable. Default: your project, "
        "and those of the setting `clusters`.",
    ),
]


def sweep(
    projects: Projects = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    release_addresses: Annotated[
        bool,
        typer.Option("--release-addresses", help="Also release unused addresses named tpu-*."),
    ] = False,
    timeout: Annotated[str, typer.Option(help="How long to wait for each delete.")] = "15m",
    as_json: Json = False,
) -> None:
    """Remove this deployment's expired and dead TPUs. Exits 1 if any is left or unknown."""
    import asyncio

    from tpuflow.cloud.credentials import default_credentials
    from tpuflow.core.durations import parse_duration
    from tpuflow.tools.sweeper.sweep import sweep_projects
    from tpuflow.tools.tpus.projects import own_projects

    seconds, settings = parse_duration(timeout), load_settings()
    report = asyncio.run(
        sweep_projects(
            settings,
            default_credentials(settings),
            projects or own_projects(settings, need_project(settings)),
            lambda planned: not dry_run and _approve(planned, ask=not yes),
            addresses=release_addresses,
            leaks=not dry_run,
            timeout=seconds,
        )
    )
    if as_json:
        print_json(report.as_json())
    elif report.found:
        typer.echo("\n".join(map(str, report.found)))
    elif not report.unknown:
        typer.echo(f"Nothing to sweep for the deployment {settings.deployment}.")
    for note in report.notes:
        typer.echo(note, err=True)
    for warning in report.warnings:
        typer.echo(f"warning: {warning}", err=True)
    if report.problems:
        typer.echo("\n".join(["The sweep is incomplete.", *report.problems]), err=True)
        raise typer.Exit(1)


def _approve(planned: "SweepReport", *, ask: bool) -> bool:
    from tpuflow.tools.sweeper.tpus import Status

    typer.echo("\n".join(map(str, planned.having(Status.TO_DELETE))), err=True)
    return not ask or typer.confirm("Delete these? (--yes skips this)", abort=True, err=True)
