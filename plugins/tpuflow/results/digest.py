"""One message for a whole run, which tells new failures from known ones and from the cloud's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result

REASON_LINES = 10
LINE_LENGTH = 500

#: Heading, and the words that count its tests in the subject; in the order shown.
_LEAKED = ("Leaked TPUs", "leaked")
_NEW = ("New failures", "newly failing")
_KNOWN = ("Known failures", "still failing")
_CAPACITY = ("Lack of capacity", "without capacity")
_UNFINISHED = ("Cancelled", "cancelled")
_UNSTORED = ("Not stored, and not compared with a baseline", "not compared")
_STALE = ("Stale builds", "stale")
_QUARANTINED = ("Quarantined", "quarantined")
_SKIPPED = ("Skipped", "skipped")
_GROUPS = (_LEAKED, _NEW, _KNOWN, _CAPACITY, _UNFINISHED, _UNSTORED, _STALE, _QUARANTINED, _SKIPPED)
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
    return Digest(
        subject=subject,
        text="\n".join(_text(subject, sections, footer)),
        html="\n".join(_html(subject, sections, footer)),
        ok=bool(results) and not missing and all(r.ok_and_stored for r in results),
    )


def _groups(result: Result) -> list[tuple[str, str]]:
    flags = ((_LEAKED, result.leaked), (_UNSTORED, not result.stored), (_STALE, result.stale))
    groups = [group for group, raised in flags if raised]
    if result.outcome is Outcome.PASSED:
        return groups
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
    link = result.link if (result.link or "").startswith(("http://", "https://")) else None
    title = f"{result.test}: {result.outcome}{since}"
    return _Item(title, [line[:LINE_LENGTH] for line in lines], link)


def _text(subject: str, sections: list[tuple[str, list[_Item]]], footer: str) -> Iterable[str]:
    yield subject
    for heading, items in sections:
        yield f"\n{heading}"
        for item in items:
            yield f"- {item.title}"
            yield from (f"    {line}" for line in (*item.lines, item.link) if line)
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
            yield "</li>"
        yield "</ul>"
    yield f"<p>{footer}</p>"
