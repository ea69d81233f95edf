"""No client can occupy the slots that the others need."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import shapedex
from shapedex_proto.common.wire import SERVICE, get_method_path
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.rpc import admission, calls
from shapedex_server.rpc.admission import CONCURRENCY_LIMITS, MAX_RUNNING_FACTOR, AdmissionQueue, Slot
from shapedex_server.runtime.cancellation import CancellationToken
from shapedex_server.service.handlers import HANDLERS
from support.server import TOKEN, run_server, wait_until

LIMIT = CONCURRENCY_LIMITS["writes"]


def create_slot(client="client"):
    return Slot(client, token := CancellationToken(), token.cancel)


def test_admission_is_fifo_and_removes_cancelled_waiters():
    queue, slots, admitted = AdmissionQueue("writes", 3), [create_slot() for _ in range(3)], []

    def run_call(index):
        with queue.admit_call(slots[index]):
            admitted.append(index)

    with ThreadPoolExecutor() as pool, ExitStack() as running:
        for _ in range(LIMIT - 1):
            running.enter_context(queue.admit_call(create_slot()))
        with queue.admit_call(create_slot()):
            futures = []
            for index in range(3):
                futures.append(pool.submit(run_call, index))
                wait_until(lambda: len(queue.waiters) == len(futures))
            slots[0].cancellation.cancel()
            assert isinstance(futures[0].exception(), shapedex.Cancelled)
        wait(futures)
    assert (admitted, queue.running_count) == ([1, 2], 0)


def test_slow_calls_count_against_their_own_client_and_the_total(monkeypatch):
    queue = AdmissionQueue("writes", 0)
    with ExitStack() as running:

        def start_calls(client, call_count):
            for _ in range(call_count):
                running.enter_context(queue.admit_call(create_slot(client)))

        monkeypatch.setattr(admission, "_SLOW_CALL_SECONDS", 1000)
        start_calls("first", LIMIT)
        with pytest.raises(shapedex.Overloaded):
            start_calls("second", 1)
        monkeypatch.setattr(admission, "_SLOW_CALL_SECONDS", -1)
        with pytest.raises(shapedex.Overloaded):
            start_calls("first", 1)
        for index in range(MAX_RUNNING_FACTOR - 1):
            start_calls(f"other {index}", LIMIT)
        with pytest.raises(shapedex.Overloaded):
            start_calls("last", 1)


@pytest.mark.usefixtures("short_monitor_interval")
@pytest.mark.parametrize("direction", ["responses", "requests"])
def test_stalled_streams_in_every_slot_do_not_block_another_client(store_path, monkeypatch, direction):
    def send_endless_backup(*_):
        while True:
            yield api.BackupResponse(data=bytes(1 << 20))

    monkeypatch.setitem(HANDLERS, "Backup", send_endless_backup)
    monkeypatch.setitem(CONCURRENCY_LIMITS, "scans", 1)
    for module, name in (admission, "_SLOW_CALL"), (calls, "_SEND_TIMEOUT"), (calls, "_RECEIVE_TIMEOUT"):
        monkeypatch.setattr(module, f"{name}_SECONDS", 0.05)
    finished = threading.Event()
    with run_server(store_path) as server, shapedex.connect(store_path, timeout=60) as db, ExitStack() as cleanup:
        cleanup.callback(finished.set)
        moths = db.create_collection("moths", 16)
        moths.add_series(np.random.default_rng(0).uniform(1, 2, (5, 16)))
        streams = []
        for _ in range(MAX_RUNNING_FACTOR):
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            channel = cleanup.enter_context(grpc.insecure_channel(server.url.removeprefix("grpc://"), options))
            requests = iter([b""]) if direction == "responses" else iter(finished.wait, True)
            backup = channel.stream_stream(get_method_path(SERVICE.methods_by_name["Backup"]))
            streams.append(backup(requests, 120, [("authorization", f"Bearer {TOKEN}")]))
        wait_until(lambda: server.state.queues["scans"].running_count == MAX_RUNNING_FACTOR)
        assert len(moths.pairs(k=2)) == 2


def test_endless_sql_of_one_client_does_not_block_the_sql_of_another(store_path):
    endless_query = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n FROM t) SELECT count(*) FROM t"
    with run_server(store_path), ThreadPoolExecutor() as pool, shapedex.connect(store_path) as db:
        futures = [pool.submit(db.sql, endless_query, timeout=600) for _ in range(3)]
        wait_until(lambda: len(list(store_path.parent.glob("*.work/sql-*"))) == 2)
        with shapedex.connect(store_path) as other_db:
            assert other_db.sql("SELECT (SELECT 7)", timeout=120) == [(7,)]
        assert not any(future.done() for future in futures)
