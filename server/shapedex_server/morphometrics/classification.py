"""Classification of shapes by the labels of a training set.

Each label has these scores for a query: the Mahalanobis distance of the query's outline features from the label's mean
(shrinkage LDA), the distances to the label's two nearest shapes under each metric, and the label's frequency. A
conditional logit model combines their logarithms. It is fitted to the leave-one-out scores of the training shapes,
which both calibrates the probabilities and weights each score by how informative it is in this collection.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from shapedex_server.forest.hits import HIT
from shapedex_server.metrics.base import Metric, QueryBatch

FOLD_COUNT = 10
NEIGHBOUR_COUNT = 500
"""The neighbours examined for each query. A label with none among them is scored at the last one's distance."""

_MAX_CALIBRATION_COUNT = 1000
_MAX_QUANTILE_SAMPLE = 2000
_FEATURE_RESOLUTION = 2e-5  # Features that differ by less, as through float32 rounding, have the same rank.
_WEIGHT_PRECISION = 0.05  # Of the Gaussian prior on each weight, whose mean is 1 for standardised scores.
_DISTANCE_OFFSET = 0.1  # Of the median nearest-neighbour distance. It bounds the logarithm for a near-copy.
# A query is novel if its nearest neighbour is farther than this quantile, and this multiple of the median, of the
# training shapes' own. The second bound applies where those distances are nearly constant.
_NOVELTY_QUANTILE, _NOVELTY_MEDIAN_FACTOR = 0.98, 1.25
_DISTANT_LABEL_SAMPLE = 4
_QUERIES_PER_TASK = 4, 128


class Queries(NamedTuple):
    batches: Sequence[QueryBatch]  # One for each metric.
    features: np.ndarray  # `(query_count, feature_count)`, with no columns if there are bare series.


class Predictions(NamedTuple):
    """One entry for each query and label, by query and then by descending probability, and a flag for each query."""

    hits: np.ndarray  # From the query to the nearest shape with the label.
    labels: np.ndarray
    probabilities: np.ndarray
    is_novel: np.ndarray


@dataclass(frozen=True)
class TrainingSet:
    """What classification needs of the training shapes, apart from their labels."""

    rows: np.ndarray  # Ascending int32 rows of the collection.
    features: np.ndarray
    calibration_indices: np.ndarray
    calibration_neighbours: list[_Neighbours]  # For each metric.


class _Neighbours(NamedTuple):
    """`(query_count, k)` arrays, nearest first. Missing entries have the index -1."""

    indices: np.ndarray  # Into the training set.
    distances: np.ndarray


def prepare_training_set(metrics: Sequence[Metric], features: np.ndarray, seed: int) -> TrainingSet:
    """Find the neighbours of a sample of the training shapes.

    Args:
        metrics: Bound to the training shapes.
        features: A row for each of those shapes, in ascending order of row.
        seed: Selects the sample.
    """
    rows, executor = np.sort(metrics[0].selection.rows), metrics[0].executor
    sample = np.sort(np.random.default_rng(seed).permutation(len(rows))[:_MAX_CALIBRATION_COUNT])

    def find_neighbours(indices: slice) -> list[_Neighbours]:
        batches = [metric.get_queries(rows[sample[indices]], metric) for metric in metrics]
        return [_find_neighbours(metric, batch, rows)[1] for metric, batch in zip(metrics, batches, strict=True)]

    chunks = executor.map(find_neighbours, executor.split_range(len(sample), *_QUERIES_PER_TASK), "calibrating")
    neighbours = [_Neighbours(*map(np.vstack, zip(*parts, strict=True))) for parts in zip(*chunks, strict=True)]
    return TrainingSet(rows, features, sample, neighbours)


