"""Finds the image that the doctor's pods run, as a test's would be found."""

import asyncio
from datetime import UTC, datetime

from tpuflow.backends.cloud import Cloud
from tpuflow.core.errors import TpuflowError
from tpuflow.core.images import Image, ResolvedImage
from tpuflow.engine.images import ImageResolver
from tpuflow.engine.services import secret_from_environment
from tpuflow.tools.doctor.findings import CheckResult

#: It is small, and has the bash and python3 that a pod needs.
DEFAULT_IMAGE = Image(name="python", tag="3.12-slim")


class _NoPins:
    """No other task needs the same build."""

    def get(self, key: str) -> None:
        return None

    def pin(self, key: str, value: str) -> str:
        return value


async def find_image(cloud: Cloud, named: Image | None) -> tuple[ResolvedImage | None, CheckResult]:
    if named is None and cloud.settings.api_is_local:
        detail = "the TPU API is local, so the default image is not looked up on Docker Hub"
        remedy = "Name an image. On the emulator, use --image $TPUFLOW_EMULATOR_IMAGE."
        return None, CheckResult("image", "failed", detail, remedy)
    resolver = ImageResolver(
        settings=cloud.settings,
        night=datetime.now(UTC).date(),
        kind="manual",
        pins=_NoPins(),
        run_key="doctor",
        secret=secret_from_environment,
        credentials=lambda: cloud.credentials,
    )
    try:
        image = await asyncio.to_thread(resolver.resolve, named or DEFAULT_IMAGE)
    except TpuflowError as error:
        remedy = "With --image, name one that has bash and python3 and that this machine can read."
        return None, CheckResult("image", "failed", str(error), remedy)
    assert isinstance(image, ResolvedImage)  # A manual run neither waits nor skips.
    return image, CheckResult("image", "ok", image.reference)
