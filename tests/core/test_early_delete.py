"""What a trigger may delete without its task."""

from dataclasses import replace

import pytest

from tests.core.test_lifecycle import OURS, OWNER, READY, Story
from tpuflow.core.lifecycle import Situation, decide
from tpuflow.core.lifecycle.actions import Delete, Done, Wait
from tpuflow.core.lifecycle.early_delete import LONGEST_WAIT_TO_DELETE, delete_early
from tpuflow.core.observation import Observation, Phase, TpuStatus
from tpuflow.core.outcomes import Fault, FaultKind
from tpuflow.core.plan import Watch
from tpuflow.core.progress import Progress

PREEMPTED = TpuStatus(Phase.LOST, "SUSPENDED", OURS)
CLOSING = TpuStatus(Phase.CLOSING, "SUSPENDING", OURS, deletable=False)
OUT_OF_MEMORY = Fault(kind=FaultKind.SELF_INFLICTED, message="out of memory")


def early(story, tpu, waited=0):
    progress = Progress(story.journal, story.plan)
    situation = Situation(story.plan, progress, story.goal, Observation({0: tpu}), 100)
    return delete_early(situation, decide(situation), waited)


def test_a_preempted_tpu_is_deleted():
    assert isinstance(early(Story().running(), PREEMPTED), Delete)


def test_one_that_cannot_be_deleted_yet_is_waited_for_but_not_for_long():
    assert isinstance(early(Story().running(), CLOSING), Wait)
    assert early(Story().running(), CLOSING, LONGEST_WAIT_TO_DELETE) == Done()


@pytest.mark.parametrize(
    "tpu",
    [
        pytest.param(READY, id="healthy"),
        pytest.param(TpuStatus(Phase.UNKNOWN), id="unread"),
        pytest.param(replace(PREEMPTED, is_stopped=True), id="stopped"),
        pytest.param(replace(PREEMPTED, labels={}), id="another's"),
        pytest.param(replace(PREEMPTED, labels=OWNER.labels(5, 2, None)), id="a later request's"),
        pytest.param(replace(PREEMPTED, fault=OUT_OF_MEMORY), id="evidence against the job"),
    ],
)
def test_any_other_is_left_to_the_task(tpu):
    assert early(Story().running(), tpu) == Done()


def test_a_request_that_was_never_ready_keeps_the_evidence_of_why():
    assert early(Story().requested(), PREEMPTED) == Done()


def test_a_babysat_tpu_is_left_to_the_babysitter():
    assert early(Story(plan={"watch": Watch()}).running(), PREEMPTED) == Done()
