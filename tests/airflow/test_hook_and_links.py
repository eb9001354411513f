"""What needs Airflow's classes, but no scheduler."""

import json
from datetime import date
from urllib.parse import unquote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tpuflow.core.journal import Released, Requested
from tpuflow.core.names import Owner
from tpuflow.engine.planning import plan_lease
from tpuflow.settings import Settings
from tpuflow.suites import make_lease


@pytest.fixture(autouse=True)
def own_homes(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    monkeypatch.setenv("TPUFLOW_HOME", str(tmp_path / "tpuflow"))


def test_the_hook_impersonates_the_last_account_of_the_chain(monkeypatch):
    from tpuflow import TpuHook

    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key = {
        "type": "service_account",
        "project_id": "source",
        "client_email": "airflow@source.iam.gserviceaccount.com",
        "private_key": pem.decode(),
        "token_uri": "http://127.0.0.1:9/token",
    }
    connection = {"conn_type": "google_cloud_platform", "extra": {"keyfile_dict": key}}
    monkeypatch.setenv("AIRFLOW_CONN_OURS", json.dumps(connection))
    chain = ("hop@source.iam.gserviceaccount.com", "tpus@target.iam.gserviceaccount.com")
    as_in_a_trigger = TpuHook(**json.loads(json.dumps(TpuHook("ours", chain).arguments)))
    assert as_in_a_trigger.credentials.service_account_email == chain[-1]


def test_links_lead_to_the_latest_requests_tpu_logs_and_dashboards():
    from tpuflow.provider.links import console_urls

    spec = make_lease({"tpu": {"accelerator": "v6e-1", "zones": ["us-east5-a", "us-east5-b"]}})
    owner = Owner(deployment="d", dag="dag", run="run", test="t")
    plan, journal = plan_lease(spec, owner, "my-project", date(2026, 1, 1))
    settings = Settings(monitoring_dashboard="m1", debugging_dashboard="d1")
    assert console_urls(plan, journal, settings) == {}

    journal = journal.with_event(Requested(at=0, place=1, zone="us-east5-b", number=1))
    urls = console_urls(plan, journal, settings)
    assert urls["TPU"].endswith(f"/tpus/details/us-east5-b/{plan.name}?project=my-project")
    assert f'resource.labels.node_id:"{plan.name}"' in unquote(urls["Cloud Logging"])
    only_ours = f"?project=my-project&f.rlabel.node_id.NodeId={plan.name}"
    assert urls["Monitoring dashboard"].endswith(f"/dashboards/builder/m1{only_ours}")
    assert urls["Stack traces"].endswith(f"/dashboards/builder/d1{only_ours}")

    released = console_urls(plan, journal.with_event(Released(at=1)), settings)
    assert released.keys() == urls.keys() - {"TPU", "Queued resource"}
