"""All that was seen of one TPU. It is filled in as the lease goes, so Ctrl-C loses none of it."""

from dataclasses import dataclass, field, replace
from typing import TypeVar

from tpuflow.backends.deletes import DeleteReply
from tpuflow.core import journal as j
from tpuflow.core.observation import Phase, TpuStatus, Trouble, Worker
from tpuflow.core.outcomes import Fault
from tpuflow.core.tpu import Place
from tpuflow.tools.doctor.worker_facts import WorkerFacts

E = TypeVar("E", bound=j.BaseEvent)


@dataclass(frozen=True)
class State:
    """A status, less its labels and metadata, which hold keys and the user's own words."""

    at: float
    phase: Phase
    detail: str
    #: The cloud gave an error with it, or in its place.
    has_fault: bool = False


@dataclass
class DeleteCall:
    at: float
    #: What the TPU was like just before.
    status: TpuStatus
    replies: list[DeleteReply] = field(default_factory=list)
    refusal: Fault | None = None
    #: The errors of the operations that it began. None until they have been read.
    operation_errors: list[Fault] | None = None


@dataclass(frozen=True)
class Lookup:
    """The answer to a question of the doctor's own."""

    #: None if the question could not be asked.
    is_as_assumed: bool | None
    detail: str


@dataclass
class Evidence:
    place: Place
    name: str
    #: Nothing here is real: the TPU API is on loopback.
    is_local: bool = False
    #: What the workers are to fetch, if anything.
    probe_url: str | None = None
    journal: j.Journal = field(default_factory=j.Journal)
    #: Why the doctor itself ended the lease early.
    cut_short: str | None = None
    #: tpuflow's own messages, with their times.
    messages: list[tuple[float, str]] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    #: Each time that the cloud was asked for host keys, with its answer.
    host_keys: list[tuple[float, tuple[Worker, ...]]] = field(default_factory=list)
    troubles: set[tuple[int, Trouble]] = field(default_factory=set)
    #: On Compute Engine: how many VMs of the READY TPU the API gave no worker number.
    unnumbered_vms: int = 0
    workers: dict[int, WorkerFacts] = field(default_factory=dict)
    deletes: list[DeleteCall] = field(default_factory=list)
    #: By the name of the assumption that each is for.
    lookups: dict[str, Lookup] = field(default_factory=dict)
    #: A read after the lease has ended did not show that the TPU is gone.
    is_still_there: bool = False

    def last(self, kind: type[E]) -> E | None:
        events = reversed(self.journal.events)
        return next((each for each in events if isinstance(each, kind)), None)

    def add_state(self, state: State) -> None:
        """A repeat is dropped, unless the cloud has accepted a request in between."""
        accepted = self.last(j.Accepted)
        before = self.states[-1] if self.states else None
        is_repeat = before and before == replace(state, at=before.at)
        if not is_repeat or (before and accepted and before.at < accepted.at):
            self.states.append(state)

    @property
    def reason(self) -> str:
        """Why the lease ended."""
        ended = self.last(j.Ended)
        return self.cut_short or (ended.message if ended else "the doctor was stopped")

    @property
    def may_have_been_created(self) -> bool:
        """A create call that got no answer may have taken effect."""
        events = self.journal.events
        calls = sum(isinstance(each, j.Called) and each.call == "create" for each in events)
        return calls > sum(isinstance(each, j.Rejected) for each in events)

    @property
    def leak(self) -> str | None:
        if leaked := self.last(j.Leaked):
            return leaked.message
        if self.last(j.Requested) and not self.last(j.Released):
            return f"{self.name} has not been confirmed gone yet, and may cost money"
        if self.is_still_there:
            return f"LEAKED: {self.name} may still exist in {self.place.zone}, and cost money"
        return None