def classify_queries(
    metrics: Sequence[Metric],
    training_set: TrainingSet,
    labels: np.ndarray,
    queries: Queries,
    k: int,
    folds: np.ndarray,
) -> Predictions:
    """Return the `k` most probable labels of each query.

    Args:
        metrics: As for `prepare_training_set`. The first determines the nearest shapes and the novelty.
        training_set: The training shapes.
        labels: A label index for each training shape.
        queries: The shapes to classify.
        k: The maximum number of labels for a query.
        folds: From `assign_folds`. A query in a fold is classified by a model that is fitted without that fold.
    """
    executor = metrics[0].executor
    query_folds = np.append(folds, -1)[_find_indices(training_set.rows, queries.batches[0].self_rows)]
    models = {}
    for fold in np.unique(query_folds):
        executor.cancellation.raise_if_cancelled()
        models[fold] = _Model(training_set, np.where((folds == fold) & (fold >= 0), -1, labels), labels.max() + 1)

    def classify_range(indices: slice) -> Predictions:
        batches = [batch.take_range(indices) for batch in queries.batches]
        searches = [_find_neighbours(*pair, training_set.rows) for pair in zip(metrics, batches, strict=True)]
        parts = []
        for offset, index in enumerate(range(indices.start, indices.stop)):
            model, row = models[query_folds[index]], slice(offset, offset + 1)
            neighbours = [_Neighbours(result.indices[row], result.distances[row]) for _, result in searches]
            probabilities = model.predict_probabilities(queries.features[index : index + 1], neighbours)[0]
            ranking = model.present_labels[np.argsort(-probabilities[model.present_labels], kind="stable")][:k]
            nearest, is_novel = model.find_nearest_hits(searches[0][0][offset], neighbours[0].indices[0], ranking)
            for position in np.flatnonzero(nearest["b"] < 0):
                candidates = training_set.rows[model.label_samples[ranking[position]]]
                # If `max_rotation` allows no alignment, this row is returned with an infinite distance.
                nearest["b"][position] = candidates[0]
                for hit in metrics[0].measure_rows(batches[0].get_query(offset), candidates, 1, np.inf):
                    nearest[position] = hit
            nearest["a"] = index
            parts.append(Predictions(nearest, ranking, probabilities[ranking], np.array([is_novel])))
        return _concatenate_predictions(parts)

    ranges = executor.split_range(len(query_folds), *_QUERIES_PER_TASK)
    return _concatenate_predictions(executor.map(classify_range, ranges, "classifying"))


def assign_folds(
    training_rows: np.ndarray, query_rows: np.ndarray, seed: int, strata: np.ndarray | None = None
) -> np.ndarray:
    """Return a random fold for each of `training_rows` that is among `query_rows`, and -1 for the others.

    `strata`, a label for each training row, balances the folds. Without it, no query's label affects its prediction.
    """
    indices = np.random.default_rng(seed).permutation(np.flatnonzero(np.isin(training_rows, query_rows)))
    if strata is not None:
        indices = indices[np.argsort(strata[indices], kind="stable")]
    folds = np.full(len(training_rows), -1)
    folds[indices] = np.arange(len(indices)) % FOLD_COUNT
    return folds


