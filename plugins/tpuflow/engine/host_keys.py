"""Which host key each worker must show."""

from collections.abc import Sequence

from tpuflow.core.durations import MINUTE
from tpuflow.core.errors import TryAgain
from tpuflow.core.lifecycle.situation import place_of
from tpuflow.core.observation import TpuStatus, Trouble, Worker, WorkerView
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Hold
from tpuflow.engine.memory import Memory
from tpuflow.engine.services import Services

#: After this, the first key seen is accepted, as where the cloud publishes none.
LONGEST_WAIT_FOR_HOST_KEYS = MINUTE
#: A VM can be READY before it has published its keys. It does that before it starts sshd.
LONGEST_BOOT = 5 * MINUTE


class HostKeys:
    """Trusts the cloud's word, else the keys pinned since the last maintenance."""

    def __init__(self, plan: Plan, services: Services, memory: Memory) -> None:
        self._plan, self._services, self._memory = plan, services, memory
        #: The cloud should be asked again.
        self.in_doubt = False
        self._keys_may_come = False

    def note(self, views: Sequence[WorkerView]) -> None:
        troubles = {view.trouble for view in views if view.trouble}
        # The same call gives the host names, without which an IAP tunnel fails.
        lacks_names = bool(troubles) and self._memory.host_keys_unread_since is not None
        lacks_keys = Trouble.NO_ANSWER in troubles and self._keys_may_come
        self.in_doubt = Trouble.WRONG_HOST_KEY in troubles or lacks_names or lacks_keys

    async def workers(self, hold: Hold, tpu: TpuStatus) -> list[Worker]:
        assert hold.ready
        connected = hold.boot.connected
        known = (connected or hold.ready).workers
        # A node that lists only some of its workers must not pass on their word alone.
        current = tpu.workers if len(tpu.workers) == len(known) else known
        pinned = None
        if connected and tpu.maintenance in ("", connected.maintenance):
            pinned = [
                now.model_copy(update={"host_keys": then.host_keys, "hostname": then.hostname})
                for now, then in zip(current, connected.workers, strict=False)
            ]
            if not self.in_doubt and all(worker.hostname for worker in pinned):
                return pinned
        published = await self._ask_the_cloud(hold, current, may_wait=not pinned)
        has_all = all(worker.host_keys for worker in published)
        is_booting = not connected and self._services.now() < hold.boot.since + LONGEST_BOOT
        has_ssh = not self._plan.places[hold.place].has_pods
        self._keys_may_come = has_ssh and is_booting and not has_all
        return pinned if pinned and not has_all else published

    async def _ask_the_cloud(
        self, hold: Hold, workers: Sequence[Worker], *, may_wait: bool
    ) -> list[Worker]:
        place, name = place_of(self._plan, hold), self._plan.tpu_name(hold.place)
        memory, now = self._memory, self._services.now()
        try:
            published = await self._services.cloud.backend(place).identify(place, name, workers)
        except TryAgain as error:
            since = memory.host_keys_unread_since = memory.host_keys_unread_since or now
            if may_wait and now < since + LONGEST_WAIT_FOR_HOST_KEYS:
                raise TryAgain(f"its host key could not be read ({error})") from None
            return [worker.model_copy(update={"host_keys": ()}) for worker in workers]
        memory.host_keys_unread_since = None
        return list(published)
