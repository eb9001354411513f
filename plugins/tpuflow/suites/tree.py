"""Maps and lists that remember on which line each entry was written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from tpuflow.core.validation import Location

#: Maps whose keys the user chooses, and whose values are text whatever they look like.
_TEXT_MAPS = frozenset({"env", "labels", "metadata", "dimensions"})


class Map(dict[Any, Any]):
    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[Any, int | None] = {}

    def put(self, key: Any, value: Any, line: int | None) -> None:
        self[key], self.lines[key] = value, line

    def without(self, *keys: Any) -> "Map":
        rest = Map()
        rest.update((key, value) for key, value in self.items() if key not in keys)
        rest.lines = self.lines.copy()
        return rest


class Seq(list[Any]):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[int | None] = []

    def add(self, value: Any, line: int | None) -> None:
        self.append(value)
        self.lines.append(line)


class Null(str):
    """YAML's `null`, `~` or nothing. It keeps its spelling, since in `env` it is text."""


@dataclass
class Overflow:
    """An unquoted value in braces, with the keys that its commas made: `zones: a, b`."""

    key: str
    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end].strip()


class Bare(Null):
    """The value of a key in braces that has no colon after it, as in `{max:50}`."""

    overflow: Overflow | None = None


class Problem(Exception):
    """Something wrong at one place in the input."""

    def __init__(self, cause: str, field: str = "", line: int | None = None) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.line = line


def is_null(value: Any) -> bool:
    return value is None or isinstance(value, Null)


def is_blank(value: Any) -> bool:
    """A key with nothing after it, as when its entries are commented out."""
    return isinstance(value, Null) and not value


def adopt(value: Any, line: int | None = None) -> Any:
    """Return Python values as a tree, so that they merge and expand as YAML does."""
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_unset=True)
    if isinstance(value, Mapping):
        entries = Map()
        for key, item in value.items():
            entries.put(key, adopt(item, line), line)
        return entries
    if isinstance(value, list | tuple | range):
        items = Seq()
        for item in value:
            items.add(adopt(item, line), line)
        return items
    return value


def plain(value: Any, field: Any = None) -> Any:
    """Return a tree as the values to validate. A null field is left out, and gets its default."""
    if isinstance(value, Seq):
        return [plain(item) for item in value]
    if not isinstance(value, Map):
        return str(value) if isinstance(value, Null) else value
    if field in _TEXT_MAPS:
        return {key: plain(item) for key, item in value.items() if item is not None}
    if field in ("metrics", "secrets"):
        # A bare name asks for that metric or secret, so it must not be dropped.
        kept = {key: item for key, item in value.items() if is_blank(item) or not is_null(item)}
        return {key: {} if is_blank(item) else plain(item) for key, item in kept.items()}
    return {key: plain(item, key) for key, item in value.items() if not is_null(item)}


def weight(value: Any) -> int:
    """Return about how many values a tree holds, counting a long text as several."""
    if isinstance(value, Map):
        return 1 + sum(weight(key) + weight(item) for key, item in value.items())
    if isinstance(value, Seq):
        return 1 + sum(map(weight, value))
    return 1 + len(value) // 100 if isinstance(value, str) else 1


def locate(tree: Any, location: Location, line: int | None) -> tuple[str, int | None]:
    """Return a field's name as the user wrote it, and the last line known on the way to it."""
    name = ""
    for part in location:
        if isinstance(tree, Seq) and isinstance(part, int) and part < len(tree):
            name, line, tree = f"{name}[{part}]", tree.lines[part] or line, tree[part]
        elif isinstance(tree, Map) and part in tree:
            name, line, tree = f"{name}.{part}", tree.lines[part] or line, tree[part]
        elif isinstance(part, str) and part != "[key]":
            name, tree = f"{name}.{part}", None
        # What remains is the index of one item that stands for a list of one.
    return name.removeprefix("."), line
