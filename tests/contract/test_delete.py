"""A delete removes exactly what was counted, and a blank selector selects nothing."""

import pytest

import shapedex
from shapedex_proto.v1 import service_pb2 as api
from support.synthetic_shapes import FIGURES, save_silhouette

pytestmark = pytest.mark.shared_store


@pytest.fixture
def collection(db, tmp_path):
    collection = db.create_collection("c")
    collection.add_outlines(FIGURES[:4], metadata={"grade": range(4)})
    collection.add(save_silhouette(tmp_path / "a.png"))
    return collection


def test_a_dry_run_counts_the_union_of_all_selectors(collection, tmp_path):
    shapes = collection.shapes()
    selection = {"shapes": [shapes[0], shapes[1], shapes[4], 10**9], "where": "grade IN (1, 2)", "images": tmp_path}
    assert (collection.delete(**selection, dry_run=True), len(collection)) == (4, 5)
    with pytest.raises(shapedex.InvalidInput, match="`expected_count` is 3, but 4"):
        collection.delete(**selection, expected_count=3)
    assert collection.delete(**selection, expected_count=4) == 4
    assert collection.shapes() == [shapes[3]]


def test_blank_selectors_select_nothing(db, collection):
    for fields in ({}, {"paths": [""]}, {"paths": [" "]}, {"where": " "}):
        response = db.transport.call("Delete", api.DeleteRequest(collection="c", **fields))
        assert (response.shapes, response.images) == (0, 0)
    assert len(collection) == 5
