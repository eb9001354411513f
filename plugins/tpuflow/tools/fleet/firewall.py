"""The rules that let SSH in to one fleet's machines, and to no others."""

import hashlib
import ipaddress
from collections.abc import Iterable

from tpuflow.cloud.compute import Compute, network_path, path_of
from tpuflow.cloud.faults import CloudError
from tpuflow.core.errors import BadInput
from tpuflow.core.names import Owner, slug
from tpuflow.core.outcomes import FaultKind
from tpuflow.tools.fleet.report import Answer


def parse_source_range(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip()))
    except ValueError as error:
        raise BadInput(f"{error}. Write a source range like 203.0.113.0/24.") from None


def network_tag(owner: Owner) -> str:
    return f"tpuflow-{slug(owner.run, 30)}-{owner.digest[:8]}"


class Firewall:
    def __init__(self, compute: Compute, project: str, owner: Owner) -> None:
        self._compute = compute
        self._rules = f"projects/{project}/global/firewalls"
        self._tag = network_tag(owner)
        # Rules have no labels, so this is the proof of whose they are.
        self._description = f"SSH to the tpuflow fleet {owner.run} ({owner.digest})"

    async def open(self, networks: Iterable[str], source: str, dry_run: bool) -> list[Answer]:
        notes = []
        for network in sorted(networks):
            name = f"{self._tag}-{hashlib.sha256(f'{network} {source}'.encode()).hexdigest()[:6]}"
            if not dry_run:
                await self._insert(name, network, source)
            verb = "would admit" if dry_run else "admits"
            notes.append(Answer(True, f"The firewall rule {name} {verb} SSH from {source}."))
        return notes

    async def close(self, dry_run: bool) -> list[Answer]:
        notes, rules = [], None
        try:
            rules = [rule async for rule in self._compute.list(self._rules)]
            for rule in rules:
                if rule.get("description") == self._description:
                    if not dry_run:
                        await self._compute.finish(await self._compute.delete(path_of(rule)))
                    verb = "Would delete" if dry_run else "Deleted"
                    notes.append(Answer(True, f"{verb} the firewall rule {rule['name']}."))
        except CloudError as error:
            # Who may not even see the rules has made none.
            if rules is not None or error.fault.kind is not FaultKind.DENIED:
                notes.append(Answer(False, f"A firewall rule of the fleet may remain: {error}"))
        return notes

    async def _insert(self, name: str, network: str, source: str) -> None:
        rule = {
            "name": name,
            "description": self._description,
            "network": network_path(network),
            "sourceRanges": [source],
            "targetTags": [self._tag],
            "allowed": [{"IPProtocol": "tcp", "ports": ["22"]}],
        }
        try:
            await self._compute.finish(await self._compute.call("POST", self._rules, rule))
        except CloudError as error:
            if error.fault.kind is not FaultKind.EXISTS:
                raise
