"""What the Cloud TPU API needs of a project."""

from tpuflow.backends.requirements import Requirements, ServiceAgent
from tpuflow.settings import Settings


def requirements(settings: Settings) -> Requirements:
    verbs = ("create", "get", "list", "update", "delete")
    return Requirements(
        title="The Cloud TPU API",
        service="tpu.googleapis.com",
        endpoint=settings.api_endpoint,
        role="roles/tpu.admin",
        needed=(*(f"tpu.nodes.{verb}" for verb in verbs), "tpu.operations.get"),
        wanted=dict.fromkeys(
            ("tpu.acceleratortypes.list", "tpu.runtimeversions.list"),
            "roles/tpu.viewer, to check a zone",
        ),
        service_agent=ServiceAgent(
            endings=("@cloud-tpu.iam.gserviceaccount.com", "-tpu.iam.gserviceaccount.com"),
            roles=("roles/cloudtpu.serviceAgent", "roles/tpu.serviceAgent"),
            remedy="Run `gcloud beta services identity create --service tpu.googleapis.com "
            "--project {project}`, and grant that account roles/cloudtpu.serviceAgent.",
        ),
        viewer_role="roles/tpu.viewer",
        list_types="gcloud compute tpus tpu-vm accelerator-types list --zone {zone}",
        list_runtimes="gcloud compute tpus tpu-vm versions list --zone {zone}",
        tpu_fields={},
    )
