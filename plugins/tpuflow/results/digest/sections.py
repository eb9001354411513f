"""What a run's digest lists, and under which heading."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import groupby

from tpuflow.core.findings import Finding
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result
from tpuflow.results.digest.facts import Facts
from tpuflow.results.digest.items import cause_line, problem_item, result_item
from tpuflow.results.digest.outline import Item, Outline, Section
from tpuflow.results.problems.causes import by_cause
from tpuflow.results.problems.model import Problem, Side
from tpuflow.results.reports import one_line

SIDES: dict[Side, str] = {
    "leaked": "Leaked TPUs",
    "us": "Our side",
    "missing": "Missing results",
    "setup": "Environment",
    "cloud": "The cloud",
    "quarantined": "Quarantined",
}
OWN_FAILURES = "Only in this run, which is not the latest or stays out of the history"
STORE_DOWN = "The store is down, so problems from other runs are not listed."
LONGEST_SUBJECT, LONGEST_ABSENT = 500, 2000


class Group(Enum):
    """A heading for a run's results, and the words that count them in the subject."""

    LEAKED = ("Leaked TPUs", "leaked")
    NEW = ("New failures", "newly failing")
    KNOWN = ("Known failures", "still failing")
    CAPACITY = ("Lack of capacity", "without capacity")
    CANCELLED = ("Cancelled", "cancelled")
    UNSTORED = ("Not stored, and not compared with a baseline", "not compared")
    STALE = ("Stale builds", "stale")
    ENVIRONMENT = ("Slow, but so was the last good build", "in a slow environment")
    QUARANTINED = ("Quarantined", "quarantined")
    SKIPPED = ("Skipped", "skipped")

    def __init__(self, heading: str, counted_as: str) -> None:
        self.heading, self.counted_as = heading, counted_as


#: The groups that no problem stands for.
_ONLY_THE_RUN_KNOWS = (Group.UNSTORED, Group.ENVIRONMENT, Group.SKIPPED)
_BY_OUTCOME = {
    Outcome.NO_CAPACITY: Group.CAPACITY,
    Outcome.NO_QUOTA: Group.CAPACITY,
    Outcome.PREEMPTED: Group.CAPACITY,
    Outcome.CANCELLED: Group.CANCELLED,
}


def outline(facts: Facts) -> Outline:
    sections = [*_absent(facts), *_problem_sections(facts.problems), *_run_sections(facts)]
    return Outline(_subject(facts), sections, _footer(facts))


def needs_attention(facts: Facts) -> bool:
    """With the store down, nobody knows that nothing is open."""
    groups = {group for result in facts.results for group in _groups(result, facts)}
    return bool(facts.absent or facts.problems or facts.store_is_down or groups - {Group.SKIPPED})


def _absent(facts: Facts) -> Iterator[Section]:
    if facts.absent:
        items = [Item(one_line(each.text, LONGEST_ABSENT)) for each in facts.absent]
        yield Section("No result", items)


def _problem_sections(problems: Sequence[Problem]) -> Iterator[Section]:
    """Problems with one cause have a section to themselves."""
    for side, causes in groupby(by_cause(problems), lambda cause: cause.side):
        for is_shared, alike in groupby(causes, lambda cause: len(cause.problems) > 1):
            if is_shared:
                for cause in alike:
                    items = [problem_item(problem) for problem in cause.problems]
                    yield Section(SIDES[side], items, cause_line(cause))
            else:
                yield Section(SIDES[side], [problem_item(cause.problems[0]) for cause in alike])


def _run_sections(facts: Facts) -> Iterator[Section]:
    """Without the store, the run's own results are all there is to tell."""
    headed: dict[str, dict[str, Item]] = {}
    for group in Group:
        has_heading = facts.history is None or group in (Group.LEAKED, *_ONLY_THE_RUN_KNOWS)
        for result in facts.results:
            if group in _groups(result, facts) and not _problems_for(result, group, facts):
                items = headed.setdefault(group.heading if has_heading else OWN_FAILURES, {})
                items[result.test] = result_item(result)
    return (Section(heading, list(items.values())) for heading, items in headed.items())


def _problems_for(result: Result, group: Group, facts: Facts) -> list[Problem]:
    """The open problems that already say why the result is in that group."""
    if group in _ONLY_THE_RUN_KNOWS:
        return []
    kind = {Group.LEAKED: "leaked", Group.STALE: "stale"}.get(group, result.outcome)
    return [p for p in facts.problems if p.result == result.id and p.kind == kind]


def _groups(result: Result, facts: Facts) -> list[Group]:
    flags = {
        Group.LEAKED: result.leaked and not (facts.history and result.id in facts.history.gone),
        Group.UNSTORED: not result.stored,
        Group.STALE: result.stale,
    }
    groups = [group for group, is_raised in flags.items() if is_raised]
    return [*groups, group] if (group := _group_of_outcome(result, facts)) else groups


def _group_of_outcome(result: Result, facts: Facts) -> Group | None:
    if result.outcome is Outcome.PASSED:
        return Group.ENVIRONMENT if Finding.ENVIRONMENT in _findings(result) else None
    if result.outcome is Outcome.SKIPPED:
        return Group.SKIPPED
    if facts.history and result.id in facts.history.settled:
        return None
    if result.excused:
        return Group.QUARANTINED
    if result.outcome in _BY_OUTCOME:
        return _BY_OUTCOME[result.outcome]
    if problems := _problems_for(result, Group.NEW, facts):
        is_new = any(each.new or each.latest_change[0] == result.night for each in problems)
        return Group.NEW if is_new else Group.KNOWN
    return Group.KNOWN if result.known_since else Group.NEW


def _findings(result: Result) -> set[Finding]:
    if not (confirmation := result.confirmation):
        return set()
    return {confirmation.finding, *(metric.finding for metric in confirmation.metrics.values())}


def _subject(facts: Facts) -> str:
    """What other runs left open comes before this run's counts, which may all look fine."""
    ids = {result.id for result in facts.results}
    older = [p for p in facts.problems if p.kind == "missing" or p.result not in ids]
    words = {"leaked": "still leaked", "missing": "missing"}
    counts = Counter({"without a result": len(facts.absent)})
    counts.update(words.get(problem.kind, "still open") for problem in older)
    groups = Counter(group for result in facts.results for group in _groups(result, facts))
    counts.update({group.counted_as: groups[group] for group in Group})
    parts = ["the store is down"] if facts.store_is_down else []
    parts += [f"{count} {what}" for what, count in counts.items() if count]
    passed = sum(result.outcome is Outcome.PASSED for result in facts.results)
    if (total := len(facts.results) + len(facts.absent)) or not parts:
        parts.append(f"{passed} of {total} passed")
    night = f" {max(result.night for result in facts.results)}" if facts.results else ""
    owner = f" ({facts.owner})" if facts.owner else ""
    return one_line(f"{facts.dag}{night}{owner}: {', '.join(parts)}", LONGEST_SUBJECT)


def _footer(facts: Facts) -> str:
    results = facts.results
    chip_hours, cost = sum(r.chip_hours for r in results), sum(r.cost or 0 for r in results)
    footer = f"{chip_hours:.1f} chip-hours, about ${cost:.2f}."
    if noisy := sum(_findings(result) == {Finding.NOISE} for result in results):
        footer += f" {noisy} suspect {'result was' if noisy == 1 else 'results were'} only noise."
    return f"{STORE_DOWN} {footer}" if facts.store_is_down else footer
