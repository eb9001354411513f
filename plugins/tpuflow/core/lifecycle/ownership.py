"""The one answer to "is this TPU ours?"."""

from enum import Enum, auto
from math import inf

from tpuflow.core.names import DEPLOYMENT_LABEL, OWNER_LABEL, LeaseLabels
from tpuflow.core.observation import Phase, TpuStatus
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress


class Ownership(Enum):
    #: The very request that the journal speaks of.
    OURS = auto()
    #: Left by an earlier request or generation of this lease.
    REMAINS = auto()
    #: Another owner's, or a later request's. Never touched.
    FOREIGN = auto()


def ownership(plan: Plan, progress: Progress, status: TpuStatus) -> Ownership:
    hold, policy = progress.hold, plan.policy_for(progress.place)
    if hold and hold.marks.intersection(status.marks or [status.uid]):
        return Ownership.OURS  # Even if someone has edited its labels since.
    if policy.claims == "none":
        return Ownership.FOREIGN
    if policy.claims != "request":
        return _by_owner(plan, progress, status, unlabelled_too=policy.claims == "unlabelled")
    labels = LeaseLabels.read(status.labels)
    if policy.adopts and status.is_dead and labels is None:
        return Ownership.REMAINS  # It can never run again, and blocks the name.
    if policy.adopts and not status.is_dead and hold and hold.ready and status.uid:
        return Ownership.FOREIGN  # A person has made it again, perhaps with our labels.
    return _by_request(plan, progress, labels)


def _by_request(plan: Plan, progress: Progress, labels: LeaseLabels | None) -> Ownership:
    if labels is None or labels.owner != plan.owner.digest:
        return Ownership.FOREIGN
    theirs = (labels.generation, labels.request)
    ours = (plan.generation, progress.requests if progress.hold or progress.is_whole else inf)
    if theirs > ours:
        return Ownership.FOREIGN
    return Ownership.OURS if theirs == ours and progress.hold else Ownership.REMAINS


def _by_owner(plan: Plan, progress: Progress, status: TpuStatus, unlabelled_too: bool) -> Ownership:
    """All its requests have the same labels, so one is ours unless it ended before we asked."""
    is_unlabelled = status.labels.keys().isdisjoint((OWNER_LABEL, DEPLOYMENT_LABEL))
    has_our_label = status.labels.get(OWNER_LABEL) == (plan.labels or {}).get(OWNER_LABEL)
    if not (has_our_label or (unlabelled_too and is_unlabelled)):
        return Ownership.FOREIGN
    has_ended = status.is_dead or status.phase in (Phase.CLOSING, Phase.DELETING)
    have_asked = progress.hold and progress.hold.may_exist
    return Ownership.REMAINS if has_ended and not have_asked else Ownership.OURS
