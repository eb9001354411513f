"""What may be collected of a run: its log, its stack traces, and outputs free of secrets."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tpuflow.remote.agent import disk, processes
from tpuflow.remote.agent.masking import Masker
from tpuflow.remote.agent.protocol import MB, Json, Limits
from tpuflow.remote.agent.runs import Run

LOG = "log.txt"
#: Tells the reader of the outputs what it is not given.
LEFT_OUT = "left-out.json"
RESULT_FILES = ("metrics.jsonl", "versions.json")


class Choice(NamedTuple):
    #: Sizes by name.
    files: dict[str, int]
    #: Result files that cannot be had. The step cannot pass without them.
    problems: list[str]
    warnings: list[str]


def seal(run: Run, forms: list[bytes], limits: Limits) -> list[str]:
    """Copy the outputs without secrets: a copy, as a setup step's leftovers may write on.

    Return notes on what was left out.
    """
    entries = (path for path in _entries(run.output) if not os.path.islink(path))  # noqa: PTH114
    if not all(os.access(path, os.R_OK) for path in entries):
        processes.run_quietly(["sudo", "-n", "chmod", "-R", "a+rX", "--", str(run.output)])
    if not forms:
        return []

    def masked(text: str) -> str:
        return os.fsdecode(Masker(forms).whole(os.fsencode(text)))

    reports = run.spec.read().get("reports", ())
    files, problems, warnings = _choose(run.output, limits, _results(run.output, reports))
    for name in files:
        masker = Masker(forms)
        copy = run.masked_output / masked(name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with (run.output / name).open("rb") as source, copy.open("wb") as target:
            while chunk := source.read(MB):
                target.write(masker.feed(chunk))
            target.write(masker.flush())
    problems = problems or _lost_in_masking(run, reports)
    _sealed(run).update(problems=[*map(masked, problems)], warnings=[*map(masked, warnings)])
    return problems + warnings


def _sealed(run: Run) -> disk.Record:
    return disk.Record(run.folder / "sealed")


def _lost_in_masking(run: Run, reports: Sequence[str]) -> list[str]:
    """Gives no file's name, which may hold a secret."""
    return [
        f"a result file, {pattern!r}, was not collected: it is a link, is past the limits, "
        "or has a secret in its name"
        for pattern in (*RESULT_FILES, *reports)
        if len(_matches(run.masked_output, pattern)) < len(_matches(run.output, pattern))
    ]


def manifest(run: Run, limits: Limits, reports: Sequence[str]) -> list[Json]:
    """List parts to append to each `target`: a `text`, or `size` bytes of a `source`."""
    parts, log_notes = _log_parts(run)
    problems: list[str] = []
    warnings: list[str] = []
    folders = {"stacks": run.stacks}
    if not run.spec.read().get("has_secrets"):
        folders["output"] = run.output
    elif run.state.read().get("masked"):
        folders["output"] = run.masked_output
    else:
        problems.append("outputs were not collected, as secrets had not been masked in them")
    for target, folder in folders.items():
        results = _results(folder, reports) if target == "output" else set()
        choice = _choose(folder, limits, results)
        problems += choice.problems
        warnings += choice.warnings
        for name, size in choice.files.items():
            is_result = name in results
            source = os.path.realpath(folder / name) if is_result else str(folder / name)
            parts.append(
                {"target": f"{target}/{name}", "source": source, "size": size, "whole": is_result}
            )
    parts += [{"target": LOG, "text": f"\n[tpuflow: {note}]\n"} for note in problems + warnings]
    if run.masked_output in folders.values():
        # An earlier release's supervisor kept no record, and did not put result files first.
        sealed = _sealed(run).read() or {"problems": _lost_in_masking(run, reports), "warnings": []}
        problems, warnings = problems + sealed["problems"], warnings + sealed["warnings"]
    if problems or warnings or log_notes:
        left_out = {"problems": problems, "warnings": warnings + log_notes}
        parts.append({"target": LEFT_OUT, "text": json.dumps(left_out)})
    return parts


