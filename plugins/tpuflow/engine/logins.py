"""Whether a TPU is entered through OS Login, and whether our key is in place for that."""

from collections.abc import Sequence

from tpuflow.cloud.os_login import os_login_in
from tpuflow.core.errors import TryAgain
from tpuflow.core.observation import OsLoginKey, TpuStatus, Trouble, WorkerView
from tpuflow.core.progress import Hold
from tpuflow.engine.services import Services


async def sight_os_login(
    services: Services,
    project: str,
    hold: Hold,
    tpu: TpuStatus,
    views: Sequence[WorkerView],
    public: str,
) -> OsLoginKey | None:
    """Only reads, and calls no API unless a worker has refused the key."""
    refused = any(view.trouble is Trouble.KEY_REFUSED for view in views)
    if hold.user:
        gone = refused and await _is_gone(services, project, public)
        return OsLoginKey.MISSING if gone else OsLoginKey.PRESENT
    # Another user would not find the job that this one has started.
    if hold.ever_connected or not tpu.uid:
        return None
    is_on = {"on": True, "off": False}.get(services.settings.os_login, os_login_in(tpu.metadata))
    if is_on is None and refused:
        is_on = await services.cloud.os_login.is_on_in(project)
    return OsLoginKey.MISSING if is_on else None


async def _is_gone(services: Services, project: str, public: str) -> bool:
    try:
        return not await services.cloud.os_login.admits(project, public)
    except TryAgain:
        return False
