"""What several commands share. Light to import."""

import configparser
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.terminal import echo
from tpuflow.core.errors import BadInput

if TYPE_CHECKING:
    from tpuflow.backends.cloud import Cloud
    from tpuflow.settings import Settings

Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Project = Annotated[
    str | None, typer.Option("--project", "-p", help="Default: the setting, then gcloud's.")
]


def load_settings(project: str | None = None) -> "Settings":
    from tpuflow.settings import Settings

    settings = Settings.load().with_identity()
    return settings.model_copy(update={"project": project or settings.project or _gcloud_project()})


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
