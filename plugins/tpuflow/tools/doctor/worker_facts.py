"""The step that runs `on_worker.py`, and what it brings back."""

from importlib import resources
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tpuflow.core.steps import Step

FILE = "facts.json"


class Limit(BaseModel):
    """None means unlimited."""

    soft: int | None
    hard: int | None


class Device(BaseModel):
    path: str
    mode: str
    #: All chips also need the file /dev/vfio/vfio, which is not one.
    is_chip: bool
    is_usable: bool


class WorkerFacts(BaseModel):
    system: str
    kernel: str
    python: str
    memory: int
    memlock: Limit
    open_files: Limit
    devices: list[Device]
    has_sudo: bool
    programs: list[str]
    has_apt_settings: bool
    #: False where there is no metadata server that may be asked.
    asked_for_number: bool
    #: The number that the cloud gave the worker, by which JAX goes.
    number: int | None = None
    listed_peers: int = 0
    #: By their place in that list: `ok`, or why the peer could not be reached.
    peers: dict[int, str] = {}


def inspection(*, on_pods: bool, is_local: bool) -> Step:
    """It always passes, so that the next step runs. Its failure shows as a missing file."""
    return Step(
        name="inspect",
        kind="work",
        script=f'python3 -I inspect_worker.py "$TPUFLOW_OUTPUT/{FILE}" || true',
        texts={
            "inspect_worker.py": (resources.files(__package__) / "on_worker.py").read_text("utf-8")
        },
        env={
            "DOCTOR_WORKERS": "pods" if on_pods else "vms",
            "DOCTOR_CLOUD": "local" if is_local else "google",
        },
    )


def read_facts(folder: Path) -> dict[int, WorkerFacts]:
    """By worker, from a step's collected outputs."""
    found = {}
    for path in folder.glob(f"worker-*/**/{FILE}"):
        index = int(path.relative_to(folder).parts[0].removeprefix("worker-"))
        try:
            found[index] = WorkerFacts.model_validate_json(path.read_bytes())
        except ValidationError:  # Cut short, as by a full disk.
            continue
    return dict(sorted(found.items()))
