"""What the API is told, read back from it."""

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud.tpu_v2 import Node, QueuedResource

from tests.support.leases import ZONE
from tpuflow.backends.cloud import Cloud
from tpuflow.backends.tpu_api import statuses
from tpuflow.backends.tpu_api.client import location
from tpuflow.core.tpu import Tpu


async def request(bench, **fields):
    (place,) = Tpu(accelerator="v6e-1", zones=ZONE, **fields).places(bench.project)
    await bench.request(place, "x", {"ours": "1"}, place.tpu.metadata, 600)
    return location(bench.project, ZONE)


async def test_every_field_of_a_tpu_reaches_the_request(bench):
    parent = await request(
        bench,
        tier="reserved",
        reservation="mine",
        runtime="anything-at-all",
        network="vpc",
        subnetwork="sub",
        external_ips=False,
        service_account="jobs@example.iam.gserviceaccount.com",
        tags=["ssh"],
        secure_boot=True,
        labels={"team": "ml"},
        metadata={"a": "b,c"},
        disks=[{"source": "data", "mode": "read-only"}],
    )
    made = await bench.tpu_api.get_queued_resource(parent, "x")
    node = made.tpu.node_spec[0].node
    assert made.reservation_name.endswith(f"/locations/{ZONE}/reservations/mine")
    assert made.queueing_policy.valid_until_duration.total_seconds() == 601
    assert node.runtime_version == "anything-at-all"
    assert (node.network_config.network, node.network_config.subnetwork) == ("vpc", "sub")
    assert not node.network_config.enable_external_ips
    assert node.service_account.email == "jobs@example.iam.gserviceaccount.com"
    assert (node.tags, node.labels) == (["ssh"], {"team": "ml", "ours": "1"})
    assert node.shielded_instance_config.enable_secure_boot
    assert node.metadata == {"a": "b,c"}
    assert node.data_disks[0].source_disk == f"projects/{bench.project}/zones/{ZONE}/disks/data"
    assert node.data_disks[0].mode.name == "READ_ONLY"


@pytest.mark.parametrize("tier", ["on-demand", "spot"])
async def test_a_request_defaults_to_the_usual_runtime_and_external_addresses(bench, tier):
    made = await bench.tpu_api.get_queued_resource(await request(bench, tier=tier), "x")
    node = made.tpu.node_spec[0].node
    assert (node.runtime_version, node.network_config.enable_external_ips) == (
        "v2-alpha-tpuv6e",
        True,
    )
    assert "shielded_instance_config" not in node
    assert ("spot" in made) == (tier == "spot")


@pytest.mark.parametrize("tier", ["spot", "preemptible", "reserved"])
async def test_a_plain_node_carries_its_tier(bench, tier):
    parent = await request(bench, tier=tier, provisioning="node")
    scheduling = (await bench.tpu_api.get_node(parent, "x")).scheduling_config
    assert [t for t in ("spot", "preemptible", "reserved") if getattr(scheduling, t)] == [tier]


async def test_a_read_that_times_out_is_unknown_and_not_absent(bench):
    cloud = Cloud(bench.settings.model_copy(update={"api_timeout": 0.2}), AnonymousCredentials())
    bench.control.delay("Get*", 30)
    (place,) = Tpu(accelerator="v6e-1", zones=ZONE).places(bench.project)
    assert (await cloud.observe(place, "x")).phase == "unknown"
    await cloud.close()


@pytest.mark.filterwarnings("ignore:Unrecognized")
def test_states_newer_than_the_client_are_never_taken_for_a_loss():
    assert statuses.of_nodes([Node(state=99)]).phase == "unsettled"
    assert statuses.of_queued_resource(QueuedResource(state={"state": 99}), []).phase == "unknown"


def test_a_worker_with_two_interfaces_is_one_worker():
    endpoints = [{"ip_address": f"127.0.0.{n}"} for n in range(4)]
    node = Node(network_configs=[{}, {}], network_endpoints=endpoints)
    assert [w.internal_ip for w in statuses.workers_of([node])] == ["127.0.0.0", "127.0.0.2"]
