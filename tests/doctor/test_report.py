"""A report can be shared, whatever the cloud's messages say."""

import pytest

from tests.doctor.test_assumptions import event, sound
from tests.engine.test_doctor import OWNER
from tpuflow.core import journal as j
from tpuflow.core.errors import BadInput
from tpuflow.settings import Settings
from tpuflow.tools.doctor.checks import Examination
from tpuflow.tools.doctor.redaction import redact
from tpuflow.tools.doctor.report import check_writable, render_report
from tpuflow.tools.doctor.scope import Scope

SIGNED_URL = "https://storage.googleapis.com/acme-private/ping?X-Goog-Signature=acme"
PRIVATE = [
    SIGNED_URL,
    *("acme-prod", "acme-deployment", "the-deployments-own-secret", "a-token-in-a-variable"),
    *("acme-net", "acme-subnet", "acme-hold", "acme-bucket", "bastion.acme.example", "jumper"),
    *("jo_acme_example", "acme-cluster", "acme-space", "a-value-in-metadata"),
    *("jo@acme.example", "1234567890-compute@developer.gserviceaccount.com", "912345678901"),
    *("projects/acme-host/regions/r/subnetworks/acme-shared", "34.1.2.3", "2600:1900:4000::7"),
    *("ya29.a0AfB_byC-1234567890", "eyJhbGciOiJSUzI1NiJ9.e30.c2ln", "Bearer acme123"),
    *("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIacme", "https://u:acme@proxy.example/x?key=1"),
    "-----BEGIN OPENSSH PRIVATE KEY-----\nacme\n-----END OPENSSH PRIVATE KEY-----",
    *("system:serviceaccount:acme:ci", "gke-acme1.us-central1.gke.goog", "w0.c.acme.internal"),
]


@pytest.fixture
def examination(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "a-token-in-a-variable")
    settings = Settings(
        **{"home": tmp_path, "project": "acme-prod", "deployment": "acme-deployment"},
        **{"secret": "the-deployments-own-secret", "artifacts": "gs://acme-bucket/tpuflow"},
        internet_probe=SIGNED_URL,
        ssh_jump_host="jumper@bastion.acme.example:2222",
        clusters=[{"name": "acme-cluster", "location": "us-central1", "namespace": "acme-space"}],
    )
    new = {"network": "acme-net", "subnetwork": "acme-subnet", "tier": "reserved"}
    new |= {"reservation": "acme-hold", "metadata": {"key": "a-value-in-metadata"}}
    made = Examination(settings, Scope.of("us-central1-c", "tpu7x-8", new=new), OWNER, print)
    made.evidence = sound()
    event(j.Granted(at=6, user="jo_acme_example"))(made.evidence)
    return made


def test_nothing_private_survives_in_a_quoted_message(examination, tmp_path):
    examination.evidence.messages = [(3, f"said '{word}'.") for word in [*PRIVATE, tmp_path]]
    report = render_report(examination)
    assert [word for word in (*PRIVATE, "acme", str(tmp_path)) if word in report] == []
    assert report.count("said '") == len(PRIVATE) + 1


def test_a_startup_scripts_output_is_left_out(examination):
    failure = "the startup script failed: worker 0 exited with 1\nhunter2\nhunter3"
    examination.evidence.messages = [(3, failure), (4, "the next message")]
    event(j.Ended(at=8, outcome="error", message=failure))(examination.evidence)
    report = render_report(examination)
    assert ("hunter" in report, "the next message" in report) == (False, True)


@pytest.mark.parametrize(
    "text",
    [
        "tpu.googleapis.com refused v6e-16 in us-east5-b at 09:21:01, with Limit: 16",
        "Kubernetes v1.34.3-gke.1136000, kernel 5.19.0-1022-gcp, DPkg::Lock::Timeout=900",
        "tpuflow-doctor-12345678901234 is gone. See https://cloud.google.com/tpu/docs.",
        "specify a policy",
    ],
)
def test_what_explains_a_bug_is_kept(text):
    assert redact(text, {"ci": "cluster"}) == text


def test_trying_the_path_leaves_no_file_and_empties_none(tmp_path):
    (tmp_path / "old").write_text("kept")
    for name in ("old", "new"):
        check_writable(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
    for path in (tmp_path, tmp_path / "missing/report.md", tmp_path / "old/report.md"):
        with pytest.raises(BadInput, match="cannot be written"):
            check_writable(path)
