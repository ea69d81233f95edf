"""Logs, metrics and health."""

import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import grpc
import numpy as np
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import shapedex
from shapedex_server.rpc.logs import JsonFormatter, TextFormatter
from support.certificates import create_self_signed_certificate
from support.corruption import corrupt_series_block
from support.server import TOKEN, ServerProcess, run_server, wait_until
from support.tokens import get_token, write_token_file

SERIES = np.random.default_rng(0).uniform(1, 2, (2000, 256))


def test_audit_log_and_metrics_of_a_server_process(store_path, tmp_path):
    token_file, token = write_token_file(tmp_path / "tokens.toml", alice=("write", None)), get_token("alice")
    chain, key = create_self_signed_certificate(tmp_path, valid_days=30)
    options = (
        "--token-file",
        token_file,
        "--log-format",
        "json",
        "--metrics",
        "0",
        "--tls-cert",
        chain,
        "--tls-key",
        key,
    )
    with ServerProcess(store_path, *options) as server, server.connect(token, ca_file=chain) as db:
        moths = db.create_collection("moths")
        moths.delete(moths.add_series(SERIES[:5]).ids[:2])
        assert server.read_metrics()["shapedex_last_backup_timestamp_seconds"] == 0
        start_time = time.time()
        db.backup(tmp_path / "backup.duckdb")
        metrics = server.read_metrics()
        db.delete_collection("moths")
        with pytest.raises(shapedex.NotFound):
            db.delete_collection(token)
    records = [json.loads(line) for line in server.log.splitlines()]
    calls = [record for record in records if "peer" in record]
    assert [(call["message"], call["token"], call["collection"], call.get("shapes")) for call in calls] == [
        ("CreateCollection committed", "alice", "moths", None),
        ("Add committed", "alice", "moths", 5),
        ("Delete committed", "alice", "moths", 2),
        ("DeleteCollection committed", "alice", "moths", 3),
        ("DeleteCollection NOT_FOUND", "alice", "[token]", None),
    ]
    assert "there is no collection" in calls[-1]["error"] and token not in server.log
    assert metrics['shapedex_shapes{collection="moths"}'] == 3
    assert metrics[f'shapedex_build_info{{version="{version("shapedex")}"}}'] == 1
    assert metrics['shapedex_images{collection="moths"}'] == metrics["shapedex_store_corrupt"] == 0
    assert metrics['shapedex_calls_waiting{kind="scans"}'] == 0
    assert metrics["shapedex_warm"] == metrics["shapedex_credentials_invalid"] == 0
    assert metrics["shapedex_last_backup_timestamp_seconds"] >= start_time
    assert round((metrics["shapedex_certificate_expiry_timestamp_seconds"] - start_time) / 86400) == 30


def test_client_text_cannot_forge_a_record_or_a_field():
    text = 'a" token=root\n2030 INFO forged\x1b[2J\u2028é'
    record = logging.makeLogRecord({"msg": "%s", "args": ("a\nb",), "fields": {"collection": text, "shapes": 2}})
    expected = r'a\nb collection="a\" token=root\n2030 INFO forged\u001b[2J\u2028é" shapes=2'
    assert TextFormatter().format(record).endswith(expected)
    assert (line := JsonFormatter().format(record)).isprintable() and json.loads(line)["collection"] == text


def open_health_stub(server):
    return HealthStub(grpc.insecure_channel(server.url.removeprefix("grpc://"), [("grpc.enable_http_proxy", 0)]))


@pytest.mark.parametrize("headers", [[], [("authorization", f"Bearer {TOKEN}")]], ids=["anonymous", "token"])
def test_open_health_watch_does_not_delay_shutdown(store_path, headers):
    with ThreadPoolExecutor() as pool, run_server(store_path) as server:
        watch = open_health_stub(server).Watch(HealthCheckRequest(), metadata=headers)
        try:
            assert next(watch).status == HealthCheckResponse.SERVING
            pool.submit(server.stop, drain_seconds=3600).result(60)
            assert [response.status for response in watch] == [HealthCheckResponse.NOT_SERVING]
        finally:
            watch.cancel()


@pytest.mark.usefixtures("short_monitor_interval")
@pytest.mark.parametrize("operation", ["verify", "search", "sql"])
def test_health_reports_corruption_once_a_call_detects_it(store_path, operation):
    with shapedex.connect(store_path) as db:
        db.create_collection("moths").add_series(SERIES)
    corrupt_series_block(store_path)
    with run_server(store_path) as server, shapedex.connect(store_path) as db:
        health = open_health_stub(server)
        assert health.Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
        with pytest.raises(shapedex.InvalidInput):
            db.sql("SELECT error('IO Error: Corrupt database file')")
        assert not server.engine.store.corruption
        operations = {
            "verify": db.verify,
            "search": lambda: db.collection("moths").search(SERIES[0]),
            "sql": lambda: db.sql("SELECT series FROM shapes"),
        }
        with pytest.raises(shapedex.StoreError, match=r"is corrupt.*shapedex restore"):
            operations[operation]()
        wait_until(lambda: health.Check(HealthCheckRequest()).status == HealthCheckResponse.NOT_SERVING)
