"""Automatic selection of a motif threshold."""

import numpy as np

from shapedex_server.metrics.base import Metric

_SAMPLE_SIZE = 500
_NEIGHBOUR_COUNT = 32
_CLOSEST_PAIR_COUNT = 4000  # so that small clusters in a large collection, which a sample would miss, are included
_MIN_GAP_RATIO = 1.5  # between consecutive distances, for a gap that separates clusters from unrelated shapes
_DEFAULT_THRESHOLD = 0.013  # for a collection that has no pair


def choose_threshold(metric: Metric) -> float:
    """Return the geometric mean of the ends of the last large gap among the distances between neighbours.

    With no such gap, return the median nearest-neighbour distance, or the distance of the 4,000th closest pair if that
    is less. The result is never below the metric's tracing noise.
    """
    sample = metric.selection.sample_rows(_SAMPLE_SIZE)
    hits = metric.join_nearest(metric, sample, _NEIGHBOUR_COUNT, np.inf)
    if not len(hits):
        return _DEFAULT_THRESHOLD
    noise, max_similar = metric.get_threshold_range(sample)
    median = min(float(np.median(hits["distance"][np.r_[True, np.diff(hits["a"]) > 0]])), max_similar)
    closest = metric.join_closest(None, _CLOSEST_PAIR_COUNT, max(median, noise))["distance"]
    distances = np.unique(np.maximum(np.r_[hits["distance"], closest], noise))
    lower, upper = distances[:-1], distances[1:]
    gaps = np.flatnonzero((upper >= _MIN_GAP_RATIO * lower) & (lower <= max_similar))
    if len(gaps):
        return _round_up(float(np.sqrt(lower[gaps[-1]] * upper[gaps[-1]])))
    if distances[-1] <= max_similar and metric.selection.selected_count <= _NEIGHBOUR_COUNT + 1:  # a single cluster
        return _round_up(distances[-1])
    return _round_up(max(closest[-1] if len(closest) == _CLOSEST_PAIR_COUNT else median, noise))


def _round_up(threshold: float) -> float:
    """Round up to two significant digits, so that the threshold displayed is the one used."""
    decimals = 1 - int(np.floor(np.log10(threshold)))
    return round(float(np.ceil(threshold * 10**decimals - 1e-9)) / 10**decimals, decimals)
