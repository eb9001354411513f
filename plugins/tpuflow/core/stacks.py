"""Groups workers by Python stack. In a hang, the smallest group is usually the cause."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

THREAD = re.compile(r"(Current thread|Thread|Stack)\b.*\(most recent call first\):")


@dataclass(frozen=True)
class StackGroup:
    workers: tuple[int, ...]
    #: The main threads' frames, innermost first. Empty if the workers gave none.
    stack: str

    @property
    def title(self) -> str:
        return f"Worker{'s' if len(self.workers) > 1 else ''} {_ranges(self.workers)}"


def group_stacks(dumps: Mapping[int, str]) -> list[StackGroup]:
    """Group faulthandler's dumps, given by worker. The smallest group comes first."""
    workers = defaultdict(list)
    for worker, dump in sorted(dumps.items()):
        stacks = {_main_stack(process) for process in re.split(r"(?m)^Process \d+:$", dump)}
        workers["\n\n".join(sorted(stacks - {""}))].append(worker)
    groups = [StackGroup(tuple(members), stack) for stack, members in workers.items()]
    return sorted(groups, key=lambda group: (len(group.workers), group.workers))


def render_stacks(groups: Sequence[StackGroup]) -> str:
    return "\n\n".join(
        f"{group.title}, most recent call first:\n{group.stack}"
        if group.stack
        else f"{group.title}: no Python stack."
        for group in groups
    )


def _main_stack(dump: str) -> str:
    """Take the thread that crashed or got the signal. Others vary even among equal workers."""
    crash, threads = [], []
    for line in dump.splitlines():
        if line.startswith("Fatal Python error"):
            crash.append(f"  {line}")
        elif heading := THREAD.fullmatch(line):
            threads.append((heading[1] != "Thread", list[str]()))
        elif threads and line.startswith("  File "):
            threads[-1][1].append(line)
    current = [frames for is_current, frames in threads if is_current]
    # The main thread is listed last.
    chosen = current or [frames for _, frames in threads] or [[]]
    return "\n".join(crash + chosen[-1])


def _ranges(numbers: Sequence[int]) -> str:
    runs = groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
