"""The ordinary lease, with taps that copy what passes through it into the evidence."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from tpuflow.backends.base import Backend
from tpuflow.backends.deletes import DeleteReply
from tpuflow.cloud.faults import CloudError
from tpuflow.core.journal import Journal
from tpuflow.core.lifecycle import Goal, Situation
from tpuflow.core.metrics import Readings
from tpuflow.core.observation import Observation, Phase, TpuStatus, Worker
from tpuflow.core.plan import Plan
from tpuflow.core.steps import Step
from tpuflow.core.text import JobOutput
from tpuflow.core.tpu import Place
from tpuflow.engine.lease import Lease
from tpuflow.engine.outputs import Outputs
from tpuflow.engine.services import Services
from tpuflow.tools.doctor.evidence import DeleteCall, Evidence, State
from tpuflow.tools.doctor.worker_facts import read_facts


class RecordedLease(Lease):
    def __init__(
        self, plan: Plan, journal: Journal, services: Services, evidence: Evidence
    ) -> None:
        self._evidence = evidence
        super().__init__(plan, journal, _tapped(services, evidence), self._keep)

    def _keep(self, journal: Journal) -> None:
        self._evidence.journal = journal

    def situation(self, goal: Goal, seen: Observation) -> Situation:
        """Every observation comes through here on its way to a decision."""
        for status in seen.tpus.values():
            self._note(status)
        self._evidence.troubles |= {(w.index, w.trouble) for w in seen.workers if w.trouble}
        return super().situation(goal, seen)

    def _note(self, status: TpuStatus) -> None:
        state = State(self.services.now(), status.phase, status.detail, status.fault is not None)
        self._evidence.add_state(state)
        if status.phase is Phase.READY and status.backend == "compute":
            vms = (status.metadata, *status.other_metadata)
            self._evidence.unnumbered_vms = sum("agent-worker-number" not in vm for vm in vms)


def _tapped(services: Services, evidence: Evidence) -> Services:
    def log(text: str) -> None:
        if not isinstance(text, JobOutput):  # A user's startup script may print anything.
            evidence.messages.append((services.now(), text))
        services.write_log(text)

    cloud = copy.copy(services.cloud)
    cloud.backends = {
        key: cast(Backend, _RecordedBackend(backend, evidence, services.now))
        for key, backend in cloud.backends.items()
    }
    return replace(services, cloud=cloud, write_log=log, outputs=partial(_FactOutputs, evidence))


class _RecordedBackend:
    def __init__(self, backend: Backend, evidence: Evidence, now: Callable[[], float]) -> None:
        self._backend, self._evidence, self._now = backend, evidence, now

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    async def get_cached(self, place: Place, name: str) -> None:
        """The loop then reads directly. A stale listing would pass for a state that came back."""

    async def identify(
        self, place: Place, name: str, workers: Sequence[Worker]
    ) -> Sequence[Worker]:
        identified = await self._backend.identify(place, name, workers)
        self._evidence.host_keys.append((self._now(), tuple(identified)))
        return identified

    async def remove(self, place: Place, name: str, status: TpuStatus) -> Sequence[DeleteReply]:
        self._evidence.deletes.append(call := DeleteCall(self._now(), status))
        try:
            call.replies += await self._backend.remove(place, name, status)
        except CloudError as error:
            call.refusal = error.fault
            raise
        return call.replies


class _FactOutputs(Outputs):
    def __init__(self, evidence: Evidence, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._evidence = evidence

    async def read(self, plan: Plan, step: Step, folder: Path) -> Readings:
        self._evidence.workers |= read_facts(folder)
        return await super().read(plan, step, folder)
