"""Choosing some of a DAG's tests, where one follows another."""

import re
from dataclasses import dataclass, replace
from typing import Any

from tpuflow.provider.states import FINISHED, run_states
from tpuflow.provider.xcoms import TaskXComs

#: An XCom of the plan of a test that would have run, had it been chosen.
NOT_CHOSEN = "not_chosen"
#: Airflow's XCom of a branch, which lists the tasks that it `followed` or `skipped`.
BRANCH_CHOICE = "skipmixin_key"


@dataclass
class Upstream:
    """What holds a test back, each with the id of one such task."""

    failed: str | None = None
    #: For another reason than that a test was not chosen.
    skipped: str | None = None
    unfinished: str | None = None


def check_upstream(plan: Any, xcoms: TaskXComs) -> Upstream:
    """Follow each skip back to where it began.

    Airflow skips a task as soon as one of its parents is skipped, and forgets about the others.
    """
    states, found = run_states(xcoms), Upstream()
    pending, seen = [(plan, xcoms.map_index)], set()
    while pending:
        task, index = pending.pop()
        inherits_a_skip = False
        for parent in task.upstream_list:
            for number, state in _instances(parent, task, index, states).items():
                parent_xcoms = replace(xcoms, task_id=parent.task_id, map_index=number)
                if state in ("failed", "upstream_failed"):
                    found.failed = parent.task_id
                elif state not in FINISHED:
                    found.unfinished = parent.task_id
                elif state == "success" and _branched_around(parent, task, parent_xcoms):
                    found.skipped = task.task_id
                elif state == "skipped":
                    inherits_a_skip = True
                    if parent_xcoms not in seen and not (
                        parent.is_setup and parent_xcoms.get(NOT_CHOSEN)
                    ):
                        pending.append((parent, number))
                    seen.add(parent_xcoms)
        if task is not plan and not inherits_a_skip:
            found.skipped = task.task_id
    return found


def _instances(
    parent: Any, child: Any, index: int, states: dict[str, str | None]
) -> dict[int, str | None]:
    """The states of those instances of `parent` that the child's instance waits for, by index."""
    if parent.task_id in states:
        return {-1: states[parent.task_id]}
    group = parent.get_closest_mapped_task_group()
    in_step = index >= 0 and group and group in child.iter_mapped_task_groups()
    pattern = re.compile(rf"{re.escape(parent.task_id)}_({index if in_step else '[0-9]+'})")
    return {int(match[1]): states[key] for key in states if (match := pattern.fullmatch(key))}


def _branched_around(parent: Any, child: Any, xcoms: TaskXComs) -> bool:
    choice = (parent.inherits_from_skipmixin and xcoms.get(BRANCH_CHOICE)) or {}
    name = child.task_id
    return name in choice.get("skipped", ()) or name not in choice.get("followed", [name])
