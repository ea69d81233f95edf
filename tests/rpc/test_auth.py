"""Authentication, TLS, and the rejection of unsafe settings."""

import queue
import socket
import sys
from contextlib import suppress

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import shapedex
from shapedex.transports.factory import parse_target
from shapedex_proto.common.permissions import is_accessible_to_others
from shapedex_proto.common.wire import SERVICE, Endpoint, get_method_path, is_read_only
from shapedex_server.rpc.auth import Principal, TokenRegistry, read_or_create_token
from shapedex_server.rpc.config import Config
from shapedex_server.rpc.server import Server
from support.certificates import create_self_signed_certificate
from support.server import READ_TOKEN, TOKEN, ServerProcess, run_server

WRITE_METHODS = {method.name for method in SERVICE.methods if not is_read_only(method)}
Status = grpc.StatusCode


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("auth") / "store.duckdb", "--verbose", "--metrics", "0") as server:
        yield server


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def get_status(channel, name, token, requests=(b"",)):
    headers = [("authorization", f"Bearer {token}")] if token else []
    call = channel.stream_stream(get_method_path(SERVICE.methods_by_name[name]))(iter(requests), 60, headers)
    with suppress(grpc.RpcError):
        list(call)
    return call.code()


def test_every_method_requires_a_token_and_writes_require_the_write_token(channel):
    assert {"CreateCollection", "DeleteCollection", "Add", "Delete", "Compact"} <= WRITE_METHODS
    for name in SERVICE.methods_by_name:
        for token in None, "wrong", TOKEN[:-1], TOKEN + "x":
            assert get_status(channel, name, token) == Status.UNAUTHENTICATED, name
        allowed = {Status.OK, Status.NOT_FOUND, Status.INVALID_ARGUMENT}
        assert get_status(channel, name, READ_TOKEN) in (
            {Status.PERMISSION_DENIED} if name in WRITE_METHODS else allowed
        ), name
        assert get_status(channel, name, TOKEN) in allowed, name


def test_rejection_does_not_wait_for_the_request(channel):
    empty_queue = queue.Queue()
    assert get_status(channel, "Search", None, iter(empty_queue.get, None)) == Status.UNAUTHENTICATED
    empty_queue.put(None)


def test_malformed_or_missing_request_is_an_invalid_argument(channel):
    assert get_status(channel, "Search", TOKEN, [b"\xff\xff"]) == Status.INVALID_ARGUMENT
    assert get_status(channel, "Search", TOKEN, []) == Status.INVALID_ARGUMENT


def test_the_client_raises_typed_errors_and_no_token_reaches_the_log(server, monkeypatch):
    for token in None, "a-wrong-token":
        with pytest.raises(shapedex.Unauthenticated, match="SHAPEDEX_TOKEN"):
            server.connect(token)
    monkeypatch.setenv("SHAPEDEX_TOKEN", f"{READ_TOKEN}\n")
    with server.connect(None) as db, pytest.raises(shapedex.PermissionDenied, match="read-only"):
        db.create_collection("moths")
    assert "CreateCollection PERMISSION_DENIED" in server.log
    assert "a-token" not in server.log
    assert "a-wrong-token" not in server.log
    assert server.read_metrics()['shapedex_calls_total{method="CreateCollection",status="PERMISSION_DENIED"}'] >= 1


def test_long_error_message_retains_its_error_type(server):
    with server.connect() as db, pytest.raises(shapedex.NotFound, match="no collection 'ééé"):
        db.collection("é" * 20_000)


def test_health_needs_no_token_and_reflection_does(channel):
    health, request_type = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest
    headers = [("authorization", f"Bearer {READ_TOKEN}")]
    serving = health_pb2.HealthCheckResponse.SERVING
    assert health.Check(request_type()).status == next(health.Watch(request_type())).status == serving
    assert health.Check(request_type(service=SERVICE.full_name), metadata=headers).status == serving

    reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
    request = reflection_pb2.ServerReflectionRequest(list_services="")
    [response] = reflect(iter([request]), metadata=headers)
    assert SERVICE.full_name in [service.name for service in response.list_services_response.service]
    assert reflect(iter([request])).code() == Status.UNAUTHENTICATED


