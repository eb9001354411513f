"""Asks a job's Python processes for their stacks, and files them as cloud-tpu-diagnostics does."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tpuflow.remote.agent import disk, processes, stack_hook
from tpuflow.remote.agent.masking import Masker
from tpuflow.remote.agent.protocol import MB
from tpuflow.remote.agent.runs import Run

NOT_A_CRASH = "INFO: Not a crash. tpuflow collected this stack trace"
CRASH = "Fatal Python error"
LATEST = "latest.txt"
HISTORY_BYTES = 16 * MB
ANSWER_SECONDS = 2
REQUEST_SECONDS = 8


class Tracer:
    """Never raises once installed: diagnostics must not end a job."""

    def __init__(self, run: Run, secrets: Sequence[bytes] = ()) -> None:
        self._run = run
        self._masker = Masker(secrets)
        self.hook_folder = run.folder / "hook"
        self._dumps = self.hook_folder / "dumps"
        self._request, self._reply = self.hook_folder / "request", self.hook_folder / "reply"
        self._interval = run.spec.read()["stack_interval"]
        self._due = time.monotonic() + self._interval

    def install(self) -> None:
        self._dumps.mkdir(parents=True, exist_ok=True)
        self._run.stacks.mkdir(exist_ok=True)
        (self.hook_folder / "sitecustomize.py").write_text(_source_of_hook())

    def tick(self) -> None:
        self.gather_crashes()
        with suppress(OSError):
            if self._request.exists():
                self._reply.write_text(self.dump())
                self._request.unlink()
        if time.monotonic() >= self._due:
            self.dump()
            self._due = time.monotonic() + self._interval

    def request_dump(self) -> str:
        """Dump from outside the supervisor, which alone knows the secrets to mask."""
        spec = self._run.spec.read()
        if not (spec["has_secrets"] and spec.get("dumps_on_request")):
            return self.dump()
        with suppress(OSError):
            self._request.touch()
            deadline = time.monotonic() + REQUEST_SECONDS
            while time.monotonic() < deadline:
                if not self._request.exists():
                    return self._reply.read_text()
                time.sleep(0.05)
        return ""

    def gather_crashes(self) -> None:
        with suppress(OSError), disk.exclusively(self._dumps):
            for path in disk.children(self._dumps):
                if not processes.find(int(path.name)):
                    if CRASH in (text := self._take(path)):
                        self._file(text, latest=text)
                    path.unlink()

    def forget_latest(self) -> None:
        """An earlier dump must not pass for where the job was when it ended. A crash is that."""
        with suppress(OSError), disk.exclusively(self._dumps):
            latest = self._run.stacks / LATEST
            if CRASH not in latest.read_text():
                latest.unlink()

    def dump(self, last: bool = False) -> str:
        """Dump every process. Return the stacks of those that no other Python process started."""
        with suppress(OSError), disk.exclusively(self._dumps):
            paths = {int(path.name): path for path in disk.children(self._dumps)}
            paths = {pid: path for pid, path in paths.items() if _ask(pid, path, last)}
            _await_answers(list(paths.values()))
            texts = {pid: self._take(path) for pid, path in sorted(paths.items())}
            main = "".join(text for pid, text in texts.items() if not _descends(pid, set(paths)))
            if any(texts.values()):
                now = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime())
                self._file(f"{NOT_A_CRASH} at {now} UTC.\n" + "".join(texts.values()), main)
            return main
        return ""

    def _take(self, path: Path) -> str:
        with path.open("r+b") as file:
            text = self._masker.whole(file.read(MB)).decode(errors="replace")
            file.truncate(0)
        # No command line in the heading: it may hold a secret.
        return text and f"Process {path.name}:\n{text}\n".replace(f"{self._run.work}/", "")

    def _file(self, text: str, latest: str) -> None:
        shared = shared_file(self._run)
        if latest:
            (self._run.stacks / LATEST).write_text(latest)
        _append(self._run.stacks / shared.name, text)
        with suppress(OSError):
            with disk.for_all_users():
                shared.parent.mkdir(0o1777, exist_ok=True)
            _append(shared, text)


def shared_file(run: Run) -> Path:
    """Return the run's file in the folder that a TPU VM ships to Cloud Logging."""
    started = time.gmtime(run.state.read().get("started_at", 0))
    return disk.temporary("debugging") / time.strftime("stack_trace_%Y_%m_%d_%H_%M_%S.txt", started)


def _source_of_hook() -> str:
    loader = vars(stack_hook)["__loader__"]
    return str(loader.get_source(stack_hook.__name__))


def _append(path: Path, text: str) -> None:
    with path.open("a") as file:
        if file.tell() > HISTORY_BYTES:
            file.truncate(0)
        file.write(text)


def _ask(pid: int, path: Path, last: bool) -> bool:
    with suppress(OSError):
        if str(path.resolve()) in processes.open_files(pid):
            # Reading the frames of a thread that is running can crash the process.
            number = stack_hook.ALL_THREADS_SIGNAL
            if not ((last or _is_idle(pid)) and processes.handles(pid, number)):
                number = stack_hook.MAIN_THREAD_SIGNAL
            os.kill(pid, number)
            return True
    return False


def _is_idle(pid: int) -> bool:
    """Tell whether no thread has been given a processor for a moment."""

    def activity() -> list[bytes]:
        threads = disk.children(Path(f"/proc/{pid}/task"))
        statuses = (processes.read(pid, f"task/{thread.name}/status") for thread in threads)
        lines = (line for status in statuses for line in status.splitlines())
        return [line for line in lines if line.startswith(b"State:") or b"ctxt_switches" in line]

    before = activity()
    time.sleep(0.005)
    return before == activity() and not any(b"running" in line for line in before)


def _await_answers(paths: list[Path]) -> None:
    deadline, before = time.monotonic() + ANSWER_SECONDS, None
    while time.monotonic() < deadline:
        sizes = [path.stat().st_size for path in paths]
        if all(sizes) and sizes == before:
            return
        before = sizes
        time.sleep(0.05)


def _descends(pid: int, ancestors: set[int]) -> bool:
    process = processes.find(pid)
    return bool(process and (process.parent in ancestors or _descends(process.parent, ancestors)))
