"""Running several tests at once in this process, and giving their TPUs back on Ctrl-C."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from tpuflow.cli.common import open_cloud
from tpuflow.cli.live import LiveLog, can_redraw
from tpuflow.cli.log_files import LogFiles
from tpuflow.cli.terminal import Log, handling_stop_signals
from tpuflow.core.plan import Plan
from tpuflow.engine.errors import describe
from tpuflow.engine.services import Services
from tpuflow.remote.open_files import raise_open_file_limit
from tpuflow.results.building import describe_leak
from tpuflow.settings import Settings
from tpuflow.tools.runner.ordering import LeaseRunner, PlannedLease
from tpuflow.tools.runner.records import Record, RunRecords
from tpuflow.tools.runner.run import Finished, run_lease

#: Open files for the API, the database and Python itself; and for each worker, tunnel included.
BASE_FILES, FILES_PER_WORKER = 40, 4
#: After a second Ctrl-C, the time that delete calls still get to go out.
LAST_SECONDS = 3


class Interrupts:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.stop, self.leave = asyncio.Event(), asyncio.Event()
        #: Ctrl-C was pressed again.
        self.insisted = False

    def handled(self) -> AbstractContextManager[None]:
        return handling_stop_signals(self._on_signal)

    def _on_signal(self, number: int) -> None:
        """Terminals and supervisors repeat their signals, so only a second Ctrl-C leaves early."""
        if not self.stop.is_set():
            self.stop.set()
            self._log.write(
                "Stopping, and releasing the TPUs. Press Ctrl-C again to exit without waiting."
            )
        elif number == signal.SIGINT and not self.insisted:
            self.insisted = True
            self._log.write("Leaving. TPUs reported as leaked may still cost money.")
            asyncio.get_running_loop().call_later(LAST_SECONDS, self.leave.set)


async def run_leases(
    leases: Sequence[PlannedLease], settings: Settings, *, live: bool = False
) -> tuple[list[Finished], Interrupts]:
    """Return how each ended, and what the user pressed meanwhile.

    :param live: On a terminal, show a table in place of the logs.
    """
    records, plans = RunRecords(settings), [lease.plan for lease in leases]
    run = plans[0].owner.run
    table = LiveLog(leases, LogFiles(settings.home, run)) if live and can_redraw() else None
    with table or Log() as log, records.running(run), records.of_dead_runs() as dead:
        interrupts, room = Interrupts(log), _room_for(plans, log)
        runner = LeaseRunner(leases, room, interrupts.stop, interrupts.leave, table)
        async with open_cloud(settings) as cloud:
            services = Services(settings, cloud, log.write)
            runs = [
                runner.run(lease, replace(services, write_log=log.of_lease(lease.plan.owner.test)))
                for lease in leases
            ]
            cleanups = [_clean_up(left, services, log, interrupts) for left in dead]
            with interrupts.handled():
                # One test's crash must not cut short the others' release.
                ended = await asyncio.gather(*runs, *cleanups, return_exceptions=True)
    for crash in ended:
        if isinstance(crash, BaseException):
            raise crash
    return [each for each in ended if isinstance(each, Finished)], interrupts


async def settle_dead_runs(settings: Settings) -> tuple[list[bool], Interrupts]:
    """Release what killed runs have left, as `run_leases` does. Say of each lease if it is gone."""
    with Log() as log, RunRecords(settings).of_dead_runs() as dead:
        interrupts = Interrupts(log)
        if not dead:
            return [], interrupts
        async with open_cloud(settings) as cloud:
            services = Services(settings, cloud, log.write)
            with interrupts.handled():
                cleanups = (_clean_up(left, services, log, interrupts) for left in dead)
                return await asyncio.gather(*cleanups), interrupts


async def _clean_up(left: Record, services: Services, log: Log, interrupts: Interrupts) -> bool:
    """Return whether it is released. Its result is stored, but has no bearing on this run's."""
    services, owner = replace(services, write_log=log.about(left.plan.name)), left.plan.owner
    services.log(
        f"releasing what {owner.test} of {owner.dag} ({owner.run}) left: its process is gone"
    )
    stopped = asyncio.Event()
    stopped.set()
    try:
        ended = await run_lease(left.plan, left.journal, services, stopped, interrupts.leave)
    except Exception as error:
        services.log(describe(error))
        return False
    outcomes = ", ".join(dict.fromkeys(result.outcome for result in ended.results))
    stored = f", and stored as {outcomes}" if outcomes else ""
    leak = describe_leak(left.plan, ended.journal)
    services.log(leak or f"released{stored}")
    return not leak


def _room_for(plans: Sequence[Plan], log: Log) -> asyncio.Semaphore:
    """Where the system allows too few open files for all tests, they take turns."""
    tpus = [place.tpu for plan in plans for place in plan.places]
    workers = max((tpu.workers or 1) * tpu.slices for tpu in tpus)
    limit = raise_open_file_limit()
    at_once = max((limit - BASE_FILES) // (FILES_PER_WORKER * workers), 1)
    if at_once < len(plans):
        log.write(f"Running {at_once} at a time, as `ulimit -Hn` allows only {limit} open files.")
    return asyncio.Semaphore(at_once)
