"""What a check of an assumption answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tpuflow.core import journal as j
from tpuflow.tools.doctor.evidence import Evidence
from tpuflow.tools.doctor.findings import Verdict


@dataclass(frozen=True)
class Answer:
    verdict: Verdict
    #: What was seen, or why nothing was.
    detail: str
    #: What it means for the user, and what they can do.
    consequence: str = ""


def held(detail: str) -> Answer:
    return Answer("held", detail)


def did_not_hold(detail: str, consequence: str) -> Answer:
    return Answer("did not hold", detail, consequence)


def not_checked(why: str) -> Answer:
    return Answer("not checked", why)


def not_reached(seen: Evidence) -> Answer:
    if not seen.last(j.Ready):
        return not_checked("no TPU became ready")
    if not seen.last(j.Connected):
        return not_checked("the doctor did not get to log in to every worker")
    return not_checked("the doctor did not get that far")


def from_lookup(name: str, consequence: str) -> Callable[[Evidence], Answer]:
    def check(seen: Evidence) -> Answer:
        if (lookup := seen.lookups.get(name)) is None:
            return not_reached(seen)
        if lookup.is_as_assumed is None:
            return not_checked(lookup.detail)
        if lookup.is_as_assumed:
            return held(lookup.detail)
        return did_not_hold(lookup.detail, consequence)

    return check


def name_workers(indices: Iterable[int]) -> str:
    numbers = [str(index) for index in sorted(indices)]
    return f"worker {numbers[0]}" if len(numbers) == 1 else f"workers {', '.join(numbers)}"
