"""What a queued resource has in v2alpha1 and not in v2: flex-start."""

import re
import time
from contextlib import suppress
from copy import deepcopy
from datetime import datetime

from tpuflow.emulator.errors import bad_request
from tpuflow.emulator.options import Json

FLEX_START_FAMILIES = ("v5litepod-", "v5p-", "v6e-")
MAX_RUN_SECONDS = 7 * 24 * 3600


def split(body: Json) -> tuple[Json, Json]:
    """Split a v2alpha1 queued resource into one that v2 can parse, and the other fields."""
    rest = deepcopy(body)
    fields: Json = {
        key: rest.pop(key) for key in ("provisioningModel", "runDuration") if key in rest
    }
    with suppress(KeyError, TypeError, AttributeError):  # The parser names what is malformed.
        for spec in rest["tpu"]["nodeSpec"]:
            if "multisliceParams" in spec:
                raise bad_request('Unknown name "multisliceParams": v2alpha1 has multiNodeParams')
            if "multiNodeParams" in spec:
                spec["multisliceParams"] = spec.pop("multiNodeParams")
            spec["node"].pop("bootDiskConfig", None)
    return rest, fields


def run_seconds(fields: Json, spec: Json) -> float | None:
    """How long a flex-start request may run. None for the other tiers."""
    model = fields.get("provisioningModel", "STANDARD")
    if model not in ("STANDARD", "SPOT", "RESERVATION_BOUND", "FLEX_START"):
        raise bad_request(f'The field "ProvisioningModel" cannot be "{model}"')
    if model != "FLEX_START":
        if "runDuration" in fields:
            raise bad_request("run_duration needs the FLEX_START provisioning model")
        return None
    if spec.keys() & {"spot", "guaranteed", "reservationName"}:
        raise bad_request("A FLEX_START request cannot be spot, guaranteed or reserved")
    for each in spec.get("tpu", {}).get("nodeSpec", []):
        accelerator = each.get("node", {}).get("acceleratorType")
        if accelerator and not accelerator.startswith(FLEX_START_FAMILIES):
            raise bad_request(f"FLEX_START is not supported for {accelerator}")
    seconds = _seconds(fields.get("runDuration"))
    if not 0 < seconds <= MAX_RUN_SECONDS:
        raise bad_request("The run duration must be positive, and at most 7 days")
    return seconds


def _seconds(duration: object) -> float:
    match duration:
        case {"maxRunDuration": str(text), **rest} if not rest:
            if re.fullmatch(r"\d+(\.\d+)?s", text):
                return float(text.removesuffix("s"))
        case {"terminationTime": str(text), **rest} if not rest:
            with suppress(ValueError):
                return datetime.fromisoformat(text).timestamp() - time.time()
    raise bad_request('FLEX_START needs one of max_run_duration ("600s") and termination_time')
