"""Buttons that lead from a task to Google's console."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseOperatorLink

from tpuflow.core.journal import Journal, Ready, Released, Requested
from tpuflow.core.plan import Plan
from tpuflow.core.tpu import Place

if TYPE_CHECKING:
    from tpuflow.settings import Settings

CONSOLE = "https://console.cloud.google.com"


class _ConsoleLink(BaseOperatorLink):
    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(operator.console_urls.get(self.name, ""))


class TpuLink(_ConsoleLink):
    name = "TPU"


class TpuQueuedResourceLink(_ConsoleLink):
    name = "Queued resource"


class TpuLogsLink(_ConsoleLink):
    name = "Cloud Logging"


class TpuMonitoringLink(_ConsoleLink):
    name = "Monitoring dashboard"


class TpuDebuggingLink(_ConsoleLink):
    name = "Stack traces"


LINKS = (TpuLink(), TpuQueuedResourceLink(), TpuLogsLink(), TpuMonitoringLink(), TpuDebuggingLink())


def _logs_query(place: Place, name: str) -> str:
    if not (cluster := place.cluster):
        # The workers' own logs, and the audit log of creates and preemptions.
        return f'resource.labels.node_id:"{name}" OR protoPayload.resourceName:"{name}"'
    fields = {
        "resource.type": "k8s_container",
        "resource.labels.location": cluster.location,
        "resource.labels.cluster_name": cluster.name,
        "resource.labels.namespace_name": cluster.namespace,
        'labels."k8s-pod/batch_kubernetes_io/job-name"': name,
    }
    return " AND ".join(f'{field}="{value}"' for field, value in fields.items())


def console_urls(plan: Plan, journal: Journal, settings: "Settings") -> dict[str, str]:
    """Return each link's address for the lease's latest request, where it has one."""
    from tpuflow.backends.cloud import BACKENDS

    requests = [event for event in journal.events if isinstance(event, Requested)]
    if not requests:
        return {}
    place, name = plan.places[requests[-1].place], plan.tpu_name(requests[-1].place)
    node = name if place.tpu.slices == 1 else f"{name}-0"
    project = urlencode({"project": place.project})
    logs = quote(_logs_query(place, name), safe="")
    found_in = [event.backend for event in journal.events if isinstance(event, Ready)]
    pages = BACKENDS[place.backend or (found_in[-1] if found_in else "tpu_api")].console_pages(
        place, name
    )
    urls = {TpuLogsLink.name: f"{CONSOLE}/logs/query;query={logs};duration=P7D?{project}"}
    is_gone = not place.borrowed and any(isinstance(event, Released) for event in journal.events)
    for key, button in (("tpu", TpuLink), ("request", TpuQueuedResourceLink)):
        if key in pages and not is_gone:
            urls[button.name] = f"{CONSOLE}/{pages[key]}?{project}"
    if place.has_pods:  # The dashboards show the metrics of VMs.
        return urls
    only_this_node = urlencode({"f.rlabel.node_id.NodeId": node})
    for link, dashboard in (
        (TpuMonitoringLink, settings.monitoring_dashboard),
        (TpuDebuggingLink, settings.debugging_dashboard),
    ):
        if dashboard:
            page = f"{CONSOLE}/monitoring/dashboards/builder/{quote(dashboard)}"
            urls[link.name] = f"{page}?{project}&{only_this_node}"
    return urls
