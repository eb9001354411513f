"""`tpuflow run`: a suite's tests, without Airflow."""

from pathlib import Path
from typing import Annotated

import typer

from tpuflow.cli.common import Json, Project
from tpuflow.cli.options import Format, Output
from tpuflow.core.errors import BadInput


def run(
    suite: Annotated[Path, typer.Argument(help="A suite file.")],
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Only this test, or those like 'llama-*'. Repeatable."),
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Run only the tests whose latest result did not pass.")
    ] = False,
    date: Annotated[
        str | None,
        typer.Option(
            metavar="YYYY-MM-DD",
            help="Run the suite for this night, and store the results under it, "
            "as a backfill does.",
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="FIELD=VALUE",
            help="Change a field, as in tier=spot or env.BATCH=8. Repeatable. "
            "The results stay out of the baseline.",
        ),
    ] = None,
    notify: Annotated[
        bool | None,
        typer.Option(
            "--notify/--no-notify",
            help="Send the digest to the suite's `notify`. Default: yes, without --set, --test "
            "or --failed.",
        ),
    ] = None,
    project: Project = None,
    logs: Annotated[
        bool, typer.Option("--logs", help="Show the tests' logs, in place of the live table.")
    ] = False,
    output: Output = Format.TABLE,
    as_json: Json = False,
) -> None:
    """Run a suite's tests. Exits 0 only if all passed, and 2 for bad input."""
    from tpuflow.cli.suite_command import SuiteCommand

    if as_json and output is Format.MARKDOWN:
        raise BadInput("Choose either --json or --format markdown.")
    command = SuiteCommand.of(suite, test or (), date, assignments or (), project)
    trial = "--set" if assignments else "--test" if test else "--failed" if failed else None
    if failed:
        command = command.only_failed()
    command.run(Format.JSON if as_json else output, logs=logs, notify=notify, trial=trial)
