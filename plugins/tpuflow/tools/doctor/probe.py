"""The doctor's visit to a TPU: an ordinary lease, whose one step tries the way to the internet."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from tpuflow.core import journal as j
from tpuflow.core.lifecycle import Goal
from tpuflow.core.names import Owner
from tpuflow.core.observation import Worker
from tpuflow.core.outcomes import Outcome
from tpuflow.core.specs import LeaseSpec
from tpuflow.core.steps import Step
from tpuflow.core.tpu import Tpu
from tpuflow.engine.lease import Lease
from tpuflow.engine.planning import plan_lease
from tpuflow.engine.services import Services

E = TypeVar("E", bound=j.BaseEvent)

# Any answer, a 404 too, proves that there is a way out.
PROBE = """python3 -I - <<'END'
import os, sys, urllib.error, urllib.request
try:
    urllib.request.urlopen(os.environ["URL"], timeout=20).close()
except urllib.error.HTTPError:
    pass
except OSError as error:
    sys.exit(f"cannot reach {os.environ['URL']}: {getattr(error, 'reason', error)}")
END"""


@dataclass(frozen=True)
class ProbeResult:
    had_tpu: bool
    #: Empty unless all of them let us in.
    workers: tuple[Worker, ...]
    os_login_user: str | None
    #: None if the probe did not run to its end.
    probe: Outcome | None
    reason: str
    leak: str | None


async def visit(
    services: Services, tpu: Tpu, wait: float, owner: Owner, url: str | None
) -> ProbeResult:
    """Get the TPU, have its workers fetch `url` if there is one, and let go whatever happens."""
    spec = LeaseSpec(
        tpu=(tpu,), queue_timeout=wait, connect_timeout=wait, setup_timeout=wait, timeout=wait
    )
    # A retried task may have left a TPU behind.
    plan, journal = plan_lease(
        spec, owner, services.settings.project, datetime.now(UTC).date(), rerun=True
    )
    if url:
        journal = journal.with_step(Step(name="probe", kind="work", script=PROBE, env={"URL": url}))
    async with Lease(plan, journal, services) as lease:
        try:
            await lease.reach(Goal.CONCLUDED if url else Goal.READY)
        finally:
            await lease.ask_release()
            await lease.reach(Goal.RELEASED)
    return _summarise(lease.journal)


def _summarise(journal: j.Journal) -> ProbeResult:
    def last(kind: type[E]) -> E | None:
        return next((each for each in reversed(journal.events) if isinstance(each, kind)), None)

    connected, granted, probe = last(j.Connected), last(j.Granted), last(j.StepEnded)
    ended, leaked = last(j.Ended), last(j.Leaked)
    assert ended
    return ProbeResult(
        had_tpu=last(j.Ready) is not None,
        workers=connected.workers if connected else (),
        os_login_user=granted.user if granted else None,
        probe=probe.outcome if probe else None,
        reason=ended.message,
        leak=leaked.message if leaked else None,
    )
