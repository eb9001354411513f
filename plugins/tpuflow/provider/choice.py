"""Choosing some of a DAG's tests, where one follows another."""

import re
from typing import Any

from tpuflow.provider.ledger import Ledger
from tpuflow.provider.states import run_states

#: An XCom of the plan of a test that would have run, had it been chosen.
NOT_CHOSEN = "not_chosen"


def follows_a_real_skip(task: Any, ledger: Ledger) -> bool:
    """Whether a task before it was skipped for another reason than that a test was not chosen."""
    states = run_states(ledger)

    def is_skipped(task_id: str) -> bool:
        if state := states.get(f"{task_id}_{ledger.map_index}", states.get(task_id)):
            return state == "skipped"
        mapped = re.compile(rf"{re.escape(task_id)}_\d+")
        return any(states[key] == "skipped" for key in states if mapped.fullmatch(key))

    def skipped_before(each: Any) -> list[Any]:
        return [before for before in each.upstream_list if is_skipped(before.task_id)]

    # Follow each skip back to where it began.
    pending, seen = skipped_before(task), set()
    while pending:
        each = pending.pop()
        if each.task_id in seen or (each.is_setup and ledger.of_task(each.task_id).get(NOT_CHOSEN)):
            continue
        seen.add(each.task_id)
        if not (causes := skipped_before(each)):
            return True
        pending += causes
    return False
