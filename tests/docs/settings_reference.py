"""The page of settings, made from the fields of `Settings`."""

from typing import Literal, get_args, get_origin

from tests.support.programs import ROOT
from tpuflow.core.durations import format_duration, parse_duration
from tpuflow.settings import Settings

PAGE = ROOT / "docs/reference/settings.md"
HEAD = """\
# Settings

<!-- This page is written by `make docs`, from plugins/tpuflow/settings.py and \
tests/docs/settings_reference.py. -->

You can give a setting in three ways. For `project`, tpuflow uses the first of these that it finds:

1. In Airflow, the [connection `tpuflow_default`](deployment.md#settings-in-airflow), if it exists.
2. The environment variable `TPUFLOW_PROJECT`. Write maps and lists as JSON.
3. The line `project = "my-project"` in `config.toml`, in the folder `TPUFLOW_HOME`.

In the file and in variables, a duration needs its unit, as in `90m`, unless the table says that \
the setting is in seconds. Python and the connection also accept a duration as a number of \
seconds. Numbers must be finite, and prices must not be negative. An unknown key in the file is an \
error. A variable that looks like a misspelled setting gets a warning.

If `deployment` and `secret` are not set, the `tpuflow` command generates them on first use. It \
saves them in `deployment.toml` in `TPUFLOW_HOME`, with mode 0600. Airflow reads that file, but \
never creates it. Keep both values: the sweeper finds your TPUs by the id, and tpuflow can reach a \
running job only with the secret that it was started with.

If Airflow runs tasks on several machines, \
[four settings must be the same on all of them](deployment.md#several-machines).
"""
TAIL = """\
## Preloading

`TPUFLOW_PRELOAD=true` makes Airflow's scheduler, DAG processor, triggerer and Celery workers \
import tpuflow once, when they start. Tasks then start and resume sooner, and DAG files are parsed \
faster. Each of these processes uses more memory. You can set this only as an \
environment variable.
"""
#: Each section runs from the setting that is named here until the next section.
SECTIONS = {
    "home": "General",
    "api_endpoint": "Google Cloud APIs",
    "clusters": "GKE",
    "ssh_user": "Reaching the workers",
    "database_url": "Results and costs",
    "vllm_image": "Container images",
    "suites": "Suites and dashboards",
}


def text():
    lines = [HEAD.rstrip()]
    for name, field in Settings.model_fields.items():
        if title := SECTIONS.get(name):
            lines += ["", f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        lines.append(f"| `{name}` | {_default(field)} | {_meaning(field)} |")
    return "\n".join([*lines, "", TAIL])


def _default(field):
    if field.default in (None, (), {}):
        return ""
    if isinstance(field.default, bool):
        return f"`{str(field.default).lower()}`"
    return f"`{format_duration(field.default) if _is_duration(field) else field.default}`"


def _is_duration(field):
    return any(getattr(each, "func", None) is parse_duration for each in field.metadata)


def _meaning(field):
    meaning = " ".join(field.description.split())
    if get_origin(field.annotation) is Literal:
        choices = ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
        return f"{meaning} One of {choices}."
    return meaning
