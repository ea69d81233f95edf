"""Low-confidence shapes are stored, filtered and flagged, and masks are matched despite name suffixes."""

import numpy as np
import pytest
from PIL import Image

from naive.tracing import compute_coverage, make_blob
from shapedex.collection import query_inputs
from shapedex.report import render_report

pytestmark = pytest.mark.shared_store

REASON = "cut by the image border"


def save_blob(path, x=100):
    Image.fromarray(np.uint8(255 * compute_coverage((200, 200), make_blob(x, 100, 80)))).save(path)


def test_low_confidence_shape_is_flagged_and_reported_first(db, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    save_blob(directory / "a.png")
    save_blob(directory / "b.png", x=10)
    collection = db.create_collection("blobs")
    report = collection.add(directory)
    complete, cropped = sorted(collection.shapes(), key=lambda shape: shape.name)
    assert (complete.confidence, complete.review_reason, cropped.review_reason) == (1, None, REASON)
    assert report.low_confidence_ids == [shape.id for shape in collection.shapes("confidence < 0.5")] == [cropped.id]
    assert REASON in render_report(collection.search(complete, k=1))
    for html in render_report(report), render_report(collection.add(directory)):
        assert html.index(REASON) < html.index("b.png, with its outlines") < html.index("a.png, with its outlines")
    collection.confirm_shapes([cropped])
    assert REASON not in render_report(report)


def test_low_confidence_query_is_flagged(db, tmp_path, monkeypatch):
    complete, cropped = tmp_path / "a.png", tmp_path / "b.png"
    save_blob(complete)
    save_blob(cropped, x=10)
    collection = db.create_collection("blobs")
    collection.add(complete)
    assert collection.search(complete).query_review_reason is None
    matches = collection.search(cropped)
    assert matches.query_review_reason == REASON and REASON in repr(matches) and REASON in render_report(matches)
    for max_request_bytes in 1 << 20, 1:  # one request, and one for each query
        monkeypatch.setattr(query_inputs, "_MAX_REQUEST_BYTES", max_request_bytes)
        searches = collection.search_many([complete, cropped, complete, cropped, complete])
        assert searches.query_review_reasons == {1: REASON, 3: REASON}
        assert [matches.query_review_reason for matches in searches[2:]] == [None, REASON, None]


@pytest.mark.parametrize("suffix", ["_seg0", "_cp_masks", "-Label", ".mask", "_gtFine_instanceIds"])
def test_mask_name_may_have_a_suffix(db, tmp_path, suffix):
    (tmp_path / "masks").mkdir()
    Image.new("L", (200, 200)).save(tmp_path / "1.png")
    save_blob(tmp_path / "masks" / f"1{suffix}.png")
    save_blob(tmp_path / "masks" / "10.png", x=10)
    collection = db.create_collection("blobs")
    collection.add(tmp_path / "1.png", masks=tmp_path / "masks")
    assert [shape.touches_border for shape in collection.shapes()] == [False]
