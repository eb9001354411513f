"""SSH keys and host keys, which Compute Engine keeps for each VM."""

import asyncio
from collections.abc import Callable, Sequence

from tpuflow.backends.compute.parts import metadata_of
from tpuflow.backends.compute.requests import metadata_items
from tpuflow.cloud.compute import Compute, path_of
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.rest import Json
from tpuflow.core.outcomes import FaultKind

#: A write is refused if another has come since its read.
TRIES_TO_EDIT = 5


async def host_keys(api: Compute, vm_path: str) -> tuple[str, ...]:
    try:
        found = await api.get(f"{vm_path}/getGuestAttributes", queryPath="hostkeys/")
    except CloudError as error:
        if error.fault.kind.is_transient:
            raise
        found = None  # Guest attributes are turned off.
    items = (found or {}).get("queryValue", {}).get("items", [])
    return tuple(f"{item['key']} {item['value']}" for item in items)


async def edit_ssh_keys(api: Compute, vms: Sequence[Json], edit: Callable[[str], str]) -> None:
    """One VM goes first, so that a call that is refused is not sent to dozens."""
    for batch in (vms[:1], vms[1:]):
        await asyncio.gather(*(_edit_among_others(api, path_of(vm), edit) for vm in batch))


async def _edit_among_others(api: Compute, path: str, edit: Callable[[str], str]) -> None:
    for _ in range(TRIES_TO_EDIT - 1):
        try:
            return await _edit(api, path, edit)
        except CloudError as error:
            if error.fault.kind is not FaultKind.WRONG_STATE:
                raise
    return await _edit(api, path, edit)


async def _edit(api: Compute, path: str, edit: Callable[[str], str]) -> None:
    if (vm := await api.get(path)) is None:
        return
    metadata = metadata_of(vm)
    before = metadata.pop("ssh-keys", "")
    if (keys := edit(before)) != before:
        items = metadata_items(metadata | ({"ssh-keys": keys} if keys else {}))
        body = {"fingerprint": vm["metadata"]["fingerprint"], "items": items}
        await api.finish(await api.call("POST", f"{path}/setMetadata", body))
