"""Checks that the job will find its devices, and records what it runs on."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path

from tpuflow.workloads.driver.common import (
    FOLDER,
    Config,
    Failure,
    forget,
    output_folder,
    recall,
    remember,
    say,
)
from tpuflow.workloads.driver.runtimes import runtime_of, start


def check(config: Config, device: str, wanted: str, unit: str, groups: str, *tools: str) -> None:
    if (workers := int(os.environ["TPUFLOW_WORKERS"])) > 1:
        raise Failure(f"vLLM runs on one host, and this TPU has {workers}.")
    forget("probe.json")
    probe = [
        "python3",
        str(Path(__file__).absolute().with_name("probe.py")),
        str(FOLDER / "probe.json"),
        device,
    ]
    if status := start(runtime_of(config), [*probe, *tools]).wait():
        raise Failure(f"The device check ended with status {status}; its error is above.")
    seen = json.loads(recall("probe.json"))
    kinds = Counter(kind for _, kind in seen["devices"])
    found = ", ".join(f"{number} x {kind}" for kind, number in kinds.items())
    versions = {**seen["versions"], "devices": "cpu" if device == "cpu" else found or "none"}
    (output_folder() / "versions.json").write_text(json.dumps(versions))
    say(", ".join(f"{name} {version}" for name, version in versions.items()))

    count = sum(platform == "tpu" for platform, _ in seen["devices"])
    if device == "tpu" and count < int(wanted):
        raise Failure(f"Expected {wanted} TPU {unit}(s), but found {found or 'no device'}.")
    if seen["missing"]:
        raise Failure(
            f"`accuracy` needs {', '.join(seen['missing'])}, which the job's environment lacks. "
            "Install 'lm-eval[api]' in `setup`."
        )
    remember("share", max(count // int(groups), 1))
