"""Logging in to a machine that is ready: as whom, with which key, and to which workers."""

import asyncio
import getpass
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

from tpuflow.cloud.os_login import OsLogin, os_login_in
from tpuflow.core.durations import DAY
from tpuflow.core.errors import BadInput
from tpuflow.core.observation import TpuStatus, Trouble, Worker
from tpuflow.remote import Connector, LeaseKey, Unreachable, WorkerGroup, has_key, with_key
from tpuflow.remote.routes import Connection
from tpuflow.settings import Settings
from tpuflow.tools.fleet.machines import Machine, persistently
from tpuflow.tools.fleet.spec import USER

#: How many times `ssh_timeout` a new key may take to arrive, and a new machine to answer.
NEW_KEY_PATIENCE, BOOT_PATIENCE = 3, 15
PROFILE_KEY_LIFE = 7 * DAY


@dataclass(frozen=True)
class Login:
    user: str
    key: LeaseKey

    @classmethod
    def of(cls, settings: Settings, user: str | None = None) -> Self:
        """The deployment's key for a user. As with gcloud, the default is the local user's name."""
        # A local name from a directory, such as `alice@corp`, would be no account on a VM.
        user = user or re.sub(r"[^\w.-]", "_", getpass.getuser(), flags=re.ASCII)[:32]
        if not re.fullmatch(USER, user):
            raise BadInput(f"{user!r} cannot be an account on a VM. Name another with --user.")
        return cls(user, LeaseKey(settings.identity()[1], f"login:{user}"))

    def add_to(self, ssh_keys: str) -> str:
        return with_key(ssh_keys, self.user, self.key.public)

    def is_in(self, seen: TpuStatus) -> bool:
        return has_key(seen.metadata.get("ssh-keys", ""), self.key.public)


@dataclass(frozen=True)
class Access:
    """The way in to one machine's workers."""

    settings: Settings
    login: Login
    project: str
    zone: str
    workers: tuple[Worker, ...]
    #: Seconds for which a refused connection is tried again.
    patience: float = 0

    @asynccontextmanager
    async def connect(self, worker: Worker) -> AsyncIterator[Connection]:
        connector = Connector(
            self.settings,
            self.login.key,
            project=self.project,
            zone=self.zone,
            user=self.login.user,
        )
        try:
            yield await self._connect(connector, worker)
        finally:
            await connector.close()

    @asynccontextmanager
    async def worker_group(self, lease: str) -> AsyncIterator[WorkerGroup]:
        if self.patience:
            await self.knock()
        worker_group = WorkerGroup(
            self.settings,
            self.login.key,
            lease=lease,
            generation=0,
            project=self.project,
            zone=self.zone,
            workers=self.workers,
            user=self.login.user,
        )
        try:
            yield worker_group
        finally:
            await worker_group.close()

    async def knock(self) -> None:
        """Return once every worker lets us in. Raises Unreachable."""
        for worker in self.workers:
            async with self.connect(worker):
                pass

    async def _connect(self, connector: Connector, worker: Worker) -> Connection:
        deadline = time.monotonic() + self.patience
        while True:
            try:
                return await connector.connect(worker)
            except Unreachable as error:
                if error.trouble is Trouble.WRONG_HOST_KEY or time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(min(self.settings.poll_interval, 2))


class Porter:
    """Gets our key to one project's machines: by their metadata, or once for all by OS Login."""

    def __init__(self, settings: Settings, os_login: OsLogin, project: str) -> None:
        self._settings, self._os_login, self._project = settings, os_login, project
        self._one_at_a_time = asyncio.Lock()
        self._is_on_in_project: bool | None = None
        self._enrolled: Login | None = None

    async def admit(
        self, login: Login, machine: Machine, seen: TpuStatus, zone: str, is_new: bool = False
    ) -> Access:
        """Under OS Login the account is the caller's own, whatever `login` says."""
        if not seen.workers:
            raise Unreachable("The API lists no worker for it.")
        settings, patience = self._settings, NEW_KEY_PATIENCE
        if await self._uses_os_login(seen):
            login = await self._enrol()
        elif not login.is_in(seen):
            await persistently(lambda: machine.edit_ssh_keys(login.add_to), settings.poll_interval)
        else:
            patience = 0
        workers = await persistently(lambda: machine.identify(seen.workers), settings.poll_interval)
        seconds = settings.ssh_timeout * (BOOT_PATIENCE if is_new else patience)
        return Access(settings, login, self._project, zone, tuple(workers), seconds)

    async def _uses_os_login(self, seen: TpuStatus) -> bool:
        said = {"on": True, "off": False}.get(self._settings.os_login, os_login_in(seen.metadata))
        if said is not None:
            return said
        async with self._one_at_a_time:
            if self._is_on_in_project is None:
                self._is_on_in_project = await self._os_login.is_on_in(self._project)
        return self._is_on_in_project

    async def _enrol(self) -> Login:
        async with self._one_at_a_time:
            if self._enrolled is None:
                key = LeaseKey(self._settings.identity()[1], "os-login")
                until = time.time() + PROFILE_KEY_LIFE
                user = await self._os_login.add(self._project, key.public, until)
                self._enrolled = Login(user, key)
        return self._enrolled
