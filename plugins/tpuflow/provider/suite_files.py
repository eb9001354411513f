"""Reading folders of suites, and settling which file a DAG's id belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tpuflow.core.errors import BadInput
from tpuflow.provider.broken import apparent_name
from tpuflow.provider.last_good import LastGood
from tpuflow.suites import load_suite
from tpuflow.suites.spec import Suite


@dataclass(frozen=True)
class Source:
    """A suite file, read or not."""

    path: Path
    dag_id: str
    suite: Suite | None
    problem: str = ""


def read_folders(folders: Iterable[Path]) -> list[Source]:
    found = {path for folder in folders for path in folder.glob("*")}
    paths = (p for p in found if p.suffix.lower() in (".yaml", ".yml") and p.name[0] not in "._")
    return [_read(path) for path in sorted(paths)]


def _read(path: Path) -> Source:
    try:
        suite = load_suite(path)
    except Exception as error:
        return Source(path, apparent_name(path), None, explain(path, error))
    return Source(path, suite.name, suite)


def explain(path: Path, error: Exception) -> str:
    text = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
    return text if text.startswith(str(path)) else f"{path}: {text}"


def assign_dag_ids(sources: list[Source], known: Mapping[str, LastGood]) -> list[Source]:
    """Give each file an id of its own. Of those that claim one, all but the original are broken."""
    sources = [_with_known_id(source, known) for source in sources]
    claims = defaultdict(list)
    for source in sources:
        claims[source.dag_id].append(source)
    taken, settled = set(claims), []
    for source in sources:
        original = _original(claims[source.dag_id], known.get(source.dag_id))
        if source is original:
            settled.append(source)
            continue
        dag_id = source.dag_id
        while dag_id in taken:
            dag_id += "-broken"
        taken.add(dag_id)
        clash = f"{source.path}: name: {original.path} has this name too."
        settled.append(Source(source.path, dag_id, None, f"{source.problem} {clash}".lstrip()))
    return settled


def _with_known_id(source: Source, known: Mapping[str, LastGood]) -> Source:
    """The mistake may be in the very line that has the name."""
    names = [name for name, last in known.items() if last.file == source.path]
    if source.suite or not names or source.dag_id in names:
        return source
    return replace(source, dag_id=names[0])


def _original(claimants: list[Source], last: LastGood | None) -> Source:
    """The file that ran last. Failing that, the one that looks least like a copy."""
    if len(claimants) == 1:
        return claimants[0]

    def rank(source: Source) -> tuple[object, ...]:
        stem = source.path.stem
        others = {
            re.escape(claimant.path.stem) for claimant in claimants if claimant.path.stem != stem
        }
        return (
            not (last and last.file == source.path),
            any(re.search(rf"(?<![^\W_]){other}(?![^\W\d_])", stem) for other in others),
            source.suite is None,
            stem != source.dag_id,
            _changed_at(source.path),
        )

    return min(claimants, key=rank)


def _changed_at(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0
