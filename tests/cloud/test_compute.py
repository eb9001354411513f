import httpx
import pytest
from google.auth.credentials import AnonymousCredentials, Credentials

from tpuflow.cloud.compute import Compute, release_addresses, unused_addresses
from tpuflow.cloud.faults import CloudError
from tpuflow.core.outcomes import FaultKind
from tpuflow.settings import Settings
from tpuflow.tools.sweeper.sweep import sweep_projects

ADDRESSES = "projects/p/regions/us-east5/addresses"


@pytest.fixture
async def compute(emulator, tmp_path):
    settings = Settings.load(home=tmp_path, poll_interval=0.02)
    async with Compute(settings, AnonymousCredentials()) as client:
        yield client


async def names(compute):
    return sorted([each["name"] async for each in compute.list(ADDRESSES)])


async def test_only_unused_external_tpu_addresses_are_released(compute):
    kept = [
        {"name": "tpu-busy", "users": ["some-vm"]},
        {"name": "tpu-peering", "addressType": "INTERNAL"},
        {"name": "website"},
    ]
    for address in [{"name": "tpu-spare"}, *kept]:
        await compute.call("POST", ADDRESSES, address)

    listed = await unused_addresses(compute, "p")
    assert [address["name"] for address in listed] == ["tpu-spare"]
    assert len(await names(compute)) == 4
    assert await release_addresses(compute, listed) == ["tpu-spare"]
    assert await names(compute) == ["tpu-busy", "tpu-peering", "website"]


async def test_an_address_taken_since_the_listing_is_kept(compute, emulator, monkeypatch):
    await compute.call("POST", ADDRESSES, {"name": "tpu-taken", "users": ["some-vm"]})
    as_it_was = {**await compute.get(f"{ADDRESSES}/tpu-taken"), "status": "RESERVED", "users": []}

    async def stale_listing(path):
        yield as_it_was

    monkeypatch.setattr(compute, "list", stale_listing)
    assert await release_addresses(compute, await unused_addresses(compute, "p")) == []
    assert emulator.control.calls("DeleteAddress") == []


async def test_a_listing_follows_its_pages(compute):
    for number in range(101):
        await compute.call("POST", ADDRESSES, {"name": f"a-{number}"})
    assert len(await names(compute)) == 101


@pytest.mark.parametrize(
    ("status", "kind"),
    [(429, FaultKind.RATE_LIMITED), (403, FaultKind.DENIED), (503, FaultKind.TRANSIENT)],
)
async def test_a_failed_read_is_never_taken_for_absence(compute, emulator, status, kind):
    emulator.control.fail("GetAddress", status)
    with pytest.raises(CloudError) as caught:
        await compute.get(f"{ADDRESSES}/a")
    assert caught.value.fault.kind is kind


async def test_an_expired_token_is_refreshed_once_and_sent(tmp_path):
    class Expired(Credentials):
        def refresh(self, request):
            self.token = f"{self.token or ''}new"

    def echo(request):
        return httpx.Response(200, json={"sent": request.headers["authorization"]})

    async with Compute(Settings(home=tmp_path), Expired()) as compute:
        transport = httpx.MockTransport(echo)
        compute._client = httpx.AsyncClient(base_url="https://127.0.0.1/", transport=transport)
        assert [await compute.get("projects/p") for _ in range(2)] == [{"sent": "Bearer new"}] * 2


async def test_a_sweep_releases_only_the_addresses_that_it_showed(compute, tmp_path):
    await compute.call("POST", ADDRESSES, {"name": "tpu-shown"})
    settings = Settings.load(home=tmp_path, poll_interval=0.02).with_identity()

    def reserve_another_and_agree(report):
        url = settings.compute_endpoint + ADDRESSES
        return httpx.post(url, json={"name": "tpu-new"}, trust_env=False).is_success

    await sweep_projects(
        settings, AnonymousCredentials(), ["p"], reserve_another_and_agree, addresses=True
    )
    assert await names(compute) == ["tpu-new"]
