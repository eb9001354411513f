"""`tpuflow init`: a new Airflow project, from the shipped one."""

import secrets
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tpuflow.core.errors import BadInput
from tpuflow.demo.project import shipped_project

INCLUDED = ("fleets", "github", "gke", "kubernetes", "suites", "terraform", "workloads")
#: Only these are copied, since a checkout may also hold caches and Terraform's state.
SUFFIXES = (".py", ".sh", ".tf", ".yaml", ".yml")
#: Cloud Composer gives tasks no include/, so what they read moves under dags/.
READ_BY_TASKS = ("include/fleets/", "include/suites/", "include/workloads/")
IGNORED = (".env", ".airflow/", ".tpuflow/", "__pycache__/", ".terraform/", "*.tfstate*")
SETTINGS = """\
# Load with: set -a; . ./.env; set +a
# The id labels this deployment's TPUs, and the secret gives access to them. Keep both.
TPUFLOW_DEPLOYMENT={deployment}
TPUFLOW_SECRET={secret}
TPUFLOW_HOME={tpuflow_home}
# TPUFLOW_PROJECT=my-project

# Needed once tasks run on more than one machine.
# TPUFLOW_DATABASE_URL=postgresql://user:password@host/tpuflow
# TPUFLOW_ARTIFACTS=gs://my-bucket/tpuflow

AIRFLOW_HOME={airflow_home}
AIRFLOW__CORE__DAGS_FOLDER={dags}
AIRFLOW__CORE__LOAD_EXAMPLES=false
AIRFLOW__API__HOST=127.0.0.1
AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT=google-cloud-platform://
# With SQLite's usual 5 s of waiting for its lock, the scheduler dies on a busy machine.
AIRFLOW__DATABASE__SQL_ALCHEMY_CONN={database}

# A saved suite shows within 30 s, and reading them that often costs little.
{parsing}
TPUFLOW_PRELOAD=true
"""


def init(
    folder: Annotated[
        Path,
        typer.Argument(help="The project's folder, created if needed. Existing files are kept."),
    ],
    composer: Annotated[
        bool,
        typer.Option(
            "--composer", help="Put suites and workloads under dags/, for Cloud Composer."
        ),
    ] = False,
) -> None:
    """Write an Airflow project: DAGs, suites, Terraform and settings."""
    folder = folder.expanduser().absolute()
    files = dict(_for_composer() if composer else _shipped_files())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _extend_gitignore(folder / ".gitignore")
        for name, text in files.items():
            _write(folder, name, text)
        _write(folder, ".env", _settings(folder), mode=0o600)
    except OSError as error:
        raise BadInput(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    typer.echo(
        f"\nSet TPUFLOW_PROJECT in .env, then start Airflow:\n  cd {shlex.quote(str(folder))}\n"
        "  set -a; . ./.env; set +a\n  airflow standalone"
    )


def _shipped_files() -> Iterator[tuple[str, str]]:
    root = shipped_project()
    folders = [root / "dags", *(root / "include" / name for name in INCLUDED)]
    for path in sorted(path for folder in folders for path in folder.rglob("*")):
        name = path.relative_to(root).as_posix()
        if path.suffix in SUFFIXES and "/." not in name:
            yield name, path.read_text(encoding="utf-8")


def _for_composer() -> Iterator[tuple[str, str]]:
    yield "dags/.airflowignore", "workloads/\n"
    for name, text in _shipped_files():
        moved = name.replace("include/", "dags/", 1) if name.startswith(READ_BY_TASKS) else name
        yield moved, text.replace("../include/", "") if name.startswith("dags/") else text


def _settings(folder: Path) -> str:
    from tpuflow.demo.airflow import QUICK_PARSING, sqlite_url

    return SETTINGS.format(
        deployment=secrets.token_hex(6),
        secret=secrets.token_hex(32),
        tpuflow_home=shlex.quote(str(folder / ".tpuflow")),
        airflow_home=shlex.quote(str(folder / ".airflow")),
        database=shlex.quote(sqlite_url(folder / ".airflow", 60)),
        parsing="\n".join(f"{name}={value}" for name, value in QUICK_PARSING.items()),
        dags=shlex.quote(str(folder / "dags")),
    )


def _write(folder: Path, name: str, text: str, mode: int = 0o666) -> None:
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(mode, exist_ok=False)
    except FileExistsError:
        typer.echo(f"kept   {name}")
    else:
        path.write_text(text, encoding="utf-8")
        typer.echo(f"wrote  {name}")


def _extend_gitignore(path: Path) -> None:
    """A project that has one already must not commit the secret either."""
    present = path.read_text(errors="replace") if path.exists() else ""
    if missing := [line for line in IGNORED if line not in present.splitlines()]:
        gap = "\n" if present and not present.endswith("\n") else ""
        with path.open("a") as file:
            file.write(gap + "".join(f"{line}\n" for line in missing))
