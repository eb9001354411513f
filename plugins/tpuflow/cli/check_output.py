"""What `tpuflow check` prints about a file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tpuflow.cli.common import make_table, print_table
from tpuflow.cli.terminal import echo
from tpuflow.core.durations import format_duration
from tpuflow.core.tpu import Place, Tpu
from tpuflow.results.reports import list_names
from tpuflow.settings import Settings
from tpuflow.suites.spec import Suite
from tpuflow.tools.checking.bounds import Bound, places_of_test, without_spot_price
from tpuflow.tools.checking.files import CheckedFile
from tpuflow.tools.experiments.costs import hourly_price
from tpuflow.tools.fleet.spec import FleetSpec

#: The parts of a test's cost. One that is nothing for all tests gets no column.
PARTS = ("run", "preemptions", "confirm", "keep", "bisect")


def file_as_json(file: CheckedFile, settings: Settings) -> dict[str, Any]:
    spec = file.spec
    known = {"path": str(file.path), "problems": file.problems, "name": spec and spec.name}
    if isinstance(spec, FleetSpec):
        prices = _host_prices(spec, settings)
        hourly = {"hourly_cost": _known_sum(prices), "unpriced": prices.count(None)}
        return known | {"kind": "fleet", "hosts": len(prices), **hourly}
    if not file.bounds:
        return known | {"kind": spec and "suite"}
    costs = [bound.cost for bound in file.bounds]
    total = {"max_cost": _known_sum(costs), "unpriced": costs.count(None)}
    return known | {"kind": "suite", "tests": list(map(_test_as_json, file.bounds)), **total}


def _test_as_json(bound: Bound) -> dict[str, Any]:
    return {
        "name": bound.test.name,
        "needs": bound.test.needs,
        "lease": bound.lease,
        "tpus": _tpus(bound),
        "hourly_cost": bound.price,
        "seconds": bound.seconds,
        "max_cost": _known_sum([bound.cost]),
    }


def print_file(file: CheckedFile, settings: Settings) -> None:
    if file.problems:
        return
    if isinstance(file.spec, Suite):
        echo(f"{file.path}: the suite {file.spec.name}")
        print_table(make_table(*_table(file.bounds)))
        echo("\n".join([*_suite_costs(file.bounds, settings), ""]))
    elif file.spec:
        echo(f"{file.path}: the fleet {file.spec.name}")
        echo("\n".join([*_fleet_costs(file.spec, settings), ""]))


def _table(bounds: Sequence[Bound]) -> tuple[list[str], Iterable[Iterable[object]]]:
    columns: dict[str, list[str | None]] = {
        "test": [bound.test.name for bound in bounds],
        "TPU": [" or ".join(_tpus(bound)) for bound in bounds],
        "shares": [bound.lease if bound.lease != bound.test.name else None for bound in bounds],
        "needs": [list_names(bound.test.needs) or None for bound in bounds],
        **{part: [_amount(bound, part) for bound in bounds] for part in PARTS},
        "at most": [_amount(bound, *PARTS) for bound in bounds],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    return list(shown), zip(*shown.values(), strict=True)


def _amount(bound: Bound, *parts: str) -> str | None:
    """In time, where the price is not known."""
    if not (seconds := sum(bound.seconds[part] for part in parts)):
        return None
    cost = bound.cost_of(*parts)
    return format_duration(seconds) if cost is None else f"${cost:,.2f}"


def _tpus(bound: Bound) -> list[str]:
    return list(dict.fromkeys(map(_describe, bound.test.tpu)))


def _describe(tpu: Tpu) -> str:
    if tpu.existing:
        return f"borrowed {tpu.existing}"
    slices = f" x{tpu.slices}" if tpu.slices > 1 else ""
    return f"{tpu.tier} {tpu.accelerator}{slices}"


def _suite_costs(bounds: Sequence[Bound], settings: Settings) -> Iterator[str]:
    if (most := _known_sum([bound.cost for bound in bounds])) is not None:
        once = _known_sum([bound.cost_of("run") for bound in bounds])
        yield f"A run costs at most ${most:,.2f}, or ${once:,.2f} if each test runs only once."
    if unpriced := [bound.test.name for bound in bounds if bound.price is None]:
        yield f"No price is known for {list_names(unpriced)}, so the totals leave that cost out."
    yield from _price_notes([p for bound in bounds for p in places_of_test(bound.test)], settings)


def _fleet_costs(fleet: FleetSpec, settings: Settings) -> Iterator[str]:
    prices = _host_prices(fleet, settings)
    yield f"Hosts: {len(prices)}."
    if (hourly := _known_sum(prices)) is not None:
        end = f"for {format_duration(fleet.expires)}" if fleet.expires else "until `fleet down`"
        yield f"Its TPUs cost ${hourly:,.2f} an hour, {end}."
    if unpriced := prices.count(None):
        yield f"No price is known for {unpriced} of the hosts."
    yield from _price_notes([group.place("") for group in fleet.groups], settings)


def _host_prices(fleet: FleetSpec, settings: Settings) -> list[float | None]:
    groups = fleet.groups
    return [hourly_price(settings, (group.place(""),)) for group in groups for _ in group.range]


def _price_notes(places: Sequence[Place], settings: Settings) -> Iterator[str]:
    if names := without_spot_price(places, settings):
        yield (
            f"Spot {', '.join(names)} is counted at the full price. "
            "Put your spot price in the setting `prices`."
        )


def _known_sum(costs: Sequence[float | None]) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return round(sum(known), 2) if known else None
