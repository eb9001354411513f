"""A real Airflow with 4 worker slots and an emulator, for the benchmarks that need a scheduler."""

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from tpuflow.demo.airflow import LocalAirflow
from tpuflow.demo.client import DagRun, wait_until
from tpuflow.emulator import Control, Emulator

PATIENCE = 3600


@dataclass
class Rig:
    airflow: LocalAirflow
    control: Control
    #: Each endless job leaves a file here, named after its TPU, when it starts.
    started: Path
    has_cluster: bool
    _numbers: Iterator[int] = field(default_factory=count)

    def trigger(self, dag: str) -> DagRun:
        return self.airflow.client.trigger(dag, dag_run_id=f"run{next(self._numbers)}")

    def trigger_together(self, dag: str, runs: int) -> list[DagRun]:
        client = self.airflow.client
        client.wait_for_dag(dag)
        client.call("PATCH", f"/dags/{dag}", json={"is_paused": True})
        started = [self.trigger(dag) for _ in range(runs)]
        client.call("PATCH", f"/dags/{dag}", json={"is_paused": False})
        return started

    def runs(self, *states: str) -> int:
        query = {"state": states, "limit": 1}
        found = self.airflow.client.call("GET", "/dags/~/dagRuns", params=query)
        return int(found["total_entries"])

    def tasks(self, *states: str, **more: str) -> int:
        query = {"state": states, "limit": 1, **more}
        found = self.airflow.client.call("GET", "/dags/~/dagRuns/~/taskInstances", params=query)
        return int(found["total_entries"])

    def has_request(self) -> bool:
        return any(self.control.state().values())

    def deletes(self) -> list[float]:
        """When each call came that deletes a TPU, or on GKE its Job."""
        calls = self.control.calls("Delete*")
        if self.has_cluster:
            on_gke = self.control.kubernetes_calls()
            calls += [c for c in on_gke if (c["verb"], c["resource"]) == ("delete", "jobs")]
        return [call["time"] for call in calls]

    def jobs(self) -> list[str]:
        return [path.name for path in self.started.iterdir()]

    def await_jobs(self, total: int, deferred: bool) -> None:
        def all_run() -> bool:
            self.airflow.check_running()
            running = len(self.jobs()) == total
            return running and (not deferred or self.tasks("deferred", task_id="t.test") == total)

        wait_until(all_run, f"{total} jobs to run", PATIENCE, pause=2)

    def preempt_jobs(self) -> list[float]:
        """Return the seconds from each preemption to the call that deletes its remains."""
        struck = {}
        for name in self.jobs():
            (self.started / name).unlink()
            struck[name] = time.time()
            self.control.preempt(name)

        def delays() -> list[float] | None:
            self.airflow.check_running()
            found: dict[str, float] = {}
            for call in self.control.calls("Delete*"):
                name = call["resource"].rpartition("/")[2]
                if call["time"] > struck.get(name, float("inf")):
                    found.setdefault(name, call["time"] - struck[name])
            return list(found.values()) if len(found) == len(struck) else None

        return wait_until(delays, "every recovery to begin", PATIENCE, pause=1)


@contextmanager
def rig(env: Mapping[str, str] = {}, gke: bool = False) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (started := folder / "started").mkdir()
        with Emulator(share=[started], worker_env={"STARTED": str(started)}, gke=gke) as emulator:
            env = {
                **emulator.env,
                "TPUFLOW_HOME": str(folder / "tpuflow"),
                "TPUFLOW_DEPLOYMENT": "bench",
                "TPUFLOW_SECRET": "only-for-this-benchmark",
                **env,
            }
            dags = Path(__file__).resolve().with_name("scheduler_dags")
            with LocalAirflow(folder / "airflow", dags, env) as airflow:
                yield Rig(airflow, emulator.control, started, gke)
