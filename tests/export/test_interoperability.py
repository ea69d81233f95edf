"""Exports follow the conventions of the programs that read them."""

import json

import numpy as np
import pytest
from PIL import Image

from support.image_encoders import COLOUR

pytestmark = pytest.mark.shared_store

TRIANGLE = np.array([[0, 0], [40, 5], [10, 30]], float)


def test_tps_has_lm_only_in_specimen_headers(db, tmp_path):
    source, copy = db.create_collection("source"), db.create_collection("copy")
    source.add_outlines([TRIANGLE], names=["LM204"], metadata={"site": "ELM ROAD"})
    source.export(tmp_path / "out.tps")
    assert [line for line in (tmp_path / "out.tps").read_text().splitlines() if "LM" in line] == ["LM=0"]
    copy.add(tmp_path / "out.tps")
    assert [(shape.name, shape.metadata) for shape in copy.shapes()] == [("LM204", {"site": "ELM ROAD"})]


def test_geojson_rings_are_counterclockwise_and_round_trip(db, tmp_path):
    source, copy = db.create_collection("source"), db.create_collection("copy")
    source.add_outlines([TRIANGLE, TRIANGLE[::-1]])
    source.export(tmp_path / "out.geojson")
    for feature in json.loads((tmp_path / "out.geojson").read_text())["features"]:
        x, y = np.transpose(feature["geometry"]["coordinates"][0])
        assert x[:-1] @ y[1:] > x[1:] @ y[:-1]
    assert not copy.add(tmp_path / "out.geojson").notes
    for actual, expected in zip(copy.shapes(), source.shapes(), strict=True):
        assert np.array_equal(actual.outline, expected.outline) and actual.metadata == {}


def test_newick_tree_of_one_leaf_has_parentheses_and_no_doubled_quote(db, tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "Darwin's finch.png")
    collection = db.create_collection("birds")
    collection.add(tmp_path / "Darwin's finch.png", objects="none")
    newick = collection.newick()
    assert newick.startswith("('") and newick.endswith("Darwin\N{RIGHT SINGLE QUOTATION MARK}s finch.png':0);\n")
