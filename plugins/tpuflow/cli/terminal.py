"""Output and signals. A closed pipe or terminal must not keep a command from releasing TPUs."""

import errno
import io
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self, TextIO

import typer

from tpuflow.core.errors import TpuflowError

#: A closed pipe, and a closed terminal.
NOBODY_READS = (errno.EPIPE, errno.EIO)
#: How many messages wait for a reader that has paused. Later ones are dropped.
BACKLOG = 2000


def prepare_standard_streams() -> None:
    """Make writing to them safe, even if they are closed or the command runs in the background."""
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # It would suspend a background job that logs.
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:  # A socket or a database would get its number, and with it our output.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A job's output may have any character.


def echo(text: str, *, err: bool = False) -> None:
    """Print, if anyone still reads. Results that a full disk refuses are still an error."""
    try:
        typer.echo(text, err=err)
    except OSError as error:
        if error.errno in NOBODY_READS:
            _discard(sys.stderr if err else sys.stdout)
        elif not err:
            _discard(sys.stdout)
            raise TpuflowError(f"The output could not be written: {error.strerror}.") from None


def _discard(stream: TextIO) -> None:
    """Python flushes once more at exit, and would change the exit code."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def stop_signals() -> list[int]:
    """Those that ask a command to stop. `nohup` and `&` ignore some, and they stay ignored."""
    others = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
    heeded = (number for number in others if signal.getsignal(number) is not signal.SIG_IGN)
    return [signal.SIGINT, signal.SIGTERM, *heeded]


@contextmanager
def handling_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """In the running event loop. Only the main thread gets signals."""
    import asyncio  # Slow to import for `--help`.

    loop = asyncio.get_running_loop()
    numbers = stop_signals() if threading.current_thread() is threading.main_thread() else []
    for number in numbers:
        loop.add_signal_handler(number, handler, number)
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


@contextmanager
def stopping_as_for_ctrl_c() -> Iterator[None]:
    """Turn each of the stop signals into a `KeyboardInterrupt`."""
    if threading.current_thread() is not threading.main_thread():  # Signals go to that one.
        yield
        return
    before = {
        number: signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
        for number in stop_signals()
    }
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Which asyncio looks for.
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Log:
    """Writes to stderr from a thread, so that a pager or Ctrl-S holds up nothing else."""

    def __init__(self) -> None:
        self._waiting: queue.Queue[str | None] = queue.Queue(BACKLOG)
        self._dropped = 0
        self._writer = threading.Thread(target=self._write_all, daemon=True)

    def __enter__(self) -> Self:
        self._writer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._waiting.put(None)
        self._writer.join()
        if self._dropped:
            echo(
                f"{self._dropped:,} messages were dropped, because the output was not being read.",
                err=True,
            )

    def write(self, text: str) -> None:
        try:
            self._waiting.put_nowait(text)
        except queue.Full:
            self._dropped += 1

    def about(self, subject: str) -> Callable[[str], None]:
        """Return a function that marks each line with the time and the subject."""

        def log(text: str) -> None:
            mark = f"{time.strftime('%H:%M:%S')} {subject}:"
            self.write("\n".join(f"{mark} {line}" for line in text.splitlines()))

        return log

    def of_lease(self, name: str) -> Callable[[str], None]:
        """Return the function that takes the log of one of this run's leases."""
        return self.about(name)

    def _write_all(self) -> None:
        while (text := self._waiting.get()) is not None:
            with suppress(Exception):
                echo(text, err=True)
