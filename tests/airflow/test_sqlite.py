"""The UI's calls while others write to Airflow's SQLite. None is sent twice, as in a browser."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest

from tests.support.airflow import PATIENCE, in_airflow
from tpuflow.demo.airflow import USER
from tpuflow.demo.client import wait_until

pytestmark = in_airflow


@pytest.fixture
def ui(deployment):
    airflow = deployment.airflow
    airflow.client.wait_for_dag("backfilled")
    with httpx.Client(base_url=airflow.url, timeout=PATIENCE, trust_env=False) as http:
        login = http.post("/auth/token", json={"username": USER, "password": airflow.password})
        http.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        yield http


@contextmanager
def another_writer(database):
    """Holds the write lock about half of the time, as a busy scheduler does."""
    done = threading.Event()

    def write():
        with closing(sqlite3.connect(database, timeout=PATIENCE)) as connection:
            while not done.wait(0.01):
                with connection:
                    connection.execute("UPDATE slot_pool SET description = hex(randomblob(4))")
                    done.wait(0.01)

    with ThreadPoolExecutor() as threads:
        writing = threads.submit(write)
        try:
            yield
        finally:
            done.set()
        writing.result()


def test_a_backfill_waits_for_other_writers(deployment, ui):
    nights = {"dag_id": "backfilled", "from_date": "2025-02-01", "to_date": "2025-02-12"}
    with another_writer(deployment.airflow.home / "airflow.db"):
        for path in ("/api/v2/backfills/dry_run", "/api/v2/backfills"):
            reply = ui.post(path, json=nights)
            assert reply.status_code == 200, reply.text

    def all_succeeded():
        runs = ui.get("/api/v2/dags/backfilled/dagRuns").json()["dag_runs"]
        return [run["state"] for run in runs] == ["success"] * 12

    wait_until(all_succeeded, "the backfill's runs to succeed", PATIENCE, 1)


def test_requests_that_write_at_once_do_not_lock_each_other_out(ui):
    def create(number):
        body = {"name": f"at-once-{number}", "slots": 1}
        made = ui.post("/api/v2/pools", json=body)
        return made.status_code, ui.delete(f"/api/v2/pools/{body['name']}").status_code

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(create, range(16))) == {(201, 204)}
