"""A private PostgreSQL cluster, and settings for a store on it or on SQLite.

`python -m tests.support.postgres MODULE` runs a benchmark with the `--url` of such a database.
"""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support.programs import require
from tpuflow.settings import Settings
from tpuflow.store.database import Store


class Postgres:
    """Listens on a Unix socket in its own folder, so it needs no port."""

    def __init__(self, folder, fsync):
        self._folder, self._fsync = folder, fsync
        self._programs = Path(require("initdb", package="postgresql")).resolve().parent
        self._account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._run("initdb", "--no-sync", "--auth=trust", "--username=tpuflow", "-E", "UTF8")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        done = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, **self._account
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        options = f"-c listen_addresses='' -c fsync={self._fsync} -k {self._folder}"
        self._run("pg_ctl", "start", "-w", "-t", "120", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-t", "120", "-m", "fast")

    def url(self, name):
        return f"postgresql://tpuflow@/{name}?host={self._folder}"

    def new_database(self):
        """Create an empty database and return its URL."""
        name = f"test_{uuid.uuid4().hex}"
        url = sa.make_url(self.url("postgres")).set(drivername="postgresql+psycopg2")
        engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        with engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        return self.url(name)


@contextmanager
def running_postgres(fsync="off"):
    # Not under pytest's folder, which another account cannot enter and is too long for a socket.
    folder = Path(tempfile.mkdtemp(prefix="tpuflow-pg-"))
    try:
        cluster = Postgres(folder, fsync)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.real_clock)])
def store_settings(request, tmp_path):
    """Settings whose store is empty, once for each kind of database."""
    on_postgres = request.param == "postgresql"
    url = request.getfixturevalue("postgres").new_database() if on_postgres else None
    return Settings(home=tmp_path / "home", database_url=url, realm="cloud", artifacts=None)


@pytest.fixture
def store(store_settings):
    return Store.open(store_settings)


if __name__ == "__main__":
    with running_postgres(fsync="on") as private:
        benchmark = [sys.executable, "-m", *sys.argv[1:], "--url", private.new_database()]
        sys.exit(subprocess.call(benchmark))
