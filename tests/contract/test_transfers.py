"""An add sends each byte at most once: no unchanged file, one table per batch, and a large array in chunks."""

import numpy as np
import pytest

import shapedex
from shapedex.ingest import batches
from shapedex_proto.v1 import service_pb2 as api
from shapedex_server.ingest import chunked_records
from support.synthetic_shapes import LETTER_F, make_blob_outlines, make_radial_series, save_silhouette

pytestmark = pytest.mark.shared_store


@pytest.fixture
def sent_requests(db, monkeypatch):
    requests, exchange = [], db.transport.exchange

    def record_requests(method, messages, *arguments):
        return exchange(method, (requests.append(message) or message for message in messages), *arguments)

    monkeypatch.setattr(db.transport, "exchange", record_requests)
    return requests


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(batches, "_UPLOAD_CHUNK_BYTES", 1000)
    monkeypatch.setattr(chunked_records, "_MAX_CHUNK_ROWS", 2)


def test_only_changed_files_are_sent_again(db, tmp_path, sent_requests):
    def add_directory(**options):
        sent_requests.clear()
        report = collection.add(tmp_path / "photos", **options)
        return report, [file.path for request in sent_requests for file in request.files if file.content]

    collection = db.create_collection("c")
    paths = [str(save_silhouette(tmp_path / "photos" / f"{index}.png", index)) for index in range(3)]
    assert add_directory()[1] == paths
    save_silhouette(tmp_path / "photos" / "1.png", 4)
    report, sent_paths = add_directory(metadata={"site": "north"})
    assert (report.skipped, report.replaced, sent_paths) == (2, 1, paths[1:2])
    assert len(collection.shapes("site = 'north'")) == 3
    report, sent_paths = add_directory(min_size=5)
    assert (report.replaced, report.failed, sent_paths) == (3, [], paths)


def test_a_table_of_outline_names_is_sent_once_per_batch(db, tmp_path, sent_requests):
    (tmp_path / "outlines").mkdir()
    for index in range(5):
        rows = "".join(f"wing{index},{x},{y}\n" for x, y in LETTER_F)
        (tmp_path / "outlines" / f"file{index}.csv").write_text(f"name,x,y\n{rows}")
    (tmp_path / "table.csv").write_text("name,mm\nfile0.csv,99\n" + "".join(f"wing{n},{n}\n" for n in range(5)))
    collection = db.create_collection("c")
    collection.add(tmp_path / "outlines", metadata=tmp_path / "table.csv")
    assert [shape.metadata["mm"] for shape in collection.shapes()] == [99, 1, 2, 3, 4]
    assert b"".join(request.SerializeToString() for request in sent_requests).count(b'"wing4"') == 1


@pytest.mark.parametrize("kind", ["series", "outlines"])
def test_an_array_in_chunks_equals_the_unchunked_array(new_db, tmp_path, request, kind):
    rng, path = np.random.default_rng(0), tmp_path / "array.npy"
    array = make_radial_series(rng, 41, 20) if kind == "series" else np.asfortranarray(make_blob_outlines(rng, 41, 20))
    array[7, 3] = np.nan
    np.save(path, array)
    whole, chunked = new_db.create_collection("whole"), new_db.create_collection("chunked")
    expected = whole.add(path)
    assert len(chunked.pairs()) == 0
    request.getfixturevalue("small_chunks")
    report = chunked.add(path)
    assert (report.added, report.dropped, report.notes) == (40, expected.dropped, expected.notes)
    for shape, other in zip(chunked.shapes(), whole.shapes(), strict=True):
        assert (shape.name, shape.box, shape.series.tolist()) == (other.name, other.box, other.series.tolist())
    assert chunked.pairs().distances.tolist() == whole.pairs().distances.tolist()
    assert chunked.add(path).skipped == 1 and not list(tmp_path.rglob("upload-*"))


def test_an_array_in_chunks_is_replaced_atomically_and_preserves_its_labels(db, tmp_path, small_chunks):
    series, path = make_radial_series(np.random.default_rng(1), 40, 20), tmp_path / "array.npy"
    np.save(path, series)
    collection = db.create_collection("c")
    collection.set_metadata(collection.add(path).ids[3], {"label": "holotype"})
    np.save(path, np.vstack([series, -series[:1]]))
    assert "series 40" in collection.add(path).failed[0].reason and len(collection) == 40
    np.save(path, series[::-1])
    assert collection.add(path).replaced == 1
    assert [shape.name for shape in collection.shapes("label = 'holotype'")] == ["array#37"]


def test_invalid_uploads_are_rejected(db):
    db.create_collection("c")
    for fields, cause in [({"upload_id": "../x"}, "hexadecimal"), ({"upload_id": "a" * 32, "offset": 1}, "`offset`")]:
        with pytest.raises(shapedex.InvalidInput, match=cause):
            db.transport.call("UploadChunk", api.UploadChunkRequest(collection="c", data=b"x", **fields))
    request = api.AddRequest(collection="c", files=[{"path": "/a.npy", "upload_id": "a" * 32}])
    [response] = db.transport.exchange("Add", [request])
    assert "upload" in response.failed[0].reason
