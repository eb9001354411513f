"""Removes what this deployment's leases have left behind.

A listing only nominates. Each delete call follows a direct read, which must show the very same
resource and the reason to remove it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

from google.cloud.tpu_v2 import Node, QueuedResource

from tpuflow.backends.tpu_api.client import Listing, TpuApi, location, short_name, zone_of
from tpuflow.backends.tpu_api.statuses import UNDELETABLE_REQUESTS, state_name, tier_of
from tpuflow.cloud.faults import CloudError
from tpuflow.core.accelerators import find_accelerator
from tpuflow.core.durations import MINUTE, format_duration
from tpuflow.core.names import Stamp
from tpuflow.results.timeline import chip_hour_price
from tpuflow.settings import Settings

DEFAULT_TIMEOUT = 15 * MINUTE
#: Deletes that are sent and watched at the same time.
AT_ONCE = 32
DEAD_REQUESTS = {"SUSPENDED", "FAILED"}
DEAD_NODES = {"PREEMPTED", "TERMINATED", "HIDDEN"}
UNBILLED = {"CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "STOPPED", *DEAD_REQUESTS, *DEAD_NODES}


class Reason(StrEnum):
    EXPIRED = "expired"
    DEAD = "dead"
    ORPHANED = "orphaned"
    NO_EXPIRY = "no_expiry"


class Status(StrEnum):
    TO_DELETE = "to_delete"
    DELETED = "deleted"
    #: The check before the delete found another resource, or no reason any more.
    SPARED = "spared"
    #: Not confirmed gone.
    STUCK = "stuck"
    KEPT = "kept"


@dataclass(frozen=True)
class Resource:
    """A queued resource or node that has a lease's labels."""

    kind: Literal["queued_resource", "node"]
    project: str
    zone: str
    name: str
    state: str
    accelerator: str
    usd_per_hour: float | None
    stamp: Stamp
    #: Tells it from its namesakes: a node's id, or a queued resource's time of creation.
    uid: str
    #: The queued resource that a node came from, and that one's state if it is still there.
    origin: str = ""
    origin_state: str | None = None

    def reason_to_remove(self, now: float) -> Reason | None:
        if self.origin_state is not None and self.origin_state not in DEAD_REQUESTS:
            return None  # It stands and falls with its queued resource.
        if self.stamp.expires_at is not None and now >= self.stamp.expires_at:
            return Reason.EXPIRED
        if self.kind == "queued_resource":
            return Reason.DEAD if self.state in DEAD_REQUESTS else None
        # A lease goes on using a sound node whose queued resource has disappeared.
        orphaned = self.origin and (self.origin_state or self.state in DEAD_NODES)
        return Reason.ORPHANED if orphaned else None

    def __str__(self) -> str:
        return f"{self.kind.replace('_', ' ')} {self.name} in {self.zone} of {self.project}"


@dataclass(frozen=True)
class Finding:
    resource: Resource
    reason: Reason
    status: Status
    detail: str = ""

    def as_json(self) -> dict[str, object]:
        shown = ("name", "kind", "project", "zone", "state", "accelerator", "usd_per_hour")
        return {
            **{name: getattr(self.resource, name) for name in shown},
            "expires_at": self.resource.stamp.expires_at,
            "reason": self.reason.value,
            "status": self.status.value,
            "detail": self.detail,
        }

    def __str__(self) -> str:
        it = self.resource
        cost = "cost unknown" if it.usd_per_hour is None else f"${it.usd_per_hour:,.2f} an hour"
        status, reason = self.status.replace("_", " "), self.reason.replace("_", " ")
        facts = f"{reason}, {it.state}, {it.accelerator}, {cost}"
        return f"{status}: {it} ({facts}). {self.detail}".rstrip()


