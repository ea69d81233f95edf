"""Deadlines, overload and shutdown. The long call compares 30,000 random series, and is always cancelled."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import psutil
import pytest

import shapedex
from shapedex_server.rpc import admission
from shapedex_server.rpc.admission import CONCURRENCY_LIMITS
from shapedex_server.service.handlers import HANDLERS
from support.server import COMMAND, TOKEN, ServerProcess, make_environment, run_server, wait_until

SERIES = np.random.default_rng(0).uniform(1, 2, (30_000, 128))

pytestmark = pytest.mark.xdist_group("load")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(CONCURRENCY_LIMITS, "scans", 1)  # Each further scan would slow the calls that are checked.
        patch.setattr(admission, "_SLOW_CALL_SECONDS", 0)  # Otherwise another client is admitted only after a delay.
        path = tmp_path_factory.mktemp("load") / "store.duckdb"
        with run_server(path, max_waiting=1, max_request_bytes=40 << 20) as server:
            with connect_client(server) as db:
                noise = db.create_collection("noise", length=128)
                noise.add_series(SERIES)
                noise.pairs(where="id < 200")
                noise.search_many(SERIES[:2])
            yield server


def connect_client(server, **options):
    return shapedex.connect(server.url, TOKEN, **options)


def wait_until_idle(server):
    """Wait until no scan runs. A handler returns only after its kernels, so this times out if a kernel continues."""
    wait_until(lambda: server.state.queues["scans"].running_count == 0, 30)


def test_deadline_cancels_the_call(server):
    with connect_client(server, timeout=0.3) as db, pytest.raises(shapedex.Timeout):
        db.collection("noise").pairs()
    wait_until_idle(server)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_sigint_in_the_client_cancels_the_call(server):
    command = [*COMMAND, "pairs", "noise", "--db", server.url]
    with subprocess.Popen(
        command, env=make_environment(SHAPEDEX_TOKEN=TOKEN), stderr=subprocess.PIPE, text=True
    ) as client:
        try:
            wait_until(lambda: server.state.queues["scans"].running_count)
            client.send_signal(signal.SIGINT)
            assert client.communicate(timeout=60)[1].strip() == "Interrupted."
        finally:
            client.kill()
    wait_until_idle(server)


def test_full_scan_queue_rejects_scans_and_blocks_no_search_write_or_other_client(server):
    with ThreadPoolExecutor(CONCURRENCY_LIMITS["scans"] + 1) as pool, connect_client(server, timeout=90) as db:
        noise = db.collection("noise")
        joins = [pool.submit(noise.join, noise) for _ in range(CONCURRENCY_LIMITS["scans"] + 1)]
        wait_until(lambda: server.state.queues["scans"].waiters)
        with pytest.raises(shapedex.Overloaded, match="busy"):
            noise.pairs()
        assert noise.search(SERIES[5])[0].shape.id == 6
        other = db.create_collection("other")
        assert other.add_series(SERIES[:100]).added == 100
        assert len(other.search_many(SERIES[:20])) == 20
        with connect_client(server, timeout=90) as other_client:
            assert len(other_client.collection("other").pairs(k=3, where="id % 20 = 0")) == 3
        assert not any(join.done() for join in joins)
    assert all("closed" in str(join.exception()) for join in joins)
    wait_until_idle(server)


def test_oversized_request_is_rejected(server):
    with connect_client(server) as db:
        noise = db.collection("noise")
        with pytest.raises(shapedex.LimitExceeded, match="too large"):
            noise.search(bytes(41 << 20))
        with pytest.raises(shapedex.InvalidInput):
            noise.search(bytes(30 << 20))


def test_sql_cannot_exhaust_server_memory(server):
    process, condition = psutil.Process(), "len(repeat('x', 2000000000 + id)) > 0"
    with ThreadPoolExecutor() as pool, connect_client(server) as db:
        peak = initial_rss = process.memory_info().rss
        calls = [
            pool.submit(db.sql, f"SELECT {condition} FROM shapes"),
            pool.submit(db.collection("noise").shapes, condition),
        ]
        while wait(calls, 0.01).not_done:
            peak = max(peak, process.memory_info().rss)
        assert all(isinstance(call.exception(), shapedex.LimitExceeded) for call in calls)
    assert peak - initial_rss < 300 << 20


def test_queries_concurrent_with_writes_see_whole_batches(server):
    with ThreadPoolExecutor() as pool, connect_client(server) as db:
        copies, batch = db.create_collection("copies", length=128), np.tile(SERIES[0], (25, 1))
        writer = pool.submit(lambda: [copies.delete(copies.add_series(batch).ids) for _ in range(10)])
        while not writer.done():
            for where in None, "id > 0":
                assert len(copies.search(SERIES[0], threshold=1e-3, where=where)) in (0, 25)
        assert writer.result() == [25] * 10


def test_error_in_the_progress_callback_cancels_the_call(db):
    def raise_on_progress(stage_name, done, total):
        assert stage_name and 0 <= done <= total
        raise ZeroDivisionError

    noise = db.create_collection("noise", length=128)
    noise.add_series(SERIES[:600])
    db.progress = raise_on_progress
    with pytest.raises(ZeroDivisionError):
        noise.pairs()


def test_an_embedded_call_stops_at_its_deadline_or_when_the_connection_closes(store_path):
    started, closed = threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool, shapedex.connect(store_path) as db:
        noise = db.create_collection("noise", length=128)
        noise.add_series(SERIES)
        noise.search(SERIES[0])  # Otherwise the callback below could block inside the index load, and so block `close`.
        with shapedex.connect(store_path, timeout=0.3) as db_with_timeout, pytest.raises(shapedex.Timeout):
            db_with_timeout.collection("noise").pairs()
        db.progress = lambda *_: (started.set(), closed.wait(60))
        call = pool.submit(noise.pairs, where="id < 600")
        started.wait(60)
        db.close()
        closed.set()
    with pytest.raises(shapedex.StoreError, match="closed"):
        call.result()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_sigterm_drains_running_calls_and_checkpoints(store_path):
    with ThreadPoolExecutor() as pool, ServerProcess(store_path, "--metrics", "0", "--drain", "600") as server:
        with server.connect() as db:
            noise = db.create_collection("noise", length=128)
            noise.add_series(SERIES[:1500])
            call = pool.submit(noise.pairs, method="projection", rounds=10_000, time_budget=1)
            wait_until(lambda: server.read_metrics()['shapedex_calls_running{kind="scans"}'])
            server.process.terminate()
            assert call.result().approximate
        assert server.process.wait(120) == 0
    assert sorted(path.name for path in store_path.parent.iterdir()) == ["store.duckdb", "store.log"]


def test_handler_exception_is_logged_and_not_sent_to_the_client(store_path, monkeypatch, caplog):
    monkeypatch.setitem(HANDLERS, "Compact", lambda *_: {}["private"])
    with run_server(store_path), shapedex.connect(store_path) as db:
        with pytest.raises(shapedex.Error, match="its log has the details") as failure:
            db.compact()
        assert db.collections() == []
    assert "private" in caplog.text
    assert "private" not in str(failure.value)
