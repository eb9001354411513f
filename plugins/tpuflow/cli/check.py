"""`tpuflow check`."""

from pathlib import Path
from typing import Annotated

import typer

from tpuflow.cli.common import Json, print_json
from tpuflow.cli.terminal import echo


def check(
    paths: Annotated[list[Path], typer.Argument(help="Suites, fleets, or folders of them.")],
    as_json: Json = False,
) -> None:
    """Check files offline, and list their tests and maximum cost. Exits 2 if one is broken."""
    from tpuflow.cli.check_output import file_as_json, print_file
    from tpuflow.settings import Settings
    from tpuflow.tools.checking.files import check_paths

    settings = Settings.load()
    files = check_paths(paths, settings)
    broken = [file for file in files if file.problems]
    if as_json:
        print_json({"ok": not broken, "files": [file_as_json(file, settings) for file in files]})
    else:
        for file in files:
            print_file(file, settings)
    for file in broken:
        echo("\n".join(file.problems), err=True)
    echo(f"{len(files)} checked, {len(broken)} broken.", err=True)
    if broken:
        raise typer.Exit(2)
