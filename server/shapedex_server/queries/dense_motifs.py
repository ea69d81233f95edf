"""Motifs among so many close shapes that their pairs cannot be listed, such as thousands of copies of one.

Each row has an upper bound on its degree, the number of its unassigned neighbours. The row with the highest bound is
counted exactly, and is the next centre if its bound is still the highest. This needs a true metric.
"""

from dataclasses import replace

import numpy as np

from shapedex_server.distances.exact import ANY_ROTATION
from shapedex_server.forest.hits import MAX_HITS, UNLIMITED
from shapedex_server.metrics.base import Metric

MAX_LISTED_PAIRS = MAX_HITS // 2

_SAMPLE_SIZE = 128
_MIN_DENSE_DEGREE = 256  # from this degree, the tighter bounds save more time than a search at twice the radius takes
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 4, 4096  # rows counted in one iteration
_ROUNDING_TOLERANCE = 1e-6


def has_too_many_pairs(metric: Metric, radius: float) -> bool:
    """Return whether, by a sample, more than `MAX_LISTED_PAIRS` pairs are within `radius`."""
    row_count = metric.selection.selected_count
    if row_count * (row_count - 1) / 2 <= MAX_LISTED_PAIRS:
        return False
    degrees = _count_neighbours(metric, metric.selection.sample_rows(_SAMPLE_SIZE), radius)
    return bool(degrees.mean() * row_count / 2 > MAX_LISTED_PAIRS)


def extract_dense_motifs(metric: Metric, k: int, radius: float) -> tuple[np.ndarray, Metric, int]:
    """Extract up to `k` motifs of neighbours within `radius`, until the remaining pairs can be listed.

    Return their assignment, the metric over the remaining rows, and the number of motifs.
    """
    selection, row_count = metric.selection.compact_forest(), metric.selection.row_count
    metric, bounds = replace(metric, selection=selection), np.zeros(row_count, np.int64)
    bounds[selection.rows] = selection.selected_count - 1
    is_exact, assignment = np.zeros(row_count, np.bool_), np.full(row_count, -1, np.int32)
    motif_count, batch_size = 0, _MIN_BATCH_SIZE
    while motif_count < k and bounds.sum() / 2 > MAX_LISTED_PAIRS:
        centre = np.array([bounds.argmax()], np.int32)
        if is_exact[centre[0]]:
            members = metric.find_neighbours(metric, centre, UNLIMITED, radius)["b"]
            assignment[members], bounds[members], bounds[centre], is_exact[:] = centre, 0, 0, False
            metric = replace(metric, selection=selection.intersect_mask(bounds > 0))
            motif_count, batch_size = motif_count + 1, _MIN_BATCH_SIZE
            continue
        rows = _select_highest(np.where(is_exact, 0, bounds), batch_size)
        bounds[rows], is_exact[rows] = _count_neighbours(metric, rows, radius), True
        densest = rows[[bounds[rows].argmax()]]
        tightened_count = (
            _tighten_bounds(metric, densest, radius, bounds) if bounds[densest[0]] >= _MIN_DENSE_DEGREE else 0
        )
        batch_size = _MIN_BATCH_SIZE if tightened_count > batch_size else min(2 * batch_size, _MAX_BATCH_SIZE)
    return assignment, replace(metric, selection=selection.intersect_mask(bounds > 0)), motif_count


def _select_highest(bounds: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` rows with the highest positive bounds, ascending. Ties are broken by row."""
    order = np.arange(len(bounds)) - bounds * len(bounds)
    rows = np.argpartition(order, min(max_count, len(bounds) - 1))[:max_count]
    return np.sort(rows[bounds[rows] > 0]).astype(np.int32)


def _count_neighbours(metric: Metric, rows: np.ndarray, radius: float) -> np.ndarray:
    """Return the number of neighbours within `radius` of each of the ascending `rows`."""

    def count_range(indices: slice) -> np.ndarray:
        sources = metric.find_neighbours(metric, rows[indices], UNLIMITED, radius)["a"]
        return np.searchsorted(sources, rows[indices], "right") - np.searchsorted(sources, rows[indices], "left")

    ranges = metric.executor.split_range(len(rows), 1, max(1, MAX_LISTED_PAIRS // 8 // metric.selection.row_count))
    return np.concatenate(metric.executor.map(count_range, ranges, "counting neighbours"))


def _tighten_bounds(metric: Metric, row: np.ndarray, radius: float, bounds: np.ndarray) -> int:
    """Tighten the `bounds` of the neighbours of the single `row`, and return how many decreased.

    By the triangle inequality, all neighbours of a row at distance d lie within `radius + d` of it. That is true
    for the distance with no constraint on rotation or labels, and constraints only remove neighbours.
    """
    unconstrained = replace(
        metric,
        selection=replace(metric.selection, labels=metric.selection.labels[:0]),
        invariances=metric.invariances._replace(max_rotation=ANY_ROTATION),
    )
    hits = unconstrained.find_neighbours(unconstrained, row, UNLIMITED, 2 * radius + _ROUNDING_TOLERANCE)
    metric.executor.cancellation.raise_if_cancelled()
    near = hits[hits["distance"] <= radius]
    new_bounds = np.searchsorted(hits["distance"], radius + near["distance"] + _ROUNDING_TOLERANCE, "right")
    tightened_count = np.count_nonzero(new_bounds < bounds[near["b"]])
    bounds[near["b"]] = np.minimum(bounds[near["b"]], new_bounds)
    return int(tightened_count)
