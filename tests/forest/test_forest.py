"""Building, searching, joining and extending a forest, each against a scan."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

from shapedex_server.forest.build import build_forest, list_leaves
from shapedex_server.forest.hits import UNLIMITED, PairFilter, sort_hits
from shapedex_server.forest.incremental import IncrementalForest
from shapedex_server.forest.join import JoinInputs, find_close_pairs, make_upper_bound
from shapedex_server.forest.search import find_nearest
from shapedex_server.runtime.cancellation import NOT_CANCELLED

METRICS = {1: "cityblock", 2: "euclidean"}


@pytest.mark.parametrize("seed", range(12))
def test_search_and_join_equal_a_scan(seed):
    rng = np.random.default_rng(seed)
    norm, count, size = rng.choice([1, 2]).item(), rng.integers(1, 1500), rng.choice([1, 5, 16, 50])
    keys = (rng.random((9, size))[rng.integers(9, size=count)] + 0.1 * rng.random((count, size))).astype("f4")
    keys[rng.random(count) < 0.1] = keys[0]
    forest = build_forest(keys, norm, rng.choice([1, 7, 64]).item(), rng.choice([-9, 0.5, 0.95]))
    matrix, allowed = cdist(keys, keys, METRICS[norm]), rng.random(count) < 0.8
    assert sorted(forest.rows[forest.rows >= 0]) == list(range(count))

    hits = find_nearest(forest, keys, 5, pair_filter=PairFilter(right=allowed))
    expected = np.sort(matrix[:, allowed], axis=1)[:, :5]
    np.testing.assert_allclose(hits["distance"], expected.ravel(), rtol=1e-5)
    np.testing.assert_allclose(hits["distance"], matrix[hits["a"], hits["b"]], rtol=1e-5)

    radius = np.quantile(matrix, 0.15)
    pairs = find_close_pairs(
        JoinInputs(forest, forest, True, PairFilter()),
        list_leaves(forest),
        None,
        UNLIMITED,
        make_upper_bound(radius),
        NOT_CANCELLED,
    )
    for result, pair_mask in (
        (pairs, np.triu(np.ones_like(matrix), 1)),
        (find_nearest(forest, keys, radius=radius), 1),
    ):
        hit_counts = np.zeros_like(matrix)
        np.add.at(hit_counts, (result["a"], result["b"]), 1)
        unambiguous = abs(matrix - radius) > 1e-5 * radius
        np.testing.assert_array_equal(hit_counts[unambiguous], (pair_mask * (matrix <= radius))[unambiguous])
    best = find_close_pairs(
        JoinInputs(forest, forest, True, PairFilter()),
        list_leaves(forest),
        None,
        20,
        make_upper_bound(radius),
        NOT_CANCELLED,
    )
    order = ["distance", "a", "b"]
    assert sort_hits([best])[order].tolist() == sorted(pairs[order].tolist())[:20]


def test_max_leaf_count_returns_k_true_distances():
    keys = np.random.default_rng(2).random((4000, 16)).astype("f4")
    forest, pair_filter = build_forest(keys), PairFilter(right=np.arange(4000) % 100 == 0)
    exact = find_nearest(forest, keys[:50], 3, pair_filter=pair_filter)
    hits = find_nearest(forest, keys[:50], 3, pair_filter=pair_filter, max_leaf_count=1)
    np.testing.assert_allclose(hits["distance"], np.linalg.norm(keys[hits["a"]] - keys[hits["b"]], axis=1), rtol=1e-5)
    assert (hits["distance"] >= exact["distance"]).all() and (hits["distance"] > exact["distance"]).any()


@pytest.mark.parametrize("gamma", [-9, 0.3, 0.7])
def test_single_item_leaves_merge_by_average_linkage_until_gamma(gamma):
    keys = np.random.default_rng(0).random((200, 4)).astype("f4")
    forest = build_forest(keys, 1, leaf_size=1, gamma=gamma)
    trees = [forest.rows[16 * first : 16 * last : 16] for first, last in forest.spans[forest.roots]]
    labels = hierarchy.fcluster(hierarchy.linkage(keys, "average", "cityblock"), 1 - gamma, "distance")
    assert sorted(map(sorted, trees)) == sorted(list(np.flatnonzero(labels == label)) for label in set(labels))


@pytest.mark.parametrize(("norm", "leaf_size"), [(2, 64), (1, 16)])
def test_extending_leaves_earlier_versions_unchanged(norm, leaf_size):
    keys = np.random.default_rng(1).random((3000, 16)).astype("f4")
    versions = [IncrementalForest.build(keys[:2000], norm, leaf_size)]
    sizes = [2000, *range(2003, 2250, 3), 3000]
    for size in sizes[1:]:
        versions.append(versions[-1].extend(keys[:size]))
    for size, version in zip(sizes, versions, strict=True):
        nearest_rows = find_nearest(version.forest, keys[1990:2260], 1)["b"]
        np.testing.assert_array_equal(nearest_rows, cdist(keys[1990:2260], keys[:size], METRICS[norm]).argmin(1))
