"""How outcomes look, and whose problem each one is."""

from typing import NamedTuple

from tpuflow.core.findings import Finding
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import Result


class Side(NamedTuple):
    key: str
    title: str
    hint: str


LEAKED = Side("leaked", "Leaked TPUs", "could not be released, and may still cost money")
US = Side("us", "Our side", "failed, timed out or got slower")
SETUP = Side("setup", "Environment", "errors, stale builds, cancelled runs")
CLOUD = Side("cloud", "The cloud", "no capacity, no quota, preempted")
QUARANTINED = Side("quarantined", "Quarantined", "known to be unwell; they fail no run")
SIDES = (LEAKED, US, SETUP, CLOUD, QUARANTINED)


class Look(NamedTuple):
    #: Tells outcomes apart without colour.
    glyph: str
    label: str
    side: Side = SETUP


LOOKS = {
    Outcome.PASSED: Look("✓", "passed"),
    Outcome.REGRESSED: Look("▼", "regressed", US),
    Outcome.FAILED: Look("✕", "failed", US),
    Outcome.TIMED_OUT: Look("◷", "timed out", US),
    Outcome.ERROR: Look("!", "error"),
    Outcome.CANCELLED: Look("■", "cancelled"),
    Outcome.PREEMPTED: Look("↯", "preempted", CLOUD),
    Outcome.NO_CAPACITY: Look("○", "no capacity", CLOUD),
    Outcome.NO_QUOTA: Look("⊘", "no quota", CLOUD),
    Outcome.SKIPPED: Look("»", "skipped"),
}


class FindingLook(NamedTuple):
    tag: str
    title: str


FINDINGS = {
    Finding.BUILD: FindingLook("confirmed", "The build is to blame"),
    Finding.UNDECIDED: FindingLook("undecided", "Undecided"),
    Finding.ENVIRONMENT: FindingLook("environment", "The environment is to blame"),
    Finding.NOISE: FindingLook("noise", "Noise"),
}


def side_of(result: Result) -> Side:
    if result.leaked:
        return LEAKED
    if result.excused:
        return QUARANTINED
    if {metric.finding for metric in result.metrics if metric.alerts} == {Finding.ENVIRONMENT}:
        return SETUP
    return LOOKS[result.outcome].side
