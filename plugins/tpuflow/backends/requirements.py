"""What a backend needs of a project, in the words that the doctor passes on."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class ServiceAgent:
    """Google's own account that makes the VMs."""

    #: What its address may end with.
    endings: tuple[str, ...]
    #: Any one of these will do.
    roles: tuple[str, ...]
    #: May contain `{project}`.
    remedy: str


@dataclass(frozen=True)
class Requirements:
    title: str
    #: As `gcloud services enable` takes it.
    service: str
    endpoint: str
    #: It grants all that is `needed`.
    role: str
    needed: tuple[str, ...]
    #: Permissions that are needed only at times, each with the role that grants it, and what for.
    wanted: Mapping[str, str]
    service_agent: ServiceAgent
    #: It grants listing what a zone offers.
    viewer_role: str
    #: Commands that list what `{zone}` offers. A backend without runtimes has none for them.
    list_types: str
    list_runtimes: str | None
    #: The fields of a `Tpu` that choose this backend.
    tpu_fields: Mapping[str, str]