class _Discriminant:
    """Linear discriminant analysis on rank-normalised features, with a Ledoit-Wolf shrinkage of the covariance."""

    def __init__(self, features: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> None:
        from sklearn.covariance import ledoit_wolf_shrinkage

        self._quantiles = np.sort(features[:: -(-len(features) // _MAX_QUANTILE_SAMPLE)].T)
        values, self._counts = self.normalize_features(features), counts
        sums = np.column_stack([np.bincount(labels, column, len(counts)) for column in values.T])
        means = sums / np.maximum(counts, 1)[:, None]
        residuals, feature_count = values - means[labels], features.shape[1]
        deviations = np.sqrt(0.9 * residuals.var(axis=0) + 0.1 * residuals.var() + 1e-6)
        residuals /= deviations
        degrees_of_freedom = max(len(labels) - int(np.count_nonzero(counts)), 1)
        # Ledoit-Wolf underestimates the shrinkage for very few samples.
        min_shrinkage = feature_count / (feature_count + 10 * degrees_of_freedom)
        shrinkage = np.clip(ledoit_wolf_shrinkage(residuals, assume_centered=True), min_shrinkage, 1)
        self._sample_weight = (1 - shrinkage) / degrees_of_freedom
        covariance = self._sample_weight * residuals.T @ residuals + shrinkage * np.eye(feature_count)
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance, upper=True)) / deviations[:, None]
        self._means = means @ self._whitening

    def normalize_features(self, features: np.ndarray) -> np.ndarray:
        """Map each feature to the normal quantile of its rank among the training shapes."""
        bounds = np.stack([features.T - _FEATURE_RESOLUTION, features.T + _FEATURE_RESOLUTION], axis=1)
        ranks = np.array([column.searchsorted(pair) for column, pair in zip(self._quantiles, bounds, strict=True)])
        return scipy.special.ndtri((ranks.mean(axis=1).T + 0.5) / (self._quantiles.shape[1] + 1))

    def compute_distances(self, features: np.ndarray, true_labels: np.ndarray | None = None) -> np.ndarray:
        """Return the squared Mahalanobis distance to each label's mean.

        With `true_labels`, the rows are training shapes, and each is excluded from its label's mean and, by the
        Sherman-Morrison formula, from the covariance.
        """
        points, means = self.normalize_features(features) @ self._whitening, self._means
        distances = np.vecdot(points, points)[:, None] + np.vecdot(means, means) - 2 * points @ means.T
        if true_labels is not None:
            residuals, counts = points - means[true_labels], self._counts[true_labels]
            inflation = counts / (counts - 1)
            weights = self._sample_weight * inflation
            gains = weights / np.maximum(1 - weights * np.vecdot(residuals, residuals), 1e-9)
            distances += gains[:, None] * (np.vecdot(points, residuals)[:, None] - residuals @ means.T) ** 2
            distances[np.arange(len(points)), true_labels] *= inflation**2
        return np.maximum(distances, 0)


class _Model:
    """The classifier for the training shapes whose entry in `labels` is not -1."""

    def __init__(self, training_set: TrainingSet, labels: np.ndarray, label_count: int) -> None:
        is_included, features = labels >= 0, training_set.features
        self._labels = np.append(labels, -1)  # The index -1 of a missing neighbour has no label.
        self._counts = np.bincount(labels[is_included], minlength=label_count)
        self.present_labels = np.flatnonzero(self._counts)
        self.label_samples = {
            label: np.flatnonzero(labels == label)[:_DISTANT_LABEL_SAMPLE] for label in self.present_labels
        }
        self._discriminant = (
            _Discriminant(features[is_included], labels[is_included], self._counts) if features.size else None
        )

        sample, neighbours = training_set.calibration_indices, training_set.calibration_neighbours
        nearest_distances = [result.distances[:, 0] for result in neighbours]
        self._offsets = [_DISTANCE_OFFSET * np.median(distances) + 1e-9 for distances in nearest_distances]
        self._novelty_distance = max(
            np.quantile(nearest_distances[0], _NOVELTY_QUANTILE),
            _NOVELTY_MEDIAN_FACTOR * np.median(nearest_distances[0]),
        )
        is_usable = is_included[sample] & (self._counts[labels[sample]] > 1)  # A label must remain without the shape.
        sample = sample[is_usable]
        neighbours = [_Neighbours(indices[is_usable], distances[is_usable]) for indices, distances in neighbours]
        scores = self._compute_scores(features[sample], neighbours, labels[sample])
        self._weights = _fit_conditional_logit(
            scores[:, self.present_labels], self.present_labels.searchsorted(labels[sample])
        )

    def predict_probabilities(self, features: np.ndarray, neighbours: list[_Neighbours]) -> np.ndarray:
        logits = self._compute_scores(features, neighbours) @ self._weights
        return scipy.special.softmax(np.where(self._counts > 0, logits, -np.inf), axis=1)

    def find_nearest_hits(self, hits: np.ndarray, indices: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the first of `hits` for each of `labels`, or `b` = -1 if none, and whether the query is novel."""
        hit_labels, first_positions = np.unique(self._labels[indices], return_index=True)
        nearest = np.zeros(len(self._counts) + 1, HIT)
        nearest["b"], nearest["distance"] = -1, np.inf
        nearest[hit_labels] = hits[first_positions]
        return nearest[labels], nearest["distance"][:-1].min() > self._novelty_distance

    def _compute_scores(
        self, features: np.ndarray, neighbours: list[_Neighbours], true_labels: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `(query_count, label_count, score_count)` scores, each of which increases with the probability."""
        counts = np.tile(self._counts, (len(features), 1))
        if true_labels is not None:
            counts[np.arange(len(features)), true_labels] -= 1
        scores = [np.log(np.maximum(counts, 1))]
        if self._discriminant:
            scores.append(-np.log1p(self._discriminant.compute_distances(features, true_labels)))
        for (indices, distances), offset in zip(neighbours, self._offsets, strict=True):
            first, second = _find_two_smallest(distances, self._labels[indices], len(self._counts))
            scores += [-np.log(first + offset), -np.log(np.where(counts > 1, second, first) + offset)]
        return np.stack(scores, axis=-1)


def _find_two_smallest(distances: np.ndarray, labels: np.ndarray, label_count: int) -> list[np.ndarray]:
    """Return each label's smallest and second smallest value in each ascending row, or else the row's last value."""
    row_count, width = distances.shape
    cells = labels % (label_count + 1) + (label_count + 1) * np.arange(row_count)[:, None]
    positions, results = np.tile(np.arange(width), (row_count, 1)), []
    for _ in range(2):
        first_positions = np.full((row_count, label_count + 1), width - 1)
        np.minimum.at(first_positions.ravel(), cells.ravel(), positions.ravel())
        results.append(np.take_along_axis(distances, first_positions[:, :-1], axis=1))
        np.put_along_axis(positions, first_positions, width - 1, axis=1)
    return results


def _fit_conditional_logit(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the non-negative weights under which the softmax of `scores @ weights` best predicts `labels`."""
    if not len(labels):
        return np.ones(scores.shape[2])
    scales = np.maximum(scores.std(axis=(0, 1)), 0.1)
    scores, true_cells = scores / scales, (np.arange(len(labels)), labels)

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = scipy.special.log_softmax(scores @ weights, axis=1)
        gradient = np.tensordot(np.exp(log_probabilities), scores) - scores[true_cells].sum(axis=0)
        loss = _WEIGHT_PRECISION / 2 * np.sum((weights - 1) ** 2) - log_probabilities[true_cells].sum()
        return loss, gradient + _WEIGHT_PRECISION * (weights - 1)

    bounds = scipy.optimize.Bounds(0)
    return scipy.optimize.minimize(compute_loss, np.ones(len(scales)), jac=True, bounds=bounds).x / scales


def _find_neighbours(metric: Metric, batch: QueryBatch, training_rows: np.ndarray) -> tuple[np.ndarray, _Neighbours]:
    """Return the nearest training shapes of each query, as `(query_count, k)` hits and as `_Neighbours`."""
    k = min(metric.parameters.get("shortlist") or NEIGHBOUR_COUNT, len(training_rows))
    hits, padded = metric.find_nearest_batch(batch, k, np.inf), np.zeros((len(batch.self_rows), k), HIT)
    padded["b"] = -1
    padded[hits["a"], np.arange(len(hits)) - np.searchsorted(hits["a"], hits["a"])] = hits
    return padded, _Neighbours(
        _find_indices(training_rows, padded["b"]), np.maximum.accumulate(padded["distance"], axis=1)
    )


def _find_indices(sorted_values: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of each of `values` in `sorted_values`, or -1."""
    indices = np.minimum(np.searchsorted(sorted_values, values), len(sorted_values) - 1)
    return np.where(sorted_values[indices] == values, indices, -1)


def _concatenate_predictions(parts: list[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*parts, strict=True)))
