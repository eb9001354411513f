"""The everyday commands that change one TPU."""

import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tpuflow.cli.common import need_project
from tpuflow.cli.lookup import Name
from tpuflow.cli.options import NoCluster, Yes, confirm, grouped, pairs
from tpuflow.cli.terminal import echo
from tpuflow.cli.tpu_command import TpuCommand
from tpuflow.core.errors import BadInput, TpuflowError, TryAgain

if TYPE_CHECKING:
    from tpuflow.backends.inventory import FoundTpu
    from tpuflow.core.tpu import Place

Runtime = Annotated[
    str | None, typer.Option("--version", "--runtime", "-v", help="The TPU VM's software version.")
]
Unlisted = Annotated[
    bool, typer.Option("--allow-unlisted", help="Allow a version that the zone does not list.")
]
Repeated = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Repeatable.")]


@grouped
def create(
    command: TpuCommand,
    accelerator: Annotated[
        str,
        typer.Option(
            "--accelerator-type", "--accelerator", "-a", help="The type of TPU, such as v6e-8."
        ),
    ],
    name: Annotated[
        str, typer.Argument(help="A name, a number, or N+ for the first free number from N.")
    ] = "0+",
    tier: Annotated[
        str, typer.Option(help="One of on-demand, spot, preemptible, reserved or flex-start.")
    ] = "on-demand",
    queued: Annotated[
        bool, typer.Option("--queued", help="Use a queued resource, which waits for capacity.")
    ] = False,
    compute: Annotated[
        bool, typer.Option("--compute", help="Create it on Compute Engine. TPU7x always is.")
    ] = False,
    reservation: Annotated[
        str | None, typer.Option(help="The reservation to use, with --tier reserved.")
    ] = None,
    boot_image: Annotated[
        str | None, typer.Option(help="The boot image, as PROJECT/FAMILY. Needs --compute.")
    ] = None,
    boot_disk_gb: Annotated[
        int, typer.Option(help="The size of the boot disk. Needs --compute.")
    ] = 500,
    runtime: Runtime = None,
    disks: Annotated[
        list[str] | None,
        typer.Option(
            "--data-disk", help="A disk to attach, as NAME or NAME:read-only. Repeatable."
        ),
    ] = None,
    description: Annotated[str | None, typer.Option("--description", "-d")] = None,
    network: Annotated[str | None, typer.Option("--network", "-n")] = None,
    subnetwork: str | None = None,
    cidr: Annotated[
        str | None, typer.Option("--range", "-r", help="A /29 CIDR block for the TPU's address.")
    ] = None,
    external_ips: Annotated[bool, typer.Option("--external-ips/--internal-ips")] = True,
    service_account: str | None = None,
    label: Repeated = None,
    metadata: Repeated = None,
    startup_script: Annotated[
        Path | None, typer.Option(help="A script that runs as root at each boot.")
    ] = None,
    expires: Annotated[
        str | None, typer.Option(help="Let the sweeper delete the TPU after this long, such as 8h.")
    ] = None,
    cluster: NoCluster = None,
) -> None:
    """Create a TPU, and wait until it is ready."""
    from tpuflow.core.durations import parse_duration
    from tpuflow.tools.fleet.shell import read_script
    from tpuflow.tools.tpus.find import choose_name

    if compute and queued:
        raise BadInput("--queued is for the Cloud TPU API, so it cannot go with --compute.")
    lifetime = parse_duration(expires) if expires else None
    script = {"startup-script": read_script(startup_script)} if startup_script else {}
    place = _place(
        command,
        {"description": description, "cidr_block": cidr},
        accelerator=accelerator,
        tier=tier,
        **({"provisioning": "queued" if queued else "compute"} if queued or compute else {}),
        reservation=reservation,
        boot_image=boot_image,
        boot_disk_gb=boot_disk_gb,
        runtime=runtime,
        disks=[dict(zip(("source", "mode"), d.split(":", 1), strict=False)) for d in disks or ()],
        network=network,
        subnetwork=subnetwork,
        external_ips=external_ips,
        service_account=service_account,
        labels=pairs(label, "--label"),
        metadata=pairs(metadata, "--metadata") | script,
    )
    chosen = command.with_admin(name, lambda admin: choose_name(admin.services.cloud, place, name))
    if command.dry_run:
        return command.report(chosen, place, f"would create {place}")
    command.with_admin(chosen, lambda admin: admin.create(place, chosen, lifetime, command.wait))
    return command.report(chosen, place, "READY" if command.wait else "requested", undo="delete")


