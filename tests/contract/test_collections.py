"""Creating, populating, listing and deleting collections."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import shapedex
from support.synthetic_shapes import (
    FIGURES,
    LETTER_F,
    draw_silhouette,
    make_radial_series,
    save_silhouette,
    transform_outline,
)

pytestmark = pytest.mark.shared_store


def test_collections_are_created_listed_and_deleted(db):
    db.create_collection("b", length=100, normalize="zscore", word_length=7, alphabet=5).add_outlines([LETTER_F])
    db.create_collection("a")
    settings = [
        (item.name, len(item), item.length, item.normalize, item.word_length, item.alphabet)
        for item in db.collections()
    ]
    assert settings == [("a", 0, 256, "mean", 20, 4), ("b", 1, 100, "zscore", 7, 5)]
    assert db.create_collection("b", exist_ok=True).length == 100
    for options in ({}, {"exist_ok": True, "length": 256}):
        with pytest.raises(shapedex.AlreadyExists):
            db.create_collection("b", **options)
    stale_handle = db.collection("b")
    assert len(stale_handle.search(LETTER_F)) == 1
    db.delete_collection("b")
    with pytest.raises(shapedex.NotFound, match="the store has 'a'"):
        stale_handle.search(LETTER_F)
    assert len(db.create_collection("b").search(LETTER_F)) == 0
    assert list(db.sql("SELECT count(*) FROM shapes")) == [(0,)]


def test_an_empty_collection_returns_empty_results(db):
    empty = db.create_collection("c")
    results = [empty.pairs(), empty.motifs(), empty.discords(), empty.shapes(), empty.join(empty), empty.duplicates()]
    results += [empty.search(LETTER_F), empty.join(empty, each=1), empty.pairs(method="projection", across="image")]
    assert [(list(result), len(pl.DataFrame(result))) for result in results] == [([], 0)] * len(results)
    assert empty.search_many([]) == [] and empty.add_series([]).added == empty.add_outlines([]).added == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda collection: collection.database.create_collection(" "), "name"),
        (lambda collection: collection.database.create_collection("x", length=1), "length must be from 4"),
        (lambda collection: collection.database.create_collection("x", normalize="max"), "'mean', 'zscore'"),
        (lambda collection: collection.database.create_collection("x", length=8, word_length=9), "word_length"),
        (lambda collection: collection.search(LETTER_F, k=0), "k must be at least 1"),
        (lambda collection: collection.search(LETTER_F, k="ten"), "`k` cannot be 'ten'"),
        (lambda collection: collection.search(np.ones((5, 5))), r"shape \(5, 5\)"),
        (lambda collection: collection.search(b"not an image"), "the query image"),
        (lambda collection: collection.search(Image.new("L", (50, 50))), "no figure was found.*blank"),
        (lambda collection: collection.pairs(threshold=float("nan")), "threshold must be at least 0"),
        (lambda collection: collection.pairs(where="colour = 'red'"), "where.*colour"),
        (lambda collection: collection.pairs(across="colour"), "across.*colour"),
        (lambda collection: collection.pairs(time_budget=1), "projection"),
        (lambda collection: collection.duplicates(method="hash"), "'copy', 'signature'"),
        (lambda collection: collection.duplicates(threshold=80), "threshold must be from -1 to 1"),
        (lambda collection: collection.newick(gamma=7), "gamma must be from -1 to 1"),
        (lambda collection: collection.similar_images(Image.new("L", (50, 50)), phi=0.9), "phi.*signature"),
        (lambda collection: collection.join(collection, context=True), "with each"),
        (lambda collection: collection.join(collection.database.create_collection("x", length=64)), "same length"),
        (lambda collection: collection.add_series([[1, -2, 3]]), "series 0 .*zscore"),
        (lambda collection: collection.add_series([[1, 2, 3], [1, np.inf, 3]]), "series 1 .*infinite"),
        (lambda collection: collection.add_series([[1, 2, 3], [1, 2]]), "rows of equal length"),
        (lambda collection: collection.add_series([[1, 2, 3]], names=["a", "b"]), "names"),
        (lambda collection: collection.add_series([[1, 2, 3]], metadata=[{"a": object()}]), "metadata"),
        (lambda collection: collection.add_series([[1, 2, 3]], metadata=[7]), "metadata must be a mapping"),
        (lambda collection: collection.add_outlines(LETTER_F), r"list of \(m, 2\)"),
        (lambda collection: collection.add(np.ones((3, 3))), "add_series"),
        (lambda collection: collection.delete("id > 0"), "where="),
        (lambda collection: collection.database.create_collection("x", region=(0, 0, 0, 10)), "region must be"),
        (lambda collection: collection.search(draw_silhouette(LETTER_F), region=(0, 0, np.nan, 10)), "region must be"),
    ],
)
def test_the_error_names_the_invalid_argument(db, call, message):
    collection = db.create_collection("c")
    collection.add_outlines([LETTER_F])
    with pytest.raises(shapedex.InvalidInput, match=message):
        call(collection)
    assert len(collection) == 1


def test_an_invalid_row_in_a_later_batch_rolls_back_the_add(db):
    series, collection = np.ones((40_000, 4)), db.create_collection("c", length=4)
    series[-1, 0] = np.nan
    with pytest.raises(shapedex.InvalidInput, match="series 39999"):
        collection.add_series(series)
    assert len(collection) == 0


def test_every_kind_of_query_finds_the_same_shape(db, tmp_path):
    path, collection, other = (
        save_silhouette(tmp_path / "a.png"),
        db.create_collection("c"),
        db.create_collection("o", length=99),
    )
    for target in (collection, other):
        target.add_outlines(FIGURES[1:])
        target.add(path)
    shape = collection.shapes()[-1]
    queries = [path, str(path), path.read_bytes(), Image.open(path), shape.outline, shape.outline.tolist()]
    queries += [shape.series + 1, other.shapes()[-1]]
    assert [matches[0][:2] for matches in collection.search_many(queries)] == [(shape, 0)] * len(queries)
    assert shape not in [match.shape for match in collection.search(shape, k=99)]
    np.testing.assert_array_equal(collection.trace(path).outline, shape.outline)
    with shapedex.connect(tmp_path / "other.duckdb") as other_db:
        [shape_id] = other_db.create_collection("c").add(path).ids
        other_store_shape = other_db.collection("c").shapes()[0]
        assert collection.search(other_store_shape)[0].shape == shape and shape_id != shape.id
        with pytest.raises(shapedex.InvalidInput, match="another store"):
            collection.delete(other_store_shape)
    with pytest.raises(shapedex.StoreError, match="closed"):
        _ = other_db.collection("c")


def test_results_are_sequences_and_tables(db):
    collection = db.create_collection("c")
    collection.add_outlines([LETTER_F, transform_outline(LETTER_F, 90, 2), FIGURES[0]], names=["f", "g", "h"])
    collection.add_series([np.arange(1, 9)], names=["series"])
    pairs = collection.pairs()
    assert pairs[-1] == list(pairs)[5] == pairs[::-1][0] and pairs[1:3] == list(pairs)[1:3] and pairs[0] in pairs
    with pytest.raises(IndexError):
        pairs[6]
    assert duckdb.sql("SELECT a_name, b_name, angle, round(scale, 3) FROM pairs LIMIT 1").fetchall() == [
        ("f", "g", 90, 2)
    ]
    assert pl.DataFrame(pairs)["angle"].null_count() == pd.DataFrame.from_arrow(pairs)["angle"].isna().sum() == 3
    assert pl.DataFrame(collection.motifs()).select("motif", "centre_name", "name").rows() == [(1, "f", "g")]
    assert pd.DataFrame.from_arrow(collection.shapes())["area"][0] == collection.shapes()[0].area == 38
    assert pl.DataFrame(collection.discords(k=1))["distance"][0] == collection.discords(k=1).distances[0]


def test_progress_is_reported(db):
    collection, updates = db.create_collection("c", length=16), []
    db.progress = lambda *update: updates.append(update)
    collection.add_series(make_radial_series(np.random.default_rng(2), 40_000, 16))
    assert updates[0][1] < 40_000 and updates[-1] == ("adding", 40_000, 40_000)


def test_a_store_has_one_identity_by_url_and_by_path(new_db, store_path):
    new_db.create_collection("c").add_outlines(FIGURES[:3])
    shape = new_db.collection("c").shapes()[0]
    with shapedex.connect(store_path) as second_db:
        assert len(second_db.collection("c").search(shape)) == 2
        assert second_db.collection("c").delete(shape) == 1
