"""`tpuflow list` and `tpuflow top`."""

import time
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.common import (
    Json,
    Project,
    load_settings,
    make_table,
    need_project,
    print_json,
    print_table,
)
from tpuflow.cli.lookup import Zone, fetch_inventory
from tpuflow.core.errors import BadInput

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

    from tpuflow.backends.inventory import Inventory, ListedTpu
    from tpuflow.settings import Settings

NOTHING = "No TPU and no queued resource."
Wide = Annotated[
    bool, typer.Option("--wide", "-w", help="Add the runtime, network, address and range.")
]


def list_tpus(
    zone: Zone = None,
    names: Annotated[
        list[str] | None, typer.Option("--tpu", "-t", help="Only this name or number. Repeatable.")
    ] = None,
    silent: Annotated[
        bool, typer.Option("--silent", "-s", help="Do not fail if a --tpu is absent.")
    ] = False,
    wide: Wide = False,
    color: Annotated[
        bool | None, typer.Option(help="Use colors. Default: only on a terminal.")
    ] = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """List TPUs and queued resources. Exits 1 if the list is incomplete or a --tpu is absent."""
    from tpuflow.backends.inventory import matching

    inventory = fetch_inventory(load_settings(project), zone)
    if not inventory.tpus:
        inventory.check()
    chosen = {name: matching(inventory.rows, name) for name in names or ()}
    entries = [e for e in inventory.rows if not names or any(e in m for m in chosen.values())]
    if as_json:
        print_json([_as_json(entry) for entry in entries])
    elif entries:
        print_table(table(entries, wide), color)
    elif not (_unknown(inventory) or names):
        typer.echo(NOTHING)
    for warning in inventory.warnings:
        typer.echo(f"warning: {warning}", err=True)
    absent = [] if silent else [name for name, matches in chosen.items() if not matches]
    if problem := _unknown(inventory) or (absent and f"Not found: {', '.join(absent)}"):
        typer.echo(problem, err=True)
        raise typer.Exit(1)


def top(
    zone: Zone = None,
    interval: Annotated[float, typer.Option("--interval", "-i", help="In seconds.")] = 5,
    wide: Wide = False,
    project: Project = None,
) -> None:
    """Redraw the list until Ctrl-C."""
    from rich.console import Console

    if not 0.1 <= interval <= 86400:
        raise BadInput("--interval is a number of seconds, from 0.1 to 86400.")
    settings, console = load_settings(project), Console()
    need_project(settings)
    with suppress(KeyboardInterrupt):
        while True:
            screen = _screen(settings, zone, wide)
            console.clear()
            print_table(screen)
            time.sleep(interval)


def _screen(settings: "Settings", zone: str | None, wide: bool) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    heading = Text(f"{settings.project} at {time.strftime('%H:%M:%S')}", style="bold")
    inventory = fetch_inventory(settings, zone)
    nothing = Text("" if _unknown(inventory) else NOTHING)
    body = table(inventory.rows, wide) if inventory.rows else nothing
    return Group(heading, body, Text(_unknown(inventory), style="red"))


def _as_json(entry: "ListedTpu") -> dict[str, object]:
    from tpuflow.backends.inventory import index_of

    cluster = entry.cluster and entry.cluster.model_dump()
    return {**asdict(entry), "cluster": cluster, "index": index_of(entry.name)}


def _unknown(inventory: "Inventory") -> str:
    zones = ", ".join(inventory.unreachable)
    silent = [f"These did not answer, so their TPUs are not listed: {zones}"] if zones else []
    return "\n".join([*silent, *(f"Unknown: {error}" for error in inventory.errors)])


def table(entries: "list[ListedTpu]", wide: bool = False) -> "Table":
    cells = [_cells(entry, wide) for entry in entries]
    if any(entry.cluster for entry in entries):
        cells = [row | _cluster_cells(entry) for row, entry in zip(cells, entries, strict=True)]
    rows = ([cell or None for cell in row.values()] for row in cells)
    return make_table(cells[0], rows, [_colour(entry) for entry in entries])


def _cells(entry: "ListedTpu", wide: bool) -> dict[str, object]:
    from tpuflow.core.durations import format_duration

    now, expires_at = time.time(), entry.lease and entry.lease.expires_at
    left = expires_at and (format_duration(expires_at - now) if expires_at > now else "expired")
    cells: dict[str, object] = {
        "NAME": entry.name,
        "ZONE": entry.zone,
        "TYPE": entry.accelerator,
        "TIER": entry.tier,
        "STATE": entry.state,
        "HEALTH": entry.health,
        "AGE": entry.created_at and format_duration(now - entry.created_at),
        "EXPIRES IN": left,
    }
    details = {
        "RUNTIME": entry.runtime,
        "NETWORK": entry.network,
        "ADDRESS": next(iter(entry.addresses), None),
        "RANGE": entry.range,
    }
    return {**cells, **details} if wide else cells


def _cluster_cells(entry: "ListedTpu") -> dict[str, object]:
    cluster = entry.cluster
    return {"CLUSTER": cluster and cluster.name, "NAMESPACE": cluster and cluster.namespace}


def _colour(entry: "ListedTpu") -> str:
    if entry.cluster and entry.state == "SUSPENDED":  # A Job only waits, where a request is over.
        return "yellow"
    if entry.state in ("PREEMPTED", "TERMINATED", "SUSPENDED", "FAILED"):
        return "red"
    return "green" if entry.state == "READY" and entry.health in (None, "HEALTHY") else "yellow"
