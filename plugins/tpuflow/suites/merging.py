"""Lays a test over its defaults. Maps merge; lists and all else are replaced whole."""

from typing import Any

from tpuflow.core.images import split_reference
from tpuflow.suites.fields import workload_key, workload_type
from tpuflow.suites.tree import Map, Seq, adopt, is_blank, is_null
from tpuflow.workloads.spec import is_workload

#: All that a borrowed TPU has in common with one to create.
_WHERE = ("zones", "project", "allow_unlisted")


def merge_test(base: Map, over: Map) -> Map:
    merged = merge_maps(_without_rivals(base, over), over)
    for field, merge in (("tpu", _merge_tpu), ("image", _merge_image), ("secrets", _merge_flat)):
        if has(base, field) and has(over, field):
            merged[field] = merge(base[field], over[field], base.lines[field])
    if has(base, "source") and has(over, "source"):
        merged["source"] = _merge_source(_source_of(base), _source_of(over))
    return merged


def has(fields: Any, key: str) -> bool:
    return isinstance(fields, Map) and not is_null(fields.get(key))


def _without_rivals(base: Map, over: Map) -> Map:
    """A test that chooses what to run, or where, does not also inherit the other choice."""
    if chosen := workload_key(over):
        base = base.without(*(key for key in base if key != chosen and is_workload(key)))
    key = chosen or workload_key(base)
    if not (key and (rival := workload_type(key).instead_of_image)):
        return base
    if has(over.get(key), rival):
        base = base.without("image", "docker_args")
    if has(over, "image") and has(base.get(key), rival):
        base = base.without()
        base[key] = base[key].without(rival)
    return base


def merge_maps(base: Map, over: Map, *, text: bool = False) -> Map:
    merged = base.without()
    for key, value in over.items():
        if is_blank(value) and key in base and not text:
            continue
        if isinstance(value, Map) and isinstance(base.get(key), Map):
            value = merge_maps(base[key], value, text=key in ("env", "labels", "metadata"))
        merged.put(key, value, over.lines[key])
    return merged


def _merge_flat(base: Any, over: Any, _line: int | None) -> Any:
    """A secret has one source, so two never combine."""
    if isinstance(base, Map) and isinstance(over, Map):
        return merge_maps(base.without(*over), over)
    return over


def _merge_image(base: Any, over: Any, line: int | None) -> Any:
    """Another image inherits nothing, least of all a password."""
    if not isinstance(over, Map) or has(over, "name"):
        return over
    if isinstance(base, str):
        base = adopt(split_reference(base), line)
    if not isinstance(base, Map):
        return over
    return _merge_flat(base.without("digest") if has(over, "tag") else base, over, line)


def _source_of(test: Map) -> Any:
    source = test["source"]
    return adopt({"git": source}, test.lines["source"]) if isinstance(source, str) else source


def _merge_source(base: Any, over: Any) -> Any:
    """A token that was written for one repository is not sent to another."""
    if has(base, "git") and has(over, "git") and _repository(base) != _repository(over):
        base = base.without("token", "username")
    return _merge_flat(base, over, None)


def _repository(source: Map) -> str:
    return str(source["git"]).rstrip("/").removesuffix(".git")


def _merge_tpu(base: Any, over: Any, line: int | None) -> Any:
    """A map combines with each place of a list, whichever side the list is on."""
    if isinstance(base, Map) and isinstance(over, Map):
        return _merge_place(base, over)
    places = Seq()
    if isinstance(base, Seq) and isinstance(over, Map):
        for place, place_line in zip(base, base.lines, strict=True):
            merged = _merge_tpu(place, over, line)
            if merged not in places:
                places.add(merged, place_line)
    elif isinstance(base, Map) and isinstance(over, Seq):
        for place, place_line in zip(over, over.lines, strict=True):
            places.add(_merge_tpu(base, place, line), place_line)
    return places or over


def _merge_place(base: Map, over: Map) -> Map:
    if has(over, "existing"):
        base = base.without(*(key for key in base if key not in _WHERE))
    elif has(over, "accelerator"):
        base = base.without("existing")
    if has(over, "tier") and str(over["tier"]).strip().lower() != "reserved":
        base = base.without("reservation")
    return merge_maps(base, over)
