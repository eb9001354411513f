"""What the doctor's TPU will cost, said before it is created."""

from tpuflow.core.durations import HOUR, format_duration
from tpuflow.core.tpu import Place
from tpuflow.settings import Settings
from tpuflow.tools.checking.bounds import without_spot_price
from tpuflow.tools.doctor.probe import Visit
from tpuflow.tools.experiments.costs import hourly_price


def quote(settings: Settings, visit: Visit) -> str:
    assert visit.limit
    place, release = visit.evidence.place, visit.plan.budgets.release
    expiry = visit.plan.expiry(visit.plan.budgets.queue)
    assert expiry
    lines = [
        f"The doctor will create a TPU in the project {place.project}: {place}.",
        _price(settings, place, visit.limit + release),
        f"The TPU is deleted when the checks are done, or after {format_duration(visit.limit)}. "
        f"The total allows {format_duration(release)} more for the delete.",
        "It can cost more if the cloud is slower to delete it, or if this process is killed. "
        f"A sweep removes it after {format_duration(expiry)}.",
    ]
    if unlisted := without_spot_price([place], settings):
        lines.append(f"tpuflow knows no spot price for {unlisted[0]}, so this is the full price.")
    if place.has_pods:
        lines.append("Nodes cost money until the cluster removes them, which is not counted here.")
    return "\n".join(lines)


def _price(settings: Settings, place: Place, seconds: float) -> str:
    if (price := hourly_price(settings, (place,))) is None:
        return f"Its price is not known. You pay for at most {format_duration(seconds)}."
    most = price * seconds / HOUR
    return f"Its chips cost about ${price:,.2f} an hour, and at most ${most:,.2f} in all."
