"""Running several tests at once in this process, and giving their TPUs back on Ctrl-C."""

import asyncio
import signal
from collections.abc import Sequence

import typer

from tpuflow.cli.common import narrator, open_cloud
from tpuflow.cli.options import INTERRUPTED
from tpuflow.core.journal import Journal
from tpuflow.core.plan import Plan
from tpuflow.core.result import Result
from tpuflow.engine.runner import run_test
from tpuflow.engine.world import World
from tpuflow.settings import Settings

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


async def run_suite(leases: Sequence[tuple[Plan, Journal]], settings: Settings) -> list[Result]:
    cancel = _cancel_on_signal([plan for plan, _ in leases])
    async with open_cloud(settings) as cloud:
        runs = [
            run_test(plan, journal, World(settings, cloud, narrator(plan.owner.test)), cancel)
            for plan, journal in leases
        ]
        # One test's crash must not cut short the others' release.
        ended = await asyncio.gather(*runs, return_exceptions=True)
    for crash in ended:
        if isinstance(crash, BaseException):
            raise crash
    return [result for result in ended if isinstance(result, Result)]


def _cancel_on_signal(plans: Sequence[Plan]) -> asyncio.Event:
    cancel, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal() -> None:
        if cancel.is_set():
            names = ", ".join(plan.name for plan in plans)
            typer.echo(
                f"Leaving. These may still cost money (see `tpuflow list`): {names}", err=True
            )
            raise SystemExit(INTERRUPTED)
        cancel.set()
        typer.echo("Stopping, and giving the TPUs back. Ctrl-C again leaves them.", err=True)

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, on_signal)
    loop.add_signal_handler(signal.SIGHUP, cancel.set)
    return cancel
