"""What several commands share. Light to import."""

import configparser
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.terminal import echo
from tpuflow.core.errors import BadInput

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

    from tpuflow.backends.cloud import Cloud
    from tpuflow.settings import Settings

#: In columns: more than any row has.
UNLIMITED_WIDTH = 100_000

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Project = Annotated[
    str | None,
    typer.Option(
        "--project",
        "-p",
        help="The Google Cloud project. Default: TPUFLOW_PROJECT, then gcloud's project.",
    ),
]


def load_settings(project: str | None = None) -> "Settings":
    from tpuflow.settings import Settings
    from tpuflow.tools.tpus.projects import with_project

    settings = Settings.load().with_identity()
    return with_project(settings, project or settings.project or _gcloud_project())


def need_project(settings: "Settings") -> str:
    if not settings.project:
        raise BadInput("No Google Cloud project. Set TPUFLOW_PROJECT, or pass --project.")
    return settings.project


def _gcloud_project() -> str | None:
    """Read gcloud's files, which is a second quicker than asking it."""
    if project := os.environ.get("CLOUDSDK_CORE_PROJECT"):
        return project
    folder = Path(os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser()
    config = configparser.ConfigParser(interpolation=None)
    try:
        active = os.environ.get("CLOUDSDK_ACTIVE_CONFIG_NAME")
        active = active or (folder / "active_config").read_text().strip()
        config.read(folder / "configurations" / f"config_{active}")
    except (OSError, configparser.Error):
        return None
    return config.get("core", "project", fallback=None)


def open_cloud(settings: "Settings") -> "Cloud":
    from tpuflow.backends.cloud import Cloud
    from tpuflow.cloud.credentials import default_credentials

    return Cloud(settings, default_credentials(settings))


def print_json(value: object) -> None:
    echo(json.dumps(value, indent=2, default=str))


def make_table(
    headings: Iterable[str], rows: Iterable[Iterable[object]], colours: Sequence[str] = ()
) -> "Table":
    """Cells are never read as markup, and None shows as "-". `colours` has one for each row."""
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(heading), overflow="fold") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, row_styles=colours)
    for row in rows:
        table.add_row(*(Text("-" if cell is None else str(cell)) for cell in row))
    return table


def print_table(table: "RenderableType", color: bool | None = None, *, fold: bool = True) -> None:
    """Long cells are folded to fit a terminal. In a pipe, a row always stays on one line."""
    from rich.console import Console

    width = None if fold and Console().is_terminal else UNLIMITED_WIDTH
    Console(width=width, force_terminal=color).print(table)
