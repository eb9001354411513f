"""What the next decision needs to see, and what the journal settles alone."""

from tpuflow.core.lifecycle.actions import STARTS, Goal
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress


def is_settled(goal: Goal, progress: Progress) -> bool:
    """The goal is reached, whatever has become of the TPU."""
    step, run = progress.next_step, progress.run
    if goal is Goal.SET_UP and not (progress.ended or progress.release_asked):
        return bool(run and run.launched and run.step.kind == "work")
    if goal not in STARTS:
        return False
    return not (step and step.kind == STARTS[goal]) or bool(run and run.launched)


def needs_workers(plan: Plan, progress: Progress, goal: Goal) -> bool:
    hold, run = progress.hold, progress.run
    if not (hold and hold.ready):
        return False
    policy = plan.policy_for(hold.place)
    if policy.is_interactive:  # Access that was there already needs no trial.
        return goal is Goal.ACCESSIBLE and bool(hold.calls["grant"] or not hold.is_adopted)
    if policy.borrows:
        return not hold.vacated
    if progress.release_in_haste or (policy.is_patient and not progress.journal.steps):
        return False
    return bool(run and not run.stopped) if progress.ended else not hold.abandoned
