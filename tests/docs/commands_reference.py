"""The page of commands, made from the same help texts as `tpuflow --help`."""

import re
from collections import Counter
from typing import NamedTuple

import typer.main

from tests.support.programs import ROOT
from tpuflow.cli import app

PAGE = ROOT / "docs/reference/commands.md"
HEAD = """\
# Commands

<!-- This page is written by `make docs`, from the help texts in plugins/tpuflow. -->

Every command, as `tpuflow COMMAND --help` describes it. [The command line](cli.md) covers what \
the help leaves out, such as how TPUs are named and what Ctrl-C does."""
SHARED = """\
## Shared options

Each command below names the ones that it takes."""
#: An option that this many commands describe in the same words is described once.
SHARED_BY = 3
#: What typer prints for a value that has no name of its own.
VALUES = {
    "str": "TEXT",
    "path": "PATH",
    "Path": "PATH",
    "file": "PATH",
    "int": "N",
    "float": "NUMBER",
    "%Y-%m-%d": "YYYY-MM-DD",
}


class Row(NamedTuple):
    spelling: str
    meaning: str
    #: The long spelling of an option. An argument has none.
    flag: str = ""


def text():
    commands = list(_commands("tpuflow", typer.main.get_command(app)))
    shared = _shared_options(commands)
    root, *sections = [_section(name, command, shared) for name, command in commands]
    return "\n\n".join([HEAD, root, SHARED, _table("Option", shared), *sections]) + "\n"


def _commands(name, command):
    yield name, command
    for word, child in _children(command):
        yield from _commands(f"{name} {word}", child)


def _children(command):
    children = getattr(command, "commands", {})
    return [(word, child) for word, child in children.items() if not child.hidden]


def _shared_options(commands):
    """Where commands use one flag in several ways, only the commonest way is shared."""
    counts = Counter(row for _, command in commands for row in _parameters(command) if row.flag)
    commonest = {}
    for row, count in counts.most_common():
        if count >= SHARED_BY:
            commonest.setdefault(row.flag, row)
    return [commonest[flag] for flag in sorted(commonest)]


def _section(name, command, shared):
    context = command.context_class(command, info_name=name)
    usage = " ".join([name, *command.collect_usage_pieces(context)]).replace(" [OPTIONS]", "")
    usage = re.sub(r"\{(.*?)\}|\[.*?\]", lambda part: (part[1] or part[0]).upper(), usage)
    rows = _parameters(command)
    flags = ", ".join(f"`{row.flag}`" for row in shared if row in rows)
    parts = [
        f"{'#' * max(2, len(name.split()))} {name}",
        *_paragraphs(command),
        f"    {usage}" if usage != name else "",
        _table("Argument or option", [row for row in rows if row not in shared]),
        f"[Shared options](#shared-options): {flags}." if flags else "",
        _contents(name, command),
    ]
    return "\n\n".join(filter(None, parts))


def _contents(name, command):
    rows = [
        Row(f"[`{word}`](#{name.replace(' ', '-')}-{word})", _paragraphs(child)[0])
        for word, child in _children(command)
    ]
    if name == "tpuflow" or not rows:
        return _table("Command", rows)
    return f"Commands: {', '.join(row.spelling for row in rows)}."


def _paragraphs(command):
    return [_prose(paragraph) for paragraph in (command.help or "").split("\n\n")]


def _parameters(command):
    context = command.context_class(command)
    rows = []
    for parameter in command.params:
        if not (record := parameter.get_help_record(context)):
            continue
        spelling, meaning = record
        meaning = _prose(re.sub(r"\s*\[([^][]*)\]$", _notes, meaning))
        if parameter.param_type_name == "argument":
            rows += _argument(spelling, meaning)
        else:
            spelling = re.sub(r"<(?:list\[)?(.*?)\]?(?: range)?>", _value, spelling)
            flag = next(name for name in parameter.opts if name.startswith("--"))
            rows.append(Row(f"`{spelling}`", meaning, flag))
    return rows


def _argument(spelling, meaning):
    """The usage line has its name and whether it is required, so it needs a row only for more."""
    name, _, kind = spelling.partition(" ")
    meaning = meaning.removesuffix("Required.").strip()
    if "|" in kind:
        choices = ", ".join(f"`{choice}`" for choice in kind.strip("<>").split("|"))
        meaning = f"{meaning} One of {choices}.".strip()
    return [Row(f"`{name.upper()}`", meaning)] if meaning else []


def _value(match):
    return VALUES.get(match[1], match[1])


def _notes(match):
    """Typer ends a help text with notes such as `[default: 5; x>=1; required]`."""
    sentences = []
    for note in match[1].split("; "):
        if note.startswith("default: "):
            sentences.append(f" Default: `{note.removeprefix('default: ')}`.")
        elif note != "required":
            sentences.append(f" Range: `{note}`.")
        else:
            sentences.append(" Required.")
    return "".join(sentences)


def _prose(help_text):
    """Sets flags as code, and keeps Markdown from reading anything else as markup."""
    pieces = " ".join(help_text.split()).split("`")
    for index in range(0, len(pieces), 2):
        escaped = re.sub(r"[*<]", r"\\\g<0>", pieces[index])
        pieces[index] = re.sub(r"(?<![\w-])--[a-z][\w-]*", r"`\g<0>`", escaped)
    return "`".join(pieces)


def _table(title, rows):
    if not rows:
        return ""
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row[:2]) for row in rows]
    return "\n".join([f"| {title} | Meaning |", "|---|---|", *(f"| {line} |" for line in lines)])
