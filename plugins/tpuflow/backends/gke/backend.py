"""Slices on existing GKE clusters."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from google.auth.credentials import Credentials

from tpuflow.backends.deletes import DeleteReply
from tpuflow.backends.gke import library, manifests
from tpuflow.backends.gke.adoption import described, found_tpu
from tpuflow.backends.gke.client import Kubernetes
from tpuflow.backends.gke.endpoints import NoSuchCluster, find_endpoint
from tpuflow.backends.gke.parts import SLICE_LABEL, Parts, Reader, path_of, uid_of
from tpuflow.backends.gke.pods import Clock
from tpuflow.backends.gke.requirements import requirements
from tpuflow.backends.inventory import FoundTpu, Inventory
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.rest import Json, RestApi
from tpuflow.cloud.sharing import SharedCalls
from tpuflow.core.accelerators import GENERATIONS, GKE_NAMES, Accelerator
from tpuflow.core.clusters import Cluster
from tpuflow.core.errors import BadInput
from tpuflow.core.names import LeaseLabels, is_resource_name
from tpuflow.core.observation import ABSENT, TpuStatus, Worker
from tpuflow.core.outcomes import Fault, FaultKind
from tpuflow.core.tpu import Place
from tpuflow.remote.pod_exec import PodExec
from tpuflow.settings import Settings

#: A field that the cluster does not know is a typo in `pod`, and must not be dropped in silence.
STRICT = {"fieldValidation": "Strict"}


class GkeBackend:
    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        self.requirements = requirements(settings)
        self.api = RestApi("GKE", settings.gke_endpoint, settings, credentials)
        self._settings, self._credentials = settings, credentials
        self._servers: dict[tuple[str | None, str, str], Kubernetes] = {}
        self._readers: dict[Cluster, Reader] = {}
        self._listings = SharedCalls[dict[str, Parts]](settings.poll_interval / 2)

    async def close(self) -> None:
        for server in self._servers.values():
            await server.close()
        await self.api.close()

    def server(self, cluster: Cluster) -> Kubernetes:
        key = cluster.project, cluster.location, cluster.name
        if key not in self._servers:
            locate = partial(find_endpoint, self.api, self._settings, cluster)
            self._servers[key] = Kubernetes(locate, self._credentials, self._settings.api_timeout)
        return self._servers[key]

    def _reader(self, cluster: Cluster) -> Reader:
        if cluster not in self._readers:
            poll = self._settings.poll_interval
            self._readers[cluster] = Reader(self.server(cluster), cluster.namespace, poll)
        return self._readers[cluster]

    @property
    def _clock(self) -> Clock:
        return Clock(time.time(), self._settings.poll_interval)

    def channel(self, place: Place) -> PodExec:
        cluster = cluster_of(place)
        pod, server = partial(path_of, "pods", cluster.namespace), self.server(cluster)
        return PodExec(lambda name, argv: server.exec(pod(name), argv), self._settings.ssh_timeout)

    async def ensure(
        self,
        place: Place,
        name: str,
        labels: Mapping[str, str],
        metadata: Mapping[str, str],
        wait: float | None,
    ) -> str | None:
        """The Service comes first, so that no pod runs without it."""
        cluster = cluster_of(place)
        server, path = self.server(cluster), partial(path_of, namespace=cluster.namespace)
        if (service := await server.get(path("services", name=name))) is None:
            body = manifests.service(place, name, labels, metadata)
            await server.call("POST", path("services"), body, **STRICT)
            return None
        if LeaseLabels.read(service["metadata"].get("labels", {})) != LeaseLabels.read(labels):
            raise CloudError(Fault(kind=FaultKind.EXISTS, message=f"{name} exists already."))
        if await server.list(path("pods"), labelSelector=f"{SLICE_LABEL}={name}"):
            # If their Job was deleted without them, nothing else would refuse a second one.
            raise CloudError(Fault(kind=FaultKind.EXISTS, message=f"{name} has pods already."))
        job = await self.submit(place, name, labels, metadata)
        with suppress(CloudError):  # It lets the Service go with a Job that ends by its deadline.
            await server.call("PATCH", path("services", name=name), _owned_by(job, service))
        return uid_of(job)

    async def submit(
        self,
        place: Place,
        name: str,
        labels: Mapping[str, str],
        metadata: Mapping[str, str],
        *,
        dry_run: bool = False,
    ) -> Json:
        cluster, models = cluster_of(place), (await library.load()).client
        body = manifests.job(place, name, labels, metadata, models)
        query = STRICT | ({"dryRun": "All"} if dry_run else {})
        return await self.server(cluster).call(
            "POST", path_of("jobs", cluster.namespace), body, **query
        )

    async def observe(self, place: Place, name: str, operation: str | None = None) -> TpuStatus:
        try:
            return described(await self._reader(cluster_of(place)).one(name), self._clock)
        except NoSuchCluster:
            return ABSENT

    async def get_cached(self, place: Place, name: str) -> TpuStatus | None:
        reader = self._reader(cluster := cluster_of(place))
        slices = await self._listings.get(cluster, partial(reader.all, with_services=False))
        return described(slices[name], self._clock) if name in slices else None

    async def remove(self, place: Place, name: str, status: TpuStatus) -> Sequence[DeleteReply]:
        cluster, replies = cluster_of(place), []
        for kind, part, uid in (mark.split("/") for mark in status.marks):
            found = await self.server(cluster).delete(path_of(kind, cluster.namespace, part), uid)
            replies.append(DeleteReply(kind.removesuffix("s"), found))
        return replies

    async def list(self, project: str, zone: str | None = None) -> Inventory:
        """Only tpuflow's own, in the clusters that the settings name."""
        inventory, found = Inventory(), dict[str, FoundTpu]()

        async def add(cluster: Cluster) -> None:
            try:
                slices = await self._reader(cluster).all(with_services=True)
            except CloudError as error:
                fault = error.fault.model_copy(update={"message": f"{cluster}: {error}"})
                inventory.errors.append(CloudError(fault))
                return
            for name, parts in slices.items():
                tpu = found_tpu(cluster, name, parts, self._clock)
                if tpu and zone in (None, tpu.place.zone):
                    found.setdefault(tpu.status.marks[0], tpu)

        await asyncio.gather(*map(add, self._settings.clusters_in(project)))
        inventory.tpus = [*found.values()]
        return inventory

    async def describe(self, project: str, zone: str, name: str) -> FoundTpu | None:
        clusters = self._settings.clusters_in(project) if is_resource_name(name) else ()
        for cluster in clusters:
            if (found := await self.describe_in(cluster, name)) and found.place.zone == zone:
                return found
        return None

    async def describe_in(self, cluster: Cluster, name: str) -> FoundTpu | None:
        try:
            parts = await self._reader(cluster).one(name, with_service=True)
        except NoSuchCluster:
            return None
        return found_tpu(cluster, name, parts, self._clock)

    async def identify(
        self, place: Place, name: str, workers: Sequence[Worker]
    ) -> Sequence[Worker]:
        return workers

    async def edit_ssh_keys(self, place: Place, name: str, edit: Callable[[str], str]) -> None:
        raise BadInput(f"{name} runs as pods, which have no SSH.")

    async def set_running(self, place: Place, name: str, running: bool, wait: bool) -> None:
        raise BadInput(f"{name} runs as pods, which cannot be stopped and started.")

    async def offers(self, project: str, zone: str) -> tuple[Sequence[str], Sequence[str]]:
        """What GKE has at all. Which pools a cluster has or may make, a Role cannot see."""
        generations = (GENERATIONS[name] for name in GKE_NAMES)
        return [Accelerator(each, size).name for each in generations for size in each.sizes], []

    @staticmethod
    def console_pages(place: Place, name: str) -> dict[str, str]:
        cluster = cluster_of(place)
        where = f"{cluster.location}/{cluster.name}/{cluster.namespace}"
        return {"tpu": f"kubernetes/job/{where}/{name}/details"}


def cluster_of(place: Place) -> Cluster:
    assert place.cluster
    return place.cluster


def _owned_by(job: Json, service: Json) -> Json:
    """The uid keeps the patch from a namesake."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "uid": uid_of(job)}
    references = [owner | {"name": job["metadata"]["name"]}]
    return {"metadata": {"uid": uid_of(service), "ownerReferences": references}}
