"""The doctor, as a task."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from tpuflow.core.errors import BadInput
from tpuflow.core.names import Owner
from tpuflow.provider.base import TpuConnectedOperator, bad_input_is_final
from tpuflow.tools.tpus.projects import with_project

if TYPE_CHECKING:
    from tpuflow.tools.doctor.checks import Examination


class TpuDoctorOperator(TpuConnectedOperator):
    """Checks that tests can run from where Airflow's tasks do, and returns its findings.

    It fails if a check does, and says how to fix it.

    :param zone: A zone to check (templated).
    :param accelerator: A type to check there (templated).
    :param runtime: A runtime to check there (templated). Default: the usual for the type.
    :param tpu: An existing TPU in the zone, to check SSH and the way to the internet (templated).
    :param create: Check those on a new TPU, the smallest of the type's family, and check what
        tpuflow assumes about it. This costs money. True, or further fields of `Tpu`, such as
        `tier`, `subnetwork`, or `accelerator` for a larger slice.
    :param compute: Check Compute Engine, as a TPU7x type implies. Default: the first API that the
        project has switched on.
    :param wait: How long to wait for the TPU, and again for logging in.
    :param project_id: Default: the setting's, then the connection's (templated).
    :param cluster: Check only this GKE cluster (templated). Default: TPU VMs, and each cluster in
        the setting `clusters`.
    :param cluster_location: Its region or zone (templated). Default: as in that setting, or else
        the region of `zone`.
    :param namespace: The namespace there (templated). Default: as in that setting, or `default`.
    :param kueue_queue: The queue that tests use there (templated). `queue` is Airflow's own.
    :param image: What new pods on that cluster run (templated). Default: `python:3.12-slim`.
    :param report: A file on the Airflow worker for a report without secrets (templated). By
        default the report of a new TPU goes to the task's log.
    """

    template_fields: Sequence[str] = (
        "zone",
        "accelerator",
        "runtime",
        "tpu",
        "project_id",
        "cluster",
        "cluster_location",
        "namespace",
        "kueue_queue",
        "image",
        "report",
        *TpuConnectedOperator.template_fields,
    )

    def __init__(
        self,
        *,
        zone: str | None = None,
        accelerator: str | None = None,
        runtime: str | None = None,
        tpu: str | None = None,
        create: bool | Mapping[str, Any] = False,
        wait: str | float | timedelta = "10m",
        project_id: str | None = None,
        compute: bool = False,
        cluster: str | None = None,
        cluster_location: str | None = None,
        namespace: str | None = None,
        kueue_queue: str | None = None,
        image: str | None = None,
        report: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.zone = zone
        self.accelerator = accelerator
        self.runtime = runtime
        self.tpu = tpu
        self.create = create
        self.compute = compute
        self.wait = wait
        self.project_id = project_id
        self.cluster = cluster
        self.cluster_location = cluster_location
        self.namespace = namespace
        self.kueue_queue = kueue_queue
        self.image = image
        self.report = report
        self._examination: Examination | None = None

    def execute(self, context: Context) -> list[dict[str, str]]:
        from tpuflow.tools.doctor.findings import as_text
        from tpuflow.tools.doctor.report import check_writable

        hook = self.hook
        with bad_input_is_final():
            examination = self._examination = self._prepare(context)
            if self.report:
                check_writable(Path(self.report))
            try:
                asyncio.run(examination.run(lambda: hook.credentials))
            finally:
                self._keep_report(examination)
        findings = examination.findings
        self.say(as_text(findings))
        if failed := [str(finding) for finding in findings if finding.status == "failed"]:
            raise AirflowFailException("\n".join(failed))
        if examination.is_stopped:
            raise AirflowFailException("The doctor was stopped before it had finished.")
        return [asdict(finding) for finding in findings]

    def on_kill(self) -> None:
        """Airflow allows a few seconds before SIGKILL, which is enough to send the delete call."""
        if self._examination:
            self._examination.stop()

    def _prepare(self, context: Context) -> "Examination":
        from tpuflow.tools.doctor.checks import Examination
        from tpuflow.tools.doctor.cluster_scope import ClusterScope
        from tpuflow.tools.doctor.scope import Scope

        new = self.create if isinstance(self.create, Mapping) else {} if self.create else None
        asked = self.zone, self.accelerator, self.runtime, self.tpu, new, self.wait
        where = self.cluster, self.cluster_location, self.namespace, self.kueue_queue
        gke = ClusterScope(*(text or None for text in where))  # A template may render empty.
        scope = Scope.of(*asked, "compute" if self.compute else None, gke, self.image)
        hook = self.hook
        settings, project = hook.settings, self.project_id
        with suppress(BadInput):  # Missing credentials are a finding.
            project = project or hook.project
        deployment, _ = settings.identity()
        index = context["ti"].map_index
        test = self.task_id if index in (None, -1) else f"{self.task_id}-{index}"
        owner = Owner(deployment=deployment, dag=self.dag_id, run=context["run_id"], test=test)
        return Examination(with_project(settings, project), scope, owner, self.say)

    def _keep_report(self, examination: "Examination") -> None:
        from tpuflow.tools.doctor.report import render_report

        if self.report:
            Path(self.report).write_text(render_report(examination), "utf-8")
        elif examination.scope.creates:
            self.say(render_report(examination))
