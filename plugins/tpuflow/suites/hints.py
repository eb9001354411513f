"""What a key that cannot stand was likely meant to be. A hint is right, or there is none."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from tpuflow.core.specs import Suite, TestSpec
from tpuflow.core.tpu import Tier, Tpu
from tpuflow.suites.fields import shapes
from tpuflow.suites.merging import has
from tpuflow.suites.tree import Map, Overflow, Seq, plain
from tpuflow.tools.fleet.spec import FleetSpec, Group

Models = Sequence[type[BaseModel]]

_PLACES = {
    Suite: "at the top of the file",
    FleetSpec: "at the top of the file",
    TestSpec: "in the test itself",
    Group: "in the group itself",
}
#: A fleet's TPU takes these from its group and its fleet.
_NOT_IN_A_FLEET = ("zones", "project", "existing")
#: Lists whose items hold commas more often than they are typed without brackets.
_QUOTED_LISTS = re.compile(r"run|range|server|.*setup|.*args")


def closest(word: str, names: Iterable[str]) -> str | None:
    """Return the name that the word misspells. With a word more, it means something else."""
    typed = word.lower().removesuffix("imum")
    others = [name for name in names if name == typed or name not in re.split(r"[-_ ]", typed)]
    swapped = [name for name in others if sorted(name) == sorted(typed)]
    alike = [name for name in others if name[0] == typed[:1]]
    return next(iter(swapped or difflib.get_close_matches(typed, alike, cutoff=0.75)), None)


def unknown_field(key: str, fields: Map, models: Models, also: Collection[str] = ()) -> str:
    """`models` lead from the file's to that of `fields`. `also` are more keys that could stand."""
    model, value = models[-1], fields[key]
    own = [*_fields_of(model, models), *also]
    nested = {name: where for name, where in _nested(fields, models) if name not in own}
    if also and (path := _as_path(key, nested)):
        return f"Did you mean {path!r}?"
    if hint := _tier(key, own, nested) or _misplaced(key, value, models, nested):
        return hint
    meant = closest(key, [*own, *nested])
    if meant in own and meant not in fields and fits(model, meant, value):
        return f"Did you mean {meant!r}?"
    if meant in nested and fits(nested[meant][0], meant, value):
        return f"Did you mean {meant!r}? It belongs {nested[meant][1]}."
    return f"Choose from {', '.join(dict.fromkeys(own))}."


def _fields_of(model: type[BaseModel], models: Models) -> list[str]:
    barred = _NOT_IN_A_FLEET if model is Tpu and Group in models else ()
    return [name for name in shapes(model) if name not in barred]


def _nested(fields: Map, models: Models) -> list[tuple[str, tuple[type[BaseModel], str]]]:
    """Return the fields that stand further in, each with its model and its place. Last wins."""
    places: list[tuple[Any, str]] = []
    if models[-1] is Suite:
        places = [(Tpu, "under `tpu`, in a test or under `defaults`")]
        places.append((TestSpec, "in a test, or under `defaults`"))
    elif models[-1] is FleetSpec:
        places = [(Group, "in a group")]
    elif models[-1] is Group:
        kind = "vm" if has(fields, "vm") else "tpu"
        places = [(shapes(Group)[kind].model, f"under `{kind}`")]
    elif models[-1] is TestSpec:
        parts = ["tpu"] if has(fields, "run") else ["vllm", "tpu"]
        places = [(shapes(TestSpec)[part].model, f"under `{part}`") for part in parts]
    return [(name, place) for place in places for name in _fields_of(place[0], models)]


def _as_path(key: str, nested: dict[str, Any]) -> str | None:
    """In a matrix and after --set, a field further in is named by a dotted path."""
    if key in nested:
        return f"{nested[key][0].__name__.lower()}.{key}"
    return f"env.{key}" if key.isupper() else None


def _tier(key: str, own: list[str], nested: dict[str, Any]) -> str:
    tier = key.lower().replace("_", "-").removeprefix("is-")
    if tier not in list(Tier) or "tier" not in (*own, *nested):
        return ""
    where = f" {nested['tier'][1]}" if "tier" in nested else ""
    return f"For {tier} capacity, write `tier: {tier}`{where}."


def _misplaced(key: str, value: Any, models: Models, nested: dict[str, Any]) -> str:
    if key == "model" and models[-1] is TestSpec:
        return "It belongs under `vllm`. For a script, write `env: {MODEL: ...}`."
    places = [(model, _PLACES[model]) for model in models[-2::-1] if model in _PLACES]
    places += [nested[key]] if key in nested else []
    fitting = [place for model, place in places if key in shapes(model) and fits(model, key, value)]
    # Nearly everything has a name of its own.
    return f"It belongs {', or '.join(fitting)}." if fitting and key != "name" else ""


def fits(model: type[BaseModel], name: str, value: Any) -> bool:
    """Whether the field could take this value, so that following the hint mends the file."""
    if name not in model.model_fields or (shapes(model)[name].model and _holds_maps(value)):
        return True
    trial = Map()
    trial.put(name, value, None)
    try:
        model.model_validate(plain(trial))
    except ValidationError as error:
        return not any(e["loc"][:1] == (name,) and e["type"] != "missing" for e in error.errors())
    return True


def _holds_maps(value: Any) -> bool:
    return isinstance(value, Map) or (isinstance(value, Seq) and any(map(_holds_maps, value)))


def split_entry(key: str) -> tuple[str, str] | None:
    """Return the name and the value in `max:50`, `max=50` or `max 50`."""
    found = re.fullmatch(r"([^:=\s]+)[:=\s]\s*(?!//)(.+)", key)
    return (found[1], found[2]) if found else None


def missing_space(name: str, value: str) -> str:
    return f"Did you mean `{name}: {value[:100]}`? YAML needs a colon and a space after a key."


def cut_by_a_comma(overflow: Overflow, *, is_list: bool = False, is_number: bool = False) -> str:
    key, text = overflow.key, overflow.text
    if is_number and re.fullmatch(r"[-+]?[1-9]\d{0,2}(, ?\d{3})+(\.\d+)?", text):
        meant = re.sub("[, ]", "", text)
    elif is_number and re.fullmatch(r"[-+]?\d+,\d+", text):
        meant = text.replace(",", ".")
    elif is_list and not _QUOTED_LISTS.fullmatch(key):
        meant = f"[{text}]"
    else:
        meant = "'" + text.replace("'", "''") + "'"
    if not _is_short(meant):
        return f"Within braces, a comma ends the value of `{key}`: quote that."
    return f"Within braces, a comma ends a value. Did you mean `{key}: {meant}`?"


def _is_short(text: str) -> bool:
    return len(text) <= 200 and "\n" not in text
