"""Whether a zone offers the type and the runtime."""

from collections.abc import Sequence

from tpuflow.backends.base import Backend
from tpuflow.cloud.faults import CloudError
from tpuflow.core.accelerators import find_accelerator
from tpuflow.core.errors import nearest
from tpuflow.tools.doctor.findings import CheckResult
from tpuflow.tools.doctor.scope import Scope

ELSEWHERE = "Choose a zone from https://cloud.google.com/tpu/docs/regions-zones."


async def check_offers(
    backend: Backend, project: str, scope: Scope
) -> tuple[Sequence[str], list[CheckResult]]:
    """Also return the zone's types."""
    if not (zone := scope.zone):
        checks = ("zone", "type", "runtime")
        return (), [CheckResult(name, "skipped", "no zone was named") for name in checks]
    needs = backend.requirements
    try:
        types, runtimes = await backend.offers(project, zone)
    except CloudError as error:
        remedy = f"Grant {needs.viewer_role}." if ".list' " in str(error) else ELSEWHERE
        return (), [CheckResult("zone", "failed", str(error), remedy)]
    if not types:
        return (), [CheckResult("zone", "failed", f"{zone} offers this project no TPU", ELSEWHERE)]
    known = find_accelerator(scope.accelerator or "")
    return types, [
        CheckResult("zone", "ok", f"{zone} offers {len(types)} types"),
        _judge("type", known.name if known else scope.accelerator, types, zone, needs.list_types),
        _judge_runtime(backend, scope, runtimes, zone),
    ]


def _judge_runtime(
    backend: Backend, scope: Scope, offered: Sequence[str], zone: str
) -> CheckResult:
    needs = backend.requirements
    if needs.list_runtimes is None:
        detail = f"{needs.service} has no runtime versions"
        if scope.runtime:
            return CheckResult("runtime", "failed", detail, "Name no runtime.")
        return CheckResult("runtime", "skipped", detail)
    known = find_accelerator(scope.accelerator or "")
    wanted = scope.runtime or (known.generation.runtime if known else None)
    return _judge("runtime", wanted, offered, zone, needs.list_runtimes)


def _judge(
    check: str, wanted: str | None, offered: Sequence[str], zone: str, command: str
) -> CheckResult:
    if not wanted:
        return CheckResult(check, "skipped", "none was named")
    if wanted in offered:
        return CheckResult(check, "ok", wanted)
    remedy = f"See `{command.format(zone=zone)}`.{nearest(wanted, offered)}"
    return CheckResult(check, "failed", f"{zone} has no {wanted}", remedy)
