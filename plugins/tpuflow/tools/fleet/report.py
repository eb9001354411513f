"""What each host answered, and a summary in which the odd one stands out."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, Self

from tpuflow.core.errors import TpuflowError
from tpuflow.remote.agent.forwarding import harmless_lines


@dataclass(frozen=True)
class Answer:
    """One machine's, or one of its workers'."""

    ok: bool
    #: In a few words, such as `exit 3`, `created` or why it could not be done.
    status: str
    output: str = ""
    exit_code: int | None = None
    #: Set where a TPU has several.
    worker: int | None = None

    @classmethod
    def of_exit(cls, code: int, output: str) -> Self:
        return cls(code == 0, f"exit {code}", output, code)


@dataclass(frozen=True, kw_only=True)
class HostResult(Answer):
    name: str
    index: int
    zone: str

    @property
    def label(self) -> str:
        return self.name if self.worker is None else f"{self.name}/w{self.worker}"


@dataclass(frozen=True)
class Report:
    results: tuple[HostResult, ...]
    #: What happened to things other than hosts, such as a firewall rule.
    notes: tuple[Answer, ...] = ()

    def __iter__(self) -> Iterator[HostResult]:
        return iter(self.results)

    @property
    def failures(self) -> list[HostResult]:
        return [result for result in self.results if not result.ok]

    @property
    def ok(self) -> bool:
        return all(answer.ok for answer in (*self.results, *self.notes))

    def check(self) -> Self:
        """Raise unless all went well."""
        if not self.ok:
            raise TpuflowError(self.summary())
        return self

    def to_json(self) -> list[dict[str, Any]]:
        return [{"name": result.name, **asdict(result)} for result in self.results]

    def summary(self) -> str:
        """Equal answers are shown once. Failures come last, where they stay in view."""
        alike = defaultdict(list)
        for result in self.results:
            alike[result.ok, result.status, result.output].append(result.label)
        lines = []
        for (ok, status, output), names in sorted(alike.items(), key=lambda item: not item[0][0]):
            lines.append(
                f"{compact(names)}: {status}" if ok else f"FAILED {compact(names)}: {status}"
            )
            shown = "\n".join(harmless_lines(output.encode(errors="replace")))
            lines += [textwrap.indent(shown, "    ")] if shown else []
        return "\n".join([*lines, *(note.status for note in self.notes), self.tally()])

    def tally(self) -> str:
        hosts = len({result.name for result in self.results})
        failed = [result.label for result in self.failures]
        good = hosts - len({result.name for result in self.failures})
        return f"{good} of {hosts} ok." + (f" Failed: {', '.join(failed)}." if failed else "")


def compact(names: Sequence[str]) -> str:
    """Shorten runs of names: `w-001, w-002, w-003` becomes `w-001..003`."""

    def split(name: str) -> tuple[str, str]:
        stem = name.rstrip("0123456789")
        return stem, name[len(stem) :]

    def series(pair: tuple[int, tuple[str, str]]) -> tuple[str, int]:
        position, (stem, number) = pair
        return stem, int(number or 0) - position

    runs = ([name for _, name in run] for _, run in groupby(enumerate(map(split, names)), series))
    return ", ".join("".join(run[0]) + (f"..{run[-1][1]}" if len(run) > 1 else "") for run in runs)
