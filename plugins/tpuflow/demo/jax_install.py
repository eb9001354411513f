"""JAX for the demo's workers, which run on this Python and cannot install into it."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tpuflow.core.errors import TpuflowError

REQUIREMENT = "jax>=0.10,<0.13"
HAS_JAX = "import importlib.util as util; raise SystemExit(not util.find_spec('jax'))"


def workers_with_jax(home: Path, log: Callable[[str], None]) -> dict[str, Any]:
    """Return the emulator's options under which its workers can import JAX."""
    # Like a worker, `-I` sees neither PYTHONPATH nor the user's own packages.
    if subprocess.run([sys.executable, "-I", "-c", HAS_JAX]).returncode == 0:
        return {}
    folder = home / f"jax-{sysconfig.get_config_var('SOABI')}"
    if not folder.exists():
        log(f"installing JAX for the emulated workers into {folder} (once; about 500 MB)")
        _install(folder)
    return {"worker_path": [folder], "worker_env": {"PYTHONPATH": str(folder)}}


def _install(folder: Path) -> None:
    """The folder appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "jax")
        _run(*_installer(Path(scratch)), "--quiet", "--target", draft, REQUIREMENT)
        # Importing it also writes its bytecode, which the workers could not.
        load = "import sys; sys.path.insert(0, sys.argv[1]); import jax"
        _run(sys.executable, "-I", "-c", load, draft)
        with suppress(OSError):  # Another demo was quicker.
            draft.rename(folder)


def _installer(scratch: Path) -> list[str | Path]:
    """This environment need not have pip, so without uv a throwaway one provides it."""
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--python", sys.executable]
    _run(sys.executable, "-m", "venv", scratch / "pip")
    return [scratch / "pip/bin/python", "-m", "pip", "install", "--no-compile"]


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise TpuflowError(
            "JAX could not be installed for the demo. Install `jax` beside tpuflow, and try "
            f"again.\n{(done.stdout + done.stderr)[-2000:]}"
        )
