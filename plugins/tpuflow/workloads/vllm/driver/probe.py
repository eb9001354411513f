"""Run by the job's own Python: writes its versions and devices as JSON to the file named first."""

from __future__ import annotations

import importlib
import importlib.util
import json
import platform
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

PACKAGES = (
    *("vllm", "vllm-tpu", "tpu-inference", "vllm-torchtpu", "vllm-jax", "vllm-jax-core"),
    *("jax", "libtpu", "torch", "transformers", "lm-eval"),
)
#: What lm-eval needs to talk to a server, and does not bring without its `api` extra.
NEEDS = {"lm_eval": ("aiohttp", "requests", "tenacity", "tqdm")}


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found


def devices() -> list[tuple[str, str]]:
    """Return each device's platform and kind."""
    if importlib.util.find_spec("jax"):
        found = importlib.import_module("jax").local_devices()
        return [(device.platform, device.device_kind) for device in found]
    # Some builds of vLLM drive the chips without JAX. A TPU7x chip has a file for each device.
    files = [*Path("/dev").glob("accel[0-9]*"), *Path("/dev/vfio").glob("*")]
    return [("tpu", "TPU device file") for file in files if re.search(r"\d$", file.name)]


def missing(tools: list[str]) -> list[str]:
    absent = [tool for tool in tools if not shutil.which(tool)]
    # A tool that is installed apart from this Python has its own packages.
    needed = [name for tool in tools if importlib.util.find_spec(tool) for name in NEEDS[tool]]
    return absent + [name for name in needed if not importlib.util.find_spec(name)]


if __name__ == "__main__":
    seen = devices() if sys.argv[2] == "tpu" else []
    found = {"versions": versions(), "devices": seen, "missing": missing(sys.argv[3:])}
    Path(sys.argv[1]).write_text(json.dumps(found))
