"""Reads a YAML file into a tree. Every scalar stays the text that was typed."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from tpuflow.core.errors import nearest
from tpuflow.core.text import decode
from tpuflow.suites.tree import Bare, Map, Null, Overflow, Problem, Seq, is_blank, weight

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 40
#: More than a file of `MAX_BYTES` can hold without aliases.
MAX_VALUES = 1_000_000

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_COLON = re.compile(r"\s*:")
_HARMLESS_TAGS = frozenset(
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "map", "seq")
)


def read_yaml(path: Path) -> Any:
    text = text_of(_read(path))
    try:
        return _Builder(text).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_problem(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        cause = f"holds the control character U+{error.character:04X}, which YAML forbids."
        raise Problem(cause, line=line) from None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        siblings = (other.name for other in path.parent.glob("*.y*ml") if other != path)
        raise Problem(f"cannot be read: {error.strerror}.{nearest(path.name, siblings)}") from None
    if len(data) > MAX_BYTES:
        raise Problem("is over the limit of 1 MB. Split it, or use `defaults` and `matrix`.")
    return data


def text_of(data: bytes) -> str:
    try:
        return decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Problem("is not UTF-8 or UTF-16 text. Save it as UTF-8.", line=line) from None


def _syntax_problem(error: yaml.MarkedYAMLError, text: str) -> Problem:
    lines = text.split("\n")
    mark, opened = error.problem_mark, error.context_mark
    if opened and (not mark or mark.line >= len(lines) - 1 or "simple key" in str(error.context)):
        mark = opened  # The parser ran past the mistake, looking for something's end.
    index = min(mark.line if mark else 0, len(lines) - 1)
    for near in range(max(index - 1, 0), index + 1):
        if ":\N{NO-BREAK SPACE}" in lines[near]:
            return Problem("has a no-break space after ':'. Type a plain one.", line=near + 1)
    if lines[index].startswith("```"):
        return Problem("is a Markdown fence. Remove it.", line=index + 1)
    if re.search(r": +[^\s'\"]*\{date[:}]", lines[index]):
        cause = "is not valid YAML. Put quotes around a tag or an image with {date} in it."
        return Problem(cause, line=index + 1)
    if "unexpected ':'" in str(error.problem):
        return Problem("needs a space after each ':' that ends a key.", line=index + 1)
    indent = lines[index].removesuffix(lines[index].lstrip())
    hint = (
        "Indent with plain spaces, not tabs."
        if indent.strip(" ")
        else "Check the indentation, and quote text that holds ': ' or starts with * @ { [ or %."
    )
    return Problem(f"is not valid YAML: {error.problem}. {hint}", line=index + 1)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    """Works from the parser's events, so that limits apply before anything is expanded."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        #: Each anchor's value, weight and depth.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._weight = 0
        self._deepest = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0)
                if isinstance(value, Null):
                    continue
                if found is not None:
                    raise Problem(
                        "starts a second document. Put each in a file of its own.",
                        line=_line(event),
                    )
                found = value
        return found

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag and event.tag not in _HARMLESS_TAGS:
            cause = f"YAML reads {event.tag!r} as a tag. Quote text that starts with '!'."
            raise Problem(cause, line=_line(event))
        weight_before, deepest_before, self._deepest = self._weight, self._deepest, depth
        self._spend(weight(getattr(event, "value", "")), depth, event)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            bare = not (event.style or event.tag)
            value = Null(event.value) if bare and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(depth + 1)
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - weight_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            hint = nearest(event.anchor, self._anchors) or " Quote text that starts with '*'."
            raise Problem(f"no anchor &{event.anchor} comes before this.{hint}", line=_line(event))
        value, size, height = self._anchors[event.anchor]
        self._spend(size, depth + height, event)
        return value

    def _spend(self, size: int, depth: int, event: Any) -> None:
        self._weight += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Problem(f"is nested more than {MAX_DEPTH} levels deep.", line=_line(event))
        if self._weight > MAX_VALUES:
            raise Problem(f"aliases expand to over {MAX_VALUES:,} values.", line=_line(event))

    def _sequence(self, depth: int) -> Seq:
        items = Seq()
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.add(self._value(event, depth), _line(event))
        return items

    def _mapping(self, depth: int) -> Map:
        entries, overflow = Map(), None
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, line = self._value(event, depth), _line(event)
            if not isinstance(key, str):
                raise Problem("a key must be text. Quote text that starts with '{{'.", line=line)
            value = self._value(first := next(self._events), depth)
            if is_blank(value) and not _COLON.match(self._text, event.end_mark.index):
                value = _bare(overflow, event)
            else:
                overflow = self._unquoted(key, first)
            # The second 000 of `1,000,000` is reported with the first.
            if key in entries and not (isinstance(value, Bare) and isinstance(entries[key], Bare)):
                raise Problem(f"is given twice, first on line {entries.lines[key]}.", key, line)
            if key not in entries:
                entries.put(str(key), value, line)
        return _with_merged(entries) if "<<" in entries else entries

    def _unquoted(self, key: str, value: Any) -> Overflow | None:
        if getattr(value, "style", True):  # Only scalars have one, and a plain one's is empty.
            return None
        return Overflow(key, self._text, value.start_mark.index, value.end_mark.index)


def _bare(overflow: Overflow | None, key: Any) -> Bare:
    value = Bare()
    # `tier:spot` is an entry that lacks its space, and no part of the value before it.
    if overflow and not re.search(":(?!//)", getattr(key, "value", "")):
        value.overflow, overflow.end = overflow, key.end_mark.index
    return value


def _with_merged(entries: Map) -> Map:
    """Apply YAML's merge key: the map's own entries win, then those of earlier sources."""
    sources, merged = entries["<<"], entries.without("<<")
    for source in sources if isinstance(sources, Seq) else [sources]:
        if not isinstance(source, Map):
            raise Problem("takes a map, or a list of maps.", "<<", entries.lines["<<"])
        for key, value in source.items():
            if key not in merged:
                merged.put(key, value, source.lines[key])
    return merged
