"""One commit of a repository on this machine, as a git pack: its files, and no history."""

import mmap
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from typing import IO

from tpuflow.core.errors import StepRefused
from tpuflow.remote.agent.protocol import MB


def pack_commit(repository: str, commit: str, most_bytes: int) -> mmap.mmap:
    """The pack is in a file with no name, so it takes no memory and cannot be left behind."""
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
        raise StepRefused(f"Cannot copy {repository}: no commit of it was chosen.")
    with tempfile.TemporaryFile() as pack, tempfile.TemporaryFile() as errors:
        with _start(repository, errors) as git:
            assert git.stdin
            assert git.stdout
            with suppress(BrokenPipeError), git.stdin:
                git.stdin.write(f"--shallow {commit}\n{commit}\n".encode())
            while pack.tell() <= most_bytes and (chunk := git.stdout.read(MB)):
                pack.write(chunk)
            if pack.tell() > most_bytes:
                git.kill()
                raise StepRefused(
                    f"The commit {commit[:10]} of {repository} is over the limit of "
                    f"{most_bytes:,} bytes, packed. Give `source` a URL that the workers can reach."
                )
        if git.returncode:
            errors.seek(0)
            said = " ".join(errors.read(400).decode(errors="replace").split())
            raise StepRefused(f"Cannot copy the commit {commit[:10]} of {repository}: {said}")
        pack.flush()
        return mmap.mmap(pack.fileno(), 0, access=mmap.ACCESS_READ)


def _start(repository: str, errors: IO[bytes]) -> subprocess.Popen[bytes]:
    # Variables such as GIT_DIR, which git's hooks get, would point at another repository.
    env = {k: v for k, v in os.environ.items() if not re.match("GIT_(?!CONFIG|EXEC_PATH)", k)}
    pack = ["pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset"]
    try:
        return subprocess.Popen(
            ["git", "--no-replace-objects", "-C", repository, *pack],
            bufsize=0,
            env=env | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        )
    except FileNotFoundError:
        raise StepRefused(
            "`source` needs git, which is not installed where tpuflow runs."
        ) from None
