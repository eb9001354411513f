"""Gets the driver onto the workers, and calls it there."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path

from tpuflow.core.builds import COMMIT_VARIABLE
from tpuflow.core.images import ResolvedImage, is_google_registry, split_name
from tpuflow.core.specs import JOB_VARIABLES
from tpuflow.workloads.driver.common import Config
from tpuflow.workloads.files import OWN_FOLDER
from tpuflow.workloads.spec import TestSpec

_DRIVER = "tpuflow.workloads.driver"


def call(command: str, *arguments: str) -> str:
    """Return the shell text that runs one of the driver's commands, with arguments as data."""
    return shlex.join(["exec", "python3", "-E", OWN_FOLDER, command, *arguments])


def note(name: str) -> str:
    """Return the shell word for something that the driver found out in an earlier step."""
    return f'"$(cat {OWN_FOLDER}/{name})"'


def driver_files(
    test: TestSpec, image: ResolvedImage | None, created_with: Mapping[str, str] | None = None
) -> dict[str, str]:
    """`created_with` are the variables that a container has, if a shared setup made it."""
    registry, workload = split_name(image.name)[0] if image else "", test.workload
    crash_traces = {"PYTHONFAULTHANDLER": "1"} if test.diagnostics else {}
    config = Config(
        image=image.reference if image else None,
        docker_args=list(test.docker_args),
        registry=registry,
        username=test.image.username if test.image else None,
        google_login=is_google_registry(registry),
        env={"PYTHONUNBUFFERED": "1", **crash_traces, **test.env},
        inherited=sorted(
            {*JOB_VARIABLES, *test.secrets, *([COMMIT_VARIABLE] if test.source else [])}
        ),
        added=[] if created_with is None else sorted(test.env.keys() - created_with.keys()),
        **workload.driver_config(),
    )
    files = {**_sources(workload.driver or _DRIVER), "job.json": json.dumps(asdict(config))}
    return {f"{OWN_FOLDER}/{name}": text for name, text in files.items()}


@cache
def _sources(package: str) -> dict[str, str]:
    """The modules keep their paths, and the packages above them are sent empty."""
    files = {"__main__.py": f"from {package}.main import main\n\nmain()\n"}
    root = Path(__file__).parents[2]
    for folder in sorted({Path(*name.split(".")) for name in (_DRIVER, package)}):
        files |= {f"{parent}/__init__.py": "" for parent in folder.parents[:-1]}
        for module in sorted((root / folder).glob("*.py")):
            files[f"{folder}/{module.name}"] = module.read_text(encoding="utf-8")
    return files
