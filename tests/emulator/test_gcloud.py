"""The emulator against a client that was not written for it: the real gcloud, with OpenSSH."""

import pytest

from tests.emulator.compute import POLICIES, TEMPLATES
from tests.emulator.helpers import ZONE
from tests.support.programs import require

IN_ZONE = f"--zone={ZONE}"
TPU7X = (
    "--machine-type=tpu7x-standard-4t --maintenance-policy=TERMINATE "
    "--image-project=ubuntu-os-accelerator-images --image-family=ubuntu-accel-2404-amd64-tpu-tpu7x"
)
SPOT = "--provisioning-model=SPOT --instance-termination-action=STOP"


@pytest.fixture
def openssh(emulator):
    """Flags for ssh or scp: the workers' port, and none of this account's own settings."""
    require("ssh", package="openssh-client")
    options = [f"-oPort={emulator.env['TPUFLOW_SSH_PORT']}", "-F/dev/null"]
    return lambda program: [f"--{program}-flag={option}" for option in options]


def test_queued_resources_are_created_listed_described_and_deleted(gcloud, cloud):
    create = "create q --node-id=n --accelerator-type=v6e-16 --runtime-version=v2-alpha-tpuv6e"
    gcloud(f"tpus queued-resources {create} --spot --labels=a=b --valid-until-duration=1h", IN_ZONE)
    cloud.reach("ACTIVE", None, "q")
    listing = gcloud("tpus queued-resources list", IN_ZONE).splitlines()[1].split()
    assert (listing[0], listing[-1], "v6e-16" in listing) == ("q", "ACTIVE", True)
    assert "spot: {}" in gcloud("tpus queued-resources describe q", IN_ZONE)
    assert "when state is ACTIVE" in gcloud("tpus queued-resources delete q", IN_ZONE, status=1)
    gcloud("tpus queued-resources delete q --force", IN_ZONE)
    assert not cloud.control.state()["queued_resources"]


def test_a_tpu_vm_is_created_reached_over_ssh_and_deleted(gcloud, cloud, openssh, tmp_path):
    gcloud("tpus tpu-vm create tpu --accelerator-type=v4-16 --version=tpu-ubuntu2204-base", IN_ZONE)
    assert gcloud("tpus tpu-vm list --format=value(state)", IN_ZONE) == "READY"
    assert "acceleratorType: v4-16" in gcloud("tpus tpu-vm describe tpu", IN_ZONE)

    (tmp_path / "note").write_text("copied")
    target = "alice@tpu:note"
    gcloud("tpus tpu-vm scp --worker=1", tmp_path / "note", target, IN_ZONE, *openssh("scp"))
    command = "--command=cat note 2>/dev/null || echo none"
    output = gcloud("tpus tpu-vm ssh alice@tpu --worker=all", command, IN_ZONE, *openssh("ssh"))
    assert output.count("copied") == output.count("none") == 1

    gcloud("tpus tpu-vm delete tpu", IN_ZONE)
    assert cloud.states() == (None, None)


def test_vms_are_created_listed_and_deleted_several_at_a_time(gcloud, cloud):
    image = "--image-family=debian-12 --image-project=debian-cloud"
    gcloud(f"instances create a b --machine-type=e2-small {image} --labels=team=x", IN_ZONE)
    listing = gcloud("instances list --filter=labels.team=x --format=value(name,status)")
    assert listing.split() == ["a", "RUNNING", "b", "RUNNING"]
    gcloud("instances add-metadata a --metadata=colour=red", IN_ZONE)
    assert cloud.control.state()["instances"][0]["metadata"] == {"colour": "red"}
    gcloud("instances delete a b", IN_ZONE)
    assert not cloud.control.state()["instances"]


def test_addresses_and_firewall_rules_are_managed(gcloud, cloud):
    gcloud("addresses create tpu-old --region=us-east5")
    assert gcloud("addresses list --format=value(name,status)").split() == ["tpu-old", "RESERVED"]
    gcloud("addresses delete tpu-old --region=us-east5")
    assert [call["status"] for call in cloud.control.calls("DeleteAddress")] == ["OK"]
    assert "tcp:22" in gcloud("firewall-rules create ssh --allow=tcp:22 --source-ranges=10.0.0.0/8")


def test_a_spot_tpu_vm_is_created_and_stopped(gcloud, cloud):
    gcloud(f"instances create vm {TPU7X} {SPOT}", IN_ZONE)
    (vm,) = cloud.control.state()["instances"]
    assert (vm["accelerator"], vm["state"]) == ("tpu7x-8", "RUNNING")
    gcloud("instances stop vm", IN_ZONE)
    assert cloud.control.state()["instances"][0]["state"] == "TERMINATED"


def test_a_slice_is_made_from_a_template_and_a_policy_listed_and_deleted(gcloud, gce, cloud):
    gcloud(f"instance-templates create tpu --instance-template-region=us-east5 {TPU7X} {SPOT}")
    policy = "workload-policy tpu --type=HIGH_THROUGHPUT --accelerator-topology=2x2x2"
    gcloud(f"resource-policies create {policy} --region=us-east5")
    gce.insert_group(f"{TEMPLATES}/tpu", f"{POLICIES}/tpu")  # gcloud has bulk mode only in alpha.
    gce.reach("ACTIVE", "RUNNING")
    listing = gcloud("instance-groups managed list-instances tpu", IN_ZONE)
    assert listing.count("RUNNING") == 2
    refusal = gcloud("instance-templates delete tpu --region=us-east5", status=1)
    assert "already being used by" in refusal
    gcloud("instance-groups managed delete tpu", IN_ZONE)
    assert not cloud.control.state()["instances"]
