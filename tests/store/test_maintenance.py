"""Backup and compaction."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import duckdb
import pytest

import shapedex
from shapedex.backup import save_backup
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.service import delete, maintenance
from shapedex_server.store.cursor_lock import CursorLock
from support.server import COMMAND, READ_TOKEN, ServerProcess, make_environment, wait_until


@contextmanager
def repeat_concurrently(*calls):
    """Repeat each of `calls` on its own thread, and yield the growing lists of results. Any error fails the test."""
    stop_event, results = threading.Event(), [[] for _ in calls]

    def repeat_call(call, call_results):
        while not stop_event.is_set() or not call_results:
            call_results.append(call())

    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(repeat_call, *pair) for pair in zip(calls, results, strict=True)]
        try:
            yield results
        finally:
            stop_event.set()
            [future.result() for future in futures]


def test_a_backup_under_writes_is_consistent(store_path, tmp_path, make_series):
    series, copy = make_series(40), tmp_path / "copy.duckdb"
    with ServerProcess(store_path) as server, server.connect() as db:
        moths = db.create_collection("moths")
        moths.add_series(make_series(4000))
        with repeat_concurrently(lambda: moths.add_series(series)) as [added]:
            wait_until(lambda: added)
            initial_count = len(moths)
            command = [*COMMAND, "backup", copy, "--db", server.url]
            subprocess.run(command, check=True, env=make_environment(SHAPEDEX_TOKEN=READ_TOKEN))
        assert not list(tmp_path.glob("*.work/*"))
    with duckdb.connect(copy, read_only=True) as connection:
        [(row_count, last_id)] = connection.execute("SELECT count(*), max(id) FROM shapes").fetchall()
        assert row_count == last_id >= initial_count and row_count % 40 == 0
        assert connection.execute("SELECT next_shape_id FROM shapedex").fetchall() == [(last_id + 1,)]
        assert connection.execute("SELECT count(*) FROM sax_rotations WHERE shape_id = 1").fetchall()[0][0] > 0
    with shapedex.connect(copy) as db:
        assert db.collection("moths").search(series[0])[0].shape.id == 4001


def test_a_backup_overwrites_only_on_request_and_never_an_open_store(db, store_path, tmp_path):
    (copy := tmp_path / "it's a copy").write_text("existing")
    with pytest.raises(shapedex.AlreadyExists, match="overwrite"):
        db.backup(copy)
    assert copy.read_text() == "existing"
    with pytest.raises(shapedex.AlreadyExists, match="in use"):
        db.backup(store_path, overwrite=True)
    with pytest.raises(shapedex.StoreError, match="cannot be written"):
        db.backup(tmp_path / "missing" / "copy")
    db.create_collection("moths")
    with shapedex.connect(db.backup(copy, overwrite=True)) as restored:
        assert [collection.name for collection in restored.collections()] == ["moths"]


def test_an_interrupted_backup_retains_the_previous_file(tmp_path):
    def iter_chunks():
        yield api.BackupResponse(data=b"new")
        raise shapedex.Unavailable("disconnected")

    (copy := tmp_path / "copy").write_text("old")
    with pytest.raises(shapedex.Unavailable):
        save_backup(iter_chunks(), copy, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_compaction_reclaims_space_during_reads_and_writes(open_database, store_path, make_series):
    series = make_series(8000)
    with open_database() as db:
        moths = db.create_collection("moths")
        moths.add_series(series)
    store_path.chmod(0o600)
    with open_database() as db:
        moths = db.collection("moths")
        moths.delete(where="id % 10 != 1")
        calls = lambda: moths.add_series(series[1:2]), lambda: moths.search(series[10])[0].shape.series.shape
        with repeat_concurrently(*calls, lambda: db.sql("SELECT count(*) FROM shapes")) as (added, _, _):
            size_before, size_after = db.compact()
        assert size_after < size_before / 2
        assert store_path.stat().st_size < size_before / 2
    assert store_path.stat().st_mode & 0o777 == 0o600
    with open_database() as db:
        moths = db.collection("moths")
        assert len(moths) == 800 + len(added)
        assert moths.search(series[10])[0].shape.id == 11
        assert list(moths.add_series(series[:1]).ids) == [8001 + len(added)]


def test_every_file_remains_readable_by_duckdb_1_4(store_path, tmp_path, make_series):
    for _ in range(2):
        with shapedex.connect(store_path) as db:
            moths = db.create_collection("moths", exist_ok=True)
            moths.delete(moths.add_series(make_series(3000)).ids[1:])
            db.compact()
            moths.add_series(make_series(1))
            copy = db.backup(tmp_path / "copy.duckdb", overwrite=True)
    for path in store_path, copy:
        with duckdb.connect(path, read_only=True) as connection:
            [(tags,)] = connection.execute("SELECT tags FROM duckdb_databases() WHERE path NOT NULL").fetchall()
            assert tags["storage_version"] == "v1.4.0+"


def test_the_file_size_is_stable_under_inserts_and_deletes(store_path, make_series):
    series, batches, sizes = make_series(4000), [], []
    with shapedex.connect(store_path) as db:
        moths = db.create_collection("moths")
        for _ in range(30):
            batches.append(moths.add_series(series).ids)
            moths.delete(batches.pop(0) if len(batches) > 2 else [])
            sizes.append(store_path.stat().st_size)
        assert (moths.shapes()[0].id, len(moths.shapes()[0].series)) == (batches[0][0], 256)
    assert max(sizes[15:]) < 1.3 * max(sizes[:15])


@pytest.mark.parametrize("operation", ["compact", "verify"])
def test_open_cursor_delays_maintenance_but_no_write_or_index_load(store_path, make_series, monkeypatch, operation):
    is_waiting, drain_cursors = threading.Event(), CursorLock._drain_cursors
    monkeypatch.setattr(CursorLock, "_drain_cursors", lambda lock: is_waiting.set() or drain_cursors(lock))
    monkeypatch.setattr(maintenance, "_MIN_DRAIN_SECONDS", 0)
    with shapedex.connect(store_path, timeout=120) as db, ThreadPoolExecutor() as pool:
        moths = db.create_collection("moths")
        moths.delete(moths.add_series(make_series(3000)).ids[1:])
        with db.transport._engine.store.open_read_transaction():  # As a long SQL statement does.
            call = pool.submit(getattr(db, operation))
            assert is_waiting.wait(120)
            moths.add_series(make_series(1))
            assert len(moths.shapes()) == 2 and not call.done()
        call.result()
        assert len(moths) == 2


def test_delete_evaluates_where_without_the_write_lock_and_retains_a_changed_shape(db, make_series, monkeypatch):
    moths = db.create_collection("moths")
    moths.add_series(make_series(3), metadata={"grade": [1, 1, 2]})
    writes, select_ids = [lambda: moths.set_metadata(1, {"grade": 2})], delete.select_matching_ids

    def select_ids_during_write(*arguments):
        ids = select_ids(*arguments)
        if writes:
            pool.submit(writes.pop()).result(120)
        return ids

    monkeypatch.setattr(delete, "select_matching_ids", select_ids_during_write)
    with ThreadPoolExecutor() as pool:
        assert moths.delete(where="grade = 1") == 1
    assert [shape.id for shape in moths.shapes()] == [1, 3]
