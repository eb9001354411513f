"""Runs `git` with no terminal, and for a limited time."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tpuflow.cloud.git_access import UNATTENDED
from tpuflow.core.durations import format_duration
from tpuflow.core.errors import BadInput, TryAgain

Done = subprocess.CompletedProcess[bytes]

#: Set when tpuflow is called from one of git's hooks, and would point at that repository.
_OF_A_HOOK = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY")


def run_git(folder: Path, arguments: Sequence[str], env: Mapping[str, str], timeout: float) -> Done:
    inherited = {k: v for k, v in os.environ.items() if k not in _OF_A_HOOK}
    # Without a ceiling, git would take a repository further up for a damaged one.
    ceiling = {"GIT_CEILING_DIRECTORIES": str(folder.resolve().parent)}
    try:
        process = subprocess.Popen(
            ["git", "--no-replace-objects", "-C", str(folder), *arguments],
            env={**inherited, **UNATTENDED, **ceiling, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Or ssh would ask its questions at the terminal.
        )
    except FileNotFoundError:
        raise BadInput("`source` needs git, which is not installed where tpuflow runs.") from None
    with process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise TryAgain(f"git did not finish within {format_duration(timeout)}.") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)
