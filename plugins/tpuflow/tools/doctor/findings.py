"""What one check has found."""

import textwrap
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "failed", "skipped"]
Verdict = Literal["held", "did not hold", "not checked"]


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Status
    detail: str
    remedy: str = ""

    def __str__(self) -> str:
        text = "\n".join(filter(None, (self.detail, self.remedy and f"To fix: {self.remedy}")))
        return _row(f"{self.status:<8}{self.check:<13} ", text)


@dataclass(frozen=True, kw_only=True)
class AssumptionResult(CheckResult):
    """Its `detail` is what was seen, and its `remedy` what that means for the user."""

    assumption: str
    verdict: Verdict

    def __str__(self) -> str:
        head = f"{self.verdict:<13}{self.check:<13} "
        if self.verdict != "did not hold":
            return _row(head, self.detail)
        return _row(head, f"Assumed: {self.assumption}\nSeen: {self.detail}\n{self.remedy}")


def _row(head: str, text: str) -> str:
    return head + textwrap.indent(text, " " * len(head)).lstrip()


def not_reached(check: str, why: str = "an earlier check failed") -> CheckResult:
    return CheckResult(check, "skipped", why)


def as_text(findings: list[CheckResult]) -> str:
    checks = [str(each) for each in findings if not isinstance(each, AssumptionResult)]
    assumed = [str(each) for each in findings if isinstance(each, AssumptionResult)]
    heading = ["", "What tpuflow assumes about Google Cloud:"] if assumed else []
    return "\n".join([*checks, *heading, *assumed])
