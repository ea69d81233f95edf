"""Tokens and certificates are replaced while the server runs."""

import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

import shapedex
from shapedex_proto.common.wire import SERVICE, get_method_path
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.rpc.auth import read_token_file
from support.certificates import create_self_signed_certificate
from support.server import ServerProcess, run_server, wait_until
from support.tokens import get_token, write_token_file

WRITER = "write", None
SERIES = np.random.default_rng(0).uniform(1, 2, (5, 16))

pytestmark = pytest.mark.usefixtures("short_monitor_interval")


def can_connect(url, name, **options):
    try:
        shapedex.connect(url, get_token(name), **options).close()
    except shapedex.Unauthenticated, shapedex.Unavailable:
        return False
    return True


@contextmanager
def repeat_calls(*functions):
    """Call each function repeatedly on its own thread, before, during and after the block. Any error is raised."""
    stop_event, barrier = threading.Event(), threading.Barrier(len(functions) + 1, timeout=60)

    def repeat_call(function):
        function()
        barrier.wait()
        while not stop_event.wait(0.005):
            function()
        function()

    with ThreadPoolExecutor(len(functions)) as pool:
        futures = [pool.submit(repeat_call, function) for function in functions]
        try:
            barrier.wait()
            yield
        finally:
            stop_event.set()
            for future in futures:
                future.result()


def test_token_and_certificate_rotate_under_load_without_a_failed_call(store_path, tmp_path, monkeypatch):
    monkeypatch.setattr("shapedex.transports.remote._RetryState.wait_for_retry", lambda _: False)
    token_file = write_token_file(tmp_path / "tokens.toml", old=WRITER, other=WRITER)
    chain, key = create_self_signed_certificate(tmp_path)
    new_chain, new_key = create_self_signed_certificate(tmp_path / "new", valid_days=9)
    old_chain, both_chains = shutil.copy(chain, tmp_path / "old.pem"), tmp_path / "both.pem"
    both_chains.write_text(chain.read_text() + new_chain.read_text())
    with run_server(store_path, token_file=token_file, tls_cert=chain, tls_key=key) as server:

        def connect_client(name):
            return shapedex.connect(server.url, get_token(name), ca_file=both_chains)

        with connect_client("old") as old_db, connect_client("other") as other_db:
            old, other = old_db.create_collection("moths", 16), other_db.collection("moths")
            with repeat_calls(
                lambda: other.delete(other.add_series(SERIES).ids), lambda: connect_client("other").close()
            ):
                with repeat_calls(lambda: old.add_series(SERIES)):
                    write_token_file(token_file, old=WRITER, new=WRITER, other=WRITER)
                    wait_until(lambda: can_connect(server.url, "new", ca_file=both_chains))
                    shutil.copy(new_chain, chain)
                    wait_until(lambda: server.state.credentials.has_reload_error)  # The key does not match yet.
                    assert can_connect(server.url, "new", ca_file=old_chain)
                    shutil.copy(new_key, key)
                    wait_until(lambda: can_connect(server.url, "new", ca_file=new_chain))
                write_token_file(token_file, new=WRITER, other=WRITER)
                wait_until(lambda: not can_connect(server.url, "old", ca_file=both_chains))
            with pytest.raises(shapedex.Unauthenticated):
                old.add_series(SERIES)
        assert not can_connect(server.url, "new", ca_file=old_chain)
        create_self_signed_certificate(tmp_path, valid_days=-1)
        wait_until(lambda: "expired" in server.state.credentials.certificate.error)
        assert can_connect(server.url, "new", ca_file=new_chain)


def test_invalid_token_file_retains_the_previous_tokens_and_logs_the_cause(store_path, tmp_path, caplog):
    token_file = write_token_file(tmp_path / "tokens.toml", alice=WRITER)
    with run_server(store_path, token_file=token_file) as server:
        for text, cause in ("[[tokens]\n", "not valid TOML at line 1"), ("", "one or more [[tokens]]"):
            token_file.write_text(text)
            wait_until(lambda cause=cause: cause in caplog.text)
            assert can_connect(server.url, "alice")
        write_token_file(token_file, bob=WRITER)
        wait_until(lambda: can_connect(server.url, "bob"))
        assert not server.state.credentials.has_reload_error


def test_revoked_token_cannot_continue_an_open_stream(store_path, tmp_path):
    token_file = write_token_file(tmp_path / "tokens.toml", alice=WRITER)
    series = {"values": SERIES.astype("<f4").tobytes(), "length": 16}
    with run_server(store_path, token_file=token_file) as server, shapedex.connect(store_path) as db:
        moths = db.create_collection("moths", 16)

        def iter_requests():
            yield api.AddRequest(collection="moths", series=series).SerializeToString()
            wait_until(lambda: len(moths))
            write_token_file(token_file, bob=WRITER)
            wait_until(lambda: can_connect(server.url, "bob"))
            yield api.AddRequest(collection="moths", series=series).SerializeToString()

        with grpc.insecure_channel(server.url.removeprefix("grpc://"), [("grpc.enable_http_proxy", 0)]) as channel:
            add = channel.stream_stream(get_method_path(SERVICE.methods_by_name["Add"]))
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                list(add(iter_requests(), 60, [("authorization", f"Bearer {get_token('alice')}")]))
        assert len(moths) == len(SERIES)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
def test_sighup_reloads_and_a_token_file_replaces_the_generated_token(store_path, tmp_path):
    token_file = write_token_file(tmp_path / "tokens.toml", alice=WRITER)
    with ServerProcess(store_path, "--token-file", token_file, tokens=False) as server:
        server.process.send_signal(signal.SIGHUP)
        server.wait_for_log("reloaded the tokens")
        assert can_connect(server.url, "alice")
    assert not list(tmp_path.glob("*.token"))


SECRET = "a-secret-of-enough-length"
VALID_ENTRY = f'[[tokens]]\nname = "alice"\ntoken = "{SECRET}"\nrole = "read"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_ENTRY + 'collection = ["moths"]', "entry 1: the only valid keys"),
        (VALID_ENTRY + 'collections = "moths"', "must be an array"),
        (VALID_ENTRY + VALID_ENTRY.replace("read", "admin"), "entry 2: `role`"),
        (VALID_ENTRY.replace(SECRET, "a-secret"), "at least 16 characters, got 8"),
        (VALID_ENTRY.replace('name = "alice"', ""), "`name`"),
        (f'"{SECRET}" = "write"', "one or more"),
        (f"[{SECRET}]\n[{SECRET}]", "line 2"),
    ],
)
def test_token_file_error_names_the_cause_and_no_token(tmp_path, text, message):
    (path := write_token_file(tmp_path / "tokens.toml")).write_text(text)
    with pytest.raises(shapedex.InvalidInput, match=message) as error:
        read_token_file(path)
    assert "a-secret" not in str(error.value)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mode bits")
def test_token_file_may_be_shared_with_a_group_but_not_with_all_users(tmp_path):
    (path := write_token_file(tmp_path / "tokens.toml", alice=("read", []))).chmod(0o640)
    [(_, principal)] = read_token_file(path)
    assert (principal.can_write, principal.scope) == (False, frozenset())
    path.chmod(0o644)
    with pytest.raises(shapedex.InvalidInput, match="every user can open"):
        read_token_file(path)
