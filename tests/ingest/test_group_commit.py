"""Concurrent small writes share a transaction, and each has a separate outcome."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapedex
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.runtime.execution import Executor
from shapedex_server.store import metadata
from support.server import TOKEN, run_server, wait_until

SERIES = np.random.default_rng(0).uniform(1, 2, (40, 16)).astype("<f4")


@pytest.fixture
def server(tmp_path):
    with run_server(tmp_path / "store.duckdb") as server:
        yield server


@pytest.fixture
def moths(server):
    with shapedex.connect(server.url, TOKEN) as db:
        (moths := db.create_collection("moths", 16)).add_series(SERIES[:10])
        moths.search(SERIES[0])  # Loads the snapshot, so that each commit updates it.
        yield moths


def run_queued(server, functions):
    """Queue `functions` in order while the write lock is held. Return their futures and the number of their commits."""
    engine = server.engine
    with ThreadPoolExecutor(len(functions)) as pool, engine.hold_write_lock(Executor()):
        sequence, futures = engine.commit_sequence, []
        for function in functions:
            futures.append(pool.submit(function))
            wait_until(lambda: len(engine.commit_queue) == len(futures))
    return futures, (engine.commit_sequence - sequence) // 2


def test_queued_adds_and_deletes_use_one_commit_each_and_return_separate_results(server, moths):
    adds = [lambda rows=rows: moths.add_series(rows).ids for rows in np.split(SERIES[10:], [1, 3, 6, 10, 15, 21])]
    deletes = [lambda ids=ids: moths.delete(ids) for ids in ([1, 2, 2], [2, 3], [999], [4])]
    futures, commit_count = run_queued(server, [*adds[:3], *deletes, *adds[3:]])
    results = [future.result() for future in futures]
    assert commit_count == 2 and results[3:7] == [2, 1, 0, 1]
    assert [list(ids) for ids in results[:3] + results[7:]] == [
        part.tolist() for part in np.split(np.arange(11, 41), [1, 3, 6, 10, 15, 21])
    ]
    assert [moths.search(series, k=1)[0].shape.id for series in SERIES[4:]] == list(range(5, 41)) and len(moths) == 36


def test_failing_write_does_not_fail_its_group(server, moths, monkeypatch):
    monkeypatch.setattr(metadata, "MAX_KEYS", 1)
    documents = {"a": 1}, {"b": 1, "c": 1}, {"a": 2}
    futures, _ = run_queued(
        server, [lambda item=item: moths.add_series(SERIES[:1], metadata=[item]) for item in documents]
    )
    assert [type(future.exception()) for future in futures] == [type(None), shapedex.LimitExceeded, type(None)]
    assert [shape.metadata for shape in moths.shapes("id > 10")] == [{"a": 1}, {"a": 2}]


def test_repeated_request_in_one_group_is_applied_once(server, moths):
    def send_request(request_id):
        series = {"values": SERIES[:2].tobytes(), "length": 16}
        request = api.AddRequest(collection="moths", request_id=request_id, series=series)
        [response] = moths.database.transport.exchange("Add", [request])
        return response.shape_ids

    earlier_ids = send_request("earlier")
    for request_ids in ("first", "first"), ("earlier", "second"):
        futures, _ = run_queued(server, [lambda key=key: send_request(key) for key in request_ids])
        assert futures[0].result() == (earlier_ids if "earlier" in request_ids else futures[1].result())
    assert len(moths) == 16


def test_cancelled_write_leaves_the_queue_unapplied(server, moths):
    with ThreadPoolExecutor() as pool, shapedex.connect(server.url, TOKEN) as db:
        with server.engine.hold_write_lock(Executor()):
            futures = []
            for collection in db.collection("moths"), moths, db.collection("moths"):  # The first one is the leader.
                futures.append(pool.submit(collection.add_series, SERIES[:1]))
                wait_until(lambda: len(server.engine.commit_queue) == len(futures))
            db.close()
            wait_until(lambda: len(server.engine.commit_queue) == 1)
        assert futures[1].result().added == 1 and len(moths) == 11
