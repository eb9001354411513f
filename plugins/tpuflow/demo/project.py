"""Where the shipped DAGs, suites and Terraform are."""

from pathlib import Path


def shipped_project() -> Path:
    """A wheel carries them inside the package; a checkout has them at its top."""
    package = Path(__file__).parents[1]
    bundled = package / "project"
    return bundled if bundled.is_dir() else package.parents[1]
