"""Runs one command over one SSH connection, with nothing on the host but bash."""

import asyncio
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

from tpuflow.core.errors import BadInput
from tpuflow.core.text import UNICODE, encoding_of
from tpuflow.remote.agent.masking import Masker, spellings
from tpuflow.remote.agent.protocol import KB, MB
from tpuflow.remote.routes import SSH_ERRORS, Connection
from tpuflow.remote.ssh import asyncssh

#: Of a longer output, this much of the start and this much of the end are kept.
KEPT_BYTES = 64 * KB
MAX_SCRIPT_BYTES = 1 * MB
GRACE_SECONDS = 5

# The outer braces make bash read it all before it runs any. `set -m` gives the command a process
# group that can be stopped. The second `cat` keeps what it leaves running from SIGPIPE.
_PROGRAM = """{{
set -m
{exports}
{{ echo "{mark} $BASHPID"; {line} </dev/null; echo "{mark} $?"; }} 2>&1 |
    {{ cat; cat >/dev/null; }} 2>/dev/null
}}
"""
_STOP = f"""kill -TERM -- -{{0}}
for _ in $(seq {GRACE_SECONDS * 10}); do kill -0 -- -{{0}} || exit; sleep 0.1; done
kill -KILL -- -{{0}}"""


@dataclass(frozen=True)
class Task:
    """What one host is to run."""

    #: As people would type it.
    shown: str
    #: One command of bash, which puts none of the user's text on a command line: `pkill -f`
    #: would find it there.
    line: str
    env: Mapping[str, str] = field(default_factory=dict)


def command_line(command: str) -> str:
    return f"bash <(printf %s {_quote(command)})"


def script_line(script: str, arguments: Sequence[str]) -> str:
    first = script.partition("\n")[0]
    interpreter = first[2:].split(maxsplit=1) if first.startswith("#!") else []
    return (
        f"""(file=$(mktemp) && trap 'rm -f "$file"' EXIT && printf %s {_quote(script)} >"$file" """
        f'&& {shlex.join(interpreter or ["bash"])} "$file" {" ".join(map(_quote, arguments))})'
    )


def read_script(path: Path) -> str:
    """Windows' line ends and byte-order marks are dropped, since bash would trip over them."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_SCRIPT_BYTES:
        raise BadInput(f"{path} is over the limit of 1 MB. Copy it to the hosts, then run it.")
    try:
        # Bytes that are not Unicode reach the host unchanged.
        text = data.decode(encoding_of(data, UNICODE), "surrogateescape").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not a script: {error.reason}.") from None
    if "\0" in text or not text.strip():
        raise BadInput(f"{path} is not a script: it is empty or binary.")
    return text.replace("\r\n", "\n")


def _quote(text: str) -> str:
    if "\0" in text:
        raise BadInput("A command or variable cannot hold a NUL character.")
    return shlex.quote(text)


@dataclass(frozen=True)
class Ending:
    #: None if the command's end was not seen, and `trouble` says why.
    exit_code: int | None
    output: str
    trouble: str = ""


async def execute(
    connection: Connection, task: Task, secrets: Mapping[str, str], timeout: float | None
) -> Ending:
    """It is started once and never again. A timeout or a cancellation stops it."""
    variables = "".join(f" {name}={_quote(text)}" for name, text in {**task.env, **secrets}.items())
    exports = f'export PATH="$HOME/.local/bin:$PATH"{variables}'
    transcript = _Transcript(Masker(spellings(secrets.values())))
    program = _PROGRAM.format(exports=exports, mark=transcript.mark, line=task.line)
    try:
        async with asyncio.timeout(timeout) as limit:
            process = await connection.create_process(
                "exec bash -s", input=os.fsencode(program), encoding=None
            )
            code = await transcript.read(process.stdout)
    except asyncio.CancelledError:
        await _stop(connection, transcript.group)
        raise
    except SSH_ERRORS:
        code = None
    if code is not None:
        return Ending(code, transcript.text())
    if limit.expired():
        stopped = await _stop(connection, transcript.group)
        trouble = "timed out, and " + ("was stopped" if stopped else "may still be running")
    else:
        trouble = "the connection ended before the command did, which may still be running"
    return Ending(None, transcript.text(), trouble)


async def _stop(connection: Connection, group: int | None) -> bool:
    with suppress(*SSH_ERRORS):
        if group:
            async with asyncio.timeout(3 * GRACE_SECONDS):
                ended = await connection.run("exec bash -s", input=_STOP.format(group))
                return ended.exit_status is not None
    return False


class _Transcript:
    """The output between two marks, which give the process group and the exit code."""

    def __init__(self, masker: Masker) -> None:
        self.mark = f"tpuflow-{token_hex(8)}"
        self.group: int | None = None
        self._masker = masker
        self._unread = b""
        self._kept = bytearray()
        self._dropped = 0

    async def read(self, stream: asyncssh.SSHReader[bytes]) -> int | None:
        pattern, longest = re.compile(rf"{self.mark} (\d+)\n".encode()), len(self.mark) + 16
        while chunk := await stream.read(64 * KB):
            self._unread += chunk
            while found := pattern.search(self._unread):
                before, self._unread = self._unread[: found.start()], self._unread[found.end() :]
                if self.group:
                    self._unread = before
                    return int(found[1])
                self.group = int(found[1])
            if self.group:  # The last bytes may be the start of a mark.
                self._keep(self._masker.feed(self._unread[:-longest]))
                self._unread = self._unread[-longest:]
        return None

    def text(self) -> str:
        self._keep(self._masker.feed(self._unread) + self._masker.flush())
        note = f"\n[tpuflow: {self._dropped:,} bytes left out here]\n" if self._dropped else ""
        head, tail = self._kept[:KEPT_BYTES], self._kept[KEPT_BYTES:]
        return (head + note.encode() + tail).decode(errors="replace")

    def _keep(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - 2 * KEPT_BYTES) > 0:
            del self._kept[KEPT_BYTES : KEPT_BYTES + excess]
            self._dropped += excess