@grouped
def delete(name: Name, command: TpuCommand, yes: Yes = False) -> None:
    """Delete a TPU and its queued resource. A babysitter's watch and job are ended first."""
    from tpuflow.tools.tpus.find import NoSuchTpu

    try:
        target = command.locate(name)
    except NoSuchTpu:
        if key := _watch_of(name, command):
            return _call_off(key, command, yes)
        raise
    if command.dry_run:
        return command.report(target.name, target.place, f"would delete {target}")
    if cluster := target.place.cluster:
        confirm(f"Delete {target} from namespace {cluster.namespace}, with its pods?", yes)
    else:
        confirm(f"Delete {target}, with its boot disks?", yes)
        _save_spec(target, command)
    command.with_admin(target.name, lambda admin: admin.delete(target, command.wait))
    status = "deleted" if command.wait else "deleting"
    return command.report(target.name, target.place, status, undo=None if cluster else "recreate")


@grouped
def start(name: Name, command: TpuCommand) -> None:
    """Start a stopped TPU."""
    target = command.locate(name)
    target.refuse_pods("which cannot be stopped and started. To get new ones, run its test again.")
    if target.status.detail == "READY":
        return command.report(target.name, target.place, "READY")
    if command.dry_run:
        return command.report(target.name, target.place, f"would start {target}")
    command.with_admin(target.name, lambda admin: admin.set_running(target, True, command.wait))
    return command.report(
        target.name, target.place, "READY" if command.wait else "starting", undo="stop"
    )


@grouped
def stop(name: Name, command: TpuCommand, yes: Yes = False) -> None:
    """Stop a TPU, keeping its disk. A babysitter's watch and job are ended first."""
    from tpuflow.tools.tpus.admin import check_can_stop

    target = command.locate(name)
    if target.status.detail == "STOPPED":
        return command.report(target.name, target.place, "STOPPED")
    check_can_stop(target)
    if command.dry_run:
        return command.report(target.name, target.place, f"would stop {target}")
    confirm(f"Stop {target}, and all that runs on it?", yes)
    command.with_admin(target.name, lambda admin: admin.set_running(target, False, command.wait))
    status = "STOPPED" if command.wait else "stopping"
    return command.report(target.name, target.place, status, undo="start")


@grouped
def recreate(
    name: Name,
    command: TpuCommand,
    runtime: Runtime = None,
    preempted: Annotated[
        bool,
        typer.Option("--preempted", help="Recreate it only if it was preempted or otherwise lost."),
    ] = False,
    commands: Annotated[
        list[str] | None,
        typer.Option(
            "--command",
            "-c",
            help="A command to run on this machine once the TPU is ready. Repeatable.",
        ),
    ] = None,
    retry: Annotated[
        float | None, typer.Option(min=0.1, help="Seconds after which to retry a failed create.")
    ] = None,
    unlisted: Unlisted = False,
    yes: Yes = False,
) -> None:
    """Delete a TPU and make it again with the same spec, or bring back a deleted one."""
    if commands and not command.wait:
        raise BadInput("--command runs once the TPU is ready, so it cannot go with --async.")
    if _recreate(name, command, runtime, yes, unlisted, only_if_lost=preempted, retry=retry):
        _run_here(commands or [], command.as_json)


@grouped
def reimage(
    name: Name,
    command: TpuCommand,
    runtime: Runtime = None,
    unlisted: Unlisted = False,
    yes: Yes = False,
) -> None:
    """Give a TPU a fresh system. The API has no such call, so this recreates it."""
    _recreate(name, command, runtime, yes, unlisted)


