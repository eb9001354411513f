"""The doctor's report: one Markdown file that can be attached to a bug report."""

import json
import platform
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from tpuflow.core import journal as j
from tpuflow.core.durations import format_duration
from tpuflow.core.errors import BadInput
from tpuflow.tools.doctor.assumptions.deleting import describe_call
from tpuflow.tools.doctor.assumptions.verdicts import name_workers
from tpuflow.tools.doctor.checks import Examination
from tpuflow.tools.doctor.evidence import Evidence
from tpuflow.tools.doctor.findings import as_text
from tpuflow.tools.doctor.redaction import private_words, redact

PACKAGES = (
    *("tpuflow", "google-cloud-tpu", "google-auth", "grpcio", "httpx", "asyncssh"),
    *("kubernetes-asyncio", "apache-airflow"),
)
#: None of these can hold a name or a secret.
SETTINGS = {
    *("api_timeout", "poll_interval", "gke_route"),
    *("ssh_route", "ssh_timeout", "ssh_check_host_keys", "os_login"),
}
TPU_FIELDS = {"accelerator", "zones", "tier", "provisioning", "runtime", "slices", "external_ips"}
#: Each runs from one event to another.
TIMINGS: dict[str, tuple[type[j.BaseEvent], type[j.BaseEvent]]] = {
    "until the request was accepted": (j.Requested, j.Accepted),
    "from then until the TPU was ready": (j.Accepted, j.Ready),
    "from then until every worker answered": (j.Ready, j.Connected),
    "from then until the checks were done": (j.Connected, j.Ended),
    "from then until the TPU was gone": (j.Ended, j.Removed),
}
LONGEST_TIMELINE = 400
INTRODUCTION = (
    "Secrets, and the names of projects, accounts, networks and machines, are left out or replaced "
    "by words in <angle brackets>. The cloud's own messages are quoted, so read this before you "
    "share it."
)


def check_writable(path: Path) -> None:
    """Find out before a TPU is paid for. A file that exists is left as it is."""
    try:
        existed = path.exists()
        path.open("a").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise BadInput(f"The report cannot be written to {path}: {error.strerror}.") from None


def render_report(examination: Examination) -> str:
    seen = examination.evidence
    sections = {
        "Run": _table(_about_the_run(examination)),
        "Versions": _table(_versions()),
        "Settings": _table(examination.settings.model_dump(mode="json", include=SETTINGS)),
        "Cost": examination.quote,
        "Findings": as_text(examination.findings),
        "Timings": seen and _table(_timings(seen)),
        "Workers": seen and _workers(seen),
        "Timeline": seen and _timeline(seen),
    }
    known = private_words(examination.settings, examination.scope, seen)
    blocks = (
        f"## {title}\n\n````text\n{redact(text, known)}\n````"
        for title, text in sections.items()
        if text
    )
    return "\n\n".join(["# Report of tpuflow doctor", INTRODUCTION, *blocks]) + "\n"


def _table(rows: dict[str, object]) -> str:
    width = max(map(len, rows), default=0)
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())


def _about_the_run(examination: Examination) -> dict[str, object]:
    started = datetime.fromtimestamp(examination.started_at, UTC)
    rows: dict[str, object] = {
        "started": f"{started:%Y-%m-%d %H:%M:%S} UTC",
        "ended": examination.ending,
        "cloud": "local, such as the emulator" if examination.settings.api_is_local else "Google",
    }
    if seen := examination.evidence:
        unused = {"provisioning", "runtime", "external_ips"} if seen.place.has_pods else set()
        rows["backend"] = seen.place.backend or "that of the existing TPU"
        rows |= seen.place.tpu.model_dump(mode="json", include=TPU_FIELDS - unused)
    return {name: value for name, value in rows.items() if value is not None}


def _versions() -> dict[str, object]:
    found: dict[str, object] = {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    for package in PACKAGES:
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            found[package] = "not installed"
    return found


def _timings(seen: Evidence) -> dict[str, object]:
    spans = {name: (seen.last(start), seen.last(end)) for name, (start, end) in TIMINGS.items()}
    return {
        name: format_duration(end.at - start.at)
        for name, (start, end) in spans.items()
        if start and end and end.at >= start.at
    }


def _workers(seen: Evidence) -> str:
    """What all workers have in common is said once."""
    alike: dict[tuple[str, str], list[int]] = {}
    for index, facts in seen.workers.items():
        for name, value in facts.model_dump(exclude={"memory"}).items():
            alike.setdefault((name, json.dumps(value)), []).append(index)
    return "\n".join(
        f"{name:<17} {value}"
        + ("" if len(indices) == len(seen.workers) else f" on {name_workers(indices)}")
        for (name, value), indices in sorted(alike.items(), key=lambda item: item[0][0])
    )


def _timeline(seen: Evidence) -> str:
    entries = sorted(
        [
            *((at, "tpuflow", text) for at, text in seen.messages),
            *((each.at, "cloud", f"{each.detail} (read as {each.phase})") for each in seen.states),
            *((call.at, "delete", describe_call(call)) for call in seen.deletes),
        ],
        key=lambda entry: entry[0],
    )
    began = seen.journal.events[0].at
    lines = [
        f"{at - began:>7.1f}s  {source:<8} " + text.replace("\n", "\n" + " " * 19)
        for at, source, text in entries
    ]
    if (surplus := len(lines) - LONGEST_TIMELINE) > 0:
        half = LONGEST_TIMELINE // 2
        lines[half:-half] = [f"({surplus} lines are left out)"]
    return "\n".join(lines)
