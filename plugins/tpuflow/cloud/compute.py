"""Compute Engine's REST API. Every call has a timeout, and fails only with a `CloudError`."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from google.auth.credentials import Credentials
from google.rpc import code_pb2 as code

from tpuflow.cloud.faults import CloudError, classify
from tpuflow.cloud.rest import BY_HTTP_STATUS, Json, RestApi
from tpuflow.core.outcomes import Fault, FaultKind
from tpuflow.settings import Settings

PAGE_SIZE = 500
OPERATION_TIMEOUT = 600
#: The errors of an instance group come without an HTTP status.
_BY_ERROR_CODE = {
    "INVALID_FIELD_VALUE": code.INVALID_ARGUMENT,
    "PERMISSIONS_ERROR": code.PERMISSION_DENIED,
    "RESOURCE_NOT_FOUND": code.NOT_FOUND,
}


class Compute(RestApi):
    """Paths start at `projects/`. Belongs to the event loop that it is first used in."""

    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        super().__init__("Compute Engine", settings.compute_endpoint, settings, credentials)

    async def list(
        self,
        path: str,
        unreachable: set[str] | None = None,
        *,
        verb: str = "GET",
        key: str = "items",
        **query: Any,
    ) -> AsyncIterator[Json]:
        """Yield a collection's items; of an `aggregated/` one, those of all zones and regions.

        :param unreachable: Gains the zones and regions that do not answer, which otherwise fail it.
        """
        query["maxResults"] = PAGE_SIZE
        if unreachable is not None and "/aggregated/" in path:
            query["returnPartialSuccess"] = "true"
        while True:
            page = await self.call(verb, path, **query)
            if unreachable is not None:
                unreachable.update(each.rpartition("/")[2] for each in page.get("unreachables", []))
            items = page.get(key, [])
            if isinstance(items, dict):
                kind = path.rpartition("/")[2]
                items = [item for scope in items.values() for item in scope.get(kind, [])]
            for item in items:
                yield item
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    async def finish(self, operation: Json | None) -> None:
        """Wait for an operation, and raise its error."""
        if operation and (fault := fault_of(await self.wait(operation))):
            raise CloudError(fault)

    async def wait(self, operation: Json) -> Json:
        """Return the operation once it is done, whether or not it has failed."""
        try:
            async with asyncio.timeout(OPERATION_TIMEOUT):
                while operation["status"] != "DONE":
                    await asyncio.sleep(min(self._settings.poll_interval, 1))
                    operation = await self.call("GET", path_of(operation))
        except TimeoutError:
            message = f"An operation of Compute Engine took over {OPERATION_TIMEOUT} s."
            raise CloudError(classify(code.DEADLINE_EXCEEDED, message)) from None
        return operation


def path_of(resource: Mapping[str, Any], link: str = "selfLink") -> str:
    """Links name another host than the endpoint, so only their ends are followed."""
    return "projects/" + f"/{resource.get(link)}".partition("/projects/")[2]


def network_path(network: str) -> str:
    return network if "/" in network else f"global/networks/{network}"


def fault_of(operation: Mapping[str, Any], chips: int = 0) -> Fault | None:
    """A quota whose limit is below `chips` is not worth waiting for."""
    if not (errors := operation.get("error", {}).get("errors")):
        return None
    otherwise = _BY_ERROR_CODE.get(errors[0].get("code"), code.INTERNAL)
    status = BY_HTTP_STATUS.get(operation.get("httpErrorStatusCode", 0), otherwise)
    message = "; ".join(f"{each.get('code')}: {each.get('message')}" for each in errors)
    return classify(status, message, final=True, cores=chips)


async def unused_addresses(compute: Compute, project: str) -> list[Json]:
    """Return the reserved addresses named `tpu-*` that nothing uses."""
    listed = compute.list(f"projects/{project}/aggregated/addresses")
    return [address async for address in listed if _is_spare(address)]


async def release_addresses(compute: Compute, listed: Iterable[Json]) -> list[str]:
    """Delete those of the addresses that are still the same and unused. Return their names."""
    return [address["name"] for address in listed if await _release(compute, address)]


async def _release(compute: Compute, listed: Json) -> bool:
    path = path_of(listed)
    address = await compute.get(path)
    if address is None or address.get("id") != listed.get("id") or not _is_spare(address):
        return False
    try:
        await compute.finish(await compute.delete(path))
    except CloudError as error:
        if error.fault.kind in (FaultKind.WRONG_STATE, FaultKind.INVALID):  # Taken just now.
            return False
        raise
    return True


def _is_spare(address: Json) -> bool:
    """Internal ranges, such as those peered with Google's network, read RESERVED while in use."""
    return (
        address["name"].startswith("tpu-")
        and address.get("status") == "RESERVED"
        and address.get("addressType", "EXTERNAL") == "EXTERNAL"
        and not address.get("users")
    )
