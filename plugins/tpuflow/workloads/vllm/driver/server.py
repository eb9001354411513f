"""The model server. It outlives the step that starts it, and later steps keep an eye on it."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from tpuflow.workloads.driver.common import (
    FOLDER,
    Failure,
    forget,
    output_folder,
    recall,
    remember,
    say,
)
from tpuflow.workloads.driver.runtimes import Container, Host

from .common import HOST, count_after

LOG = FOLDER / "server.log"
POLL = 0.2
PROBE_TIMEOUT = 5
GRACE = 5
TAIL_BYTES = 256 * 1024
#: lm-eval's own default, for a server that does not tell its context length.
DEFAULT_CONTEXT = 2048

#: After these the server never recovers, though its process may linger.
_FATAL = re.compile(
    "Engine core initialization failed|EngineCore failed to start|"
    "Timed out waiting for engine core processes|EngineCore encountered a fatal error"
)
#: The best explanations first. vLLM's own last words only point further up.
_CAUSES = (
    "RESOURCE_EXHAUSTED|GatedRepoError|RepositoryNotFoundError|No space left on device|"
    "TPU is already in use|No available memory for the cache blocks|"
    "larger than the available KV cache|Insufficient devices",
    r"^(?!.*Engine core initialization failed).*(\w(Error|Exception): |: error: )",
    _FATAL.pattern,
    r"\S",
)


def launch(runtime: Host | Container, arguments: list[str]) -> None:
    """Start the server, and return once it is healthy."""
    forget("server.status")
    forget("server.copied")
    # A free port, so that somebody else's server is never the one measured.
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        port = listener.getsockname()[1]
    remember("port", port)
    command = runtime.command([*arguments, "--host", HOST, "--port", str(port)])
    with LOG.open("wb") as log:
        process = subprocess.Popen(
            ["bash", "-c", '"$@"; echo $? > "$0"', str(FOLDER / "server.status"), *command],
            env=runtime.environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    remember("server", f"{process.pid} {_start_time(process.pid)}")
    began = time.monotonic()
    while True:
        healthy = _health() == 200
        _check_alive("before it was healthy", echo=True)
        if healthy:
            break
        time.sleep(POLL)
    given = count_after(arguments, "--max-model-len")
    remember("context", _context_length() or given or DEFAULT_CONTEXT)
    say(f"The server is healthy after {time.monotonic() - began:.0f}s.")


def watch(client: subprocess.Popen[bytes]) -> int:
    """Return the client's status, unless the server dies: the client would exit with 0 even so."""
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            client.wait(1)
        finished = client.poll() is not None
        # A busy server may be slow to answer, so only a refusal or an error counts against it.
        health = _health()
        if health is not None and not 0 < health < 500:
            time.sleep(POLL * 5)  # For its last words and status to be written.
            _check_alive("under load")
            answer = f"answers {health}" if health else "refuses connections"
            raise Failure(f"The server's /health {answer}: {_cause()}")
        _check_alive("under load")
        if finished:
            return client.returncode


def stop() -> None:
    if pid := _live_pid():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGTERM)
            deadline = time.monotonic() + GRACE
            while _group_lives(pid) and time.monotonic() < deadline:
                time.sleep(POLL / 4)
            os.killpg(pid, signal.SIGKILL)
    forget("server")


def _check_alive(when: str, *, echo: bool = False) -> None:
    alive = _live_pid()
    fatal = _FATAL.search(_keep_log(echo))
    if alive and not fatal:
        return
    if alive:
        time.sleep(POLL * 5)  # The traceback follows the line that announces it.
        _keep_log(echo)
    status = recall("server.status")
    ended = f"exited with status {status}" if status else "died"
    raise Failure(f"The server {ended} {when}: {_cause()}")


def _keep_log(echo: bool) -> str:
    """Add what the server has logged since the last look to this step's outputs, and return it."""
    with LOG.open("rb") as log, (output_folder() / LOG.name).open("ab") as kept:
        log.seek(int(recall("server.copied") or 0))
        kept.write(new := log.read())
        remember("server.copied", log.tell())
    if echo:
        sys.stdout.buffer.write(new)
        sys.stdout.flush()
    return new.decode(errors="replace")


def _cause() -> str:
    with LOG.open("rb") as log:
        log.seek(max(0, LOG.stat().st_size - TAIL_BYTES))
        lines = [line[:1000] for line in log.read().decode(errors="replace").splitlines()]
    # What it logged on its way to being healthy did not kill it.
    started = [n for n, line in enumerate(lines) if "Application startup complete" in line]
    recent = lines[started[-1] + 1 :] if started else lines
    for pattern in _CAUSES:
        for line in reversed(recent):
            if re.search(pattern, line):
                return line.strip()
    return "it logged nothing."


def _health() -> int | None:
    """Return the HTTP status, 0 if nothing listens, or None if no answer came."""
    connection = http.client.HTTPConnection(HOST, int(recall("port")), timeout=PROBE_TIMEOUT)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status
    except ConnectionRefusedError:
        return 0
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def _context_length() -> int | None:
    connection = http.client.HTTPConnection(HOST, int(recall("port")), timeout=PROBE_TIMEOUT)
    try:
        connection.request("GET", "/v1/models")
        return int(json.load(connection.getresponse())["data"][0]["max_model_len"])
    except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError):
        return None
    finally:
        connection.close()


def _live_pid() -> int | None:
    """A process id alone may have passed to another process."""
    pid, _, started = recall("server").partition(" ")
    return int(pid) if started and _start_time(int(pid)) == started else None


def _start_time(pid: int) -> str:
    status = _status(Path(f"/proc/{pid}/stat"))
    return status[19] if status else ""


def _group_lives(group: int) -> bool:
    return any(_status(file)[2:3] == [str(group)] for file in Path("/proc").glob("[0-9]*/stat"))


def _status(file: Path) -> list[str]:
    """Return a process's fields from its state on, or none if it has ended."""
    try:
        fields = file.read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []
    return [] if fields[:1] == ["Z"] else fields
