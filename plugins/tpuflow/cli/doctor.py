"""`tpuflow doctor`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from tpuflow.cli.common import Json, Project, load_settings
from tpuflow.cli.options import Yes, grouped
from tpuflow.core.errors import BadInput


@dataclass(frozen=True)
class NewTpu:
    create: Annotated[
        bool,
        typer.Option(
            "--create",
            help="Create the smallest TPU of the type's family, check it, delete it and write a "
            "report. This costs money.",
        ),
    ] = False
    exact: Annotated[
        bool,
        typer.Option("--exact", help="Create the very type that --accelerator names instead."),
    ] = False
    tier: Annotated[str, typer.Option(help="The new TPU's tier.")] = "spot"
    reservation: Annotated[
        str | None, typer.Option(help="Its reservation, with --tier reserved.")
    ] = None
    subnetwork: Annotated[str | None, typer.Option(help="Its subnetwork.")] = None
    network: Annotated[str | None, typer.Option(help="Its network.")] = None
    external_ips: Annotated[bool, typer.Option(help="Give it an external address.")] = True
    image: Annotated[
        str | None, typer.Option(help="What its pods run, on GKE. Default: python:3.12-slim.")
    ] = None

    def tpu_fields(self, accelerator: str | None) -> dict[str, Any] | None:
        """None if no TPU is to be created."""
        if self.create:
            names = ("tier", "reservation", "network", "subnetwork", "external_ips")
            size = {"accelerator": accelerator} if self.exact else {}
            return {name: getattr(self, name) for name in names} | size
        if self.network or self.subnetwork or not self.external_ips:
            raise BadInput("--network, --subnetwork and --no-external-ips need --create.")
        if self.exact or self.reservation or self.image:
            raise BadInput("--exact, --reservation and --image need --create.")
        return None


@dataclass(frozen=True)
class OnGke:
    cluster: Annotated[
        str | None, typer.Option(help="Check only this GKE cluster, and no TPU VM.")
    ] = None
    cluster_location: Annotated[
        str | None, typer.Option(help="Default: as in the settings, or the zone's region.")
    ] = None
    namespace: Annotated[
        str | None, typer.Option(help="Default: as in the settings, or `default`.")
    ] = None
    queue: Annotated[str | None, typer.Option(help="The Kueue queue that tests use there.")] = None


@grouped
def doctor(
    new: NewTpu,
    gke: OnGke,
    zone: Annotated[str | None, typer.Option("--zone", "-z", help="Check this zone.")] = None,
    accelerator: Annotated[str | None, typer.Option(help="Check this type there.")] = None,
    runtime: Annotated[str | None, typer.Option(help="Default: the usual for the type.")] = None,
    compute: Annotated[
        bool, typer.Option("--compute", help="Check Compute Engine, as TPU7x implies.")
    ] = False,
    tpu: Annotated[str | None, typer.Option(help="Log in to this existing TPU.")] = None,
    wait: Annotated[
        str, typer.Option(help="How long to wait for the TPU, and again for logging in.")
    ] = "10m",
    report: Annotated[
        Path | None,
        typer.Option(
            help="Write a report without secrets to this file. "
            "With --create, the default is a new file in TPUFLOW_HOME/doctor.",
            readable=False,
        ),
    ] = None,
    yes: Yes = False,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Check credentials, API, permissions, zone, type, network and GKE. Exits 1 if one fails."""
    from tpuflow.cli.doctor_command import DoctorCommand
    from tpuflow.tools.doctor.cluster_scope import ClusterScope
    from tpuflow.tools.doctor.scope import Scope

    asked = zone, accelerator, runtime, tpu, new.tpu_fields(accelerator), wait
    where = ClusterScope(gke.cluster, gke.cluster_location, gke.namespace, gke.queue)
    scope = Scope.of(*asked, "compute" if compute else None, where, new.image)
    DoctorCommand(load_settings(project), scope, report, yes=yes).run(as_json=as_json)
