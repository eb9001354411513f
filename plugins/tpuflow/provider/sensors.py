"""The sensors that wait for a TPU and for its job. Both replace a TPU that is lost meanwhile.

Their deadlines are the plan's, which outlast deferrals and retries, and they poll as the
`poll_interval` setting says. So they are not built on Airflow's sensor class and its timers.
"""

from typing import Any

from tpuflow.core.lifecycle import Goal
from tpuflow.core.plan import Plan
from tpuflow.core.progress import Progress
from tpuflow.provider.base import TpuLeaseOperator
from tpuflow.provider.step import TpuStepOperator
from tpuflow.provider.xcoms import TaskXComs

SENSOR_COLOR = "#e6f1f2"


class TpuReadySensor(TpuLeaseOperator):
    """Waits until the TPU is READY, every worker answers and the startup script has passed."""

    ui_color = SENSOR_COLOR
    goal = Goal.READY

    def finish(self, xcoms: TaskXComs, plan: Plan, progress: Progress) -> Any:
        tpu = super().finish(xcoms, plan, progress)
        for task in self.downstream_list:
            if isinstance(task, TpuStepOperator) and task.inherits_from_empty_operator:
                xcoms.of_task(task.task_id).set("return_value", tpu)  # It will not run.
        return tpu


class TpuJobSensor(TpuStepOperator):
    """Starts a job on the workers, waits for it and collects its outputs.

    After a preemption it gets a new TPU, repeats the setup and starts the job again.

    :param last: No step follows, so send the delete call as soon as the outputs are collected.
    """

    ui_color = SENSOR_COLOR
    kind = "work"

    def __init__(self, *, last: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.goal = Goal.CONCLUDED if last else Goal.FINISHED
