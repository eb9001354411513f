"""Pins a release: has its code write everything that it stores, into a folder for the tests.

PYTHONPATH=CHECKOUT/plugins .venv/bin/python -m tests.release.record CHECKOUT COMMIT
"""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import date
from pathlib import Path
from unittest.mock import patch

from google.auth.credentials import AnonymousCredentials

from tests.release import cloud, surface
from tests.release.recording import SCRATCH
from tests.results.making import STEADY, run_night, run_nights
from tests.support.postgres import running_postgres
from tests.support.programs import require
from tpuflow.backends.cloud import Cloud
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.core.plan import Limit
from tpuflow.demo.airflow import LocalAirflow
from tpuflow.demo.client import wait_until
from tpuflow.emulator import Emulator
from tpuflow.engine.lease import Lease
from tpuflow.engine.planning import plan_lease
from tpuflow.engine.services import Services
from tpuflow.settings import Settings
from tpuflow.suites import make_test

HERE = Path(__file__).parent
ENV = {
    "TPUFLOW_DEPLOYMENT": "pinned",
    "TPUFLOW_SECRET": "only-for-the-pinned-release",
    "TPUFLOW_POLL_INTERVAL": "0.2",
    "TOKEN": "not-a-real-token",
    "LOGNAME": "alice",
}
TPU = {"accelerator": "v6e-1", "zones": cloud.ZONE, "tier": "spot"}
NODE = {"acceleratorType": "v6e-1", "runtimeVersion": "v2-alpha-tpuv6e"}
#: Jobs wait only on the workers of the recording, so that they are caught in mid-run.
WAIT = '[ -z "$RECORDING" ] || sleep 1000'
TEST = {
    "name": "bench",
    "tpu": TPU,
    "setup": "touch set-up",
    "run": ["test -e set-up", WAIT, 'echo "speed=$SPEED"'],
    "env": {"SPEED": 100},
    "secrets": {"TOKEN": "env:TOKEN"},
    "stall": {"timeout": "30m"},
    "metrics": {"speed": {"better": "higher", "min": 1, "regex": r"speed=(\d+)"}},
}
#: The parts of a plan that the test above lacks.
RARER_FIELDS = {
    "tpu": {**TPU, "disks": ["data"], "labels": {"team": "a"}},
    "files": ["bench.py"],
    "reports": [{"format": "vllm-serve", "path": "serve.json"}],
}


