"""Searches and joins under the DTW and elastic metrics, and with re-ranking."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import shapedex
from naive.warping import compute_dtw
from support.deformations import bend_outline, make_lobed_outline, make_outline_clusters
from support.server import embedded_only
from support.synthetic_shapes import transform_outline

pytestmark = pytest.mark.shared_store

RANKINGS = [{"metric": "dtw"}, {"metric": "elastic"}, {"context": True}, {"metric": "elastic", "context": True}]
each_ranking = pytest.mark.parametrize("ranking", RANKINGS, ids=lambda ranking: "-".join(map(str, ranking.values())))


def get_names(matches):
    return [match.shape.name for match in matches]


def create_clusters(db, name="figures", **settings):
    """Create six clusters of five shapes, each named by its index."""
    collection = db.create_collection(name, **settings)
    metadata = [{"cluster": index // 5, "odd": index % 2} for index in range(30)]
    collection.add_outlines(make_outline_clusters(6, 5), names=[str(index) for index in range(30)], metadata=metadata)
    return collection


@each_ranking
def test_a_rotated_copy_ranks_first_with_its_alignment(db, ranking):
    figures = create_clusters(db)
    figures.add_outlines([transform_outline(make_lobed_outline(40), 50, 2, flip=True)], names=["copy"])
    [match] = figures.search(make_lobed_outline(40), k=1, **ranking)
    assert (match.shape.name, match.mirrored, match.shift) == (
        "copy",
        True,
        figures.search(make_lobed_outline(40))[0].shift,
    )
    assert (match.distance, match.angle, match.scale) == pytest.approx((0, 50, 2), abs=0.01)


@each_ranking
def test_options_are_applied(db, ranking):
    figures = create_clusters(db)
    query = figures.shapes()[7]
    all_matches = figures.search(query, k=100, **ranking)
    assert sorted(map(int, get_names(all_matches))) == [index for index in range(30) if index != 7]
    boundary = np.sort(all_matches.distances)[5]
    assert (
        np.sort(figures.search(query, threshold=boundary, **ranking).distances).tolist()
        == sorted(all_matches.distances)[:6]
    )
    assert sorted(map(int, get_names(figures.search(query, k=5, where="cluster = 4", **ranking)))) == [
        20,
        21,
        22,
        23,
        24,
    ]
    assert any(match.mirrored for match in all_matches)
    assert not any(match.mirrored for match in figures.search(query, k=29, mirror=False, **ranking))
    assert max(abs(match.angle) for match in figures.search(query, max_rotation=30, **ranking)) <= 30.001
    assert not figures.search(query, where="cluster = 99", **ranking)


@each_ranking
def test_search_many_and_join_agree_with_search(db, ranking):
    figures, others = create_clusters(db), db.create_collection("others")
    others.add_outlines([bend_outline(make_lobed_outline(seed), 99) for seed in range(3)])
    queries = [*others.shapes(), figures.shapes()[0], make_lobed_outline(2)]
    individual = [figures.search(query, k=3, **ranking) for query in queries]
    assert list(map(get_names, figures.search_many(queries, k=3, **ranking))) == list(map(get_names, individual))
    expected = [
        (query.id, m.shape.id, m.distance)
        for query, matches in zip(queries[:3], individual, strict=False)
        for m in matches
    ]
    assert [(pair.a.id, pair.b.id, pair.distance) for pair in others.join(figures, each=3, **ranking)] == expected


@each_ranking
def test_a_join_with_itself_skips_the_same_shape_and_label(db, ranking):
    figures = create_clusters(db)
    pairs = figures.join(figures, each=2, **ranking)
    assert len(pairs) == 60
    assert all(pair.a.id != pair.b.id for pair in pairs)
    across = figures.join(figures, each=2, across="cluster", where="odd = 1", **ranking)
    assert len(across) == 30
    assert all(pair.a.metadata["cluster"] != pair.b.metadata["cluster"] and pair.b.metadata["odd"] for pair in across)


@embedded_only
@each_ranking
def test_results_reflect_adds_deletes_and_restarts(open_database, ranking):
    with open_database() as db:
        figures = db.create_collection("empty")
        assert not figures.search(make_lobed_outline(1), **ranking)
        figures = create_clusters(db)
        assert figures.search(make_lobed_outline(1), **ranking)[0].distance > 0
        figures.add_outlines([make_lobed_outline(1), make_lobed_outline(1)], names=["first", "second"])
        matches = figures.search(make_lobed_outline(1), k=2, **ranking)
        assert get_names(matches) == ["first", "second"]
        figures.delete([matches[0].shape])
        assert "first" not in get_names(figures.search(make_lobed_outline(1), k=40, **ranking))
        figures.delete(where="cluster >= 3")
        before = [
            (match.shape.name, match.distance) for match in figures.search(make_lobed_outline(1), k=40, **ranking)
        ]
        assert len(before) == 16
    with open_database() as db:
        after = db.collection("figures").search(make_lobed_outline(1), k=40, **ranking)
        assert [(match.shape.name, match.distance) for match in after] == before


def test_a_shape_deleted_before_the_first_elastic_search_is_not_found(db):
    figures = create_clusters(db)
    figures.delete([figures.search(make_outline_clusters(1, 1)[0], k=1)[0].shape])
    assert sorted(map(int, get_names(figures.search(make_lobed_outline(0), k=40, metric="elastic")))) == list(
        range(1, 30)
    )


def test_an_image_finds_its_cluster(db):
    image = Image.new("L", (300, 300), 255)
    ImageDraw.Draw(image).polygon((make_lobed_outline(3) * 70 + 150).ravel().tolist(), fill=0)
    matches = create_clusters(db, length=100, normalize="zscore").search(image, k=3, metric="elastic")
    assert [match.shape.metadata["cluster"] for match in matches] == [3, 3, 3]


def test_dtw_on_series_equals_the_naive_distance(db):
    raw_series = np.random.default_rng(0).normal(size=(9, 40)).cumsum(1)
    scores = (raw_series - raw_series.mean(1, keepdims=True)) / raw_series.std(1, keepdims=True)
    collection = db.create_collection("series", length=40, normalize="zscore")
    collection.add_series(raw_series[1:])
    matches = collection.search(raw_series[0], metric="dtw", band=0.1)
    np.testing.assert_allclose(
        matches.distances, sorted(compute_dtw(scores[0], other, 4) for other in scores[1:]), atol=1e-5
    )
    assert matches[0].angle is None
    unwarped = collection.search(raw_series[0], metric="dtw", band=0)
    np.testing.assert_allclose(unwarped.distances, collection.search(raw_series[0]).distances, atol=1e-6)


def test_results_report_whether_they_are_exact(db):
    figures = create_clusters(db)
    assert figures.search(make_lobed_outline(0), metric="dtw").exact
    assert figures.search(make_lobed_outline(0), metric="elastic", shortlist=30).exact
    assert not figures.search(make_lobed_outline(0), metric="elastic", shortlist=29).exact
    assert not figures.search(make_lobed_outline(0), metric="elastic").exact
    assert not figures.search_many([make_lobed_outline(0)], metric="dtw", context=True)[0].exact
    assert not figures.join(figures, each=1, metric="elastic").exact


def test_unsupported_options_are_refused(db):
    figures = create_clusters(db)
    for options, message in [
        ({"band": 0.1}, 'band requires metric="dtw"'),
        ({"metric": "dtw", "band": 5}, "band must be from 0 to 1"),
        ({"metric": "dtw", "band": float("nan")}, "band must be from 0 to 1"),
        ({"metric": "dtw", "shortlist": 50}, 'shortlist requires metric="elastic"'),
        ({"metric": "elastic", "shortlist": 0}, "shortlist must be at least 1"),
        ({"metric": "elastic", "shortlist": 5}, "got shortlist=5 and k=10"),
    ]:
        with pytest.raises(shapedex.InvalidInput, match=message):
            figures.search(make_lobed_outline(0), **options)
    with pytest.raises(shapedex.InvalidInput, match="takes only"):
        figures.pairs(metric="elastic", method="projection")
    with pytest.raises(shapedex.InvalidInput, match="a query is a bare series"):
        figures.search(np.arange(1.0, 50), metric="elastic")


def test_elastic_names_a_stored_series_and_the_filter_that_excludes_it(db):
    figures = create_clusters(db)
    figures.add_series(np.ones((1, 50)), names=["flat"])
    with pytest.raises(shapedex.InvalidInput, match=r"'flat' in 'figures' is a bare series.*area IS NOT NULL"):
        figures.search(make_lobed_outline(0), metric="elastic")
    assert (
        len(figures.search(make_lobed_outline(0), k=40, metric="elastic", context=True, where="area IS NOT NULL")) == 30
    )
