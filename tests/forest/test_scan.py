"""The linear scan, against a naive reference and against the forest."""

import numpy as np
import pytest

from naive import shapes as naive
from shapedex_server.distances.exact import Invariances
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.forest.scan import scan_rows
from shapedex_server.metrics import selection
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.queries.discords import find_discords
from support.selections import make_features, make_selection


def make_series_with_copies(rng, count):
    series = rng.normal(size=(12, 40))[rng.integers(12, size=count)] + 0.2 * rng.normal(size=(count, 40))
    series[rng.random(count) < 0.1] = series[0]
    return series - series.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("k", [1, 7, UNLIMITED])
def test_scan_equals_brute_force(k):
    series = make_series_with_copies(np.random.default_rng(0), 60)
    features, rows = make_features(series), np.arange(0, 60, 2, dtype=np.int32)
    hits = scan_rows(Invariances().make_comparison(features, features), rows + 1, rows, k, np.inf)
    expected = np.sort(naive.compute_distances(series[rows + 1], series[rows]), axis=1)[:, :k]
    np.testing.assert_allclose(hits["distance"], expected.ravel(), atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_scan_and_forest_return_identical_hits(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    series, other_series = np.split(make_series_with_copies(rng, 300), [200])
    mask, labels = rng.random(200) < 0.8, rng.integers(1, 4, 300, np.int32)

    def run_queries(max_scanned_rows):
        monkeypatch.setattr(selection, "_MAX_SCANNED_ROWS", max_scanned_rows)
        metric = EuclideanMetric(make_selection(series, mask=mask, labels=labels[:200]))
        other = EuclideanMetric(make_selection(other_series, labels=labels[200:]))
        results = [
            *(metric.join_closest(right, k, 0.3) for right in (None, other) for k in (3, 500, UNLIMITED)),
            metric.join_nearest(other, metric.selection.rows, 4, np.inf),
            find_discords(metric, 5, 0.0),
        ]
        assert all(map(len, results))
        return [hits[["distance", "a", "b", "shift", "mirrored"]].tolist() for hits in results]

    assert run_queries(max_scanned_rows=1000) == run_queries(max_scanned_rows=0)