class Recorder:
    def __init__(self, emulator, scratch, folder):
        self.emulator, self.scratch, self.folder = emulator, scratch, folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(str(self.scratch), SCRATCH).rstrip("\n") + "\n")

    def write_json(self, name, value):
        self.write(name, json.dumps(value, indent=1))

    def start_afresh(self, name):
        self.emulator.control.reset()
        os.environ["TPUFLOW_HOME"] = str(self.scratch / name)
        return Settings.load()

    def keep_home(self, home):
        """A database becomes SQL, which can be read and compared."""
        for path in [*home.glob("spool/**/*.json"), *home.glob("deleted/**/*.json")]:
            self.write(path.relative_to(self.scratch), path.read_text())
        for path in home.glob("*.db"):
            with closing(sqlite3.connect(path)) as database:
                self.write(f"{path.relative_to(self.scratch)}.sql", "\n".join(database.iterdump()))

    def results(self):
        """The history, and then a night that found no store."""
        settings = self.start_afresh("results")
        run_history(settings)
        self.write("results/list.json", tpuflow("results", "list", "--json"))
        down = Settings.load(database_url="postgresql://nobody@127.0.0.1:9/none")
        assert not run_night(down, 10, 80.5, versions={"jax": "2"}).stored
        self.keep_home(settings.home)

    def results_on_postgresql(self):
        with running_postgres() as cluster, patch.dict(os.environ):
            url = os.environ["TPUFLOW_DATABASE_URL"] = cluster.new_database()
            run_history(self.start_afresh("postgresql"))
            command = [require("pg_dump", package="postgresql"), "--inserts", "--no-owner", url]
            lines = subprocess.check_output(command, text=True).splitlines()
        # Without comments, and the commands that only psql knows.
        sql = (line for line in lines if line and not line.startswith(("--", "\\")))
        self.write("results/postgresql.sql", "\n".join(sql))

    def deleted(self):
        settings = self.start_afresh("deleted")
        spec = ("--accelerator=v6e-1", "--label=team=a", "--metadata=colour=red", "-d", "Mine.")
        tpuflow("create", "mine", f"--zone={cloud.ZONE}", "--expires=8h", *spec)
        self.write_json("deleted/cloud.json", cloud.read(self.emulator))
        tpuflow("delete", "mine", "--yes")
        self.keep_home(settings.home)

    async def leases(self):
        settings, control = self.start_afresh("leases"), self.emulator.control
        services = Services(settings, Cloud(settings, AnonymousCredentials()), print)
        (self.scratch / "bench.py").touch()
        self.keep_lease("planned", self.plan(services, **RARER_FIELDS))

        control.hold("WAITING_FOR_RESOURCES")
        async with self.plan(services) as lease:
            await lease.reach(Goal.REQUESTED)
            self.keep_lease("queued", lease)
            control.release()
            await lease.reach(Goal.SET_UP)
            self.keep_lease("set_up", lease)
            await lease.advance(Goal.WORK_STARTED)
            self.keep_lease("running", lease)
            control.hold("WAITING_FOR_RESOURCES")
            control.preempt(lease.plan.name)
            while not (lease.progress.preemptions and self.is_queued()):
                await lease.advance(Goal.FINISHED)
            self.keep_lease("preempted", lease)

        control.reset()
        cloud.create_node(self.emulator, "theirs", **NODE)
        async with self.plan(services, tpu={"existing": "theirs", "zones": cloud.ZONE}) as lease:
            await lease.reach(Goal.SET_UP)
            await lease.advance(Goal.WORK_STARTED)
            self.keep_lease("borrowed", lease)
        await services.cloud.close()

    def is_queued(self):
        requests = self.emulator.control.state()["queued_resources"]
        return [each["state"] for each in requests] == ["WAITING_FOR_RESOURCES"]

    def plan(self, services, **fields):
        test = make_test(TEST | fields, self.scratch)
        owner = Owner(deployment="pinned", dag="nightly", run="scheduled__2026-01-02", test="bench")
        limit, night = Limit.of_suite("nightly", 2), date(2026, 1, 2)
        return Lease(*plan_lease(test, owner, self.emulator.project, night, limit=limit), services)

    def keep_lease(self, stage, lease):
        parts = {"plan": lease.plan, "journal": lease.journal}
        stored = {name: json.loads(part.model_dump_json()) for name, part in parts.items()}
        self.write_json(f"leases/{stage}.json", {**stored, "cloud": cloud.read(self.emulator)})

    def airflow(self):
        """The three triggers and their runs' XComs, from the database of a real Airflow."""
        settings, dags = self.start_afresh("airflow"), self.scratch / "dags"
        shutil.copytree(HERE / "dags", dags)
        shutil.copy(surface.ROOT / "dags/tpu_babysitter.py", dags)
        cloud.create_node(self.emulator, "train", **NODE, metadata={"colour": "red"})
        env = {**self.emulator.env, **ENV, "TPUFLOW_HOME": str(settings.home)}
        env["AIRFLOW__CORE__PLUGINS_FOLDER"] = str(surface.ROOT / "plugins")
        with LocalAirflow(self.scratch / "server", dags, env) as airflow:
            airflow.client.trigger("pinned")
            airflow.client.trigger("tpu_babysitter", {"name": "train", "run": WAIT})
            triggers = wait_until(lambda: self.deferred(airflow), "three triggers", 900, 1)
            xcoms = query(airflow, "SELECT dag_id, task_id, key, value FROM xcom")
            xcoms = [{**each, "value": json.loads(each["value"])} for each in xcoms]
            self.write_json("airflow/triggers.json", triggers)
            self.write_json("airflow/xcoms.json", xcoms)
            self.write_json("airflow/cloud.json", cloud.read(self.emulator))
            self.keep_home(settings.home)

    def deferred(self, airflow):
        """The triggers by task, once both jobs run."""
        nodes = [each["name"] for each in self.emulator.control.state()["nodes"]]
        busy = [
            name for name in nodes if "sleep 1000" in str(self.emulator.control.processes(name))
        ]
        rows = query(
            airflow,
            "SELECT task_id, next_method, classpath, kwargs FROM task_instance"
            " JOIN trigger ON trigger.id = trigger_id WHERE task_id != 'ready'",
        )
        found = {row.pop("task_id"): {**row, "kwargs": json.loads(row["kwargs"])} for row in rows}
        return len(busy) == 2 and len(found) == 3 and found

    def surface(self):
        self.start_afresh("surface")
        for part in (*surface.PARTS, *surface.PARTS_WITH_AIRFLOW):
            self.write(f"surface/{part.__name__}.txt", "\n".join(sorted(set(part()))))


def run_history(settings):
    """Steady nights, a drop that is accepted, and a failure."""
    run_nights(settings, STEADY, versions={"jax": "1"})
    run_night(settings, 8, 80, versions={"jax": "2"})
    tpuflow("results", "accept", "bench", "--note", "A safer kernel.", "--author", "ops")
    run_night(settings, 9, 1, journal={"outcome": "failed", "message": "exit code 1"})


def tpuflow(*words):
    return subprocess.check_output([sys.executable, "-m", "tpuflow", *words], text=True)


def query(airflow, sql):
    with closing(sqlite3.connect(airflow.home / "airflow.db", timeout=60)) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql)]


def main(checkout, commit):
    if Path(checkout).resolve() != surface.ROOT.resolve():
        sys.exit(f"This is the tpuflow of {surface.ROOT}. Set PYTHONPATH={checkout}/plugins.")
    (HERE / commit).mkdir()  # What is pinned is never written again.
    emulator = Emulator(operation_seconds=0.05, worker_env={"RECORDING": "1"})
    with tempfile.TemporaryDirectory() as scratch, emulator:
        os.environ.update(emulator.env, **ENV, AIRFLOW_HOME=f"{scratch}/parsing")
        recorder = Recorder(emulator, Path(scratch).resolve(), HERE / commit)
        recorder.surface()
        recorder.results()
        recorder.results_on_postgresql()
        recorder.deleted()
        asyncio.run(recorder.leases())
        recorder.airflow()
        recorder.write_json("recording.json", {"at": int(time.time()), "env": ENV})


if __name__ == "__main__":
    main(*sys.argv[1:])
