"""tpuflow as users get it: built, and installed into clean environments outside the checkout."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.docs.manual import blocks
from tests.support.programs import ROOT, require
from tpuflow.demo.airflow import outside_environment

COMPOSER_VERSIONS = ("apache-airflow==3.3.1", "apache-airflow-providers-google==22.4.0")
AIRFLOW_3_2 = ("apache-airflow==3.2.2", "aiosqlite==0.21.0")
#: What `python3.11 -m venv` gives with Python 3.11.7.
OLD_PIP = "pip==23.2.1"
#: What use leaves in a checkout.
LITTER = (
    "dags/__pycache__/suites.cpython-311.pyc",
    "include/terraform/.terraform/modules/main.tf",
    "include/terraform/.terraform.lock.hcl",
    "include/terraform/terraform.tfstate",
    "include/terraform/terraform.tfstate.backup",
    "include/terraform/mine.auto.tfvars.json",
)


@dataclass(frozen=True)
class Installation:
    folder: Path
    env: dict

    def run(self, program, *arguments, cwd=None, **env):
        """Return all that it printed, having checked that it succeeded."""
        done = subprocess.run(
            [program, *arguments],
            cwd=cwd or self.folder,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout


@pytest.fixture(scope="session")
def uv():
    return shutil.which("uv", path=Path(sys.executable).parent) or require("uv")


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A used copy of the checkout as it is now, committed or not."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("plugins", "dags", "include"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    for name in LITTER:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).touch()
    return copy


@pytest.fixture(scope="session")
def wheel(uv, source, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    options = ["--quiet", "--wheel", "--no-build-isolation", "--python", sys.executable]
    subprocess.run([uv, "build", *options, "--out-dir", dist, source], check=True)
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="session")
def install(uv, tmp_path_factory):
    """Installs at the lock's versions, but for those that the caller pins."""
    root = tmp_path_factory.mktemp("installs")
    locked = (ROOT / "requirements.txt").read_text().splitlines(keepends=True)
    (root / "tools").mkdir()
    (root / "tools/uv").symlink_to(uv)

    def install(name, *requirements):
        folder, constraints = root / name, root / f"{name}.txt"
        # Airflow's version settles that of its parts.
        free = {"apache-airflow-core", "apache-airflow-task-sdk"}
        free |= {each.partition("==")[0] for each in requirements}
        kept = (line for line in locked if line.partition("==")[0] not in free)
        constraints.write_text("".join(kept))
        path = [folder / "bin", root / "tools", os.environ["PATH"]]
        env = {k: v for k, v in outside_environment().items() if not k.startswith("PYTHON")} | {
            "PATH": os.pathsep.join(map(str, path)),
            "VIRTUAL_ENV": str(folder),
            "UV_CONSTRAINT": str(constraints),
            "PIP_CONSTRAINT": str(constraints),
            "TPUFLOW_HOME": str(root / "home"),  # Shared, so that the demo installs JAX once.
        }
        subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
        installation = Installation(folder, env)
        # Not compiled beforehand: Python caches the tenth of it that is ever imported.
        installation.run("uv", "pip", "install", "--quiet", *requirements)
        return installation

    yield install
    shutil.rmtree(root)


@pytest.fixture(scope="session")
def repository(source):
    git = [require("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return source


@pytest.fixture(scope="session")
def from_git(install, repository):
    """With no extra."""
    return install("bare", f"tpuflow @ git+{repository.as_uri()}")


@pytest.fixture(scope="session")
def from_pip(install, repository):
    """With Airflow 3.2, by the manual's git line. pip would take minutes over the dependencies."""
    needs = (f"--requirements={repository / 'pyproject.toml'}", "--extra=airflow")
    installation = install("airflow-3.2", *needs, *AIRFLOW_3_2, OLD_PIP, "pytest")
    lines = "".join(blocks("docs/reference/deployment.md", "sh")).splitlines()
    (line,) = [line for line in lines if "git+" in line]
    installation.run("sh", "-c", line, cwd=repository, PIP_NO_COMPILE="1")
    return installation


@pytest.fixture(scope="session")
def from_wheel(install, wheel):
    """With Airflow, at Cloud Composer's versions."""
    return install("airflow", f"{wheel}[airflow,celery,postgres]", *COMPOSER_VERSIONS)
