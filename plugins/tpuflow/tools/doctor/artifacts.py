"""Whether logs and outputs can be kept where the settings say."""

import asyncio
import os

from google.auth.credentials import Credentials

from tpuflow.results.artifacts import check_destination
from tpuflow.settings import Settings
from tpuflow.tools.doctor.findings import CheckResult


async def check_artifacts(settings: Settings, credentials: Credentials) -> CheckResult:
    in_bucket = (settings.artifacts or "").startswith(("gs://", "gcs://"))
    if in_bucket and settings.api_is_local and not os.getenv("STORAGE_EMULATOR_HOST"):
        return CheckResult("artifacts", "skipped", "the TPU API is local")
    try:
        root = await asyncio.to_thread(check_destination, settings, lambda: credentials)
    except Exception as error:  # Each file system has errors of its own.
        remedy = (
            "Check the bucket's name, and grant these credentials roles/storage.objectUser on it."
            if in_bucket
            else "Set TPUFLOW_ARTIFACTS to a folder that this user can write to."
        )
        where = settings.artifacts or settings.home
        return CheckResult(
            "artifacts", "failed", f"cannot keep files in {where}: {error!r}", remedy
        )
    return CheckResult("artifacts", "ok", f"{root} can be written and read")
