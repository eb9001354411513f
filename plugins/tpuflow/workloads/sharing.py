"""Which tests on one TPU can share their setup."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from tpuflow.core.builds import SOURCE_FOLDER, Build
from tpuflow.core.steps import Step
from tpuflow.workloads.jobs import Job, build_job
from tpuflow.workloads.shipping import driver_files
from tpuflow.workloads.spec import TestSpec

#: Installers read these without being told to.
INSTALLERS_VARIABLES = ("PIP_", "UV_", "CONDA_", "HF_")
LONGEST_SCRIPT_BYTES = 2**20

#: What is mounted in the folder may be a whole bucket, so it is linked.
COPY_SETUP = """\
from=$TPUFLOW_SETUP_FOLDER
cp --archive --reflink=auto --one-file-system --no-target-directory "$from" .
while read -r _ target _; do
    target=$(printf %b "$target")
    if [[ $target == "$from"/* ]] && rmdir "./${target#"$from"/}" 2>/dev/null; then
        ln -s "$target" "./${target#"$from"/}"
    fi
done </proc/self/mounts
"""


@dataclass(frozen=True)
class SharedJob:
    #: Its steps are those that follow the shared ones.
    job: Job
    setup: tuple[Step, ...] = ()
    #: The test's variables that the shared setup runs without.
    withheld: frozenset[str] = frozenset()

    @property
    def key(self) -> str | None:
        return _digest(self.setup) if self.setup else None


def share_setups(tests: Sequence[tuple[TestSpec, Build]]) -> list[SharedJob]:
    """Only neighbours share: another setup in between could undo theirs, outside its folder."""
    jobs = []
    for key, found in groupby(tests, key=lambda each: _setup_key(*each)):
        group = list(found)
        if key is None or len(group) == 1:
            jobs += [SharedJob(build_job(test, build.image)) for test, build in group]
            continue
        first, build = group[0]
        common = {k: v for k, v in first.env.items() if all(t.env.get(k) == v for t, _ in group)}
        setup = _setup_with(common, first, build)
        jobs += [
            SharedJob(_after_setup(test, build, common), setup, frozenset(test.env.keys() - common))
            for test, _ in group
        ]
    return jobs


def _setup_key(test: TestSpec, build: Build) -> object:
    if not (test.setup or test.host_setup or test.source):
        return None
    setup = _setup_with(_variables_of_setup(test), test, build)
    return _digest(setup), build.identity, test.setup_timeout


def _setup_with(env: dict[str, str], test: TestSpec, build: Build) -> tuple[Step, ...]:
    job = build_job(test.model_copy(update={"env": env}), build.image)
    return job.steps[: job.preparing]


def _after_setup(test: TestSpec, build: Build, common: dict[str, str]) -> Job:
    job, has_driver = build_job(test, build.image), build.image or test.workload.driver
    driver = driver_files(test, build.image, created_with=common) if has_driver else {}
    copy = Step(name="copy-setup", kind="setup", script=COPY_SETUP, workers=test.workers)
    first, *rest = job.steps[job.preparing :]
    # The copy has the driver already, but with the variables of the setup.
    config = {name: text for name, text in driver.items() if name.endswith(".json")}
    first = first.model_copy(update={"texts": first.texts | config})
    return replace(job, steps=(copy, first, *rest))


def _variables_of_setup(test: TestSpec) -> dict[str, str]:
    """Those that the setup may depend on. The others can differ between tests that share it."""
    text = "\n".join([*test.host_setup, *test.setup])
    job = "\n".join(test.run)
    # A file that nothing names may be read by the likes of `make`.
    used = [path for path in test.files if _names(text, path.name) or not _names(job, path.name)]
    if not all(map(_is_small_file, used)) or (test.source and _names(text, SOURCE_FOLDER)):
        return test.env
    text += "".join(f"\n{path.read_text('utf-8', 'replace')}" for path in used)
    return {
        name: value
        for name, value in test.env.items()
        if _names(text, name) or name.startswith(INSTALLERS_VARIABLES)
    }


def _is_small_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= LONGEST_SCRIPT_BYTES


def _names(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def _digest(steps: Sequence[Step]) -> str:
    return hashlib.sha256("".join(step.model_dump_json() for step in steps).encode()).hexdigest()
