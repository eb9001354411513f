"""`tpuflow release`: free what a run that died elsewhere still holds."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.common import Project, load_settings
from tpuflow.cli.lookup import Zone, locate
from tpuflow.cli.options import Yes, confirm
from tpuflow.cli.terminal import echo
from tpuflow.cli.tpu_command import TpuCommand
from tpuflow.core.errors import BadInput, TpuflowError

if TYPE_CHECKING:
    from tpuflow.tools.access import Access
    from tpuflow.tools.tpus.admin import TpuAdmin

#: If this command dies too, its own lock is soon over.
LOCK_SECONDS = 600


def release(
    name: Annotated[
        str | None,
        typer.Argument(help="The TPU's name, as shown in the log of the run that is waiting."),
    ] = None,
    killed: Annotated[
        bool,
        typer.Option(
            "--killed", help="Release the TPUs of all runs that were killed on this machine."
        ),
    ] = False,
    zone: Zone = None,
    project: Project = None,
    yes: Yes = False,
) -> None:
    """Free what a dead run holds: its TPU and `max_tpus` slot, or its lock on a borrowed TPU."""
    if killed == (name is not None):
        raise BadInput("Give either a name or --killed.")
    if name is None:
        _release_killed_runs(project)
        return
    command = TpuCommand(zone=zone, project=project)
    if not (name.startswith("tpuflow-") and _free_slot(name, command, yes)):
        _free_lock(name, command, yes)


def _release_killed_runs(project: str | None) -> None:
    """It need not ask, since a run's lock shows whether it is alive."""
    import asyncio

    from tpuflow.cli.suite_run import settle_dead_runs

    released, _ = asyncio.run(settle_dead_runs(load_settings(project)))
    if not released:
        echo("No killed run has left anything on this machine.")
    if not all(released):
        raise TpuflowError("Some TPUs could not be released. See `tpuflow list`, and try again.")


def _free_slot(name: str, command: TpuCommand, yes: bool) -> bool:
    from tpuflow.store.database import Store
    from tpuflow.tools.tpus.find import NoSuchTpu

    claims = Store.open(command.settings).claims
    if not (keys := claims.keys_held_by(name)):
        return False
    target = None
    with suppress(NoSuchTpu):
        target = locate(command.settings, name, zone=None)  # Its run may have tried several.
    if target is None:
        project = command.settings.project
        echo(f"There is no TPU {name} in {project}. For another project, pass --project.", err=True)
    what = (
        f"Delete {target}, and free its `max_tpus` slot"
        if target
        else f"Free the `max_tpus` slot of {name}"
    )
    confirm(f"{what}? Do this only if its run is dead.", yes)
    if target:
        command.with_admin(name, lambda admin: admin.delete(target, wait=True))
    for key in keys:
        claims.give_back(key, name)
    echo(f"{name}: released.")
    return True


def _free_lock(name: str, command: TpuCommand, yes: bool) -> None:
    from tpuflow.tools.tpus.ssh import choose_login, enter

    target = command.locate(name)
    target.refuse_pods(
        "which cannot be borrowed, and its run holds no `max_tpus` slot. Use `tpuflow delete`."
    )
    login = choose_login(command.settings, target.status, None, for_jobs=True)

    async def look(admin: "TpuAdmin") -> "tuple[Access, str]":
        access = await enter(admin.services, target, login, "all")
        async with access.worker_group("release") as worker_group:
            views = (await worker_group.look(None, None, {})).views
        if silent := [view for view in views if view.trouble]:
            raise TpuflowError(f"Worker {silent[0].index} does not answer: {silent[0].detail}")
        if not (holders := [view.locked_by for view in views if view.locked_by]):
            raise BadInput(f"No run holds a lock on {name}, or a `max_tpus` slot under that name.")
        return access, holders[0]

    access, holder = command.with_admin(name, look)
    confirm(
        f"{name} is in use by {holder}. End its job, and unlock the TPU? "
        "Do this only if that run is dead.",
        yes,
    )
    command.with_admin(name, lambda _: _take_over(access, holder))
    echo(f"{name}: released.")


async def _take_over(access: "Access", holder: str) -> None:
    async with access.worker_group("release") as worker_group:
        await worker_group.expire_lock(holder)
        # Whoever takes the lock ends the job. A waiting run may get there first.
        if await worker_group.lock(time.time() + LOCK_SECONDS, "`tpuflow release`"):
            await worker_group.vacate()
