"""`tpuflow babysit`: keep a TPU, and a job on it, alive."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tpuflow.cli.common import Project, load_settings, open_cloud
from tpuflow.cli.lookup import Zone
from tpuflow.cli.options import INTERRUPTED, NoCluster, pairs, secret_references
from tpuflow.cli.terminal import Log, echo, stop_signals
from tpuflow.core.errors import BadInput

if TYPE_CHECKING:
    from tpuflow.settings import Settings
    from tpuflow.tools.babysitter.run import Ending
    from tpuflow.tools.babysitter.start import WatchTarget

_NOT_OPTIONS = {"context", "target", "zone", "project", "interval", "forget"}


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def _time(text: str) -> Any:
    return _option(text, metavar="TIME")


def babysit(
    context: typer.Context,
    target: Annotated[
        str,
        typer.Argument(
            metavar="NAME|FILE", help="The name of an existing TPU, or a watchdog file."
        ),
    ],
    zone: Zone = None,
    project: Project = None,
    run: Annotated[str | None, _option("The job: a bash script that runs on every worker.")] = None,
    setup: Annotated[
        list[str] | None, _option("A bash script that prepares each new TPU. Repeatable.")
    ] = None,
    files: Annotated[
        list[str] | None, _option("Copy this to the job's folder. Repeatable.", "--file")
    ] = None,
    env: Annotated[
        list[str] | None,
        _option("An environment variable for the job. Repeatable.", metavar="KEY=VALUE"),
    ] = None,
    secrets: Annotated[
        list[str] | None, _option("Pass this variable on as a secret. Repeatable.", "--secret")
    ] = None,
    commands: Annotated[
        list[str] | None,
        _option(
            "A command to run on this machine after each recreation. Repeatable.", "--command", "-c"
        ),
    ] = None,
    startup_script: Annotated[
        str | None,
        _option("The startup script. Default: tpu_startup.sh beside FILE, or one folder up."),
    ] = None,
    secrets_in_metadata: Annotated[
        bool | None,
        _option(
            "Put the startup script's secrets in the TPU's metadata, "
            "where anyone who can see the TPU can read them."
        ),
    ] = None,
    stall: Annotated[
        str | None, _time("Restart a job that shows no progress for this long.")
    ] = None,
    stall_startup: Annotated[
        str | None, _time("Do not apply --stall for this long after the job starts.")
    ] = None,
    heartbeat: Annotated[
        str | None, _option("A file that the job touches to show progress. Needs --stall.")
    ] = None,
    grace: Annotated[
        str | None, _time("How long a job has between SIGTERM and SIGKILL. Default: 1m.")
    ] = None,
    restarts: Annotated[
        int | None, _option("How often in a row to restart a job that fails quickly. Default: 3.")
    ] = None,
    diagnostics: Annotated[bool | None, _option("Record the job's Python stack traces.")] = None,
    release: Annotated[bool | None, _option("Delete the TPU when the job is over.")] = None,
    release_addresses: Annotated[
        bool | None,
        _option("If the quota of IP addresses runs out, delete unused addresses named tpu-*."),
    ] = None,
    queue_timeout: Annotated[
        str | None, _time("Give up after waiting this long for a TPU. Default: never.")
    ] = None,
    max_preemptions: Annotated[
        int | None, _option("Give up after more preemptions than this. Default: no limit.")
    ] = None,
    repair_timeout: Annotated[
        str | None,
        _time("Replace a TPU that has been under maintenance for this long. Default: 30m."),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option("--interval", "-i", min=0.05, help="Seconds between checks of the TPU."),
    ] = None,
    forget: Annotated[
        bool, _option("Stop babysitting, and leave the TPU as it is.", "--forget")
    ] = False,
    cluster: NoCluster = None,
) -> None:
    """Keep a TPU, and a job on it, alive through preemption, maintenance and deletion.

    Run it again to resume: the spec and the options are saved. Exits 0 when the job has finished
    or the watch was ended, 1 when it gave up, and 2 for bad input.
    """
    import asyncio

    from tpuflow.tools.babysitter.start import WatchTarget

    given = _given(context.params)
    if _is_a_file(target):
        given["watchdog"], target = target, ""
    settings = load_settings(project)
    settings = settings.model_copy(update={"poll_interval": interval or settings.poll_interval})
    chosen = WatchTarget(target, project, zone)
    if forget:
        _forget(settings, chosen, given)
        return
    with Log() as log:
        ending = asyncio.run(_watch(settings, chosen, given, log))
    echo(ending.message, err=not ending.ok)
    raise typer.Exit(0 if ending.ok else 1)


def _given(params: dict[str, Any]) -> dict[str, Any]:
    given = {k: v for k, v in params.items() if k not in _NOT_OPTIONS and v not in (None, (), [])}
    if "env" in given:
        given["env"] = pairs(given["env"], "--env")
    if "secrets" in given:
        given["secrets"] = secret_references(given["secrets"])
    return given


def _is_a_file(target: str) -> bool:
    looks_like_one = "/" in target or target.endswith((".env", ".conf", ".cfg", ".sh"))
    return looks_like_one or Path(target).is_file()


def _forget(settings: "Settings", target: "WatchTarget", given: dict[str, Any]) -> None:
    from tpuflow.engine.services import secret_from_environment
    from tpuflow.tools.babysitter.job import read_watchdog
    from tpuflow.tools.babysitter.options import WatchOptions
    from tpuflow.tools.babysitter.start import target_of
    from tpuflow.tools.babysitter.watches import WatchRecord, find_watch

    watchdog = read_watchdog(WatchOptions().with_changes(given), secret_from_environment)
    target = target_of(settings, target, watchdog)
    assert target.project
    if (key := find_watch(settings, target.project, target.zone, target.name)) is None:
        raise BadInput(f"{target.name} has no saved watch.")
    WatchRecord(settings, key).remove()
    typer.echo(f"Ended the watch of {key}. The TPU and its job are left as they are.")


async def _watch(
    settings: "Settings", target: "WatchTarget", given: dict[str, Any], log: Log
) -> "Ending":
    import asyncio
    from contextlib import suppress

    from tpuflow.core.errors import TryAgain
    from tpuflow.engine.services import Services
    from tpuflow.tools.babysitter.claim import this_process
    from tpuflow.tools.babysitter.run import babysit
    from tpuflow.tools.babysitter.start import begin

    task = asyncio.current_task()
    assert task
    for number in stop_signals():
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    turn = None
    try:
        async with open_cloud(settings) as cloud:
            services = Services(
                settings, cloud, log.about(target.name or Path(given["watchdog"]).name)
            )
            turn = await begin(services, target, given, this_process(), Path())
            return await babysit(services, turn)
    except asyncio.CancelledError:
        if turn:
            log.write(_left_running(turn.key))
        raise typer.Exit(INTERRUPTED) from None
    finally:
        if turn:
            with suppress(TryAgain):  # It lapses by itself.
                turn.give_back()


def _left_running(key: str) -> str:
    project, zone, name = key.split("/")
    which = f"{name} --zone {zone} --project {project}"
    return (
        f"No longer watching. {name} and its job are left running, and cost money.\n"
        f"  To resume:  tpuflow babysit {which}\n"
        f"  To delete:  tpuflow delete {which}"
    )
