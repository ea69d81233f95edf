import numpy as np
import pytest

from naive.warping import compute_dtw, compute_dtw_by_shift
from shapedex_server.distances.exact import Invariances
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.metrics.base import Query
from shapedex_server.metrics.dtw.metric import DtwMetric
from shapedex_server.metrics.euclidean import EuclideanMetric
from support.deformations import make_lobed_outline, make_outline_clusters
from support.outline_sets import OutlineSet, create_metric, search_row
from support.selections import make_selection
from support.synthetic_shapes import transform_outline


def make_random_walks(count, length):
    steps = np.random.default_rng(length).normal(size=(count, length))
    series = np.cumsum(steps - steps.mean(1, keepdims=True), axis=1)
    return ((series - series.mean(1, keepdims=True)) / series.std(1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("mirror", [True, False])
@pytest.mark.parametrize(("length", "band_width"), [(8, 1), (16, 16), (37, 0), (37, 3), (70, 2), (100, 5)])
def test_distances_shifts_and_pruning_equal_the_reference(length, band_width, mirror):
    series = make_random_walks(20, length)
    metric = create_metric(DtwMetric, make_selection(series), Invariances(mirror), band=band_width / length)
    expected = np.array([compute_dtw(series[0], other, band_width, mirror) for other in series[1:]])
    hits = search_row(metric, 0, UNLIMITED, np.inf)
    assert hits["b"].tolist() == (np.argsort(expected) + 1).tolist()
    np.testing.assert_allclose(hits["distance"], np.sort(expected), atol=1e-6)
    for hit in hits[:4]:
        oriented = series[0, ::-1] if hit["mirrored"] else series[0]
        assert compute_dtw_by_shift(oriented, series[hit["b"]], band_width)[hit["shift"]] == pytest.approx(
            hit["distance"], abs=1e-6
        )
    assert search_row(metric, 0, 3, np.inf)["b"].tolist() == hits["b"][:3].tolist()
    assert search_row(metric, 0, UNLIMITED, hits["distance"][4])["b"].tolist() == hits["b"][:5].tolist()


def test_pruning_retains_the_nearest_among_many_close_shapes():
    metric = create_metric(DtwMetric, OutlineSet(make_outline_clusters(10, 30)).selection, Invariances(), band=0.03)
    for row in range(0, 300, 37):
        query = Query(metric.selection.features.take([row]), row)
        unpruned = [
            metric.measure_rows(query, np.array([other], np.int32), 1, np.inf)["distance"][0] for other in range(300)
        ]
        assert metric.find_nearest(query, 10, np.inf)["distance"].tolist() == sorted(unpruned)[1:11]


@pytest.mark.parametrize("invariances", [Invariances(), Invariances(False), Invariances(True, 25.0)])
def test_a_band_of_zero_equals_the_euclidean_distance(invariances):
    selection = OutlineSet(make_outline_clusters(4, 8), length=100).selection
    euclidean = create_metric(EuclideanMetric, selection, invariances)
    expected = euclidean.find_nearest(Query(selection.features.take([5]), 5), 20, np.inf)
    hits = create_metric(DtwMetric, selection, invariances, band=0.0).find_nearest(
        Query(selection.features.take([5]), 5), 20, np.inf
    )
    for field in ("b", "shift", "mirrored"):
        assert hits[field].tolist() == expected[field].tolist()
    np.testing.assert_allclose(hits["distance"], expected["distance"], atol=1e-6)
    np.testing.assert_allclose(hits["angle"], expected["angle"], atol=1e-3)


def test_copies_tie_to_the_lower_row_and_a_constant_series_is_not_mirrored():
    selection = make_selection(np.zeros((50, 32), np.float32))
    hits = create_metric(DtwMetric, selection, Invariances(), band=0.1).find_nearest(
        Query(selection.features.take([0]), 1), 3, 0.0
    )
    assert hits[["b", "distance", "shift", "mirrored"]].tolist() == [(row, 0, 0, False) for row in (0, 2, 3)]


def test_a_cancelled_scan_compares_nothing():
    metric = OutlineSet([make_lobed_outline(0), transform_outline(make_lobed_outline(0), 30)]).bind_metric(DtwMetric)
    metric.executor.cancellation.cancel()
    assert not len(search_row(metric, 0, 1, np.inf))
