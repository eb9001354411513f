"""How the everyday commands name a TPU and its zone. Light to import."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.common import load_settings, need_project, open_cloud
from tpuflow.core.errors import TpuflowError
from tpuflow.core.zones import ZONES, expand_zone

if TYPE_CHECKING:
    from tpuflow.backends.inventory import FoundTpu, Inventory
    from tpuflow.settings import Settings


def fetch_inventory(settings: "Settings", zone: str | None = None) -> "Inventory":
    import asyncio

    async def fetch(project: str) -> "Inventory":
        async with open_cloud(settings) as cloud:
            return await cloud.list(project, zone)

    return asyncio.run(fetch(need_project(settings)))


def locate(settings: "Settings", name: str, zone: str | None) -> "FoundTpu":
    import asyncio

    from tpuflow.tools.tpus.find import find_tpu

    async def find(project: str) -> "FoundTpu":
        async with open_cloud(settings) as cloud:
            return await find_tpu(cloud, project, name, zone)

    return asyncio.run(find(need_project(settings)))


def _complete_name(incomplete: str) -> list[str]:
    try:
        entries = fetch_inventory(load_settings()).rows
    except TpuflowError:
        return []
    return [entry.name for entry in entries if entry.name.startswith(incomplete)]


def _complete_zone(incomplete: str) -> list[str]:
    return [zone for zone in ZONES if zone.startswith(incomplete)]


def _read_zone(text: str | None) -> str | None:
    return None if text in (None, "-") else expand_zone(str(text))


Name = Annotated[
    str,
    typer.Argument(
        help="The TPU's name, or the number that it ends with.", autocompletion=_complete_name
    ),
]
Zone = Annotated[
    str | None,
    typer.Option(
        "--zone",
        "-z",
        help="The zone, such as europe-west4-a, or euw4a for short.",
        callback=_read_zone,
        autocompletion=_complete_zone,
    ),
]
