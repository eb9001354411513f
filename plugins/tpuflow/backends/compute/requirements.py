"""What TPUs on Compute Engine need of a project."""

from tpuflow.backends.requirements import Requirements, ServiceAgent
from tpuflow.settings import Settings

ROLE = "roles/compute.instanceAdmin.v1"
_KINDS_OF_SLICE = ("instanceGroupManagers", "instanceTemplates", "resourcePolicies")
_NEEDED = (
    *(f"instances.{verb}" for verb in ("create", "get", "list", "delete")),
    *(f"instances.{verb}" for verb in ("setMetadata", "setLabels", "setServiceAccount")),
    *("disks.create", "disks.get", "disks.setLabels", "zoneOperations.get"),
    # Every look for a TPU is a look for a slice too.
    *(f"{kind}.{verb}" for kind in _KINDS_OF_SLICE for verb in ("get", "list")),
    # Whoever may make a slice must be able to remove it.
    *(f"{kind}.{verb}" for kind in _KINDS_OF_SLICE for verb in ("create", "delete")),
    "regionOperations.get",
)
_WANTED = {
    "compute.machineTypes.list": "roles/compute.viewer, to check a zone",
    "compute.instances.getGuestAttributes": "roles/compute.viewer, to check host keys",
    "compute.zoneOperations.list": "roles/compute.viewer, to tell a preemption from a stop",
    "compute.subnetworks.use": "roles/compute.networkUser, unless it is granted on the subnetwork",
}


def requirements(settings: Settings) -> Requirements:
    return Requirements(
        title="Compute Engine",
        service="compute.googleapis.com",
        endpoint=settings.compute_endpoint,
        role=ROLE,
        needed=tuple(f"compute.{name}" for name in _NEEDED),
        wanted=_WANTED,
        service_agent=ServiceAgent(
            endings=("@cloudservices.gserviceaccount.com",),
            roles=("roles/editor", "roles/compute.instanceGroupManagerServiceAgent", ROLE),
            remedy="A slice's VMs are made by PROJECT_NUMBER@cloudservices.gserviceaccount.com. "
            f"Grant it {ROLE} and roles/iam.serviceAccountUser in {{project}}.",
        ),
        viewer_role="roles/compute.viewer",
        list_types="gcloud compute machine-types list --zones {zone} --filter 'name~-[0-9]t$'",
        list_runtimes=None,
        tpu_fields={"provisioning": "compute"},
    )
