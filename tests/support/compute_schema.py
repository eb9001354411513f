"""Checks JSON against Google's discovery documents for Compute Engine and the Cloud TPU API."""

import json
import re
from functools import cache

from googleapiclient.discovery_cache import get_static_doc

# By the start of a URL's path.
APIS = {"/compute/v1/": "compute.v1", "/v2alpha1/": "tpu.v2alpha1", "/v2/": "tpu.v2"}
TYPES = {
    "object": dict,
    "array": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": int | float,
}
FORMATS = {
    "int64": r"-?\d+",
    "uint64": r"\d+",
    "google-duration": r"-?\d+(\.\d+)?s",
    "google-datetime": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)",
}
OUTPUT_ONLY = re.compile(r"\[?output only", re.IGNORECASE)


def check_body(method_or_schema, body, *, api=None, reply=False):
    """Assert that a request's body, or with `reply` a reply's, is one that the API describes.

    Name a method (`compute.instances.insert`, `tpu.projects.locations.queuedResources.create`) or
    a schema (`Instance`). `api` is one of `APIS`: by default Compute, or v2alpha1 for `tpu.*`.
    """
    api = api or ("tpu.v2alpha1" if method_or_schema.startswith("tpu.") else "compute.v1")
    schema = {"$ref": method_or_schema}
    if "." in method_or_schema:
        schema = _methods(api)[method_or_schema]["response" if reply else "request"]
    problems = list(_problems(_document(api)["schemas"], schema, body, "body", reply))
    assert not problems, f"{method_or_schema}: {'; '.join(problems)}"


def check_call(verb, path, body, *, reply=False):
    """Like `check_body`, for the method that an HTTP verb and a URL's path stand for."""
    api = next(api for prefix, api in APIS.items() if path.startswith(prefix))
    root = "/" + _document(api)["servicePath"]
    for name, method in _methods(api).items():
        pattern = re.sub(r"{\w+}", "[^/]+", root + method.get("flatPath", method["path"]))
        if method["httpMethod"] == verb and re.fullmatch(pattern, path):
            return check_body(name, body, api=api, reply=reply)
    raise AssertionError(f"{api} has no method {verb} {path}")


def check_requests(control, method="*"):
    """Check the body of every REST call that an emulator has received. Return how many."""
    requests = control.requests(method)
    for each in requests:
        check_call(each["verb"], each["path"], each["body"])
    return len(requests)


@cache
def _document(api):
    return json.loads(get_static_doc(*api.split(".")))


@cache
def _methods(api):
    def walk(resource):
        yield from resource.get("methods", {}).values()
        for each in resource.get("resources", {}).values():
            yield from walk(each)

    return {method["id"]: method for method in walk(_document(api))}


def _problems(schemas, schema, value, where, reply):
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    kind, form = schema["type"], schema.get("format")
    if kind == "any":
        return
    # A request may give a 64-bit number bare. Replies always quote it.
    if form in ("int64", "uint64") and type(value) is int and not reply:
        value = str(value)
    if not isinstance(value, TYPES[kind]) or isinstance(value, bool) != (kind == "boolean"):
        yield f"{where} is {value!r}, not of type {kind}"
    elif value not in schema.get("enum", [value]):
        yield f"{where} is {value!r}, not one of {', '.join(schema['enum'])}"
    elif form in FORMATS and not re.fullmatch(FORMATS[form], str(value)):
        yield f"{where} is {value!r}, not in format {form}"
    elif kind == "array":
        for index, item in enumerate(value):
            yield from _problems(schemas, schema["items"], item, f"{where}[{index}]", reply)
    elif kind == "object":
        yield from _field_problems(schemas, schema, value, where, reply)


def _field_problems(schemas, schema, value, where, reply):
    for key, item in value.items():
        field = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
        if field is None:
            yield f"{where}.{key} is unknown"
        elif not reply and _is_output_only(field):
            yield f"{where}.{key} is output only"
        else:
            yield from _problems(schemas, field, item, f"{where}.{key}", reply)


def _is_output_only(field):
    return field.get("readOnly") or OUTPUT_ONLY.match(field.get("description", ""))
