"""System programs that some tests need."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require(program, *, package=None):
    """Return the program's path, or skip. `.ci/run` installs it, so there a skip is a failure."""
    folders = [
        os.environ.get("PATH", ""),
        ROOT / ".tools/bin",
        *sorted(ROOT.glob(".tools/envs/*/bin")),
        "/usr/sbin",
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]
    if path := shutil.which(program, path=os.pathsep.join(map(str, folders))):
        return path
    pytest.skip(f"needs `{program}`: install {package or program}")


def require_python(version):
    """Each is tried, since pyenv has stubs that do not run and builds that lack modules."""
    name = f"python{version}"
    candidates = [
        *ROOT.glob(f".tools/envs/*/bin/{name}"),
        *Path.home().glob(f".pyenv/versions/*/bin/{name}"),
        *filter(None, [shutil.which(name)]),
    ]
    for path in candidates:
        if subprocess.run([path, "-c", "import ctypes"], capture_output=True).returncode == 0:
            return path
    pytest.skip(f"needs Python {version}")
