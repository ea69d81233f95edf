"""PERMANOVA and the parts of the classifier, against reference implementations."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from shapedex_server.morphometrics import classification, clustering, permanova
from shapedex_server.runtime.execution import Executor

GROUPS = np.repeat([0, 1, 2], [5, 8, 11])


def make_distances(separation, seed=0):
    return squareform(pdist(np.random.default_rng(seed).normal(size=(len(GROUPS), 3)) + separation * GROUPS[:, None]))


def test_permanova_equals_scikit_bio():
    distance = pytest.importorskip("skbio.stats.distance")
    matrix = make_distances(0.35)
    overall = permanova.run_permanova(matrix**2, GROUPS, 9999, 0, Executor())
    pairwise = permanova.run_pairwise_permanova(matrix**2, GROUPS, 9999, 0, Executor())
    for actual, rows in ((overall, GROUPS >= 0), (pairwise[0, 1], GROUPS != 2)):
        expected = distance.permanova(
            distance.DistanceMatrix(matrix[rows][:, rows]), GROUPS[rows], permutations=1999, seed=0
        )
        assert actual.f_statistic == pytest.approx(expected["test statistic"], rel=1e-6)
        assert actual.p_value == pytest.approx(expected["p-value"], abs=0.03)
        between, within = len(set(GROUPS[rows])) - 1, rows.sum() - len(set(GROUPS[rows]))
        assert actual.r_squared == pytest.approx(1 / (1 + within / between / actual.f_statistic))


def test_permanova_has_the_nominal_false_positive_rate():
    squared, rng = make_distances(3) ** 2, np.random.default_rng(0)
    p_values = [
        permanova.run_permanova(squared, rng.permutation(GROUPS), 99, seed, Executor()).p_value for seed in range(1000)
    ]
    assert np.mean(np.array(p_values) <= 0.05) == pytest.approx(0.05, abs=0.02)


def test_permanova_does_not_depend_on_the_worker_count(monkeypatch):
    monkeypatch.setattr(permanova, "_INDICES_PER_TASK", 500)
    results = [
        permanova.run_permanova(make_distances(0.2) ** 2, GROUPS, 999, 4, Executor(worker_count=count))
        for count in (1, 2)
    ]
    assert results[0] == results[1]


def test_cluster_count_is_exact_despite_tied_distances():
    matrix = 1 - np.eye(9)
    assert [len(clustering.cluster_matrix(matrix, count, "average").clusters) for count in range(1, 10)] == [
        *range(1, 10)
    ]


def test_default_cluster_count_finds_separated_groups():
    clusters = clustering.cluster_matrix(make_distances(9), None, "average").clusters
    assert [set(GROUPS[cluster]) for cluster in clusters] == [{2}, {1}, {0}]


def test_leave_one_out_distances_equal_a_refit():
    features, counts = np.random.default_rng(0).normal(size=(len(GROUPS), 6)) + GROUPS[:, None], np.bincount(GROUPS)
    model = classification._Discriminant(features, GROUPS, counts)
    values, actual = model.normalize_features(features), model.compute_distances(features, GROUPS)

    def fit_means_and_scatter(rows):
        means = np.array([values[rows & (group == GROUPS)].mean(axis=0) for group in range(3)])
        residuals = (values - means[GROUPS])[rows]
        return means, model._sample_weight * residuals.T @ residuals

    shrinkage_target = np.linalg.inv(model._whitening @ model._whitening.T) - fit_means_and_scatter(GROUPS >= 0)[1]
    for row in range(len(GROUPS)):
        means, scatter = fit_means_and_scatter(np.arange(len(GROUPS)) != row)
        offsets = values[row] - means
        assert actual[row] == pytest.approx(np.vecdot(offsets @ np.linalg.inv(scatter + shrinkage_target), offsets))


def test_two_smallest_distances_equal_a_sort():
    rng = np.random.default_rng(0)
    distances, labels = np.sort(rng.random((50, 9))), rng.integers(-1, 5, (50, 9))
    actual = np.stack(classification._find_two_smallest(distances, labels, 5), axis=-1)
    expected = [
        [[*row[row_labels == label], row[-1], row[-1]][:2] for label in range(5)]
        for row, row_labels in zip(distances, labels, strict=True)
    ]
    assert actual.tolist() == expected