def test_server_generates_and_persists_an_owner_only_token(store_path):
    with ServerProcess(store_path, tokens=False) as server:
        token = (path := store_path.with_name("store.duckdb.token")).read_text()
        for private_path in path, store_path.with_name("store.duckdb.lock"):
            assert not is_accessible_to_others(private_path, allow_group=False)
        with pytest.raises(shapedex.Unauthenticated):
            server.connect(None)
        server.connect(token).close()
        assert str(path) in server.log
        assert token not in server.log
    assert read_or_create_token(path) == token


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mode bits")
def test_generated_token_that_others_can_read_is_rejected(tmp_path):
    read_or_create_token(path := tmp_path / "token")
    path.chmod(0o640)
    with pytest.raises(shapedex.StoreError, match="other users can open"):
        read_or_create_token(path)


def test_no_auth_accepts_a_loopback_client_without_a_token(store_path):
    with run_server(store_path, no_auth=True) as server, shapedex.connect(server.url) as db:
        assert db.create_collection("moths").name == "moths"


def test_tls_requires_a_valid_key_pair_and_a_trusted_certificate(store_path, tmp_path):
    cert, key = create_self_signed_certificate(tmp_path)
    with pytest.raises(shapedex.InvalidInput, match="PEM certificate"):
        Server(store_path, Config(Endpoint("127.0.0.1", 0), TOKEN, tls_cert=key, tls_key=cert))
    with ServerProcess(store_path, "--tls-cert", cert, "--tls-key", key) as server:
        with server.connect(ca_file=cert) as db:
            db.create_collection("moths")
        with pytest.raises(shapedex.Unavailable, match="ca_file"):
            server.connect()
        with pytest.raises(shapedex.Unavailable, match="grpcs://"):
            shapedex.connect(f"grpc://{server.address}", TOKEN)
        with shapedex.connect(store_path) as db:
            assert db.collection("moths").name == "moths"


@pytest.mark.parametrize(
    ("listen", "settings", "message"),
    [
        ("0.0.0.0:0", {}, "clear text"),
        ("[::]:0", {}, "clear text"),
        ("0.0.0.0:0", {"no_auth": True}, "only on loopback"),
        ("127.0.0.1:0", {"no_auth": True, "behind_proxy": True}, "only on loopback"),
        ("127.0.0.1:0", {"no_auth": True, "read_tokens": ("x",)}, "read-only tokens"),
        ("127.0.0.1:0", {"tls_cert": "cert.pem"}, "both"),
    ],
)
def test_unsafe_settings_are_rejected(listen, settings, message):
    with pytest.raises(shapedex.InvalidInput, match=message):
        Config(Endpoint.parse(listen), **settings)


def test_the_default_is_loopback_and_a_proxy_must_be_declared():
    assert Config().listen.is_loopback
    assert Endpoint.parse(":1").is_loopback and Endpoint.parse("1").is_loopback and Endpoint.parse("[::1]").is_loopback
    assert not Config(Endpoint.parse("0.0.0.0:0"), behind_proxy=True).listen.is_loopback


@pytest.mark.parametrize(
    ("write_token", "read_token"), [(" ", TOKEN), ("naïve" * 9, TOKEN), ("short", TOKEN), (TOKEN, TOKEN)]
)
def test_invalid_tokens_are_rejected(write_token, read_token):
    with pytest.raises(shapedex.InvalidInput, match="token"):
        TokenRegistry([(write_token, Principal("writer", True)), (read_token, Principal("reader", False))])


def test_plaintext_token_to_a_remote_host_requires_the_insecure_scheme():
    with pytest.raises(shapedex.InvalidInput, match="clear text"):
        parse_target("grpc://192.0.2.1:1", TOKEN, None)
    assert parse_target("grpc+insecure://192.0.2.1:1", TOKEN, None).token == TOKEN
    assert parse_target("GRPCS://192.0.2.1:1/", TOKEN, None).tls


@pytest.mark.parametrize("url", ["http://127.0.0.1:1", "grpc://", "grpc://127.0.0.1:x", "grpc://secret@127.0.0.1:1"])
def test_invalid_url_is_rejected_and_not_echoed(url):
    with pytest.raises(shapedex.InvalidInput) as error:
        parse_target(url, TOKEN, None)
    assert "secret" not in str(error.value)


def test_connecting_to_a_closed_port_fails():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(shapedex.Unavailable, match="check that it runs"):
            shapedex.connect(f"grpc://127.0.0.1:{unused_socket.getsockname()[1]}", TOKEN)


def test_two_servers_never_share_a_port(server, store_path):
    with pytest.raises(shapedex.Unavailable, match="port is in use"):
        Server(store_path, Config(Endpoint.parse(server.address), TOKEN))
    shapedex.connect(store_path).close()


def test_loopback_connections_bypass_the_proxy(server, monkeypatch):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        for name in "no_proxy", "no_grpc_proxy":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with server.connect() as db:
            assert db.collections() == []
