"""Queries on dense clusters, across boundaries, and on large inputs."""

from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import shapedex
from shapedex_server.forest import hits, incremental
from shapedex_server.queries import dense_motifs
from support.server import embedded_only
from support.synthetic_shapes import (
    LETTER_F,
    draw_silhouette,
    make_clustered_series,
    make_radial_outline,
    make_radial_series,
)


def get_names(motif):
    return {motif.centre.name, *(member.shape.name for member in motif.members)}


@embedded_only
@pytest.mark.shared_store
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("normalization", "unrelated_count", "noise"), [("mean", 300, 0.004), ("mean", 60, 0.02), ("zscore", 3000, 0.002)]
)
def test_planted_clusters_are_the_largest_motifs_and_complete(db, normalization, unrelated_count, noise, seed):
    rng, sizes = np.random.default_rng(seed), [25, 12, 8, 5, 4]
    prototypes = np.repeat(make_radial_series(rng, 5, 256), sizes, axis=0)
    members = [
        np.roll(row, rng.integers(256)) for row in prototypes * make_radial_series(rng, sum(sizes), 256) ** (2 * noise)
    ]
    labels = [f"{cluster}-{index}" for cluster, size in enumerate(sizes) for index in range(size)]
    collection = db.create_collection("c", normalize=normalization)
    collection.add_series(make_radial_series(rng, unrelated_count, 256, harmonics=12))
    collection.add_series(members, names=labels)
    result = collection.motifs(k=10)
    assert [get_names(motif) for motif in result[:5]] == [
        {n for n in labels if n[0] == str(index)} for index in range(5)
    ]
    assert f"threshold {result.threshold:g}" in repr(result)
    assert collection.motifs(k=10, threshold=result.threshold) == result


def test_a_higher_threshold_only_appends_pairs(db):
    collection = db.create_collection("c", length=64)
    collection.add_series(make_clustered_series(np.random.default_rng(0), 700, 64))
    previous_pairs = []
    for threshold in (0, 0.03, 0.05, 0.08, 0.2, np.inf):
        result = collection.pairs(threshold=threshold).columns()
        pairs = list(zip(result["a_id"].tolist(), result["b_id"].tolist(), strict=True))
        assert pairs[: len(previous_pairs)] == previous_pairs and (len(pairs) > len(previous_pairs) or not threshold)
        previous_pairs = pairs
    assert len(set(previous_pairs)) == 700 * 699 // 2


@pytest.fixture
def low_result_limit(monkeypatch):
    monkeypatch.setattr(hits, "MAX_HITS", 50_000)
    monkeypatch.setattr(dense_motifs, "MAX_LISTED_PAIRS", 25_000)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_copies_whose_pairs_exceed_the_result_limit_are_one_motif(db, low_result_limit, noise):
    rng = np.random.default_rng(1)
    copies = make_radial_series(rng, 1, 32) * (1 + noise * rng.normal(size=(4200, 32)))  # More than one message.
    collection = db.create_collection("c", length=32)
    collection.add_series(np.vstack([make_radial_series(rng, 50, 32), copies]))
    for options in ({}, {"threshold": 0.01, "grouping": "linked"}):
        assert len(collection.motifs(**options)[0].members) == 4199


def test_a_result_over_the_size_limit_is_rejected(db, low_result_limit):
    collection = db.create_collection("c", length=16)
    raw_series = make_radial_series(np.random.default_rng(2), 1000, 16)
    collection.add_series(raw_series)
    for query in (collection.pairs, lambda **options: collection.search_many(raw_series, **options)):
        with pytest.raises(shapedex.LimitExceeded, match="lower the threshold"):
            query(threshold=9)
    assert len(collection.pairs(k=5, threshold=9)) == 5
    assert len(collection.motifs(threshold=9)[0].members) == 999


@embedded_only
def test_planted_pairs_are_found_across_block_and_batch_boundaries(db):
    rng = np.random.default_rng(3)
    raw_series = 1 + rng.random((40_000, 16))
    bounds = [15, 63, 1023, 4095, 32_767, 33_000]
    planted = [(bound, bound + 1) for bound in bounds] + [(0, 39_999), (100, 32_900)]
    for a, b in planted:
        raw_series[b] = np.roll(raw_series[a], 5) * (1 + 1e-3 * rng.normal(size=16))
    collection = db.create_collection("c", length=16)
    collection.add_series(raw_series[:33_001], names=range(33_001))
    collection.pairs(threshold=0)
    collection.add_series(raw_series[33_001:], names=range(33_001, 40_000))
    assert sorted((int(p.a.name), int(p.b.name)) for p in collection.pairs(threshold=0.005)) == sorted(planted)


