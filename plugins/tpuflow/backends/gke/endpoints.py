"""Where a cluster's API server is, as the GKE API tells it."""

import base64
from typing import NamedTuple
from urllib.parse import urlsplit

from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.rest import Json, RestApi
from tpuflow.core.clusters import Cluster, at
from tpuflow.core.outcomes import Fault, FaultKind
from tpuflow.settings import Settings, is_loopback


class NoSuchCluster(CloudError):
    """Google's own word, so the cluster holds nothing."""


class Endpoint(NamedTuple):
    url: str
    #: In PEM. None for the DNS endpoint, whose certificate is from a public authority.
    authority: bytes | None


async def find_endpoint(api: RestApi, settings: Settings, cluster: Cluster) -> Endpoint:
    path = f"projects/{cluster.project}/locations/{cluster.location}/clusters/{cluster.name}"
    if (found := await api.get(path)) is None:
        message = (
            f"There is no cluster {cluster.name} in {cluster.location} of {cluster.project}. "
            "A zonal cluster's location is its zone."
        )
        raise NoSuchCluster(Fault(kind=FaultKind.NOT_FOUND, message=message))
    endpoint = choose_endpoint(found, settings.gke_route)
    if settings.api_is_local and not is_loopback(urlsplit(endpoint.url).hostname or ""):
        message = (
            f"The cluster at {endpoint.url} was not called, "
            "because tpuflow is set to use the emulator."
        )
        raise CloudError(Fault(kind=FaultKind.INVALID, message=message))
    return endpoint


def choose_endpoint(cluster: Json, route: str) -> Endpoint:
    by_name = at(cluster, "controlPlaneEndpointsConfig", "dnsEndpointConfig") or {}
    by_address = at(cluster, "controlPlaneEndpointsConfig", "ipEndpointsConfig") or {}
    if route == "auto" and by_address.get("enabled") is False:
        route = "dns"
    host = {
        "auto": cluster.get("endpoint"),
        "dns": by_name.get("allowExternalTraffic") and by_name.get("endpoint"),
        "external": by_address.get("publicEndpoint"),
        "internal": by_address.get("privateEndpoint"),
    }[route]
    if not host:
        is_new = cluster.get("status") == "PROVISIONING"
        message = (
            f"The cluster {cluster.get('name')} has no open endpoint for gke_route {route}. "
            "Choose another gke_route."
        )
        kind = FaultKind.TRANSIENT if is_new else FaultKind.INVALID
        raise CloudError(Fault(kind=kind, message=message))
    authority = None if route == "dns" else at(cluster, "masterAuth", "clusterCaCertificate")
    return Endpoint(f"https://{host}", authority and base64.b64decode(authority))
