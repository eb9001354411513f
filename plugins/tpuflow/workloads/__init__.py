"""What a test runs, as steps."""

from tpuflow.core.images import Image
from tpuflow.core.model import Model
from tpuflow.core.steps import Report, Step
from tpuflow.workloads.files import resolve_files
from tpuflow.workloads.jobs import Job, build_job
from tpuflow.workloads.script import work_step
from tpuflow.workloads.spec import TestSpec, Workload

__all__ = [
    "Image",
    "Job",
    "Model",
    "Report",
    "Step",
    "TestSpec",
    "Workload",
    "build_job",
    "resolve_files",
    "work_step",
]
