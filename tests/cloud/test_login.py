"""Real credentials and a real TLS channel, with the token server and the API on loopback."""

import ipaddress
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.api_core import grpc_helpers_async
from google.auth import identity_pool
from google.cloud import tpu_v2
from google.oauth2.credentials import Credentials

from tests.support.leases import ZONE
from tpuflow.backends.cloud import Cloud
from tpuflow.cloud.faults import CloudError
from tpuflow.cloud.registry import access_token
from tpuflow.cloud.rest import RestApi
from tpuflow.core.errors import BadInput, TryAgain
from tpuflow.engine.services import Services

GRANTED = (200, {"access_token": "fresh", "expires_in": 3600})
EXPIRED = (400, {"error": "invalid_grant", "error_description": "Token has been expired."})
NOBODY = "127.0.0.1:9"
LOG_IN = "gcloud auth application-default login"


class TokenServer(ThreadingHTTPServer):
    answer = GRANTED

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, body = self.server.answer
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}/token"


@pytest.fixture
def tokens():
    with TokenServer(("127.0.0.1", 0), TokenServer.Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def person(url):
    return Credentials(None, "refresh", token_uri=url, client_id="id", client_secret="secret")


def self_signed():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=loopback")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = draft.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return private, certificate.public_bytes(pem)


@pytest.fixture
async def over_tls(bench, monkeypatch):
    """Makes clouds whose API is behind TLS, and names each node after the token that it got."""

    async def get_node(_, context):
        node = tpu_v2.Node(name=dict(context.invocation_metadata())["authorization"])
        return tpu_v2.Node.serialize(node)

    key, certificate = self_signed()
    server = grpc.aio.server()
    methods = {"GetNode": grpc.unary_unary_rpc_method_handler(get_node)}
    service = grpc.method_handlers_generic_handler("google.cloud.tpu.v2.Tpu", methods)
    server.add_generic_rpc_handlers([service])
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)]))
    await server.start()
    ours = grpc.ssl_channel_credentials(certificate)
    create = grpc_helpers_async.create_channel
    monkeypatch.setattr(
        grpc_helpers_async,
        "create_channel",
        lambda target, **options: create(target, **options | {"ssl_credentials": ours}),
    )
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # Written as a gRPC target, the address does not count as the emulator's.
    endpoints = dict.fromkeys(("compute_endpoint", "os_login_endpoint"), f"https://{NOBODY}/")
    settings = bench.settings.model_copy(
        update={"api_endpoint": f"ipv4:127.0.0.1:{port}", **endpoints}
    )
    clouds = []

    def cloud(credentials):
        clouds.append(Cloud(settings, credentials))
        return clouds[-1]

    cloud.settings = settings
    yield cloud
    for each in clouds:
        await each.close()
    await server.stop(None)


async def fault_of(cloud):
    with pytest.raises(CloudError) as raised:
        await cloud.backends["tpu_api"].api.get_node("projects/p/locations/z", "x")
    return raised.value.fault


async def test_a_login_that_expires_is_denied_and_works_again_once_mended(over_tls, tokens):
    credentials = person(tokens.url)
    cloud = over_tls(credentials)
    assert (
        await cloud.backends["tpu_api"].api.get_node("projects/p/locations/z", "x")
    ).name == "Bearer fresh"
    tokens.answer = EXPIRED
    credentials.expiry -= timedelta(days=1)
    fault = await fault_of(cloud)
    assert fault.kind == "denied"
    assert "Token has been expired" in fault.message
    assert LOG_IN in fault.message
    tokens.answer = GRANTED
    assert await cloud.backends["tpu_api"].api.get_node("projects/p/locations/z", "x")


async def test_a_test_with_an_expired_login_ends_at_once_and_leaks_nothing(bench, over_tls, tokens):
    tokens.answer = EXPIRED
    bench.services = Services(over_tls.settings, over_tls(person(tokens.url)), bench.said.append)
    result = await bench.run(run="true", tpu={"accelerator": "v6e-1", "zones": ZONE})
    assert (result.outcome, bool(result.leaked)) == ("error", False)
    assert LOG_IN in result.reason


async def test_a_token_server_that_is_out_of_reach_has_refused_nothing(over_tls):
    assert (await fault_of(over_tls(person(f"http://{NOBODY}/")))).kind == "transient"


@pytest.mark.parametrize("answer", [(502, "Bad Gateway"), (200, "<html>Sign in to the Wi-Fi")])
async def test_a_proxys_page_is_no_refusal(over_tls, tokens, answer):
    tokens.answer = answer
    assert (await fault_of(over_tls(person(tokens.url)))).kind == "transient"


@pytest.mark.parametrize(("status", "kind"), [(400, "denied"), (502, "transient")])
async def test_a_federated_login_is_judged_by_the_servers_status(
    over_tls, tokens, tmp_path, status, kind
):
    (tmp_path / "subject").write_text("subject")
    credentials = identity_pool.Credentials(
        "//iam.example/pool", "jwt", tokens.url, {"file": str(tmp_path / "subject")}
    )
    tokens.answer = (status, {"error": "no"})
    assert (await fault_of(over_tls(credentials))).kind == kind


async def test_rest_clients_and_registries_name_the_login_too(over_tls, tokens):
    tokens.answer = EXPIRED
    async with RestApi("API", f"https://{NOBODY}/", over_tls.settings, person(tokens.url)) as api:
        with pytest.raises(CloudError, match=LOG_IN) as raised:
            await api.get("x")
    assert raised.value.fault.kind == "denied"
    with pytest.raises(BadInput, match=LOG_IN):
        access_token(person(tokens.url))
    with pytest.raises(TryAgain):
        access_token(person(f"http://{NOBODY}/"))
