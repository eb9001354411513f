"""Tells what the stored results say, having checked that it is what the demo promises."""

from collections.abc import Iterable, Sequence

import typer

from tpuflow.core.errors import TpuflowError
from tpuflow.core.findings import Finding
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result, format_number
from tpuflow.results.reports import bisection_plot, describe_culprit, text_plot

METRIC = "latency_ms"


def check(holds: object, otherwise: str) -> None:
    if not holds:
        raise TpuflowError(otherwise)


def tell_history(nights: Sequence[Result], commits: Sequence[str]) -> None:
    """`commits` has the last commit of each night, oldest first."""
    for night in nights:
        check(night.outcome is Outcome.PASSED, f"{night.night} did not pass: {night.summary()}")
    ran = [_commit_of(night) for night in nights]
    check(ran == list(commits), f"The nights ran {ran}, not their last commits, {commits}.")
    _tell(f"History: {len(nights)} nights passed, each on its last commit", map(_row, nights))


def tell_suspicion(tonight: Result, tip: str) -> None:
    check(_commit_of(tonight) == tip, f"Tonight did not run {tip}: {tonight.summary()}")
    metric = tonight.keyed_metrics().get(METRIC)
    if not (tonight.confirmation and metric and metric.baseline):
        raise TpuflowError(f"Tonight was not suspect: {tonight.summary()}")
    ratio, baseline = metric.value / metric.baseline, format_number(metric.baseline)
    _tell(f"Suspect: tonight took {ratio:.1f} times the baseline of {baseline} ms", [_row(tonight)])


def tell_confirmation(tonight: Result, last_night: Result) -> None:
    found = tonight.confirmation
    if not (found and found.finding is Finding.BUILD):
        raise TpuflowError(f"The build was not blamed: {tonight.summary()}")
    check(
        found.base == last_night.build,
        f"It was not compared with last night's build: {found.message}",
    )
    check(tonight.attempts == 1, f"It took {tonight.attempts} attempts, not one TPU.")
    plot = text_plot(found.metrics[METRIC].samples)
    _tell("Confirmed against last night's build, on the same TPU", [found.message, *plot])


def tell_verdict(tonight: Result, run_state: str) -> None:
    check(tonight.outcome is Outcome.REGRESSED, f"It did not regress: {tonight.summary()}")
    check(run_state == "failed", f"It regressed, but its run's state is {run_state}.")
    heading = f"The night's verdict: {tonight.outcome}, and its run in Airflow has {run_state}"
    _tell(heading, tonight.reason.splitlines(), "red")


def tell_culprit(tonight: Result, slow: str) -> None:
    """`slow` is the commit that really is slower. Only this check knows it."""
    if not (found := tonight.bisection):
        raise TpuflowError("No bisection is stored with the regression.")
    lines = describe_culprit(found)
    check(found.culprit == slow, "\n".join([f"The search did not name {slow}.", *lines]))
    _tell("Bisected, and stored with the regression", [*lines, "", *bisection_plot(found)], "green")
    typer.echo("  (measured on this machine's CPU, standing in for the chips)")


def _commit_of(result: Result) -> str | None:
    return result.build.commit.hash if result.build and result.build.commit else None


def _row(result: Result) -> str:
    assert result.build
    assert result.build.commit
    amount, subject = result.keyed_metrics()[METRIC].amount, result.build.commit.subject
    return f"{result.night}  {amount:>12}  {result.build.label}  {subject}"


def _tell(heading: str, lines: Iterable[str], colour: str | None = None) -> None:
    typer.secho(f"\n{heading}", fg=colour, bold=True)
    for line in lines:
        typer.echo(f"  {line}".rstrip())
