"""Compute's listings: filtered, paged, and grouped by scope when aggregated."""

import re
from collections.abc import Mapping

from tpuflow.emulator.cloud import Cloud
from tpuflow.emulator.compute.filters import parse_filter
from tpuflow.emulator.compute.request import Request
from tpuflow.emulator.errors import ApiError, Code
from tpuflow.emulator.options import Json
from tpuflow.emulator.pages import page_of

REGIONAL = ("addresses", "instanceTemplates", "resourcePolicies")


def listing(cloud: Cloud, request: Request, everything: Mapping[str, Json]) -> Json:
    """The part of `everything`, which is keyed by full name, that a list call asks for."""
    pattern = re.escape(request.path).replace("/aggregated/", "/.+/") + "/[^/]+"
    unreachable = _unreachable(cloud, request)
    found = {
        name: item
        for name, item in everything.items()
        if re.fullmatch(pattern, name) and _scope(name) not in unreachable
    }
    if not request.parent.endswith("/aggregated"):
        return page(cloud, request, "items", found)
    names, token = _select(cloud, request, found)
    collection = request.path.rpartition("/")[2]
    groups: Json = {}
    for name in names:
        groups.setdefault(_scope(name), {collection: []})[collection].append(found[name])
    # The real reply names every scope, and those with nothing in them have only a warning.
    empty = "regions/us-west1" if collection in REGIONAL else "zones/us-west1-a"
    groups.setdefault(empty, _warning("NO_RESULTS_ON_PAGE", f"There are no results for '{empty}'."))
    groups |= {each: _warning("UNREACHABLE", f"'{each}' is unreachable.") for each in unreachable}
    return _without_empty({"items": groups, "nextPageToken": token, "unreachables": unreachable})


def page(cloud: Cloud, request: Request, key: str, items: Mapping[str, Json]) -> Json:
    names, token = _select(cloud, request, items)
    return _without_empty({key: [items[name] for name in names], "nextPageToken": token})


def _select(cloud: Cloud, request: Request, items: Mapping[str, Json]) -> tuple[list[str], str]:
    wanted = parse_filter(request.query.get("filter", ""))
    size = request.query.get("maxResults", "")
    return page_of(
        (name for name, item in items.items() if wanted(item)),
        request.query.get("pageToken", ""),
        asked=int(size) if size.isdecimal() else 0,
        most=cloud.options.page_size,
    )


def _unreachable(cloud: Cloud, request: Request) -> list[str]:
    """The scopes to leave out. Unless the caller accepts that, the call fails."""
    scope, collection = _scope(f"{request.path}/"), request.path.rpartition("/")[2]
    zones = [] if collection in REGIONAL else sorted(cloud.faults.unreachable)
    missing = [f"zones/{zone}" for zone in zones if scope in ("aggregated", f"zones/{zone}")]
    if missing and request.query.get("returnPartialSuccess", "").lower() != "true":
        raise ApiError(Code.UNAVAILABLE, f"The service is currently unavailable in {missing[0]}.")
    return missing


def _scope(name: str) -> str:
    return "/".join(name.split("/")[2:-2])


def _warning(code: str, message: str) -> Json:
    return {"warning": {"code": code, "message": message}}


def _without_empty(reply: Json) -> Json:
    return {key: value for key, value in reply.items() if value}
