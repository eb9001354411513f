"""What a babysitter does on its own machine, or beside the TPU."""

import asyncio
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from tpuflow.cloud.compute import Compute, release_addresses, unused_addresses
from tpuflow.core.errors import TpuflowError
from tpuflow.engine.services import Services

CHUNK = 64 * 1024


async def run_commands(
    commands: Sequence[str], env: Mapping[str, str], log: Callable[[str], None]
) -> None:
    """Run them in turn. One that fails is reported, and stops neither the rest nor the watch."""
    for command in commands:
        log(f"running here: {command}")
        try:
            if status := await _run(command, env, log):
                log(f"{command} exited with status {status}")
        except OSError as error:
            log(f"{command} could not be started: {error}")


async def _run(command: str, env: Mapping[str, str], log: Callable[[str], None]) -> int:
    process = await asyncio.create_subprocess_exec(
        *("bash", "-c", command),
        env={**os.environ, **env},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout
    try:
        while output := await process.stdout.read(CHUNK):
            log(output.decode(errors="replace").rstrip("\n"))
        return await process.wait()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
        raise


async def free_addresses(services: Services, project: str) -> None:
    try:
        async with Compute(services.settings, services.cloud.credentials) as compute:
            names = await release_addresses(compute, await unused_addresses(compute, project))
    except TpuflowError as error:
        services.log(f"could not release addresses: {error}")
    else:
        services.log(f"released unused addresses: {', '.join(names) or 'none'}")
