"""Exporting a collection."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from shapedex_server.service import shape_data
from support.synthetic_shapes import FIGURES, make_blob_outlines, make_radial_series, save_silhouette

pytestmark = pytest.mark.shared_store


@pytest.mark.parametrize("suffix", ["parquet", "csv", "tps", "geojson"])
def test_an_export_is_added_back_unchanged(db, tmp_path, suffix):
    source, target = db.create_collection("first"), db.create_collection("second")
    source.add_outlines(FIGURES[:3], names=["=a", "b, c", "d"], metadata=pd.DataFrame({"weight": [1.5, None, 3]}))
    source.add(save_silhouette(tmp_path / "a.png"))
    if suffix in ("parquet", "csv"):
        source.add_series(make_radial_series(np.random.default_rng(1), 2, 256))
    assert source.export(tmp_path / f"all.{suffix}") == target.add(tmp_path / f"all.{suffix}").added == len(source)
    for a, b in zip(source.shapes(), target.shapes(), strict=True):
        assert (a.name, a.metadata, a.box, a.sax_word) == (b.name, b.metadata, b.box, b.sax_word)
        np.testing.assert_allclose(a.series, b.series, atol=1e-6)


def test_a_multi_batch_export_preserves_attributes_and_outlines_aligned(db, tmp_path):
    collection, rng = db.create_collection("c"), np.random.default_rng(0)
    outlines = [blob[: 60 + index % 30] for index, blob in enumerate(make_blob_outlines(rng, 2500))]
    collection.add_outlines(outlines, names=map(str, range(2500)))
    collection.add_series(make_radial_series(rng, 100, 50))
    collection.add_outlines(outlines[:5], names=map(str, range(5)))
    assert collection.export(tmp_path / "all.parquet", where="id % 7 != 0") == len(
        selected := collection.shapes("id % 7 != 0")
    )
    frame = pl.read_parquet(tmp_path / "all.parquet")
    assert frame["id"].to_list() == [shape.id for shape in selected]
    assert np.array_equal(frame["series"].to_list(), [shape.series for shape in selected])
    assert frame["y"].to_list() == [shape.area and outlines[int(shape.name)][:, 1].tolist() for shape in selected]


def test_an_export_includes_a_file_that_is_replaced_during_it(db, tmp_path, monkeypatch):
    collection, path = db.create_collection("c"), save_silhouette(tmp_path / "a.png")
    collection.add_outlines(FIGURES[:2], names=["deleted", "retained"])
    collection.add(path)
    read_ids = shape_data.read_ids

    def read_ids_and_write(*arguments):
        monkeypatch.undo()
        ids = read_ids(*arguments)
        collection.delete(where="name = 'deleted'")
        collection.add(save_silhouette(path, 3))
        return ids

    monkeypatch.setattr(shape_data, "read_ids", read_ids_and_write)
    assert collection.export(tmp_path / "words.csv", "words") == 2
    assert list(pd.read_csv(tmp_path / "words.csv")["name"]) == ["retained", "a.png"]


def test_tables_have_confidence_and_external_id_unless_a_key_has_the_name(db, tmp_path):
    collection = db.create_collection("c")
    collection.add_outlines(FIGURES[:2], external_ids=["A-1", None])
    collection.export(tmp_path / "all.parquet")
    for frame in (pl.DataFrame(collection.shapes()), pl.read_parquet(tmp_path / "all.parquet")):
        rows = frame.select("external_id", "confidence", "review_reason", "pixel_size").rows()
        assert rows == [("A-1", 1, None, None), (None, 1, None, None)]
    collection.set_metadata(collection.shapes(), {"confidence": "high"})
    frame = pl.DataFrame(collection.pairs())
    assert frame.select("a_external_id", "b_confidence", "b_builtin_confidence").rows() == [("A-1", "high", 1)]