class Sweeper:
    def __init__(
        self,
        api: TpuApi,
        settings: Settings,
        now: Callable[[], float] = time.time,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._api, self._settings, self._now, self._sleep = api, settings, now, sleep
        self._deployment, _ = settings.identity()

    async def survey(self, projects: Iterable[str]) -> tuple[list[Finding], list[str]]:
        """List all zones, and change nothing. Also return those that did not answer."""
        findings: list[Finding] = []
        unknown = []
        for project in projects:
            try:
                listing = await self._api.list(location(project, "-"))
            except CloudError as error:
                unknown.append(f"all zones of {project} ({error})")
                continue
            silent = sorted({short_name(zone) for zone in listing.unreachable})
            unknown += [f"{zone} of {project} (it did not answer)" for zone in silent]
            known = (it for it in self._ours(project, listing) if it.zone not in silent)
            findings += filter(None, map(self._judge, known))
        return findings, unknown

    async def remove(
        self, findings: Iterable[Finding], timeout: float = DEFAULT_TIMEOUT
    ) -> list[Finding]:
        """Delete what a survey nominated, and wait up to `timeout` for each to be gone."""
        turns = asyncio.Semaphore(AT_ONCE)

        async def settle(finding: Finding) -> Finding:
            if finding.status is not Status.TO_DELETE:
                return finding
            async with turns:
                return await self._remove(finding, timeout)

        return await asyncio.gather(*map(settle, findings))

    def _judge(self, resource: Resource) -> Finding | None:
        if reason := resource.reason_to_remove(self._now()):
            return Finding(resource, reason, Status.TO_DELETE)
        if resource.stamp.expires_at is None and resource.origin_state is None:
            return Finding(resource, Reason.NO_EXPIRY, Status.KEPT)
        return None

    async def _remove(self, finding: Finding, timeout: float) -> Finding:
        listed, deadline, called = finding.resource, self._now() + timeout, False
        while True:
            try:
                found = await self._read(listed)
                if found is None or (found.uid, found.stamp) != (listed.uid, listed.stamp):
                    if called:
                        return replace(finding, status=Status.DELETED)
                    why = "It is gone already, or another has its name now."
                    return replace(finding, status=Status.SPARED, detail=why)
                obstacle = f"it is {found.state}"
                if found.state == "DELETING":
                    called = True
                elif (reason := found.reason_to_remove(self._now())) is None:
                    return replace(finding, status=Status.SPARED, detail=f"Now {obstacle}.")
                elif found.kind == "node" or found.state not in UNDELETABLE_REQUESTS:
                    called = True  # A call that fails may still have taken effect.
                    await self._delete(found, force=reason is Reason.EXPIRED)
            except CloudError as error:
                obstacle = str(error)
            if self._now() >= deadline:
                detail = f"Not confirmed gone within {format_duration(timeout)}: {obstacle}"
                return replace(finding, status=Status.STUCK, detail=detail)
            await self._sleep(self._settings.poll_interval)

    async def _delete(self, resource: Resource, *, force: bool) -> None:
        parent = location(resource.project, resource.zone)
        if resource.kind == "node":
            await self._api.delete_node(parent, resource.name)
        else:
            await self._api.delete_queued_resource(parent, resource.name, force=force)

    async def _read(self, listed: Resource) -> Resource | None:
        parent = location(listed.project, listed.zone)
        if listed.kind == "queued_resource":
            request = await self._api.get_queued_resource(parent, listed.name)
            return None if request is None else self._of_request(listed.project, request)
        origin = None
        if listed.origin:
            origin = await self._api.get_queued_resource(parent, listed.origin)
        node = await self._api.get_node(parent, listed.name)
        return None if node is None else self._of_node(listed.project, node, origin)

    def _ours(self, project: str, listing: Listing) -> Iterator[Resource]:
        requests = {(zone_of(r.name), short_name(r.name)): r for r in listing.queued_resources}
        found = [self._of_request(project, request) for request in requests.values()]
        for node in listing.nodes:
            origin = requests.get((zone_of(node.name), short_name(node.queued_resource)))
            found.append(self._of_node(project, node, origin))
        return filter(None, found)

    def _of_request(self, project: str, request: QueuedResource) -> Resource | None:
        nodes = [spec.node for spec in request.tpu.node_spec]
        if not nodes or (stamp := self._stamp(nodes[0])) is None:
            return None
        state = state_name(request.state.state)
        return Resource(
            "queued_resource",
            project,
            zone_of(request.name),
            short_name(request.name),
            state,
            nodes[0].accelerator_type,
            self._cost(nodes, request, state),
            stamp,
            uid=str(request.create_time),
        )

    def _of_node(self, project: str, node: Node, origin: QueuedResource | None) -> Resource | None:
        if (stamp := self._stamp(node)) is None:
            return None
        state = state_name(node.state)
        return Resource(
            "node",
            project,
            zone_of(node.name),
            short_name(node.name),
            state,
            node.accelerator_type,
            self._cost([node], origin, state),
            stamp,
            uid=str(node.id),
            origin=short_name(node.queued_resource),
            origin_state=None if origin is None else state_name(origin.state.state),
        )

    def _stamp(self, node: Node) -> Stamp | None:
        stamp = Stamp.read(node.labels)
        return stamp if stamp and stamp.deployment == self._deployment else None

    def _cost(self, nodes: list[Node], request: QueuedResource | None, state: str) -> float | None:
        if state in UNBILLED:
            return 0
        if (known := find_accelerator(nodes[0].accelerator_type)) is None:
            return None
        price = chip_hour_price(known, tier_of(nodes[0], request), self._settings.prices)
        return round(price * known.chips * len(nodes), 2)