def _save_spec(target: "FoundTpu", command: TpuCommand) -> None:
    from tpuflow.tools.tpus.recreate import SavedSpec

    try:
        SavedSpec.of(target, unwanted=True).save(command.settings)
    except TpuflowError as error:
        echo(f"warning: {error} `tpuflow recreate` will not bring it back.", err=True)


def _watch_of(name: str, command: TpuCommand) -> str | None:
    from tpuflow.tools.babysitter.watches import find_watch

    try:
        return find_watch(command.settings, need_project(command.settings), command.zone, name)
    except TryAgain as error:
        echo(f"warning: a babysitter may be about to make {name} again. {error}", err=True)
        return None


def _call_off(key: str, command: TpuCommand, yes: bool) -> None:
    """Its babysitter is between two TPUs, and about to make the next."""
    project, zone, name = key.split("/")
    if command.dry_run:
        return command.reply(name, zone, "would end its babysitter's watch")
    confirm(
        f"{name} is gone for now. End its babysitter's watch, "
        "and cancel its request for a new TPU?",
        yes,
    )
    command.with_admin(name, lambda admin: admin.call_off(project, zone, name))
    return command.reply(name, zone, "deleted")


def _recreate(
    name: str,
    command: TpuCommand,
    runtime: str | None,
    yes: bool,
    unlisted: bool,
    *,
    only_if_lost: bool = False,
    retry: float | None = None,
) -> bool:
    """Return whether it was made again."""
    from tpuflow.tools.tpus import recreate as recreating
    from tpuflow.tools.tpus.find import NoSuchTpu

    try:
        found = command.locate(name)
    except NoSuchTpu:
        project = need_project(command.settings)
        old, saved = None, recreating.saved_spec(command.settings, project, name, command.zone)
        if saved is None:
            raise
    else:
        found.refuse_pods("which only their test can make. Run it again, or use `tpuflow delete`.")
        old, saved = found, recreating.SavedSpec.of(found)
    plan = saved.with_runtime(runtime)
    if only_if_lost and (not old.status.is_dead if old else saved.unwanted):
        state = old.status.detail if old else "deleted"
        command.report(plan.name, plan.place, f"left alone, as it is {state}")
        return False
    if plan.place.tpu.runtime != saved.place.tpu.runtime and not unlisted:
        command.with_admin(plan.name, lambda admin: recreating.check_runtime(admin, plan.place))
    software = plan.place.tpu.runtime or plan.place.tpu.boot_image or "the usual image"
    what = f"{old or plan.name} with {'runtime ' if plan.place.tpu.runtime else ''}{software}"
    if command.dry_run:
        command.report(plan.name, plan.place, f"would recreate {what}")
        return False
    confirm(f"Recreate {what}? It starts with empty boot disks.", yes)
    command.with_admin(
        plan.name,
        lambda admin: recreating.recreate(admin, plan, old, retry=retry, wait=command.wait),
    )
    command.report(plan.name, plan.place, "READY" if command.wait else "requested")
    return True


def _place(command: TpuCommand, more: dict[str, Any], **fields: Any) -> "Place":
    from tpuflow.core.tpu import Place, Tpu, unqueued_by_default
    from tpuflow.suites.building import explained
    from tpuflow.suites.tree import adopt
    from tpuflow.suites.validation import validate

    if command.zone is None:
        raise BadInput("A new TPU needs --zone.")
    # With a runtime given, the type and zone may be newer than our tables.
    fields |= {"zones": [command.zone], "allow_unlisted": bool(fields["runtime"])}
    with explained():
        tpu = validate(Tpu, adopt(unqueued_by_default(fields)))
    if tpu.provisioning == "compute" and more["cidr_block"]:
        raise BadInput("Compute Engine takes no --range. Use --subnetwork.")
    return Place(
        project=need_project(command.settings), zone=command.zone, tpu=tpu, node_fields=more
    )


def _run_here(commands: list[str], as_json: bool) -> None:
    for command in commands:
        stdout = 2 if as_json else None
        if code := subprocess.run(command, shell=True, stdout=stdout, check=False).returncode:
            raise TpuflowError(f"The TPU is ready, but {command!r} exited with {code}.")
