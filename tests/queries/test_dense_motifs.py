"""Motifs where there are too many close pairs to list."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from naive import shapes as naive
from shapedex_server.forest.hits import UNLIMITED
from shapedex_server.metrics.euclidean import EuclideanMetric
from shapedex_server.queries import dense_motifs
from shapedex_server.queries.motifs import assign_motifs
from support.selections import make_selection, measure_all_pairs
from support.synthetic_shapes import make_clustered_series


@pytest.mark.parametrize("seed", range(6))
def test_motifs_in_dense_clusters_equal_brute_force(seed, monkeypatch):
    monkeypatch.setattr(dense_motifs, "MAX_LISTED_PAIRS", [0, 300][seed % 2])
    monkeypatch.setattr(dense_motifs, "_MIN_DENSE_DEGREE", 5)
    rng = np.random.default_rng(seed)
    series = naive.normalize_series(make_clustered_series(rng, 200, 16, noise=0.02))
    labels = rng.integers(3, size=200 * (seed > 3), dtype="i4")
    selection = make_selection(series, labels=labels)
    matrix = measure_all_pairs(selection.features)["distance"]
    matrix = np.where(labels[:, None] == labels, np.inf, matrix) if len(labels) else matrix
    threshold = np.quantile(matrix[np.isfinite(matrix)], 0.08)
    assignment = assign_motifs(EuclideanMetric(selection), UNLIMITED, threshold, linked=False)
    actual = {centre: set(np.flatnonzero(assignment == centre)) for centre in set(assignment) - {-1}}
    assert actual == dict(naive.find_motifs(matrix, threshold))


@pytest.mark.parametrize("quantile", [0.002, 0.02, 0.2])
def test_linked_motifs_in_dense_clusters_are_the_connected_components(quantile):
    rng = np.random.default_rng(0)
    series = naive.normalize_series(make_clustered_series(rng, 600, 16, cluster_count=3, noise=0.02))
    selection = make_selection(series, mask=rng.random(600) < 0.8)
    matrix = measure_all_pairs(selection.features)["distance"]
    threshold = np.quantile(matrix[matrix > 0], quantile)
    _, labels = connected_components((matrix <= threshold) & np.outer(selection.mask, selection.mask))
    lowest_rows = np.unique(labels, return_index=True)[1][labels]
    assignment = assign_motifs(EuclideanMetric(selection), UNLIMITED, threshold, linked=True)
    np.testing.assert_array_equal(assignment, np.where(lowest_rows == np.arange(600), -1, lowest_rows))
