"""What Compute requires of a request's body. Other fields are kept as they come."""

import time
from ipaddress import ip_network
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError
from pydantic.alias_generators import to_camel

from tpuflow.emulator.compute.errors import invalid
from tpuflow.emulator.options import Json

Name = Annotated[str, Field(pattern=r"^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$")]
Range = Annotated[str, AfterValidator(lambda text: str(ip_network(text, strict=False)))]


class Body(BaseModel, alias_generator=to_camel):
    pass


class Named(Body):
    name: Name
    description: Annotated[str, Field(max_length=2048)] = ""


class Item(Body):
    key: str
    value: str = ""


class Metadata(Body):
    fingerprint: str = ""
    items: list[Item] = Field(default_factory=list)

    def as_dict(self) -> dict[str, str]:
        return {item.key: item.value for item in self.items}


class Interface(Body):
    access_configs: list[Json] = Field(default_factory=list)


class Duration(Body):
    seconds: int = 0


class Scheduling(Body):
    provisioning_model: Literal["STANDARD", "SPOT", "FLEX_START", "RESERVATION_BOUND"] = "STANDARD"
    instance_termination_action: Literal["STOP", "DELETE"] | None = None
    on_host_maintenance: Literal["MIGRATE", "TERMINATE"] | None = None
    automatic_restart: bool | None = None
    max_run_duration: Duration | None = None
    termination_time: AwareDatetime | None = None

    def seconds_left(self) -> float | None:
        """How long a VM that starts now may run."""
        if self.termination_time:
            return self.termination_time.timestamp() - time.time()
        return self.max_run_duration.seconds if self.max_run_duration else None


class ReservationAffinity(Body):
    consume_reservation_type: str = "ANY_RESERVATION"
    key: str = ""
    values: list[str] = Field(default_factory=list)

    @property
    def is_specific(self) -> bool:
        return self.consume_reservation_type == "SPECIFIC_RESERVATION"


class Labelled(Body):
    labels: dict[str, str] = Field(default_factory=dict)


class NewLabels(Labelled):
    label_fingerprint: str = ""


class DiskParams(Labelled):
    disk_name: Name | None = None
    disk_type: str = ""
    disk_size_gb: int | None = None
    source_image: str = ""


class AttachedDisk(Body):
    boot: bool = False
    auto_delete: bool = False
    mode: Literal["READ_WRITE", "READ_ONLY"] = "READ_WRITE"
    source: str = ""
    initialize_params: DiskParams = DiskParams()


class MachineFeatures(Body):
    threads_per_core: int | None = None


class VmProperties(Labelled):
    """What an instance and an instance template have in common."""

    machine_type: str
    disks: Annotated[list[AttachedDisk], Field(min_length=1)]
    network_interfaces: Annotated[list[Interface], Field(min_length=1)]
    metadata: Metadata = Metadata()
    scheduling: Scheduling = Scheduling()
    reservation_affinity: ReservationAffinity = ReservationAffinity()
    advanced_machine_features: MachineFeatures = MachineFeatures()

    @property
    def machine_name(self) -> str:
        return self.machine_type.rpartition("/")[2]


class InstanceParams(Body):
    request_valid_for_duration: Duration | None = None


class NewInstance(Named, VmProperties):
    machine_type: Annotated[str, Field(pattern=r"zones/[^/]+/machineTypes/[a-z0-9-]+$")]
    params: InstanceParams = InstanceParams()


class NewTemplate(Named):
    properties: VmProperties


class WorkloadPolicy(Body):
    type: Literal["HIGH_THROUGHPUT", "HIGH_AVAILABILITY"]
    accelerator_topology: Annotated[str, Field(pattern=r"^\d+(x\d+){1,2}$")] | None = None


class NewPolicy(Named):
    workload_policy: WorkloadPolicy


class SizePolicy(Body):
    mode: Literal["BULK", "INDIVIDUAL"] = "INDIVIDUAL"


class LifecyclePolicy(Body):
    default_action_on_failure: Literal["REPAIR", "DO_NOTHING"] = "REPAIR"


class GroupPolicies(Body):
    workload_policy: str = ""


class NewGroup(Named):
    base_instance_name: Annotated[
        str,
        Field(pattern=r"^[a-z]([-a-z0-9]{0,57}|[-a-z0-9]{0,51}-#{1,10}(\[[0-9]{1,10}\])?)$"),
    ] = ""
    instance_template: str
    target_size: Annotated[int, Field(ge=0, le=1000)]
    target_size_policy: SizePolicy = SizePolicy()
    instance_lifecycle_policy: LifecyclePolicy = LifecyclePolicy()
    resource_policies: GroupPolicies = GroupPolicies()


class NewFirewall(Named):
    source_ranges: list[Range] = Field(default_factory=list)


Model = TypeVar("Model", bound=Body)


def read(model: type[Model], body: Json) -> Model:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        problem = error.errors()[0]
        raise invalid(".".join(map(str, problem["loc"])), problem["msg"]) from error
