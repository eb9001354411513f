from google.auth.credentials import AnonymousCredentials

from tests.support.airflow import in_airflow
from tests.support.leases import ONE_WORKER, delete, request
from tpuflow.backends.cloud import Cloud
from tpuflow.core.names import Owner
from tpuflow.core.tpu import Tpu
from tpuflow.settings import Settings

PROJECT = "project-to-sweep"


@in_airflow
async def test_the_sweeper_dag_removes_an_expired_lease_and_leaves_the_rest(deployment, tmp_path):
    endpoint = deployment.emulator.env["TPUFLOW_API_ENDPOINT"]
    cloud = Cloud(Settings(home=tmp_path, api_endpoint=endpoint), AnonymousCredentials())
    (place,) = Tpu(**{**ONE_WORKER, "zones": "us-south1-a"}).places(PROJECT)
    owner = Owner(deployment="tests", dag="gone", run="long-ago", test="t")
    await request(cloud, place, "sweep-me", owner.labels(1, 1, expires_at=1), {}, None)
    await request(cloud, place, "keep-me", owner.labels(1, 1, expires_at=None), {}, None)
    try:
        run = deployment.client.trigger("tpu_sweeper", {"projects": [PROJECT]})
        assert run.wait() == "success", deployment.log(run)
        found = {row["name"]: row["status"] for row in run.xcom("sweep")}
        assert found == {"sweep-me": "deleted", "keep-me": "kept"}
        requests = deployment.control.state()["queued_resources"]
        assert [each["name"] for each in requests if each["project"] == PROJECT] == ["keep-me"]
    finally:
        await delete(cloud, place, "keep-me")
        await cloud.close()
