import json
import os
import select
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import ROOT, require


@pytest.fixture(scope="session")
def tofu(tmp_path_factory):
    """Run OpenTofu without credentials, behind a proxy that fails the test if anything calls it."""
    program = require(
        "tofu", package="opentofu from conda-forge (see docs/reference/monitoring.md)"
    )
    home = tmp_path_factory.mktemp("home")
    with socket.create_server(("127.0.0.1", 0)) as tripwire:
        address = f"127.0.0.1:{tripwire.getsockname()[1]}"
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "CHECKPOINT_DISABLE": "1",
            "GCE_METADATA_HOST": address,
            "HTTP_PROXY": f"http://{address}",
            "HTTPS_PROXY": f"http://{address}",
        }

        def run(folder, *args):
            result = subprocess.run(
                [program, *args], cwd=folder, env=env, input="", capture_output=True, text=True
            )
            assert not select.select([tripwire], [], [], 0)[0], "OpenTofu tried the network"
            return result

        yield run


@pytest.fixture(scope="session")
def provider_mirror(tmp_path_factory):
    """conda-forge files the provider under Terraform's registry; OpenTofu looks under its own."""
    google = Path("hashicorp/google")
    installed = ROOT / ".tools/plugins/registry.terraform.io" / google
    binaries = sorted(installed.glob("*/*/terraform-provider-google*"))
    if not binaries:
        pytest.skip(
            "needs terraform-provider-google from conda-forge (see docs/reference/monitoring.md)"
        )
    build = binaries[-1].parent
    mirror = tmp_path_factory.mktemp("mirror")
    link = mirror / "registry.opentofu.org" / google / build.relative_to(installed)
    link.parent.mkdir(parents=True)
    link.symlink_to(build)
    return mirror


@pytest.fixture(scope="session")
def terraform(tofu, provider_mirror, tmp_path_factory):
    """An initialised copy of include/terraform, less any state and variables of a deployment."""
    folder = tmp_path_factory.mktemp("terraform") / "root"
    local_files = shutil.ignore_patterns(".terraform*", "*.tfvars*", "*.tfstate*")
    shutil.copytree(ROOT / "include/terraform", folder, ignore=local_files)
    result = tofu(folder, "init", "-backend=false", f"-plugin-dir={provider_mirror}")
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="session")
def deployed(tofu, terraform):
    """What each run of whole.tftest.hcl created: run name -> resource address -> attributes."""
    result = tofu(terraform, "test", "-json", "-verbose", "-filter=tests/whole.tftest.hcl")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0, [event for event in events if event["type"] == "diagnostic"]
    return {
        event["@testrun"]: {
            resource["address"]: resource["values"]
            for resource in event["test_state"]["values"]["root_module"]["resources"]
        }
        for event in events
        if event["type"] == "test_state"
    }


@pytest.fixture
def rendered(deployed):
    def dashboard(kind, platform, run="every_option"):
        resource = deployed[run][f'google_monitoring_dashboard.{kind}["{platform}"]']
        return json.loads(resource["dashboard_json"])

    return dashboard
