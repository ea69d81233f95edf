"""File permissions, read-only media, very wide rows, and temporary data that a kill leaves."""

import os
import sys
import tempfile
from compression import zstd

import numpy as np
import pytest
from click.testing import CliRunner

import shapedex
from shapedex.cli import main
from shapedex_server.store import connection, memory_limit
from store.format_1.generate import DIRECTORY as FORMAT_1_DIRECTORY

SERIES = np.random.default_rng(0).uniform(1, 2, (3000, 256))

needs_modes = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mode bits")


@needs_modes
def test_backup_of_a_private_store_is_private_even_over_a_public_file(db, tmp_path):
    (tmp_path / "store.duckdb").chmod(0o640)
    (path := tmp_path / "backup.duckdb").touch()
    path.chmod(0o666)
    assert db.backup(path, overwrite=True).stat().st_mode & 0o777 == 0o600


def test_backup_deletes_the_stale_partial_file_of_a_killed_one(db, tmp_path):
    stale, recent = tmp_path / ".0123456789ab.part", tmp_path / ".ba9876543210.part"
    for path in stale, recent:
        path.touch()
    os.utime(stale, (0, 0))
    db.backup(tmp_path / "backup.duckdb")
    assert (stale.exists(), recent.exists()) == (False, True)


@needs_modes
def test_compaction_retains_the_owner_group_and_mode(tmp_path):
    with shapedex.connect(path := tmp_path / "store.duckdb") as db:
        db.create_collection("moths").add_series(SERIES)
    path.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(path, 4321, 8765)
    old_status = path.stat()
    with shapedex.connect(path) as db:
        db.collection("moths").delete(where="id > 10")
        db.compact()
    new_status = path.stat()
    assert new_status.st_ino != old_status.st_ino
    assert (new_status.st_uid, new_status.st_gid, new_status.st_mode) == (
        old_status.st_uid,
        old_status.st_gid,
        old_status.st_mode,
    )


def test_read_only_store_is_queried_and_backed_up_but_not_modified(
    open_database, tmp_path, tmp_path_factory, monkeypatch
):
    with open_database() as db:
        db.create_collection("moths").add_series(SERIES[:20])
    files, access = {path: path.read_bytes() for path in tmp_path.iterdir()}, os.access
    monkeypatch.setattr(os, "access", lambda path, mode, **options: path != tmp_path and access(path, mode, **options))
    with open_database() as db:
        moths = db.collection("moths")
        assert moths.search(SERIES[4], where="id IN (SELECT 5)")[0].shape.id == 5
        assert db.verify() == (1, 0, 20)
        db.backup(tmp_path_factory.mktemp("backups") / "backup.duckdb")
        for write in db.compact, lambda: moths.add_series(SERIES[:1]), lambda: db.delete_collection("moths"):
            with pytest.raises(shapedex.StoreError, match="read-only"):
                write()
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_read_only_store_of_format_1_is_queried_and_not_migrated(tmp_path, monkeypatch):
    data = zstd.decompress((FORMAT_1_DIRECTORY / "store.zst").read_bytes())
    (path := tmp_path / "store.duckdb").write_bytes(data)
    monkeypatch.setattr(os, "access", lambda *_, **__: False)
    with shapedex.connect(path) as db:
        assert sum(len(collection.shapes("id > 0")) for collection in db.collections()) == 25
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [data]


def test_temporary_collection_is_deleted_at_the_next_start(open_database):
    with open_database() as db:
        db.create_collection("permanent").add_series(SERIES[:2])
        db.create_collection("temporary", temporary=True).add_series(SERIES[:3])
    with open_database() as db:
        assert [collection.name for collection in db.collections()] == ["permanent"]
        assert db.sql("SELECT count(*) FROM shapes") == [(2,)]


def test_command_deletes_the_temporary_store_of_a_killed_one_but_not_of_a_running_one(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    np.save(series_path := tmp_path / "series.npy", SERIES[:3])
    killed, running = tmp_path / "shapedex-scratch-killed", tmp_path / "shapedex-scratch-running"
    for directory in killed, running:
        directory.mkdir()
    shapedex.connect(killed / "scratch.duckdb").close()
    with shapedex.connect(running / "scratch.duckdb"):
        for directory in killed, running:
            os.utime(directory, (0, 0))
        assert CliRunner().invoke(main, ["pairs", str(series_path)]).exit_code == 0
    assert list(tmp_path.glob("shapedex-*")) == [running]


def test_rows_wider_than_the_base_memory_limit_are_filtered_backed_up_and_compacted(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_limit, "BASE_LIMIT_BYTES", 100_000_000)
    monkeypatch.setitem(connection._CONFIG, "memory_limit", "100MB")
    for is_first_session in True, False:
        with shapedex.connect(tmp_path / "store.duckdb") as db:
            moths = db.create_collection("moths", exist_ok=True)
            for batch in range(8 if is_first_session else 0):
                moths.add_series(
                    SERIES[:10], metadata=[{"batch": batch, "notes": f"{batch}{row}" * 450_000} for row in range(10)]
                )
            assert len(moths.shapes("batch = 3")) == 10
            db.backup(tmp_path / "backup.duckdb", overwrite=True)
            db.compact()
