"""Options and prompts that several commands share. Light to import."""

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from enum import StrEnum
from functools import wraps
from typing import Annotated, Any

import typer

from tpuflow.core.errors import BadInput

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
User = Annotated[str | None, typer.Option(help="The account to log in as.")]
INTERRUPTED = 130
ONLY_TESTS_ON_GKE = (
    "This command is for TPU VMs, as pods on a cluster need an image and end with their test. "
    "Give a test `cluster` and `image`, and use `tpuflow run`."
)


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"


Output = Annotated[Format, typer.Option("--format", help="How to print it.")]


def _refuse_cluster(name: str | None) -> None:
    if name is not None:
        raise BadInput(ONLY_TESTS_ON_GKE)


#: Says more than "No such option" to those who expect one.
NoCluster = Annotated[
    str | None, typer.Option("--cluster", hidden=True, is_eager=True, callback=_refuse_cluster)
]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take dataclasses, whose fields the user gives as arguments and options."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]]
        )
    ]
    # Help lists a command's own options before the shared ones.
    flat.sort(key=lambda each: each.name not in own and each.default is not each.empty)
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        if sys.stdin.isatty():
            raise
        raise BadInput("There is no terminal to ask for confirmation. Pass --yes.") from None
    if not agreed:
        raise typer.Abort


def pairs(entries: Iterable[str] | None, option: str) -> dict[str, str]:
    split = [entry.partition("=") for entry in entries or ()]
    if not all(name and sign for name, sign, _ in split):
        raise BadInput(f"{option} takes NAME=value.")
    return {name: value for name, _, value in split}


def secret_references(names: Iterable[str] | None) -> dict[str, str]:
    references = {name: f"env:{name}" for name in names or ()}
    if not all(name.isidentifier() for name in references):
        raise BadInput("--secret takes the name of an environment variable, never a value.")
    return references
