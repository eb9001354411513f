"""One message for a whole run, which tells new failures from known ones and from the cloud's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from tpuflow.core.findings import Bisection, Finding
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result
from tpuflow.results.plots import short_name
from tpuflow.results.reports import (
    bisection_plot,
    blamed_commit,
    describe_culprit,
    one_line,
    web_link,
)

REASON_LINES = 10
LINE_LENGTH = 500
SUBJECT_LENGTH = 160

#: Heading, and the words that count its tests in the subject; in the order shown.
_LEAKED = ("Leaked TPUs", "leaked")
_NEW = ("New failures", "newly failing")
_KNOWN = ("Known failures", "still failing")
_CAPACITY = ("Lack of capacity", "without capacity")
_UNFINISHED = ("Cancelled", "cancelled")
_UNSTORED = ("Not stored, and not compared with a baseline", "not compared")
_STALE = ("Stale builds", "stale")
_ENVIRONMENT = ("Slow, but so was the last good build", "in a slow environment")
_QUARANTINED = ("Quarantined", "quarantined")
_SKIPPED = ("Skipped", "skipped")
_GROUPS = (
    _LEAKED,
    _NEW,
    _KNOWN,
    _CAPACITY,
    _UNFINISHED,
    _UNSTORED,
    _STALE,
    _ENVIRONMENT,
    _QUARANTINED,
    _SKIPPED,
)
_BY_OUTCOME = {
    Outcome.NO_CAPACITY: _CAPACITY,
    Outcome.NO_QUOTA: _CAPACITY,
    Outcome.PREEMPTED: _CAPACITY,
    Outcome.CANCELLED: _UNFINISHED,
}


@dataclass(frozen=True)
class Digest:
    subject: str
    text: str
    html: str
    #: Every test reported and was judged, and none fails the run.
    ok: bool


@dataclass(frozen=True)
class _Item:
    title: str
    lines: Sequence[str] = ()
    link: str | None = None
    bisection: Bisection | None = None


def digest(name: str, results: Sequence[Result], missing: Sequence[str] = ()) -> Digest:
    """Sum up a run of the DAG `name`. `missing` names tests that should have a result."""
    sections, counts = [], []
    if missing:
        sections.append(("No result", [_Item(test) for test in missing]))
        counts.append(f"{len(missing)} without a result")
    for group in _GROUPS:
        if members := [result for result in results if group in _groups(result)]:
            sections.append((group[0], [_item(result) for result in members]))
            counts.append(f"{len(members)} {group[1]}")
    passed = sum(result.outcome is Outcome.PASSED for result in results)
    counts.append(f"{passed} of {len(results) + len(missing)} passed")
    night = f" {max(result.night for result in results)}" if results else ""
    subject = " ".join(f"{name}{night}: {', '.join(counts)}".split())
    chip_hours, cost = sum(r.chip_hours for r in results), sum(r.cost or 0 for r in results)
    footer = f"{chip_hours:.1f} chip-hours, about ${cost:.2f}."
    if noisy := sum(_findings(result) == {Finding.NOISE} for result in results):
        footer += f" {noisy} suspect {'result was' if noisy == 1 else 'results were'} only noise."
    return Digest(
        subject=subject,
        text="\n".join(_text(subject, sections, footer)),
        html="\n".join(_html(subject, sections, footer)),
        ok=bool(results) and not missing and all(r.ok_and_stored for r in results),
    )


def bisection_digest(dag: str, test: str, bisection: Bisection) -> Digest:
    """The message that follows a night's digest when the search for a regression's cause ends."""
    subject = one_line(f"{dag}, {test}: {_headline(bisection)}", SUBJECT_LENGTH)
    return Digest(
        subject=subject,
        text="\n".join([subject, "", *_culprit_text(bisection)]),
        html="\n".join([f"<h2>{escape(subject)}</h2>", *_culprit_html(bisection)]),
        ok=False,
    )


def _headline(bisection: Bisection) -> str:
    if bisection.culprit:
        commit = blamed_commit(bisection)
        return f"the culprit is {short_name(bisection.culprit)} {commit.subject if commit else ''}"
    if len(bisection.candidates) > 1:
        return f"the culprit is one of {len(bisection.candidates)} builds"
    return "no culprit is certain" if bisection.candidates else "no culprit was found"


def _findings(result: Result) -> set[Finding]:
    if not (confirmation := result.confirmation):
        return set()
    return {confirmation.finding, *(metric.finding for metric in confirmation.metrics.values())}


def _groups(result: Result) -> list[tuple[str, str]]:
    flags = ((_LEAKED, result.leaked), (_UNSTORED, not result.stored), (_STALE, result.stale))
    groups = [group for group, raised in flags if raised]
    if result.outcome is Outcome.PASSED:
        return [*groups, _ENVIRONMENT] if Finding.ENVIRONMENT in _findings(result) else groups
    if result.outcome is Outcome.SKIPPED:
        return [*groups, _SKIPPED]
    if result.excused:
        return [*groups, _QUARANTINED]
    return [*groups, _BY_OUTCOME.get(result.outcome, _KNOWN if result.known_since else _NEW)]


def _item(result: Result) -> _Item:
    since = f" since {result.known_since}" if result.known_since else ""
    lines = result.reason.splitlines()
    if len(lines) > REASON_LINES:  # The cause comes first, and a log's last words at the end.
        lines = [*lines[: REASON_LINES // 2], "...", *lines[-REASON_LINES // 2 :]]
    if result.confirmation and result.confirmation.message not in "\n".join(lines):
        lines.append(one_line(result.confirmation.message))
    link = result.link if (result.link or "").startswith(("http://", "https://")) else None
    title = f"{result.test}: {result.outcome}{since}"
    return _Item(title, [line[:LINE_LENGTH] for line in lines], link, result.bisection)


def _text(subject: str, sections: list[tuple[str, list[_Item]]], footer: str) -> Iterable[str]:
    yield subject
    for heading, items in sections:
        yield f"\n{heading}"
        for item in items:
            yield f"- {item.title}"
            yield from (f"    {line}" for line in (*item.lines, item.link) if line)
            if item.bisection:
                yield from (f"    {line}" for line in _culprit_text(item.bisection))
    yield f"\n{footer}"


def _html(subject: str, sections: list[tuple[str, list[_Item]]], footer: str) -> Iterable[str]:
    yield f"<h2>{escape(subject)}</h2>"
    for heading, items in sections:
        yield f"<h3>{heading}</h3><ul>"
        for item in items:
            link = f' <a href="{escape(item.link)}">log</a>' if item.link else ""
            yield f"<li><b>{escape(item.title)}</b>{link}"
            if reason := escape("\n".join(item.lines)):
                yield f'<pre style="white-space: pre-wrap">{reason}</pre>'
            if item.bisection:
                yield from _culprit_html(item.bisection)
            yield "</li>"
        yield "</ul>"
    yield f"<p>{footer}</p>"


def _culprit_text(bisection: Bisection) -> list[str]:
    return [*describe_culprit(bisection), *bisection_plot(bisection)]


def _culprit_html(bisection: Bisection) -> Iterable[str]:
    """The plot is text here too, since mail clients drop SVG, scripts and positioning."""
    commit = blamed_commit(bisection)
    link = web_link(commit.link) if commit else None
    lines = (
        f'Link: <a href="{escape(link)}">{escape(link)}</a>'
        if link and line == f"Link: {link}"
        else escape(line)
        for line in describe_culprit(bisection)
    )
    yield f"<p>{'<br>'.join(lines)}</p>"
    if plot := escape("\n".join(bisection_plot(bisection))):
        yield f'<pre style="font-size: 12px; overflow-x: auto">{plot}</pre>'
