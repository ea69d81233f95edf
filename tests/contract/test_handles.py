"""Connections, collections and shapes never act on other data: after a fork, a replacement or a pickle."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import shapedex
from shapedex_proto.v1 import service_pb2 as api
from support.server import TOKEN, run_server
from support.synthetic_shapes import FIGURES

FORK_SCRIPT = """
import os, signal, sys
import numpy as np, shapedex

series = np.random.default_rng(0).uniform(1, 2, (3000, 16))
db = shapedex.connect("parent.duckdb")
collection = db.create_collection("c", length=16)
collection.add_series(series[:2000])
expected = collection.pairs().distances.tolist()
(child_ready, ready), (parent_closed, closed) = os.pipe(), os.pipe()
if not (child := os.fork()):
    signal.alarm(120)
    try:
        collection.add_series(series)
        sys.exit("the inherited connection accepted a write")
    except shapedex.StoreError as error:
        assert "forked" in str(error)
    db.close()
    assert os.path.exists("parent.duckdb.lock")
    with shapedex.connect("child.duckdb") as child_db:
        copy = child_db.create_collection("c", length=16)
        copy.add_series(series[:2000])
        assert copy.pairs().distances.tolist() == expected
    os.write(ready, b"x")
    os.read(parent_closed, 1)
    sys.exit(0)
os.close(ready)
os.read(child_ready, 1)
collection.add_series(series[2000:])
db.close()
os.write(closed, b"x")
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_forked_child_uses_its_own_store_and_never_its_parents(tmp_path):
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], cwd=tmp_path, check=True)
    with shapedex.connect(tmp_path / "parent.duckdb") as db:
        assert len(db.collection("c").shapes()) == 3000


def test_a_stale_handle_does_not_access_a_new_collection_of_the_same_name(db):
    stale_handle, other = db.create_collection("c é"), db.create_collection("other")
    db.delete_collection("c é")
    db.create_collection("c é").add_outlines(FIGURES[:2])
    for call in (
        lambda: stale_handle.add_outlines(FIGURES[:1]),
        lambda: stale_handle.delete(where="true"),
        lambda: stale_handle.pairs(),
        lambda: len(stale_handle),
        lambda: other.join(stale_handle),
    ):
        with pytest.raises(shapedex.NotFound, match="was deleted"):
            call()
    assert len(db.collection("c é")) == 2


def test_a_stale_shape_does_not_access_a_reused_id_in_a_restored_store(open_database, tmp_path):
    with open_database() as db:
        db.create_collection("c").add_outlines(FIGURES[:2])
    shutil.copy(tmp_path / "store.duckdb", tmp_path / "copy.duckdb")
    with open_database() as db:
        db.collection("c").add_outlines(FIGURES[2:4], names=["discarded", "discarded"])
        valid, _, *discarded = db.collection("c").shapes()
    shutil.copy(tmp_path / "copy.duckdb", tmp_path / "store.duckdb")
    with open_database() as db:
        collection = db.collection("c")
        report = collection.add_outlines([FIGURES[4], FIGURES[3]], names=["discarded", "holotype"])
        assert report.ids == [shape.id for shape in discarded]
        for shape in discarded:
            for call in (collection.delete, collection.search):
                with pytest.raises(shapedex.NotFound, match="restored"):
                    call(shape)
        assert (collection.delete(valid), len(collection)) == (1, 3)


