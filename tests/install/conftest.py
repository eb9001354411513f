"""tpuflow as users get it: built, and installed into clean environments outside the checkout."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.programs import ROOT, require
from tpuflow.demo.airflow import outside_environment

COMPOSER_VERSIONS = ("apache-airflow==3.3.1", "apache-airflow-providers-google==22.4.0")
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
    """Installs at the lock's versions, but for Airflow's own packages."""
    root = tmp_path_factory.mktemp("installs")
    locked = (ROOT / "requirements.txt").read_text().splitlines(keepends=True)
    free = ("apache-airflow=", "apache-airflow-core", "apache-airflow-task-sdk")
    free += ("apache-airflow-providers-google",)
    constraints = root / "constraints.txt"
    constraints.write_text("".join(line for line in locked if not line.startswith(free)))
    (root / "tools").mkdir()
    (root / "tools/uv").symlink_to(uv)

    def install(name, *requirements):
        folder = root / name
        path = [folder / "bin", root / "tools", os.environ["PATH"]]
        env = {k: v for k, v in outside_environment().items() if not k.startswith("PYTHON")} | {
            "PATH": os.pathsep.join(map(str, path)),
            "VIRTUAL_ENV": str(folder),
            "UV_CONSTRAINT": str(constraints),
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
def from_git(install, source):
    """With no extra."""
    git = [require("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    return install("bare", f"tpuflow @ git+{source.as_uri()}")


@pytest.fixture(scope="session")
def from_wheel(install, wheel):
    """With Airflow, at Cloud Composer's versions."""
    return install("airflow", f"{wheel}[airflow,celery,postgres]", "pytest", *COMPOSER_VERSIONS)
