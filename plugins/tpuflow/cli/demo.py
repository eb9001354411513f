"""`tpuflow demo` and `tpuflow up`: the product on an emulated cloud."""

from typing import Annotated

import typer


def demo(
    bisect: Annotated[
        bool,
        typer.Option(
            "--bisect",
            help="Run the other demo, in which a nightly finds the commit that slowed it.",
        ),
    ] = False,
) -> None:
    """Run a JAX benchmark on an emulated TPU, preempt it mid-run, and watch it recover."""
    if bisect:
        from tpuflow.demo.bisection.run import run_bisect_demo

        run_bisect_demo()
    else:
        from tpuflow.demo.jax_benchmark import run_demo

        run_demo()


def up(
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="Airflow's port. Default: the last one used, or 8080. If it is taken, "
            "a free one is chosen.",
        ),
    ] = None,
) -> None:
    """Start the emulator and Airflow's web UI on loopback, until Ctrl-C."""
    from tpuflow.demo.up import serve

    serve(port)
