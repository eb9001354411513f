"""Getting in to a TPU, and handing a session over to OpenSSH."""

import hashlib
import re
import shlex
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from tpuflow.backends.inventory import FoundTpu
from tpuflow.core.errors import BadInput, TpuflowError
from tpuflow.core.names import OWNER_LABEL
from tpuflow.core.observation import Phase, TpuStatus, Worker
from tpuflow.engine.access import Login
from tpuflow.engine.services import Services
from tpuflow.remote.iap import tunnel_command
from tpuflow.remote.routes import choose_routes, jump_address
from tpuflow.settings import Settings
from tpuflow.tools.access import Access, login_of
from tpuflow.tools.fleet.spec import parse_indices
from tpuflow.tools.leasing import InteractiveLease

PROBE_SECONDS = 2


def choose_login(settings: Settings, seen: TpuStatus, user: str | None, for_jobs: bool) -> Login:
    """On a lease's TPU, be the lease. `for_jobs` prefers the account that jobs run as."""
    lease = login_of(settings, settings.ssh_user, seen.labels.get(OWNER_LABEL, "none"))
    if user in (None, lease.user) and lease.is_in(seen):
        return lease
    has_jobs = re.search(rf"(?m)^{re.escape(lease.user)}:", seen.metadata.get("ssh-keys", ""))
    return login_of(settings, user or (lease.user if for_jobs and has_jobs else None))


def choose_workers(target: FoundTpu, workers: str) -> Sequence[int]:
    """`workers` is `all`, or indices such as `0,2-3`."""
    known = range(len(target.status.workers))
    wanted = known if workers == "all" else parse_indices(workers)
    if unknown := [index for index in wanted if index not in known]:
        raise BadInput(
            f"{target.name} has no worker {unknown[0]}. It has {len(known)}, numbered from 0."
        )
    return wanted


async def enter(services: Services, target: FoundTpu, login: Login, workers: str) -> Access:
    seen, place = target.status, target.place
    if seen.phase not in (Phase.READY, Phase.UNSETTLED):
        raise TpuflowError(f"{target.name} is {seen.detail}, so it cannot be logged in to.")
    wanted = choose_workers(target, workers)
    access = await InteractiveLease(services, place, target.name).log_in(seen, login)
    return replace(access, workers=tuple(access.workers[index] for index in wanted))


@dataclass(frozen=True)
class Handover:
    """What `ssh` and `scp` need to reach one worker."""

    options: list[str]
    destination: str


@contextmanager
def hand_over(access: Access, seen: TpuStatus, worker: Worker) -> Iterator[Handover]:
    """The key is in a file of mode 0600 for as long as this lasts."""
    settings = access.settings
    with NamedTemporaryFile("w") as key, NamedTemporaryFile("w") as published:
        # A new node has new host keys, and maintenance may bring them too.
        instance = f"{seen.uid} {seen.maintenance} {worker.index}"
        alias = f"tpuflow-{hashlib.sha256(instance.encode()).hexdigest()[:16]}"
        print(access.key.private_pem(), file=key, flush=True)
        print(
            *(f"{alias} {line}" for line in worker.host_keys), sep="\n", file=published, flush=True
        )
        known_hosts = published.name if worker.host_keys else settings.home / "known_hosts"
        address, proxy = _way(access, worker)
        options = {
            "User": access.user,
            "Port": settings.ssh_port,
            "IdentityFile": _quoted(key.name),
            "IdentitiesOnly": "yes",
            "HostKeyAlias": alias,
            "UserKnownHostsFile": _quoted(known_hosts),
            "StrictHostKeyChecking": "yes" if worker.host_keys else "accept-new",
            "CheckHostIP": "no",
            "UpdateHostKeys": "no",
            "ControlPath": "none",
            "ConnectTimeout": int(settings.ssh_timeout) + 1,
            "ServerAliveInterval": 30,
            **({"ProxyCommand": _literal(shlex.join(proxy))} if proxy else {}),
        }
        if not settings.ssh_check_host_keys:
            options |= {"UserKnownHostsFile": "/dev/null", "StrictHostKeyChecking": "no"}
        yield Handover([f"-o{name}={value}" for name, value in options.items()], address)


def need_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise TpuflowError(f"`{name}` is not on PATH. Install the OpenSSH client.")


def _literal(text: str) -> str:
    """OpenSSH would take `%h` and the like for tokens."""
    return text.replace("%", "%%")


def _quoted(path: str | Path) -> str:
    return f'"{_literal(str(path))}"'


def _way(access: Access, worker: Worker) -> tuple[str, list[str]]:
    """Return the address, and the command that leads there if it is not direct."""
    settings = access.settings
    route, *fallback = choose_routes(settings, worker)
    if fallback and not _answers(worker.internal_ip, settings.ssh_port):
        route = fallback[0]
    if route == "external" and not worker.external_ip:
        raise BadInput("It has no external address. Choose another ssh_route.")
    if route == "jump":
        return worker.internal_ip, _through_jump_host(settings, worker)
    if route == "iap":
        return worker.internal_ip, _through_iap(access, worker)
    return (worker.external_ip if route == "external" else None) or worker.internal_ip, []


def _through_iap(access: Access, worker: Worker) -> list[str]:
    if not worker.hostname:
        raise TpuflowError("IAP needs the VM's name, which its guest attributes do not give.")
    return tunnel_command(worker.hostname, access.settings.ssh_port, access.project, access.zone)


def _through_jump_host(settings: Settings, worker: Worker) -> list[str]:
    jump = jump_address(settings)
    known_hosts = settings.ssh_jump_known_hosts
    options = {
        "User": jump.username,
        "Port": jump.port,
        "IdentityFile": settings.ssh_jump_key and _quoted(settings.ssh_jump_key),
        "UserKnownHostsFile": known_hosts and _quoted(known_hosts),
    }
    given = [f"-o{name}={value}" for name, value in options.items() if value]
    goal = f"{worker.internal_ip}:{settings.ssh_port}"
    return ["ssh", *given, "-W", goal, "--", jump.hostname or ""]


def _answers(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), PROBE_SECONDS).close()
    except OSError:
        return False
    return True