def test_results_are_pickled_without_their_connection(open_database):
    with open_database() as db:
        db.progress = lambda *_: None
        collection = db.create_collection("c")
        report = collection.add_outlines([FIGURES[0], *FIGURES[:3]], metadata={"n": range(4)})
        results = [collection.shapes(), collection.pairs(), collection.motifs(), collection.discords(k=2)]
        results += [collection.search(FIGURES[0]), collection.search_many(FIGURES[:2]), collection.duplicates()]
        results += [results[1][0], results[2][0], db.sql("SELECT name FROM shapes")]
        data, shape_data = pickle.dumps([*results, report]), pickle.dumps(results[0][3])
        assert TOKEN.encode() not in data
        np.testing.assert_array_equal(pickle.loads(data)[0][3].outline, FIGURES[2])
    *restored, restored_report = pickle.loads(data)
    assert restored == results and restored_report.ids == report.ids
    assert restored[1].to_pandas().equals(results[1].to_pandas())
    shape = pickle.loads(shape_data)
    assert (shape, shape.metadata, shape.outline.tolist()) == (results[0][3], {"n": 3}, FIGURES[2].tolist())
    with pytest.raises(shapedex.StoreError, match="unpickled"):
        _ = restored[0][0].outline


def test_unknown_enum_values_are_rejected(tmp_path):
    with run_server(tmp_path / "store.duckdb") as server, shapedex.connect(server.url, TOKEN) as db:
        db.create_collection("c").add_outlines(FIGURES[:2])
        for method, request, field in [
            ("CreateCollection", api.CreateCollectionRequest(collection={"name": "d", "normalize": 9}), "normalize"),
            ("Pairs", api.PairsRequest(collection="c", encoding=9), "encoding"),
            ("Pairs", api.PairsRequest(collection="c", ranking={"metric": 9}), "metric"),
            ("Motifs", api.MotifsRequest(collection="c", grouping=9), "grouping"),
            ("Pairs", api.PairsRequest(collection="c", pairing={"method": 9}), "method"),
            ("SearchMany", api.SearchManyRequest(collection="c", queries=[{}, {"tracing": {"objects": 9}}]), "objects"),
        ]:
            with pytest.raises(shapedex.InvalidInput, match=f"`{field}` must be one of .* got 9"):
                if method == "CreateCollection":
                    db.transport.call(method, request)
                else:
                    list(db.transport.stream(method, request))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot delete an open file")
@pytest.mark.parametrize("removed", ["file", "directory"])
def test_a_store_that_is_deleted_while_open_accepts_no_write_and_leaves_its_successor_intact(tmp_path, removed):
    (directory := tmp_path / "output").mkdir()
    first_db = shapedex.connect(path := directory / "store.duckdb")
    stale_handle = first_db.create_collection("c")
    stale_handle.add_outlines(FIGURES[:2])
    if removed == "file":
        path.unlink()
    else:
        shutil.rmtree(directory)
        directory.mkdir()
    with pytest.raises(shapedex.StoreError, match="deleted or replaced"):
        stale_handle.add_outlines(FIGURES[:1])
    with shapedex.connect(path) as second_db:
        second_db.create_collection("c").add_outlines(FIGURES[:3])
        with pytest.raises(shapedex.StoreError, match="deleted or replaced"):
            stale_handle.pairs()
        first_db.close()
        assert {file.suffix for file in directory.iterdir()} >= {".lock", ".wal"}
    with shapedex.connect(path) as db:
        assert len(db.collection("c").shapes()) == 3


def test_a_connection_does_not_access_another_store_at_the_same_address(tmp_path):
    with run_server(tmp_path / "store.duckdb") as server, shapedex.connect(server.url, TOKEN) as db:
        db.create_collection("c")
        identity, server.engine.identity = server.engine.identity, "another store@the same path"
        with pytest.raises(shapedex.StoreError, match="replaced"):
            db.delete_collection("c")
        server.engine.identity = identity.partition("@")[0] + "@another host"
        assert len(db.collection("c")) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Windows and macOS use other file locks")
def test_copying_the_open_file_does_not_release_its_lock(tmp_path):
    with shapedex.connect(path := tmp_path / "store.duckdb"):
        shutil.copy(path, tmp_path / "copy.duckdb")
        command = [sys.executable, "-c", "import sys, duckdb; duckdb.connect(sys.argv[1])", path]
        assert "Could not set lock" in subprocess.run(command, capture_output=True, text=True).stderr
