"""One named TPU or VM on the loop, for a command that someone is waiting for."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.retries import with_retries
from tpuflow.core import journal as j
from tpuflow.core.durations import LONGEST
from tpuflow.core.errors import TpuflowError
from tpuflow.core.lifecycle import Goal
from tpuflow.core.lifecycle.attaching import arrival, attach
from tpuflow.core.lifecycle.ownership import Ownership, ownership
from tpuflow.core.names import Owner
from tpuflow.core.observation import ABSENT, TpuStatus
from tpuflow.core.outcomes import Outcome
from tpuflow.core.plan import Budgets, Plan
from tpuflow.core.policy import ONE_OFF, Policy
from tpuflow.core.progress import Progress
from tpuflow.core.tpu import Place
from tpuflow.engine.access import Login
from tpuflow.engine.lease import Lease
from tpuflow.engine.services import Services
from tpuflow.tools.access import Access

NOT_OURS = "a machine of this name is somebody else's, and was left alone"
#: How many times `poll_interval` a call may keep failing: two minutes by default.
POLLS_OF_FAILURE = 24
#: How many times `ssh_timeout` a new key may take to arrive, and a new machine to answer.
NEW_KEY_PATIENCE, BOOT_PATIENCE = 3, 15
_UNLIMITED = ("admission", "queue", "connect", "setup", "run", "unreachable", "preemptions")


class NotOurs(TpuflowError):
    pass


class InteractiveLease:
    """Its journals are not saved: the cloud tells the next command where things stand."""

    def __init__(
        self,
        services: Services,
        place: Place,
        name: str,
        policy: Policy = ONE_OFF,
        labels: dict[str, str] | None = None,
    ) -> None:
        self._services, self._place, self._name = services, place, name
        self._policy, self._labels = policy, labels
        self._lease: Lease | None = None

    @property
    def status(self) -> TpuStatus:
        """As it was last seen."""
        return self._lease.observer.status if self._lease else ABSENT

    def has_sent(self, call: str) -> bool:
        events = self._lease.journal.events if self._lease else ()
        return any(isinstance(event, j.Called) and event.call == call for event in events)

    def is_ours(self, status: TpuStatus) -> bool:
        return ownership(self._plan(), Progress(j.Journal()), status) is not Ownership.FOREIGN

    async def create(self, login: Login, *, wait: bool = True, retry: float | None = None) -> None:
        """Make it if it is missing or lost. What fails after we asked for it is cleared away.

        :param retry: The pause before asking again. Without it, the first failure is the last.
        """
        again = dict.fromkeys(("backoff", "quota_backoff", "longest_backoff"), retry)
        budgets = {"requests": None, **again} if retry else {}
        async with self._open((), login, **budgets) as lease:
            await lease.reach(Goal.PROVISIONED if wait else Goal.REQUESTED)
            if (hold := lease.progress.hold) and hold.abandoned:
                await lease.ask_release()
                await lease.reach(Goal.RELEASED)
        _raise_if_ended(lease)

    async def delete(self, status: TpuStatus, *, wait: bool = True, **budgets: Any) -> None:
        """Return once a direct read finds nothing, or without `wait` once the delete is taken."""
        now, zone = self._services.now(), self._place.zone
        request, adoption = attach(zone, status, now)
        # What is there may be gone again before a create call that got no answer takes effect.
        unanswered = j.Called(at=self.unanswered_create() or 0, call="create")
        events = (request, adoption, unanswered) if status.exists else (request, unanswered)
        async with self._open(events, **budgets) as lease:
            await lease.ask_release()
            await lease.reach(Goal.RELEASED if wait else Goal.DELETING)
        if isinstance(lease.progress.closed, j.Leaked):
            raise TpuflowError(lease.progress.closed.message)
        if lease.progress.closed and self.status.exists and not self.has_sent("delete"):
            raise NotOurs(NOT_OURS)

    async def log_in(self, status: TpuStatus, login: Login, *, is_new: bool = False) -> Access:
        """Under OS Login the account is the caller's own, whatever `login` says."""
        if not status.workers:
            raise TpuflowError("The API lists no worker for it.")
        now, place, settings = self._services.now(), self._place, self._services.settings
        request, adoption = attach(place.zone, status, now)
        events = request, j.Accepted(at=now) if is_new else adoption, arrival(status, now)
        patience = settings.ssh_timeout * (BOOT_PATIENCE if is_new else NEW_KEY_PATIENCE)
        async with self._open(events, login, connect=patience) as lease:
            lease.observer.fresh_status = status
            await lease.reach(Goal.ACCESSIBLE)
        _raise_if_ended(lease)
        identify = partial(self._services.cloud.backend(place).identify, place, self._name)
        workers = await with_retries(settings, partial(identify, status.workers))
        user, key = lease.observer.access.account(lease.progress.held)
        return Access(settings, user, key, place.project, place.zone, tuple(workers))

    def unanswered_create(self) -> float | None:
        """When a command on this machine sent a create call that may yet take effect."""
        with suppress(OSError, ValueError):
            sent_at = float(self._note.read_text())
            return sent_at if self._services.now() < sent_at + Budgets().late_create else None
        return None

    @property
    def _note(self) -> Path:
        place = self._place
        return self._services.settings.home / "creating" / place.project / place.zone / self._name

    def _note_unanswered_create(self, earlier: float | None, journal: j.Journal) -> None:
        """An answer to this command's call says nothing about an `earlier` command's."""
        if not isinstance(journal.events[-1], j.Called | j.PartMade | j.Accepted | j.Rejected):
            return
        hold = Progress(journal).hold
        sent_at = hold.unanswered[-1] if hold and hold.unanswered else earlier
        with suppress(OSError):  # A full disk must not keep a fleet from starting.
            if sent_at:
                self._note.parent.mkdir(parents=True, exist_ok=True)
                self._note.write_text(str(sent_at))
            else:
                self._note.unlink(missing_ok=True)

    def _open(self, events: Sequence[j.Event], login: Login | None = None, **budgets: Any) -> Lease:
        journal = j.Journal(events=(j.Began(at=self._services.now()), *events))
        save = partial(self._note_unanswered_create, self.unanswered_create())
        self._lease = Lease(self._plan(**budgets), journal, self._services, save, login=login)
        return self._lease

    def _plan(self, **budgets: Any) -> Plan:
        settings = self._services.settings
        failing = POLLS_OF_FAILURE * settings.poll_interval
        usual = {"requests": 1, "failing": failing, "release": LONGEST, "provisioning": 0}
        return Plan(
            owner=Owner(deployment=settings.deployment or "", dag="", run="", test=self._name),
            name=self._name,
            generation=0,
            places=(self._place,),
            budgets=Budgets.model_validate(dict.fromkeys(_UNLIMITED) | usual | budgets),
            date=datetime.fromtimestamp(self._services.now(), UTC).date(),
            policy=self._policy,
            labels=self._labels,
        )


def _raise_if_ended(lease: Lease) -> None:
    hold, ended, closed = lease.progress.hold, lease.progress.ended, lease.progress.closed
    if ended is None:
        return
    if ended.outcome is Outcome.CANCELLED:
        raise NotOurs(NOT_OURS)
    faults = [event.fault for event in lease.journal.events if isinstance(event, j.Abandoned)]
    if isinstance(closed, j.Leaked):
        raise TpuflowError(f"{faults[-1].message} It could not be removed: {closed.message}")
    is_refusal = faults and (hold is None or hold.abandoned)
    raise CloudError(faults[-1]) if is_refusal else TpuflowError(ended.message)
