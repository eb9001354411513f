"""A line for each trial of a lease, while it runs."""

from tpuflow.core import journal as j
from tpuflow.core.outcomes import Outcome
from tpuflow.core.result import format_number
from tpuflow.demo.jax_benchmark import RunLog


class TrialLog(RunLog):
    """Leaves out the steps that pass, of which every trial has several."""

    def describe(self, event: j.Event) -> str:
        if isinstance(event, j.StepEnded) and event.outcome is Outcome.PASSED:
            values = event.readings.measurements
            return ", ".join(f"  {each.label} = {format_number(each.value)}" for each in values)
        return "" if isinstance(event, j.StepStarted) else super().describe(event)
