"""Queued resources and nodes, reduced to what the decision needs."""

from collections.abc import Sequence
from dataclasses import replace

from google.cloud.tpu_v2 import Node, QueuedResource

from tpuflow.backends.tpu_api.requests import TIER_LABEL
from tpuflow.cloud.faults import classify
from tpuflow.core.observation import ABSENT, Phase, TpuStatus, Worker
from tpuflow.core.tpu import Tier

# States that are not listed, new ones included, are never taken for a loss.
_REQUEST_PHASES = {
    "CREATING": Phase.QUEUED,
    "ACCEPTED": Phase.QUEUED,
    "WAITING_FOR_RESOURCES": Phase.QUEUED,
    "PROVISIONING": Phase.PROVISIONING,
    "SUSPENDING": Phase.CLOSING,
    "SUSPENDED": Phase.LOST,
    "FAILED": Phase.FAILED,
    "DELETING": Phase.DELETING,
}
DEAD_REQUESTS = {"SUSPENDED", "FAILED"}
DEAD_NODES = {"PREEMPTED", "TERMINATED", "HIDDEN"}
UNDELETABLE_REQUESTS = {"CREATING", "PROVISIONING", "SUSPENDING", "DELETING"}
_NODE_PHASES = {
    "CREATING": Phase.PROVISIONING,
    "STARTING": Phase.PROVISIONING,
    "READY": Phase.READY,
    "STOPPING": Phase.CLOSING,
    "STOPPED": Phase.LOST,
    "PREEMPTED": Phase.LOST,
    "TERMINATED": Phase.LOST,
    "HIDDEN": Phase.LOST,
    "DELETING": Phase.DELETING,
}
_WORST_FIRST = [Phase.LOST, Phase.DELETING, Phase.CLOSING, Phase.PROVISIONING, Phase.UNSETTLED]
_STOPPED_NODES = {"STOPPING", "STOPPED", "HIDING", "HIDDEN"}
_REQUEST_MARK = "request made at "


def state_name(state: object) -> str:
    """A state newer than the client library arrives as a bare number."""
    return str(getattr(state, "name", state))


def of_queued_resource(
    request: QueuedResource, nodes: Sequence[Node | None], cores: int = 0
) -> TpuStatus:
    state = state_name(request.state.state)
    labels = dict(request.tpu.node_spec[0].node.labels) if request.tpu.node_spec else {}
    marks = (f"{_REQUEST_MARK}{request.create_time}", *_marks(nodes))
    if state == "ACTIVE":
        # The request can read ACTIVE for a while after its nodes were taken.
        seen = of_nodes(nodes)
        taken = seen.phase in (Phase.ABSENT, Phase.DELETING)
        return replace(seen, phase=Phase.LOST if taken else seen.phase, labels=labels, marks=marks)
    fault = None
    if state == "FAILED":
        error = request.state.failed_data.error
        fault = classify(error.code, error.message, final=True, cores=cores)
    return TpuStatus(
        _REQUEST_PHASES.get(state, Phase.UNKNOWN),
        state,
        labels,
        fault,
        deletable=state not in UNDELETABLE_REQUESTS,
        marks=marks,
    )


def of_nodes(nodes: Sequence[Node | None]) -> TpuStatus:
    """The slices of one TPU stand and fall together."""
    present = [node for node in nodes if node is not None]
    if not present:
        return ABSENT
    first = present[0]
    if len(present) < len(nodes):
        return TpuStatus(Phase.LOST, "a slice is gone", dict(first.labels), marks=_marks(nodes))
    states = dict(_phase(node) for node in present)
    phase = next((phase for phase in _WORST_FIRST if phase in states), Phase.READY)
    return TpuStatus(
        phase,
        states[phase],
        dict(first.labels),
        uid="+".join(str(node.id) for node in present),
        accelerator=first.accelerator_type,
        workers=workers_of(present),
        maintenance="; ".join(
            node.health_description for node in present if "maintenance" in node.health_description
        ),
        metadata=dict(first.metadata),
        other_metadata=tuple(dict(node.metadata) for node in present[1:]),
        marks=_marks(nodes),
        is_stopped=states[phase] in _STOPPED_NODES,
    )


def has_request(status: TpuStatus) -> bool:
    return any(mark.startswith(_REQUEST_MARK) for mark in status.marks)


def _marks(nodes: Sequence[Node | None]) -> tuple[str, ...]:
    return tuple(str(node.id) for node in nodes if node is not None)


def _phase(node: Node) -> tuple[Phase, str]:
    state = state_name(node.state)
    if state == "READY" and node.health == Node.Health.UNHEALTHY_MAINTENANCE:
        return Phase.UNSETTLED, "UNHEALTHY_MAINTENANCE"
    return _NODE_PHASES.get(state, Phase.UNSETTLED), state


def workers_of(nodes: Sequence[Node]) -> tuple[Worker, ...]:
    # A worker with several network interfaces has an endpoint for each.
    endpoints = [
        (slice_index, endpoint)
        for slice_index, node in enumerate(nodes)
        for endpoint in list(node.network_endpoints)[:: max(1, len(node.network_configs))]
    ]
    return tuple(
        Worker(
            index=index,
            slice=slice_index,
            internal_ip=endpoint.ip_address,
            external_ip=endpoint.access_config.external_ip or None,
        )
        for index, (slice_index, endpoint) in enumerate(endpoints)
    )


def tier_of(node: Node, request: QueuedResource | None) -> Tier:
    scheduling = node.scheduling_config
    if node.labels.get(TIER_LABEL) == Tier.FLEX_START:
        return Tier.FLEX_START
    if scheduling.spot or (request is not None and "spot" in request):
        return Tier.SPOT
    if scheduling.preemptible:
        return Tier.PREEMPTIBLE
    reserved = scheduling.reserved or (request is not None and request.reservation_name)
    return Tier.RESERVED if reserved else Tier.ON_DEMAND
