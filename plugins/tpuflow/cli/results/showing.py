"""Looking at stored results."""

from typing import TYPE_CHECKING, Annotated

import typer

from tpuflow.cli.common import Json, make_table, print_json, print_table
from tpuflow.cli.options import grouped
from tpuflow.cli.results.options import Dag, Filter, Which, find_result, results_store

if TYPE_CHECKING:
    from tpuflow.core.result import Result


@grouped
def list_results(
    only: Filter,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List results, newest first."""
    results = list(results_store().runs.find(only.selection(), limit))
    if as_json:
        print_json([result.to_json() for result in results])
    elif not results:
        typer.echo("No results.")
    else:
        rows = [(r.id, r.night, r.dag, r.test, _state(r), r.accelerator) for r in results]
        headings = ("id", "night", "DAG", "test", "outcome", "accelerator")
        print_table(make_table(headings, rows), fold=False)  # So that an id can be copied.


def _state(result: "Result") -> str:
    return ", ".join([result.outcome, *result.flags, *(["excluded"] if result.excluded else [])])


def show(which: Which, dag: Dag = None, as_json: Json = False) -> None:
    """Show one result: its metrics, build, versions, timeline, artifacts and culprit."""
    from tpuflow.core.durations import format_duration

    result = find_result(results_store(), which, dag)
    if as_json:
        print_json(result.to_json())
        return
    lines = [result.summary(), f"{result.dag}, run {result.run}, night of {result.night}"]
    lines += _build_lines(result)
    lines += [f"version   {name} {version}" for name, version in result.versions.items()]
    lines += [f"override  {name} {value}" for name, value in result.overrides.items()]
    for span in result.timeline:
        lines.append(f"{span.kind:<9} {format_duration(span.end - span.start)} {span.zone or ''}")
    lines += [f"files     {place}" for place in (*result.artifacts, result.link) if place]
    typer.echo("\n".join([*lines, *_confirmation_lines(result), *_bisection_lines(result)]))


def _build_lines(result: "Result") -> list[str]:
    """Its hash and its image are among the versions."""
    from tpuflow.results.reports import one_line

    if not (commit := result.build and result.build.commit):
        return []
    author = f"({commit.author})" if commit.author else ""
    return ["commit    " + one_line(f"{commit.hash[:10]} {commit.subject} {author}")]


def _confirmation_lines(result: "Result") -> list[str]:
    from tpuflow.results.reports import describe_change, one_line, text_plot

    if not (found := result.confirmation):
        return []
    lines = ["", one_line(found.message)]
    for label, metric in found.metrics.items():
        change = f", {describe_change(metric.change)}" if metric.change else ""
        lines += [one_line(f"{label}: {metric.finding}{change}"), *text_plot(metric.samples)]
    return lines


def _bisection_lines(result: "Result") -> list[str]:
    from tpuflow.results.reports import bisection_plot, describe_culprit

    found = result.bisection
    return ["", *describe_culprit(found), *bisection_plot(found)] if found else []


def compare(before: Which, after: Which, dag: Dag = None, as_json: Json = False) -> None:
    """Compare the metrics and versions of two results."""
    from tpuflow.core.result import format_number
    from tpuflow.results.judging import changed_versions

    store = results_store()
    first, second = find_result(store, before, dag), find_result(store, after, dag)
    old, new = ({m.label: m.value for m in result.metrics} for result in (first, second))
    changes = {key: (new[key] - old[key]) / abs(old[key]) for key in new if old.get(key)}
    versions = changed_versions(*(_context(result) for result in (first, second)))
    if as_json:
        metrics = {
            key: {"before": old.get(key), "after": new.get(key), "change": changes.get(key)}
            for key in old | new
        }
        print_json({"metrics": metrics, "versions": versions})
        return
    rows = [
        (
            key,
            *(format_number(side[key]) if key in side else None for side in (old, new)),
            f"{changes[key]:+.1%}" if key in changes else None,
        )
        for key in old | new
    ]
    rows += [(name, *pair, None) for name, pair in versions.items()]
    print_table(make_table(("", str(first.night), str(second.night), "change"), rows), fold=False)


def _context(result: "Result") -> dict[str, str]:
    tpu = f"{result.slices}x{result.accelerator}"
    return {"outcome": str(result.outcome), "TPU": tpu, **result.versions}
