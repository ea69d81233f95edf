"""Discords: the shapes that are farthest from their nearest neighbour."""

from dataclasses import replace

import numpy as np

from shapedex_server.forest.hits import HIT, concatenate_hits
from shapedex_server.metrics.base import Metric

_MIN_POSITIVE = np.finfo(float).tiny.item()


def find_discords(metric: Metric, k: int, min_distance: float) -> np.ndarray:
    """Return the `k` rows whose nearest neighbour is farthest, and at least `min_distance` away, as hits on it.

    A row's search is abandoned at its first neighbour that is nearer than that of the k-th discord so far, or at
    its first exact copy.
    """
    metric, discords = replace(metric, selection=metric.selection.compact_forest()), np.empty(0, HIT)
    rows, executor = metric.selection.rows, metric.executor

    def find_nearest_neighbours(indices: slice) -> np.ndarray:
        return metric.find_neighbours(
            metric, rows[indices], 1, np.inf, early_stop_distance=max(min_distance, _MIN_POSITIVE)
        )

    ranges = executor.split_range(len(rows), *metric.task_sizes)
    ranges = [ranges[index] for index in np.random.default_rng(0).permutation(len(ranges))]
    for hits in executor.iter_results(find_nearest_neighbours, ranges):
        discords = concatenate_hits([discords, hits[hits["distance"] >= min_distance]])
        if len(discords) >= 2 * k:
            discords = _select_farthest(discords, k)
            min_distance = discords[-1]["distance"]
    discords = _select_farthest(discords, k)
    if len(copies := np.flatnonzero(discords["distance"] == 0)):  # their searches ended at any copy, not the lowest
        discords[copies] = metric.join_nearest(metric, discords["a"][copies], 1, 0.0)
    return discords


def _select_farthest(hits: np.ndarray, k: int) -> np.ndarray:
    return hits.take(np.lexsort((hits["a"], -hits["distance"]))[:k])
