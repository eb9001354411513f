"""The base of the tasks that run a command on the workers."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tpuflow.core.durations import format_duration
from tpuflow.core.errors import BadInput
from tpuflow.core.names import slug
from tpuflow.core.plan import Plan
from tpuflow.core.secrets import Secret
from tpuflow.core.steps import Step
from tpuflow.provider.base import TpuLeaseOperator
from tpuflow.suites.building import explained
from tpuflow.suites.tree import adopt
from tpuflow.suites.validation import validate
from tpuflow.workloads import resolve_files

if TYPE_CHECKING:
    from tpuflow.engine.lease import Lease


class TpuStepOperator(TpuLeaseOperator):
    """Writes its step into the journal before running it, so that any later task can repeat it.

    :param command: Bash, run as typed. It is never templated: pass values through `env`.
        Without it, the task runs the steps of its plan's test.
    :param env: Environment variables (templated).
    :param secrets: More of them, by reference: `env:NAME`, `variable:KEY` or `connection:ID`.
    :param files: Files and folders to copy to the workers, relative to the DAG's file.
    :param workers: Run on these workers only.
    :param timeout: A limit for this step, within the plan's `timeout` or `setup_timeout`.
    """

    template_fields: Sequence[str] = ("env",)
    template_fields_renderers: ClassVar[dict[str, str]] = {"env": "json"}
    kind: Literal["setup", "work"]

    def __init__(
        self,
        *,
        command: str | None = None,
        env: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str | Secret] | None = None,
        files: Sequence[str | Path] = (),
        workers: Sequence[int] | None = None,
        timeout: str | float | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.command = command
        self.env = env
        self.secrets = secrets
        self.files = files
        self.workers = workers
        self.step_timeout = timeout
        self.planned_kind = self.kind if command is None else None
        if command is None:  # `env` is then unused, and rendering it would cost an API call.
            self.template_fields = tuple(name for name in self.template_fields if name != "env")
        if command is None and self.plan_task.test is None:
            raise BadInput(f"{self.task_id} needs a `command`.")
        if command is not None and not command.strip():
            raise BadInput(f"The `command` of {self.task_id} is empty.")

    def step(self, *, with_env: bool = True) -> Step:
        """`env` is of no use before it has been rendered."""
        position = sorted(self.dag.task_ids).index(self.task_id)
        plain = self.task_id.isascii() and self.task_id[0].isalnum() and len(self.task_id) <= 100
        fields = {
            "name": self.task_id if plain else f"{slug(self.task_id, 80) or 'step'}-{position}",
            "kind": self.kind,
            "script": self.command,
            "env": (self.env if with_env else None) or {},
            "secrets": self.secrets or {},
            "uploads": resolve_files([Path(path) for path in self.files], Path(self.dag.folder)),
            "workers": self.workers,
            "timeout": self.step_timeout,
            "needs_chips": self.kind == "work",
        }
        with explained(prefix=f"In {self.task_id}, "):
            return validate(Step, adopt(fields))

    def check_timeout(self, plan: Plan) -> None:
        own = self.step(with_env=False).timeout
        field, budget = ("timeout", plan.budgets.run)
        if self.kind == "setup":
            field, budget = ("setup_timeout", plan.budgets.setup)
        if own and budget and own > budget:
            raise BadInput(
                f"The timeout of {self.task_id} is longer than the {format_duration(budget)} that "
                f"its plan task allows. Raise `{field}` on {self.plan_task_id}."
            )

    async def begin(self, lease: "Lease") -> None:
        await super().begin(lease)
        if self.command is not None:
            lease.add_step(self.step())
