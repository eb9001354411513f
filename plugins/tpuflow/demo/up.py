"""`tpuflow up`: Airflow's web UI on an emulated cloud, kept running until Ctrl-C."""

import shlex
import time
from contextlib import suppress

import typer

from tpuflow.core.errors import BadInput
from tpuflow.demo.airflow import QUICK_PARSING, USER, LocalAirflow, require_airflow
from tpuflow.demo.home import DemoHome, emulated_cloud, shipped_airflow
from tpuflow.demo.jax_install import workers_with_jax
from tpuflow.demo.project import shipped_project
from tpuflow.demo.restarts import Restarts

WELCOME = """
Airflow:  {url}
Login:    {user} / {password}

Trigger jax_nightly or smoke there. vllm_nightly is paused: see `make demo-vllm`.
A suite that you save in {suites} shows within 30 s.

To use `tpuflow` on this emulator, run this in another terminal, after each start:
  . {activate}
Then `tpuflow list` shows the TPUs, `tpuflow ssh NAME` logs in to one that is kept
after a failure, and `tpuflow delete NAME` deletes it early.

Ctrl-C stops everything."""


def serve(port: int | None) -> None:
    require_airflow()
    home = DemoHome.find()
    with suppress(KeyboardInterrupt), home.claim(typer.echo) as is_ours:
        if not is_ours:
            raise BadInput(f"`tpuflow up` is running already, at http://127.0.0.1:{home.port}")
        port = home.choose_port(port, typer.echo)
        restarts = Restarts(lambda text: typer.secho(text, fg="yellow"))
        while True:
            _serve_one_emulator(home, port, restarts)
            restarts.allow("The emulator", "Its TPUs are gone, and Airflow stopped with it.")


def welcome(home: DemoHome, url: str, password: str) -> str:
    suites, activate = shipped_project() / "include/suites", shlex.quote(str(home.activate))
    return WELCOME.format(url=url, user=USER, password=password, suites=suites, activate=activate)


def _serve_one_emulator(home: DemoHome, port: int, restarts: Restarts) -> None:
    """Return if it dies. The next has other ports, which Airflow learns only as it starts."""
    typer.echo("Starting an emulated Cloud TPU and Airflow...")
    with (
        emulated_cloud(home, **workers_with_jax(home.path, typer.echo)) as (emulator, env),
        shipped_airflow(home.airflow, env | QUICK_PARSING, port) as airflow,
    ):
        _prepare_dags(airflow)
        with home.publish(env):
            typer.echo(welcome(home, airflow.url, airflow.password))
            while emulator.process.poll() is None:
                airflow.restart_dead(restarts)
                time.sleep(1)


def _prepare_dags(airflow: LocalAirflow) -> None:
    airflow.client.wait_for_dag("jax_nightly")
    # As shipped, it would look for a TPU image in a public registry.
    airflow.client.set_paused("vllm_nightly", True)
