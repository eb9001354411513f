"""What the commands that change one TPU have in common: options, a way to work, and a reply."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from tpuflow.cli.common import Json, Project, load_settings, open_cloud, print_json
from tpuflow.cli.lookup import Zone, locate
from tpuflow.cli.options import INTERRUPTED, DryRun
from tpuflow.cli.terminal import Log, echo, stopping_as_for_ctrl_c

if TYPE_CHECKING:
    from tpuflow.backends.inventory import FoundTpu
    from tpuflow.core.tpu import Place
    from tpuflow.settings import Settings
    from tpuflow.tools.tpus.admin import TpuAdmin

T = TypeVar("T")

NoWait = Annotated[
    bool, typer.Option("--async", help="Return as soon as Google has accepted the request.")
]


@dataclass(frozen=True)
class TpuCommand:
    zone: Zone = None
    no_wait: NoWait = False
    project: Project = None
    dry_run: DryRun = False
    as_json: Json = False

    @cached_property
    def settings(self) -> "Settings":
        return load_settings(self.project)

    @property
    def wait(self) -> bool:
        return not self.no_wait

    def locate(self, name: str) -> "FoundTpu":
        return locate(self.settings, name, self.zone)

    def with_admin(self, name: str, work: Callable[["TpuAdmin"], Awaitable[T]]) -> T:
        import asyncio

        from rich.console import Console
        from rich.text import Text

        from tpuflow.engine.services import Services
        from tpuflow.tools.tpus.admin import TpuAdmin

        async def main(log: Log) -> T:
            async with open_cloud(self.settings) as cloud:
                return await work(TpuAdmin(Services(self.settings, cloud, log.about(name))))

        try:
            with stopping_as_for_ctrl_c(), Console(stderr=True).status(Text(name)), Log() as log:
                return asyncio.run(main(log))
        except KeyboardInterrupt:
            echo(
                f"Interrupted. The cloud carries on with what it was asked, and {name} costs money "
                f"for as long as `tpuflow list` shows it. `tpuflow delete {name}` ends that.",
                err=True,
            )
            raise typer.Exit(INTERRUPTED) from None

    def report(self, name: str, place: "Place", status: str, undo: str | None = None) -> None:
        command = undo and f"tpuflow {undo} {name} --zone {place.zone} --project {place.project}"
        self.reply(name, place.zone, status, command)

    def reply(self, name: str, zone: str, status: str, undo: str | None = None) -> None:
        if self.as_json:
            print_json({"name": name, "zone": zone, "status": status, "undo": undo})
        else:
            echo(f"{name}: {status}." + (f" To undo: {undo}" if undo else ""))
