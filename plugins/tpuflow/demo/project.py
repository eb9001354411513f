"""Where the shipped DAGs, suites and Terraform are."""

import shutil
from pathlib import Path


def shipped_project() -> Path:
    """A wheel carries them inside the package; a checkout has them at its top."""
    package = Path(__file__).parents[1]
    bundled = package / "project"
    return bundled if bundled.is_dir() else package.parents[1]


def copy_dags(folder: Path, *names: str) -> Path:
    """Make a DAG folder of only these shipped files, which Airflow reads sooner than all."""
    folder.mkdir(parents=True)
    for name in names:
        shutil.copyfile(shipped_project() / "dags" / name, folder / name)
    return folder