def read(source: str, offset: int, size: int) -> bytes:
    """A file that a live job has since removed or replaced reads as empty."""
    with suppress(FileNotFoundError):
        if stat.S_ISREG(os.lstat(source).st_mode):
            with Path(source).open("rb") as file:
                file.seek(offset)
                return file.read(size)
    return b""


def _log_parts(run: Run) -> tuple[list[Json], list[str]]:
    parts: list[Json] = [{"target": LOG, "text": ""}]
    reached, notes = 0, []
    for start, path in run.log.segments():
        if start > reached:
            gap = f"{start - reached:,} bytes"
            parts.append({"target": LOG, "text": f"\n[tpuflow: {gap} left out here]\n"})
            notes.append(f"{gap} in the middle of the log were not kept")
        size = path.stat().st_size
        parts.append({"target": LOG, "source": str(path), "size": size})
        reached = start + size
    return parts, notes


def _entries(folder: Path) -> list[Path]:
    """The folder and all that is in it, without entering links."""
    walk = () if folder.is_symlink() else os.walk(folder)
    paths = [Path(parent, name) for parent, folders, files in walk for name in folders + files]
    return [folder, *paths] if os.path.lexists(folder) else []


def _results(folder: Path, reports: Sequence[str]) -> set[str]:
    return {name for pattern in (*RESULT_FILES, *reports) for name in _matches(folder, pattern)}


def _matches(folder: Path, pattern: str) -> set[str]:
    """What stands where a result file is looked for, be it a broken link or a pipe."""
    if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
        return set()
    paths = {folder / pattern}
    with suppress(ValueError, IndexError, OSError):  # Not a pattern that could match a file.
        paths |= {path for path in folder.glob(pattern) if not os.path.isdir(path)}  # noqa: PTH112
    return {str(path.relative_to(folder)) for path in paths if os.path.lexists(path)}


def _choose(folder: Path, limits: Limits, results: set[str]) -> Choice:
    """Take result files first, then the top folder's, and small before large.

    Links are followed only for result files.
    """
    found, left_out = [], {}
    for name in results | {str(path.relative_to(folder)) for path in _entries(folder)}:
        path = folder / name
        try:
            status = path.stat() if name in results else path.lstat()
        except OSError as error:
            left_out[name] = f"unreadable ({error.strerror})"
            continue
        if stat.S_ISDIR(status.st_mode) and name not in results:
            if not os.access(path, os.R_OK | os.X_OK):
                left_out[name] = "unreadable"
        elif not stat.S_ISREG(status.st_mode):
            left_out[name] = "not a regular file"
        elif not os.access(path, os.R_OK):
            left_out[name] = "unreadable"
        else:
            found.append((name not in results, path.parent != folder, status.st_size, name))
    chosen: dict[str, int] = {}
    room = limits.output
    for *_, size, name in sorted(found):
        if size <= room and len(chosen) < limits.files:
            chosen[name] = size
            room -= size
        else:
            left_out[name] = f"past the limit of {limits.output:,} bytes and {limits.files:,} files"
    # An output folder that cannot be read may hide result files.
    needed = results | {"."} if left_out.get(".") == "unreadable" else results
    return Choice(
        chosen,
        _notes("result", {name: why for name, why in left_out.items() if name in needed}),
        _notes("output", {name: why for name, why in left_out.items() if name not in needed}),
    )


def _notes(kind: str, left_out: dict[str, str]) -> list[str]:
    """One for each cause."""
    notes = []
    for cause in sorted(set(left_out.values())):
        names = sorted(name for name in left_out if left_out[name] == cause)
        shown = ", ".join(map(repr, names[:3]))
        notes.append(f"{len(names):,} {kind} file(s), such as {shown}, not collected: {cause}")
    return notes