@embedded_only
def test_a_join_does_not_compare_shapes_within_one_collection(db):
    a, b, shared = make_radial_series(np.random.default_rng(4), 3, 32)
    left, right = (db.create_collection(name, length=32) for name in ("left", "right"))
    # Comparing within a side would take 800 million distances.
    left.add_series([a] * 40_000 + [shared])
    right.add_series([b] * 40_000 + [shared])
    [pair] = left.join(right, threshold=0.01)
    assert (pair.a, pair.b) == (left.shapes()[-1], right.shapes()[-1])


@embedded_only
def test_adding_one_shape_to_100000_builds_only_a_delta_tree(open_database, monkeypatch):
    with open_database() as db:
        collection = db.create_collection("c", length=16)
        collection.add_series(make_radial_series(np.random.default_rng(5), 100_000, 16))
        assert collection.search(LETTER_F, k=1)[0].distance > 0
        monkeypatch.setattr(incremental, "build_forest", build_forest := Mock(wraps=incremental.build_forest))
        collection.add_outlines([LETTER_F], names=["new"])
        assert collection.search(LETTER_F, k=1)[0].shape.name == "new"
        assert [len(call.args[0]) for call in build_forest.call_args_list] == [1]
    with open_database() as db:
        assert db.collection("c").search(LETTER_F, k=1)[0].shape.name == "new"


@embedded_only
def test_icons_on_black_are_not_duplicates_and_blank_images_are_flagged(db, tmp_path):
    for number, series in enumerate([np.tile([14, 6], 5), np.full(40, 12), np.full(3, 14), np.full(4, 14)]):
        page = Image.new("L", (256, 256))
        page.paste(draw_silhouette(make_radial_outline(series)), (100, 100))
        page.save(tmp_path / f"icon{number}.png")
    for intensity in (0, 254, 255):
        Image.new("L", (200, 200), intensity).save(tmp_path / f"blank{intensity}.png")
    collection = db.create_collection("c")
    collection.add(tmp_path / "*.png", objects="none")
    result = collection.duplicates()
    assert len(result) == 0 and ["blank" in match.image for match in result.blank] == [True] * 3


def test_a_30_megabyte_tiff_is_added_and_its_10000_outlines_are_read(db, tmp_path):
    tile = draw_silhouette(make_radial_outline(np.full(5, 20)), foreground=0, background=255).resize((32, 32))
    Image.fromarray(np.tile(np.asarray(tile), (100, 100))).convert("RGB").save(tmp_path / "page.tif")
    assert (tmp_path / "page.tif").stat().st_size > 30e6
    collection = db.create_collection("c")
    assert collection.add(tmp_path / "page.tif", min_size=5).added == 10_000
    assert sum(len(shape.outline) > 3 for shape in collection.shapes()) == 10_000


@embedded_only
def test_the_file_grows_in_proportion_to_small_batches(open_database, tmp_path):
    raw_series = make_radial_series(np.random.default_rng(6), 5000, 256)
    for chunk in np.split(raw_series, 4):
        with open_database() as db:
            collection = db.create_collection("c", exist_ok=True)
            for batch in np.split(chunk, 25):
                collection.add_series(batch)
    assert sum(file.stat().st_size for file in tmp_path.glob("store.duckdb*")) < 4 * raw_series.size * 4


@embedded_only
@pytest.mark.parametrize("copy_count", [0, 30])
def test_a_large_k_returns_a_prefix_of_all_pairs(db, copy_count):
    raw_series = make_clustered_series(np.random.default_rng(7), 12_000, 16, cluster_count=400)
    raw_series[:copy_count] = raw_series[0]
    collection = db.create_collection("c", length=16)
    collection.add_series(raw_series)
    all_pairs = collection.pairs(threshold=0.03)
    assert len(all_pairs) > 2500
    for k in (65, 400, 2500):
        assert collection.pairs(k=k) == all_pairs[:k]
    bound = all_pairs[999].distance
    assert collection.pairs(k=3000, threshold=bound) == collection.pairs(threshold=bound)


@embedded_only
def test_ties_among_exact_copies_are_broken_by_the_lowest_ids(db):
    raw_series = make_radial_series(np.random.default_rng(8), 3000, 16)
    raw_series[700::2], raw_series[[5, 2001]] = raw_series[700], raw_series[5]
    collection = db.create_collection("c", length=16)
    collection.add_series(raw_series)
    expected = [(6, 2002), *((701, b) for b in range(703, 711, 2))]
    assert [(pair.a.id, pair.b.id) for pair in collection.pairs(k=5)] == expected
    assert [(pair.a.id, pair.b.id) for pair in collection.join("c", k=5)] == expected
    discords = collection.discords(k=3, where="id % 2 = 1 AND id > 700")
    assert [(discord.shape.id, discord.nearest.shape.id) for discord in discords] == [
        (701, 703),
        (703, 701),
        (705, 701),
    ]
