"""The index cache never changes a result, after any write, restore or corruption."""

import errno
import shutil
import stat
import sys
from unittest.mock import Mock

import numpy as np
import pyarrow
import pytest

import shapedex
from shapedex_server.runtime import append_only
from shapedex_server.snapshots import disk_cache
from support.synthetic_shapes import make_blob_outlines

OUTLINES = make_blob_outlines(np.random.default_rng(0), 420)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A store of 400 shapes, with its cache."""
    monkeypatch.setattr(disk_cache, "_MIN_ROW_COUNT", 100)
    with shapedex.connect(tmp_path / "store.duckdb") as db:
        db.create_collection("c", length=32).add_outlines(
            OUTLINES[:400], metadata={"site": [f"é{row % 7}" for row in range(400)]}
        )
    query_store(tmp_path / "store.duckdb")
    return tmp_path / "store.duckdb"


@pytest.fixture
def reloads(monkeypatch):
    """A list with an item for each load of a table from the store."""
    calls, load_shapes = [], disk_cache.load_shapes
    monkeypatch.setattr(disk_cache, "load_shapes", lambda *arguments: calls.append(1) or load_shapes(*arguments))
    return calls


def get_cache_path(path):
    return path.with_name("store.duckdb.index") / "1.shapes"


def query_store(path):
    with shapedex.connect(path) as db:
        shapes = db.collection("c")
        results = shapes.search_many(OUTLINES[::10], k=3), shapes.shapes(), shapes.pairs(k=30), shapes.motifs()
        return [pyarrow.table(result).to_pylist() for result in results]


def query_without_cache(path):
    shutil.copy(path, copy_path := path.with_name("copy.duckdb"))
    shutil.rmtree(path.with_name("copy.duckdb.index"), ignore_errors=True)
    return query_store(copy_path)


def apply_random_write(shapes, rng):
    shape_id, outline = int(rng.choice([shape.id for shape in shapes.shapes()])), OUTLINES[rng.integers(400, 420)]
    writes = [
        lambda: shapes.add_outlines([outline * rng.uniform(0.9, 1.1, outline.shape)], metadata={"site": "new"}),
        lambda: shapes.delete(shape_id),
        lambda: shapes.set_metadata(shape_id, {"site": f"site {rng.integers(99)}"}),
        lambda: shapes.update_outline(shape_id, outline=outline * rng.uniform(0.9, 1.1, outline.shape)),
    ]
    writes[rng.integers(4)]()


def test_a_stale_cache_is_updated_incrementally(path, reloads):
    rng = np.random.default_rng(1)
    shutil.copy(path, backup_path := path.with_name("backup"))
    for step in range(4):
        if step == 3:  # The ids that the earlier steps assigned are now assigned to other shapes.
            get_cache_path(path).unlink()
            query_store(path)
            shutil.copy(backup_path, path)
        with shapedex.connect(path) as db:
            reloads.clear()
            for _ in range(5):
                apply_random_write(db.collection("c"), rng)
        actual = query_store(path)
        assert not reloads
        assert actual == query_without_cache(path)


def test_a_cache_with_many_changes_is_written_again(path, reloads):
    with shapedex.connect(path) as db:
        db.collection("c").delete(where="id % 5 = 0")
    assert query_store(path) == query_store(path) and len(reloads) == 1


def test_a_corrupt_cache_is_ignored(path, reloads):
    expected, content = query_store(path), get_cache_path(path).read_bytes()
    assert not reloads
    flipped = [bytes([*content[:index], content[index] ^ 1, *content[index + 1 :]]) for index in (9, len(content) - 99)]
    for count, corrupt in enumerate([b"", content[: len(content) // 2], content[4096:], *flipped], 1):
        get_cache_path(path).write_bytes(corrupt)
        assert query_store(path) == expected and len(reloads) == count


def test_a_cache_that_cannot_be_written_is_skipped(path):
    expected = query_store(path)
    shutil.rmtree(get_cache_path(path).parent)
    get_cache_path(path).parent.write_text("not a directory")
    assert query_store(path) == expected


def test_queries_and_deletes_continue_when_no_file_can_be_mapped(path, monkeypatch):
    with shapedex.connect(path) as db:
        db.collection("c").add_outlines(OUTLINES[400:], metadata={"notes": "x" * 2000})
    monkeypatch.setattr(append_only, "tempfile", Mock(TemporaryFile=Mock(side_effect=OSError(errno.ENOSPC, "full"))))
    with shapedex.connect(path) as db:
        assert db.collection("c").search(OUTLINES[410], k=1)[0].shape.id == 411
        db.collection("c").delete(where="id <= 200")
        assert db.collection("c").search(OUTLINES[410], k=1)[0].shape.id == 411
    assert append_only.tempfile.TemporaryFile.called


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_only_the_owner_can_read_the_cache(path):
    assert [stat.S_IMODE(each.stat().st_mode) for each in (get_cache_path(path), get_cache_path(path).parent)] == [
        0o600,
        0o700,
    ]


@pytest.mark.parametrize(
    "remove", [lambda db: db.delete_collection("c"), lambda db: db.compact()], ids=["delete", "compact"]
)
def test_deleted_data_is_removed_from_the_cache(path, remove):
    with shapedex.connect(path) as db:
        remove(db)
    assert not get_cache_path(path).parent.exists()
