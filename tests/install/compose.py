"""Runs what docker-compose.yaml describes as plain processes, where there is no Docker engine.

Commands, environments, mounts, order and health checks are the file's. Only addresses change:
each service gets a root folder of its own, and each host name a loopback port or a socket.
"""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from graphlib import TopologicalSorter
from pathlib import Path

from tests.support.airflow import PATIENCE
from tests.support.postgres import running_postgres
from tests.support.programs import ROOT, require
from tpuflow.demo.airflow import free_port
from tpuflow.demo.client import wait_until

CONTAINER_PATH = re.compile(r"(?<![\w/])/(?=opt/airflow|project/|shared/|run/google/|entrypoint)")
DATABASE = re.compile(r"://(\w+):(\w+)@(postgres|results):5432/(\w+)")


def prepare(project):
    """Do what the manual says, in a copy."""
    shutil.copy(ROOT / "docker-compose.yaml", project)
    shutil.copytree(ROOT / "docker", project / "docker", ignore=shutil.ignore_patterns(".env"))
    subprocess.run([project / "docker/make-env.sh"], check=True, capture_output=True)


def config(project, *options):
    """Only reads files: it needs no engine, and asks none."""
    command = [require("docker-compose"), *options, "config", "--format=json"]
    env = {"HOME": str(project)}
    return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)


def services(project, *options):
    done = config(project, *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))["services"]


class Topology(ExitStack):
    def __init__(self, services, folder, env):
        super().__init__()
        self.services, self.folder, self._env = services, folder, env
        self.api_port, self._redis_port = free_port(), free_port()
        self._databases, self._processes, self._ready = {}, {}, set()

    def up(self):
        needs = {name: each.get("depends_on", {}) for name, each in self.services.items()}
        for name in ("postgres", "results"):
            self._databases[name] = self.enter_context(running_postgres()).new_database()
        self._ready = {*self._databases, "loopback"}  # These processes share a network as it is.
        for name in TopologicalSorter(needs).static_order():
            if name not in self._ready:
                for other in needs[name]:
                    self.wait_for(other)
                self._start(name)

    def volume(self, name):
        path = self.folder / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def root(self, name):
        return self.folder / name

    def database_url(self, name):
        return self._databases[name]

    def wait_for(self, name):
        """Until its health check passes or, if it has none, until it has finished well."""
        if name in self._ready:
            return
        if "healthcheck" in self.services[name]:
            wait_until(lambda: self._is_healthy(name), f"{name} to be healthy", PATIENCE, 1)
        else:
            assert self._processes[name].wait(PATIENCE) == 0, self._output(name)
        self._ready.add(name)

    def stop(self, name):
        if process := self._processes.pop(name, None):
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _stop_airflow(self):
        """All at once, which is quicker, and while the broker still answers."""
        names = [name for name in self._processes if name != "redis"]
        for name in names:
            self._processes[name].terminate()
        for name in names:
            self.stop(name)

    def _start(self, name):
        service, root = self.services[name], self.root(name)
        (root / "opt/airflow").mkdir(parents=True)
        for mount in service.get("volumes", []):
            link = root / Path(mount["target"]).relative_to("/")
            link.parent.mkdir(parents=True, exist_ok=True)
            is_bind = mount["type"] == "bind"
            link.symlink_to(mount["source"] if is_bind else self.volume(mount["source"]))
        command = [*(service.get("entrypoint") or []), *service["command"]]
        if name == "redis":
            command += ["--bind", "127.0.0.1", "--port", str(self._redis_port)]
        with (root / "output").open("w") as output:
            self._processes[name] = self._spawn(name, command, output)
        self.callback(self.stop, name)
        self.callback(self._stop_airflow)

    def _spawn(self, name, command, output):
        given = self.services[name]["environment"]
        env = {key: self._localise(name, value) for key, value in given.items()}
        if "AIRFLOW__API__HOST" in env:
            env |= {"AIRFLOW__API__HOST": "127.0.0.1", "AIRFLOW__API__PORT": str(self.api_port)}
        return subprocess.Popen(
            [self._localise(name, word) for word in command],
            cwd=self.root(name) / "opt/airflow",
            env=self._env | env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def _localise(self, name, text):
        text = CONTAINER_PATH.sub(f"{self.root(name)}/", text)
        text = text.replace("//api-server:8080", f"//127.0.0.1:{self.api_port}")
        text = text.replace("@redis:6379", f"@127.0.0.1:{self._redis_port}")
        text = text.replace("redis-cli", f"redis-cli -p {self._redis_port}")
        return DATABASE.sub(self._local_database, text)

    def _local_database(self, match):
        """The cluster trusts its socket, so the login is checked here."""
        user, password, host, database = match.groups()
        server = self.services[host]["environment"]
        assert (user, password) == (server["POSTGRES_USER"], server["POSTGRES_PASSWORD"])
        assert database == user
        return self._databases[host].removeprefix("postgresql")

    def _is_healthy(self, name):
        assert self._processes[name].poll() is None, self._output(name)
        kind, *words = self.services[name]["healthcheck"]["test"]
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        with (self.root(name) / "health").open("w") as output:
            return self._spawn(name, command, output).wait() == 0

    def _output(self, name):
        return (self.root(name) / "output").read_text()[-4000:]
