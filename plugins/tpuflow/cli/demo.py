"""`tpuflow demo` and `tpuflow up`: the product on an emulated cloud."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from tpuflow.core.errors import TpuflowError


def demo() -> None:
    """Run a JAX benchmark on an emulated TPU, preempt it mid-run, and watch it recover."""
    from tpuflow.demo.jax_benchmark import run_demo

    with _emulator_errors_as_ours():
        run_demo()


def up(
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help="Default: as last time, or 8080. If it is in use, another."
        ),
    ] = None,
) -> None:
    """Start the emulator and Airflow's web UI on loopback, until Ctrl-C."""
    from tpuflow.demo.up import serve

    with _emulator_errors_as_ours():
        serve(port)


@contextmanager
def _emulator_errors_as_ours() -> Iterator[None]:
    """So that they are printed as one line, not as a traceback."""
    from tpuflow.emulator import EmulatorError

    try:
        yield
    except EmulatorError as error:
        raise TpuflowError(str(error)) from None
