"""`tpuflow demo`: a JAX benchmark on an emulator and a real Airflow, preempted mid-run."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from typing import Any

import typer

from tpuflow.core import journal as j
from tpuflow.core.errors import TpuflowError
from tpuflow.core.names import DAG_LABEL, RUN_LABEL, slug
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import format_number
from tpuflow.demo.airflow import connect, has_airflow, outside_environment
from tpuflow.demo.client import AirflowClient, DagRun, wait_until
from tpuflow.demo.home import DemoHome, emulated_cloud, shipped_airflow
from tpuflow.demo.jax_install import workers_with_jax
from tpuflow.demo.project import shipped_project
from tpuflow.emulator import Control
from tpuflow.emulator.environment import read_env_file

RUN_TIMEOUT = 1800
TEST = "allreduce"


class RunLog:
    """Prints each lease's journal as it grows."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._printed: dict[tuple[DagRun, str], int] = {}

    def log(self, text: str, colour: str | None = None) -> None:
        typer.secho(f"{time.monotonic() - self._began:5.0f}s  {text}", fg=colour)

    def describe(self, event: j.Event) -> str:
        """Empty for an event that is left out."""
        return "" if isinstance(event, j.Ended) else event.message

    def print_new_events(self, run: DagRun, plan: str) -> None:
        """`plan` is the id of the lease's plan task."""
        journal, printed = run.journal(plan), self._printed.get((run, plan), 0)
        for event in journal.events[printed:]:
            if text := self.describe(event):
                self.log(text, "yellow" if isinstance(event, j.Abandoned) else None)
        self._printed[run, plan] = max(printed, len(journal.events))

    def follow(self, run: DagRun, plan: str, meanwhile: Callable[[], None] = lambda: None) -> None:
        turns = count()

        def is_over() -> bool:
            meanwhile()
            if next(turns) % 4:  # Airflow's answers take CPU time from the run itself.
                return False
            over = run.is_over()
            self.print_new_events(run, plan)
            return over

        wait_until(is_over, "the run to end", RUN_TIMEOUT, pause=0.3)


class EmulatedTpus:
    """The emulator's resources, or only those of one run: Airflow may have other runs."""

    def __init__(self, control: Control, run: DagRun | None = None) -> None:
        self._control = control
        self._labels = {DAG_LABEL: slug(run.dag_id), RUN_LABEL: slug(run.run_id)} if run else {}
        self._has_preempted = False

    def _ours(self, resources: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [each for each in resources if self._labels.items() <= each["labels"].items()]

    def preempt_once(self, announce: Callable[[str], None]) -> None:
        """Preempt the benchmark, if it now runs on all workers."""
        if self._has_preempted:
            return
        for node in self._ours(self._control.state()["nodes"]):
            processes = self._control.processes(node["name"])
            busy = {each["worker"] for each in processes if "jax_bench.py" in each["command"]}
            if busy and len(busy) == len(node["workers"]):
                announce(f"the benchmark is running on {len(busy)} workers: preempting it")
                self._control.preempt(node["name"])
                self._has_preempted = True

    def check_none_left(self) -> None:
        kinds = self._control.state().values()
        if left := [each["name"] for kind in kinds for each in self._ours(kind)]:
            raise TpuflowError(f"Still there: {', '.join(left)}")
        typer.secho("\nno TPU left", fg="green", bold=True)


def run_demo() -> None:
    run_log, home = RunLog(), DemoHome.find()
    if not has_airflow():
        _without_airflow(run_log, home)
        return
    with home.claim(run_log.log) as is_ours:
        if is_ours:
            _in_new_airflow(run_log, home)
        else:
            _in_running_airflow(run_log, home)


def _in_new_airflow(run_log: RunLog, home: DemoHome) -> None:
    """It has the database of `tpuflow up`, where the run and its logs can be seen afterwards."""
    options = workers_with_jax(home.path, run_log.log)
    run_log.log("starting an emulated Cloud TPU")
    with emulated_cloud(home, **options) as (emulator, env):
        run_log.log("starting Airflow")
        with shipped_airflow(home.airflow, env, home.choose_port(None, run_log.log)) as airflow:
            _trigger_and_follow(run_log, airflow.client, emulator.control, airflow.check_running)


def _in_running_airflow(run_log: RunLog, home: DemoHome) -> None:
    def check_up() -> None:
        if not home.env_file.exists():
            raise TpuflowError("`tpuflow up` has stopped, and with it the demo's Airflow.")

    control = Control(read_env_file(home.env_file)["TPUFLOW_EMULATOR_URL"])
    with closing(connect(home.airflow, home.port)) as client:
        run_log.log(f"using the emulator and Airflow of `tpuflow up`, at {client.url}")
        _trigger_and_follow(run_log, client, control, check_up)


def _trigger_and_follow(
    run_log: RunLog, client: AirflowClient, control: Control, check_airflow: Callable[[], None]
) -> None:
    client.set_paused("jax_nightly", False)
    run = client.trigger("jax_nightly")
    run_log.log("triggered the DAG jax_nightly")
    tpus = EmulatedTpus(control, run)

    def announce(text: str) -> None:
        # The journal has the job's start before any worker runs it.
        run_log.print_new_events(run, f"{TEST}.plan")
        run_log.log(text, "red")

    def meanwhile() -> None:
        check_airflow()
        tpus.preempt_once(announce)

    run_log.follow(run, f"{TEST}.plan", meanwhile)
    show_result(run.xcom(f"{TEST}.report", "result"), run.states())
    tpus.check_none_left()


def _without_airflow(run_log: RunLog, home: DemoHome) -> None:
    suite = shipped_project() / "include/suites/smoke.yaml"
    command = [sys.executable, "-m", "tpuflow", "run", str(suite), f"--test={TEST}", "--json"]
    options = workers_with_jax(home.path, run_log.log)
    run_log.log("starting an emulated Cloud TPU")
    with emulated_cloud(home, **options) as (emulator, env), tempfile.TemporaryFile() as printed:
        run_log.log(f"Airflow is not installed, so: tpuflow run {suite.name} --test {TEST}")
        tpus = EmulatedTpus(emulator.control)
        with subprocess.Popen(command, env=outside_environment() | env, stdout=printed) as run:
            try:
                while run.poll() is None:
                    tpus.preempt_once(lambda text: run_log.log(text, "red"))
                    time.sleep(0.1)
            finally:
                run.kill()  # Its TPU ends with the emulator.
        printed.seek(0)
        results = json.loads(printed.read() or "[null]")
        show_result(results[0], f"exit status {run.returncode}")
        tpus.check_none_left()


def show_result(result: dict[str, Any] | None, ending: object) -> None:
    if not result or result["outcome"] not in (Outcome.PASSED, Outcome.REGRESSED):
        raise TpuflowError(f"The run did not pass: {result['reason'] if result else ending}")
    print_result(result)


def print_result(result: dict[str, Any]) -> None:
    tries = f"{result['attempts']} attempt(s) and {result['preemptions']} preemption(s)"
    colour = "green" if result["outcome"] == Outcome.PASSED else "yellow"
    typer.secho(f"\n{result['test']} {result['outcome']} after {tries}", fg=colour, bold=True)
    width = max(map(len, result["metrics"]), default=0)
    for name, value in result["metrics"].items():
        typer.echo(f"  {name:<{width}}  {format_number(value)}")
    typer.echo("  (measured on this machine's CPU, standing in for the chips)")
