"""Sets the demo up, and runs its nights in a real Airflow."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import typer

from tpuflow.core.errors import TpuflowError
from tpuflow.core.result import Result
from tpuflow.demo.airflow import LocalAirflow, require_airflow
from tpuflow.demo.bisection import story
from tpuflow.demo.bisection.repository import SLOW, Edit, make_repository, require_git
from tpuflow.demo.bisection.trials import TrialLog
from tpuflow.demo.client import DagRun, wait_until
from tpuflow.demo.home import DemoHome, emulated_cloud
from tpuflow.demo.jax_benchmark import RUN_TIMEOUT, EmulatedTpus, RunLog
from tpuflow.demo.jax_install import workers_with_jax
from tpuflow.demo.project import copy_dags
from tpuflow.results.detector import MIN_HISTORY
from tpuflow.settings import Settings
from tpuflow.store.database import Store
from tpuflow.store.runs import Selection

NIGHTLY, TEST, BISECT = "nightly", "predict", "tpu_bisect"
SUITE = f"""\
name: {NIGHTLY}
schedule: 0 0 * * *
tests:
  - name: {TEST}
    tpu: {{accelerator: v6e-1, zones: us-east5-b, tier: spot}}
    source: {{git: ../../repository}}
    run: python3 src/bench.py
    timeout: 5m
    setup_timeout: 5m
    metrics:
      {story.METRIC}: {{better: lower, unit: ms, regex: '{story.METRIC}=(\\S+)'}}
    confirm: true
    bisect: true
"""
#: An emulated TPU is ready in a moment, so looking for it often saves most of the wait.
EMULATOR, POLLING = {"operation_seconds": 0.1}, {"TPUFLOW_POLL_INTERVAL": "0.5"}


@dataclass(frozen=True)
class Nightly:
    airflow: LocalAirflow
    store: Store
    run_log: RunLog
    #: Fixed at the start, so that the demo may run across midnight.
    today: date

    def backfill(self) -> list[Result]:
        """Return the results of the nights that a baseline needs, oldest first."""
        first, last = (self._start_of(days_ago) for days_ago in (MIN_HISTORY, 1))
        self.airflow.client.backfill(NIGHTLY, first, last)
        self.run_log.log(f"backfilling {NIGHTLY} from {first.date()} to {last.date()}")

        def are_over() -> bool:
            self.airflow.check_running()
            return len(self.airflow.client.runs(NIGHTLY, "success", "failed")) == MIN_HISTORY

        wait_until(are_over, "the backfill to end", RUN_TIMEOUT, pause=1)
        return list(self.store.runs.find(Selection([NIGHTLY])))[::-1]

    def run_tonight(self) -> DagRun:
        run = self.airflow.client.trigger(NIGHTLY, logical_date=self._start_of(0).isoformat())
        self._follow(run, f"{TEST}.plan", f"triggered {NIGHTLY} for {self.today}")
        return run

    def follow_bisection(self) -> None:
        """The demo does not start it: the nightly has, before its own run ended."""
        runs = self.airflow.client.runs(BISECT)
        story.check(len(runs) == 1, f"The nightly started {len(runs)} runs of {BISECT}, not one.")
        self._follow(runs[0], "plan", f"the nightly has started {BISECT}, as {runs[0].run_id}")
        story.check(runs[0].state() == "success", f"{BISECT} failed: {runs[0].states()}")

    def result_of(self, run: DagRun) -> Result:
        if not (found := next(self.store.runs.find(Selection([NIGHTLY], run=run.run_id)), None)):
            raise TpuflowError(f"The run stored no result: {run.states()}")
        return found

    def _follow(self, run: DagRun, plan: str, news: str) -> None:
        typer.echo()
        self.run_log.log(news)
        self.run_log.follow(run, plan, self.airflow.check_running)

    def _start_of(self, days_ago: int) -> datetime:
        return datetime.combine(self.today - timedelta(days=days_ago), time.min, UTC)


def run_bisect_demo() -> None:
    require_airflow()
    require_git()
    run_log, shared_home, today = TrialLog(), DemoHome.find(), datetime.now(UTC).date()
    options = workers_with_jax(shared_home.path, run_log.log)
    with _empty_home(shared_home, run_log) as home:
        commits = make_repository(home.path / "repository", today)
        run_log.log(f"made {len(commits)} commits of a JAX program in {home.path / 'repository'}")
        run_log.log("starting an emulated Cloud TPU and Airflow")
        with (
            emulated_cloud(home, **options, **EMULATOR) as (emulator, env),
            LocalAirflow(home.airflow, _write_dags(home), env | POLLING) as airflow,
        ):
            airflow.client.wait_for_dag(BISECT)
            store = Store.open(Settings(home=home.path, realm=env["TPUFLOW_REALM"]))
            _play(Nightly(airflow, store, run_log, today), commits)
            EmulatedTpus(emulator.control).check_none_left()


def _play(nightly: Nightly, commits: dict[Edit, str]) -> None:
    history = nightly.backfill()
    story.tell_history(history, [_last_commit(commits, n) for n in range(MIN_HISTORY, 0, -1)])
    run = nightly.run_tonight()
    tonight = nightly.result_of(run)
    story.tell_suspicion(tonight, _last_commit(commits, 0))
    story.tell_confirmation(tonight, history[-1])
    story.tell_verdict(tonight, run.state())
    nightly.follow_bisection()
    story.tell_culprit(nightly.result_of(run), commits[SLOW])


def _last_commit(commits: dict[Edit, str], days_ago: int) -> str:
    return [commit for edit, commit in commits.items() if edit.days_ago >= days_ago][-1]


@contextmanager
def _empty_home(shared_home: DemoHome, run_log: RunLog) -> Iterator[DemoHome]:
    """With an earlier start's results, the regression would be known and not be searched again."""
    guard = DemoHome(shared_home.path / "bisect")
    with guard.claim(run_log.log):
        home = DemoHome(guard.path / "latest")
        if home.path.exists():
            shutil.rmtree(home.path)
        try:
            yield home
        except TpuflowError as error:
            raise TpuflowError(f"{error}\nThe logs are in {home.airflow}") from error


def _write_dags(home: DemoHome) -> Path:
    dags = copy_dags(home.path / "dags", "suites.py", "tpu_searches.py")
    (dags / "suites").mkdir()
    (dags / "suites" / f"{NIGHTLY}.yaml").write_text(SUITE)
    return dags
