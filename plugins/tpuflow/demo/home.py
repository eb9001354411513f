"""What the demos and `tpuflow up` share: results, an Airflow database, a port, an emulator."""

import fcntl
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from tpuflow.demo.airflow import LocalAirflow
from tpuflow.demo.ports import free_port
from tpuflow.demo.project import shipped_project
from tpuflow.emulator import Emulator
from tpuflow.emulator.environment import env_text, write_env_file
from tpuflow.settings import Settings

DEFAULT_PORT = 8080


@dataclass(frozen=True)
class DemoHome:
    path: Path

    @classmethod
    def find(cls) -> Self:
        """A home of its own, so that the demo reads none of the user's settings."""
        home = Settings.load().home
        # A terminal that has loaded `activate` is in it already.
        is_inside = home.name == "demo" and (home / "airflow.lock").exists()
        return cls(home if is_inside else home / "demo")

    @property
    def airflow(self) -> Path:
        return self.path / "airflow"

    @property
    def env_file(self) -> Path:
        """It exists while `tpuflow up` is serving."""
        return self.path / "emulator.env"

    @property
    def activate(self) -> Path:
        return self.path / "activate"

    @property
    def port(self) -> int:
        """The one that was used last, so that bookmarks and stored links keep working."""
        try:
            return int((self.path / "port").read_text())
        except (FileNotFoundError, ValueError):
            return DEFAULT_PORT

    def choose_port(self, wanted: int | None, log: Callable[[str], None]) -> int:
        wanted = self.port if wanted is None else wanted
        port = free_port(wanted)
        if wanted and port != wanted:
            log(f"Port {wanted} is in use, so Airflow takes {port} from now on.")
        (self.path / "port").write_text(str(port))
        return port

    @contextmanager
    def claim(self, log: Callable[[str], None]) -> Iterator[bool]:
        """Yield True once this process alone may start Airflow, or False if `up` is serving.

        Two Airflows on one database would run each other's tasks, on different emulators.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / "airflow.lock").open("w") as lock:
            waiting = False
            while not (is_ours := _try_lock(lock)) and not self.env_file.exists():
                if not waiting:
                    log(f"Waiting for another `tpuflow demo` or `tpuflow up` in {self.path}")
                waiting = True
                time.sleep(0.5)
            if is_ours:
                self._unpublish()  # Left by a process that was killed.
            yield is_ours

    @contextmanager
    def publish(self, env: Mapping[str, str]) -> Iterator[None]:
        """Write the files that point other terminals at this deployment."""
        # A terminal's own secret or database would win over the demo's.
        settings = " ".join(f"TPUFLOW_{name.upper()}" for name in Settings.model_fields)
        programs = shlex.quote(str(Path(sys.executable).parent))
        self.activate.write_text(
            f'unset {settings}\nset -a\n{env_text(env)}PATH={programs}:"$PATH"\nset +a\n'
        )
        write_env_file(self.env_file, env)
        try:
            yield
        finally:
            self._unpublish()

    def _unpublish(self) -> None:
        self.env_file.unlink(missing_ok=True)
        self.activate.unlink(missing_ok=True)


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def emulated_cloud(home: DemoHome, **options: Any) -> Iterator[tuple[Emulator, dict[str, str]]]:
    """Yield an emulator, and the environment of a deployment that uses it."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:  # Under nohup, it stays ignored.
            signal.signal(ending, lambda number, _: sys.exit(128 + number))  # So that cleanup runs.
    Settings.load(home=home.path, deployment=None, secret=None).with_identity()
    with Emulator(**options) as emulator:
        yield emulator, {**emulator.env, "TPUFLOW_HOME": str(home.path)}


def shipped_airflow(home: Path, env: Mapping[str, str], port: int = 0) -> LocalAirflow:
    # Tasks that died with the last scheduler would otherwise wait for five minutes.
    adoption = {"AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "20"}
    return LocalAirflow(home, shipped_project() / "dags", {**adoption, **env}, port)
