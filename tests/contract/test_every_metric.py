"""One suite for every metric: `tests/vision` runs it for those that need the models."""

import pytest

import shapedex
from shapedex_server.metrics.registry import METRICS
from support.deformations import bend_outline, make_outline_clusters
from support.metric_suite import SHAPE_COUNT, check_every_query, get_metadata
from support.minimal_metric import PeakMetric
from support.synthetic_shapes import draw_silhouette

pytestmark = pytest.mark.shared_store


@pytest.fixture(
    params=[*(metric for metric in METRICS.values() if not metric.needs_images()), PeakMetric],
    ids=lambda metric_type: metric_type.name,
)
def metric(request, monkeypatch):
    monkeypatch.setitem(METRICS, request.param.name, request.param)
    return request.param.name


def test_every_query_agrees_with_the_distance_matrix(db, metric):
    collection = db.create_collection("shapes")
    outlines = make_outline_clusters(4, 5)
    outlines[-1] = bend_outline(outlines[0], 0, 0.002)  # a near copy, for the automatic threshold
    collection.add_outlines(outlines, metadata=map(get_metadata, range(SHAPE_COUNT)))
    check_every_query(collection, metric)


def test_every_query_accepts_an_empty_collection(db, metric):
    empty = db.create_collection("empty")
    assert not empty.search(make_outline_clusters(1, 1)[0], metric=metric)
    assert not any(query(metric=metric) for query in (empty.pairs, empty.motifs, empty.discords))
    assert not empty.join(empty, each=1, metric=metric)


def test_an_unknown_metric_is_rejected_with_the_registered_names(db):
    with pytest.raises(shapedex.InvalidInput, match=r"metric must be one of 'euclidean', .*got 'cosine'"):
        db.create_collection("empty").motifs(metric="cosine")


def test_appearance_names_a_shape_that_has_no_image(db):
    collection = db.create_collection("outlines")
    collection.add_outlines(make_outline_clusters(1, 2), names=["first", "second"])
    with pytest.raises(shapedex.InvalidInput, match="'first' in 'outlines' has only an outline") as raised:
        collection.pairs(metric="appearance")
    assert not collection.pairs(metric="combined", where=str(raised.value).split('"')[3])


def test_appearance_names_the_extra_if_it_is_not_installed(db, tmp_path, monkeypatch):
    monkeypatch.setattr("shapedex_server.models.loading.find_spec", lambda name: None)
    draw_silhouette(make_outline_clusters(1, 1)[0] * 40).save(tmp_path / "a.png")
    db.create_collection("images").add(tmp_path / "a.png")
    with pytest.raises(shapedex.InvalidInput, match=r"needs the vision extra.*\[vision\]"):
        db.collection("images").discords(metric="appearance")
