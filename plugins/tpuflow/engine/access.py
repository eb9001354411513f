"""Access to workers over SSH: by a key in the TPU's metadata, or in the OS Login profile."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tpuflow.cloud.os_login import os_login_in
from tpuflow.core import journal as j
from tpuflow.core.durations import DAY
from tpuflow.core.errors import TryAgain
from tpuflow.core.lifecycle import Situation
from tpuflow.core.observation import AccessStatus, TpuStatus, Trouble, Worker, WorkerView
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Hold
from tpuflow.engine.services import Services
from tpuflow.remote import (
    Connector,
    LeaseKey,
    SshChannel,
    Unreachable,
    has_key,
    with_key,
    without_key,
)

#: For the OS Login key of a lease that never expires. It is added again when it is refused.
LONGEST_KEY_LIFE = 7 * DAY
NOT_IN_METADATA = (
    "tpuflow's SSH key could not be added to its metadata "
    "(this needs tpu.nodes.update, or on Compute Engine compute.instances.setMetadata)"
)
NOT_IN_PROFILE = (
    "it uses OS Login, and tpuflow's SSH key could not be added to the profile (see the log)"
)
REFUSED_BY_OS_LOGIN = (
    "OS Login refuses {user}: it is off for this TPU or wants a second factor, or the account "
    "lacks roles/compute.osAdminLogin or roles/iam.serviceAccountUser"
)
Recorder = Callable[[j.Event], Awaitable[None]]


@dataclass(frozen=True)
class Login:
    user: str
    key: LeaseKey
    #: Under OS Login the account is the caller's own, and this is its key.
    profile_key: LeaseKey

    def is_in(self, tpu: TpuStatus) -> bool:
        return all(self.presence(tpu))

    def presence(self, tpu: TpuStatus) -> list[bool]:
        """An edit that was cut short leaves the key on only some of a slice's VMs."""
        everywhere = (tpu.metadata, *tpu.other_metadata)
        return [has_key(each.get("ssh-keys", ""), self.key.public) for each in everywhere]


class SshAccess:
    """:param login: A person's, in place of the lease's own."""

    def __init__(self, plan: Plan, services: Services, login: Login | None = None) -> None:
        self._plan, self._services, self._given = plan, services, login

    @cached_property
    def login(self) -> Login | None:
        """Releasing a TPU needs no secret."""
        settings = self._services.settings
        if self._given or not settings.secret:
            return self._given
        key = LeaseKey(settings.secret.get_secret_value(), self._plan.owner.digest)
        return Login(settings.ssh_user, key, key)

    @property
    def _login(self) -> Login:
        self._services.settings.identity()
        assert self.login
        return self.login

    def account(self, hold: Hold) -> tuple[str, LeaseKey]:
        login = self._login
        return (hold.user, login.profile_key) if hold.user else (login.user, login.key)

    def channel(self, hold: Hold) -> SshChannel:
        (user, key), place = self.account(hold), self._plan.places[hold.place]
        where = {"project": place.project, "zone": place.zone, "user": user}
        return SshChannel(self._services.settings, key, **where)

    def is_on(self, tpu: TpuStatus) -> bool:
        return self.login is not None and any(self.login.presence(tpu))

    async def observe(
        self, hold: Hold, tpu: TpuStatus, views: Sequence[WorkerView]
    ) -> AccessStatus:
        """Only reads. A test's lease calls no API unless a worker has refused the key."""
        if self._plan.places[hold.place].has_pods:  # A Role lets us in.
            return AccessStatus()
        on_tpu = not (tpu.uid and self.login) or self.is_on(tpu)
        refused = any(view.trouble is Trouble.KEY_REFUSED for view in views)
        project = self._plan.places[hold.place].project
        if self.login and hold.user:
            if refused and await self._has_left_the_profile(project):
                return AccessStatus(False, on_tpu, True, NOT_IN_PROFILE)
            advice = REFUSED_BY_OS_LOGIN.format(user=hold.user) if refused else ""
            return AccessStatus(True, on_tpu, True, advice)
        # Another user would not find the job that this one has started.
        may_switch = self.login and tpu.uid and not hold.ever_connected
        if may_switch and await self._uses_os_login(project, tpu, refused or bool(self._given)):
            return AccessStatus(False, on_tpu, True, NOT_IN_PROFILE)
        granted = not (tpu.uid and self.login) or self.login.is_in(tpu)
        return AccessStatus(granted, on_tpu, False, "" if granted else NOT_IN_METADATA)

    async def _uses_os_login(self, project: str, tpu: TpuStatus, ask_project: bool) -> bool:
        setting = self._services.settings.os_login
        said = {"on": True, "off": False}.get(setting, os_login_in(tpu.metadata))
        if said is None and ask_project:
            return await self._services.cloud.os_login.is_on_in(project)
        return bool(said)

    async def _has_left_the_profile(self, project: str) -> bool:
        try:
            public = self._login.profile_key.public
            return not await self._services.cloud.os_login.admits(project, public)
        except TryAgain:
            return False

    def add_key(self, keys: str, hold: Hold) -> str:
        return with_key(keys, self._login.user, self._login.key.public, hold.expires_at)

    async def grant(self, s: Situation, record: Recorder) -> None:
        cloud = self._services.cloud
        if not s.seen.access.by_account:
            await record(j.Called(at=s.now, call="grant"))
            backend = cloud.backend(s.place)
            await backend.edit_ssh_keys(s.place, s.name, lambda old: self.add_key(old, s.hold))
            return
        project, until = s.place.project, s.hold.expires_at or s.now + LONGEST_KEY_LIFE
        await record(j.Called(at=s.now, call="grant", os_login_project=project))
        user = await cloud.os_login.add(project, self._login.profile_key.public, until)
        message = f"logging in as {user}, through OS Login"
        await record(j.Granted(at=self._services.now(), user=user, message=message))

    async def revoke(self, s: Situation, record: Recorder) -> None:
        cloud = self._services.cloud
        if s.progress.hold:
            await record(j.Called(at=s.now, call="revoke"))
            public, backend = self._login.key.public, cloud.backend(s.place)
            await backend.edit_ssh_keys(s.place, s.name, lambda old: without_key(old, public))
            return
        project = s.progress.account_project
        assert project
        await record(j.Called(at=s.now, call="revoke", os_login_project=project))
        if self.login is None:
            raise TryAgain(
                "tpuflow needs TPUFLOW_SECRET to find its SSH key in the OS Login profile"
            )
        await cloud.os_login.remove(project, self.login.profile_key.public)
        await record(j.Revoked(at=self._services.now()))

    async def try_login(self, hold: Hold, worker: Worker) -> WorkerView:
        """Runs nothing, as a fleet's VM need not have the Python that the agent does."""
        (user, key), place = self.account(hold), self._plan.places[hold.place]
        where = {"project": place.project, "zone": place.zone, "user": user}
        connector = Connector(self._services.settings, key, **where)
        try:
            await connector.connect(worker)
        except Unreachable as error:
            return WorkerView(worker.index, error.trouble, str(error))
        finally:
            await connector.close()
        return WorkerView(worker.index)
