"""A git repository of a small JAX program, in which one commit makes it slower."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

from tpuflow.core.errors import BadInput, TpuflowError

MODEL = """\
import jax
import jax.numpy as jnp


@jax.jit
def predict(weights, x):
    for w in weights:
        x = jnp.tanh(x @ w)
    return x
"""
BENCH = """\
import timeit

import jax
import numpy as np

from model import predict

LAYERS, WIDTH, BATCH = 24, 16, 4
CALLS = 100

random = np.random.default_rng()
weights = jax.device_put(list(random.normal(size=(LAYERS, WIDTH, WIDTH)) / WIDTH**0.5))
batch = jax.device_put(random.normal(size=(BATCH, WIDTH)))


def call():
    predict(weights, batch).block_until_ready()


call()  # Compiles it.
# The fastest call is the one that other processes disturbed least.
print(f"latency_ms={1000 * min(timeit.repeat(call, number=1, repeat=CALLS))}")
"""
# A traced value has no truth, so the check cannot run under `jit`.
CHECKED_MODEL = """\
import jax.numpy as jnp


def predict(weights, x):
    for layer, w in enumerate(weights):
        x = jnp.tanh(x @ w)
        if jnp.isnan(x).any():
            raise FloatingPointError(f"NaN in layer {layer}")
    return x
"""


@dataclass(frozen=True)
class Edit:
    days_ago: int
    subject: str
    file: str
    #: Empty for a new file.
    old: str
    new: str


SLOW = Edit(0, "Say which layer gave a NaN", "model.py", MODEL, CHECKED_MODEL)
#: The last three nights have one build, so it is the last good one even if one of them was noisy.
EDITS = (
    Edit(6, "Add the model", "model.py", "", MODEL),
    Edit(5, "Add a benchmark", "bench.py", "", BENCH),
    Edit(3, "Seed the weights", "bench.py", "default_rng()", "default_rng(0)"),
    Edit(0, "Add a README", "README.md", "", "A small network. `python bench.py` times it.\n"),
    Edit(0, "Time more calls", "bench.py", "CALLS = 100", "CALLS = 150"),
    SLOW,
    Edit(0, "Count layers from 1", "model.py", "enumerate(weights)", "enumerate(weights, 1)"),
    Edit(0, "Ignore bytecode", ".gitignore", "", "__pycache__/\n"),
)


def require_git() -> None:
    if not shutil.which("git"):
        raise BadInput("This demo needs git.")


def make_repository(folder: Path, today: date) -> dict[Edit, str]:
    """Return each edit's commit hash, oldest first."""
    folder.mkdir(parents=True)
    midnight = datetime.combine(today, time.min, UTC)
    _git(folder, midnight, "init", "--template=")
    return {
        edit: _commit(folder, edit, midnight + timedelta(days=-edit.days_ago, minutes=number))
        for number, edit in enumerate(EDITS)
    }


def _commit(folder: Path, edit: Edit, at: datetime) -> str:
    path = folder / edit.file
    path.write_text(path.read_text().replace(edit.old, edit.new) if edit.old else edit.new)
    _git(folder, at, "add", "--force", edit.file)
    _git(folder, at, "commit", "--message", edit.subject)
    return _git(folder, at, "rev-parse", "HEAD")


def _git(folder: Path, at: datetime, *arguments: str) -> str:
    """Without the user's configuration, which may sign commits or run hooks."""
    identity = {"NAME": "Demo Author", "EMAIL": "author@example.invalid", "DATE": at.isoformat()}
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_{name}": value for name, value in identity.items()}
    done = subprocess.run(["git", *arguments], cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise TpuflowError(f"`git {arguments[0]}` failed in {folder}:\n{done.stderr}")
    return done.stdout.strip()
