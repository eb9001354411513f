"""What a key that cannot stand was likely meant to be. A hint is right, or there is none."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from tpuflow.core.tpu import Tier, Tpu
from tpuflow.suites.fields import shapes, spec_fields, workload_key
from tpuflow.suites.merging import has
from tpuflow.suites.spec import Suite
from tpuflow.suites.tree import Map, Overflow, Seq, plain
from tpuflow.workloads.spec import WORKLOADS, TestSpec, is_workload

#: From the file's model inwards. A model that is the file, or one of its entries, says so in a
#: class variable `noun`. One that fills in fields of its TPU lists them in `sets_on_tpu`.
Models = Sequence[type[BaseModel]]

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
    set_for_it = [name for outer in models for name in getattr(outer, "sets_on_tpu", ())]
    barred = set_for_it if model is Tpu else []
    return [name for name in shapes(model) if name not in barred]


def _nested(fields: Map, models: Models) -> list[tuple[str, tuple[type[BaseModel], str]]]:
    """Return the fields that stand further in, each with its model and its place. Last wins."""
    model, known = models[-1], shapes(models[-1])
    places: list[tuple[Any, str]] = []
    if model is Suite:
        places = [(Tpu, "under `tpu`, in a test or under `defaults`")]
        places.append((TestSpec, "in a test, or under `defaults`"))
    elif _noun(model) == "file":
        inner = [shape.model for shape in known.values()]
        places = [(entry, f"in a {noun}") for entry in inner if (noun := _noun(entry))]
    elif _noun(model):
        parts = _parts(fields, model)
        places = [(known[part].model, f"under `{part}`") for part in parts if known[part].model]
    return [(name, place) for place in places for name in _fields_of(place[0], models)]


def _parts(fields: Map, model: type[BaseModel]) -> list[str]:
    """Return the keys of a test or a group under which a stray field may belong."""
    if model is TestSpec:
        chosen = workload_key(fields)
        return [*([chosen] if chosen else WORKLOADS.built_in), "tpu"]
    written = [key for key, shape in shapes(model).items() if shape.model and has(fields, key)]
    return written[-1:] or ["tpu"]


def _noun(model: type[BaseModel] | None) -> str:
    return getattr(model, "noun", "")


def _within(noun: str) -> str:
    return "at the top of the file" if noun == "file" else f"in the {noun} itself"


def _as_path(key: str, nested: dict[str, Any]) -> str | None:
    """In a matrix and after --set, a field further in is named by a dotted path."""
    if key in nested:
        part = nested[key][1].removeprefix("under ").strip("`")
        return f"{part}.{key}"
    return f"env.{key}" if key.isupper() else None


def _tier(key: str, own: list[str], nested: dict[str, Any]) -> str:
    tier = key.lower().replace("_", "-").removeprefix("is-")
    if tier not in list(Tier) or "tier" not in (*own, *nested):
        return ""
    where = f" {nested['tier'][1]}" if "tier" in nested else ""
    return f"For {tier} capacity, write `tier: {tier}`{where}."


def _misplaced(key: str, value: Any, models: Models, nested: dict[str, Any]) -> str:
    if key == "model" and models[-1] is TestSpec:
        serving = " or ".join(f"`{k}`" for k in WORKLOADS.built_in if "model" in spec_fields(k))
        return f"It belongs under {serving}. For a script, write `env: {{MODEL: ...}}`."
    places = [(model, _within(noun)) for model in models[-2::-1] if (noun := _noun(model))]
    places += [nested[key]] if key in nested else []
    fitting = [place for model, place in places if key in shapes(model) and fits(model, key, value)]
    # Nearly everything has a name of its own.
    return f"It belongs {', or '.join(fitting)}." if fitting and key != "name" else ""


def fits(model: type[BaseModel], name: str, value: Any) -> bool:
    """Whether the field could take this value, so that following the hint mends the file."""
    is_checked = name in model.model_fields or (model is TestSpec and is_workload(name))
    if not is_checked or (shapes(model)[name].model and _holds_maps(value)):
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
