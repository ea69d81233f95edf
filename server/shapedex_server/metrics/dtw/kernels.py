"""Exact rotation-invariant dynamic time warping (DTW) in a Sakoe-Chiba band, as a scan pruned by two lower bounds.

For each shift of the query and of its reverse, a warping path pairs the two series from their first samples to their
last, with indices at most `window` apart. The distance is `sqrt(minimum sum of squared differences / length)`, so a
window of 0 yields the Euclidean distance. A group of 16 consecutive shifts is warped at once, one in each lane. With
the envelope of the query over the window,

    piecewise aggregate bound <= LB_Keogh <= sum of squared differences along any path.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from shapedex_server.distances.exact import DISTANCE_STEPS_PER_UNIT, Invariances, Match, round_distance
from shapedex_server.distances.features import Features
from shapedex_server.forest.bounds import compute_interval_gap
from shapedex_server.forest.hits import HIT, push_hit, sort_heap
from shapedex_server.metrics.rotation import MIRROR_PENALTY, compute_rotation_angle, is_rotation_allowed
from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.runtime.simd import (
    WIDTH,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    reduce_min,
    select_min,
    store_vector,
)

DEFAULT_BAND = 0.02  # a fraction of the length: the best of 0, 2, 3, 5 and 8% on half of the MPEG-7 classes

_MAX_SEGMENT_COUNT = 32
_SHIFTS_PER_CELL = WIDTH // 2  # the shifts of a cell share one piecewise aggregate bound
_TOLERANCE_FACTOR = 1 + 1e-4  # bounds and paths add float32 terms in different orders


class _Query(NamedTuple):
    """One query at all shifts. Offset `t` of a side pairs `tiled_series[side, t + i]` with candidate sample `i`."""

    window: int
    pose: np.ndarray
    tiled_series: np.ndarray  # (2, 2 * length + 16): the series repeated, then its reverse repeated
    lower_envelope: np.ndarray  # the minimum and the maximum of `tiled_series` within the window
    upper_envelope: np.ndarray
    segment_edges: np.ndarray  # the start of each segment of a candidate series, then the end
    lower_means: np.ndarray  # (segments, cells): the envelopes' segment means, widened over the shifts of each cell
    upper_means: np.ndarray
    groups_per_side: int


class _Scratch(NamedTuple):
    segment_means: np.ndarray  # of the candidate series
    cell_bounds: np.ndarray
    suffix_bounds: np.ndarray  # (length + 1, 16): LB_Keogh of the candidate's samples from each index on
    table_row: np.ndarray  # (2 * window + 2, 16): one row of the dynamic programming table
    lane_costs: np.ndarray


def find_nearest_by_dtw(
    query: Features,
    stored: Features,
    rows: np.ndarray,
    k: int,
    radius: float,
    band: float,
    invariances: Invariances,
    cancel_flag: np.ndarray,
) -> np.ndarray:
    """Return the nearest rows to a query as `HIT` records, nearest first.

    Args:
        query: The features of one shape.
        stored: The features of the candidates.
        rows: The int32 rows of `stored` to search.
        k: The maximum number of hits.
        radius: The maximum distance.
        band: The warping window, as a fraction of the series length.
        invariances: The allowed reflection and rotation.
        cancel_flag: `(1,)` bool. Once it is set, the call returns an incomplete result.
    """
    length = stored.series.shape[1]
    prepared = _prepare_query(query, min(int(band * length + 0.5), length - 1), invariances.mirror)
    sizes = (*prepared.lower_means.shape, (length + 1) * WIDTH, (2 * prepared.window + 2) * WIDTH, WIDTH)
    scratch = _Scratch(*(allocate_aligned((size,)) for size in sizes))
    bounds = np.empty(len(rows), np.float32)
    _bound_rows(prepared, stored.series, rows, scratch, bounds, cancel_flag)
    order, hits = np.argsort(bounds), np.zeros(min(k, len(rows)), HIT)
    rows, bounds = rows[order], bounds[order]
    return hits[: _scan_rows(prepared, stored, rows, bounds, float(radius), invariances, scratch, hits, cancel_flag)]


def _prepare_query(query: Features, window: int, mirror: bool) -> _Query:
    length = query.series.shape[1]
    sides = np.stack([query.series[0], query.series[0, ::-1]])
    filters = scipy.ndimage.minimum_filter1d, scipy.ndimage.maximum_filter1d  # imported at first use
    envelopes = (extremum(sides, 2 * window + 1, mode="wrap") for extremum in filters)
    tiled, lower, upper = (values.take(np.arange(2 * length + WIDTH), 1, mode="wrap") for values in (sides, *envelopes))
    edges = np.linspace(0, length, min(_MAX_SEGMENT_COUNT, length) + 1).astype(np.int64)
    group_count = -(-length // WIDTH)
    lower_means = _aggregate_envelope(lower[: 1 + mirror], edges, group_count, np.min)
    upper_means = _aggregate_envelope(upper[: 1 + mirror], edges, group_count, np.max)
    return _Query(window, query.pose[0], tiled, lower, upper, edges, lower_means, upper_means, group_count)


def _aggregate_envelope(
    envelope: np.ndarray, edges: np.ndarray, group_count: int, reduce: Callable[..., np.ndarray]
) -> np.ndarray:
    """Return `(segments, cells)` float32 segment means, reduced over each cell and padded to vectors with infinity."""
    sums = np.pad(np.cumsum(envelope, 1, np.float64), ((0, 0), (1, 0)))
    means = np.diff(sums[:, edges[:, None] + np.arange(group_count * WIDTH)], axis=1) / np.diff(edges)[:, None]
    cells = reduce(means.swapaxes(0, 1).reshape(len(edges) - 1, -1, _SHIFTS_PER_CELL), 2)
    table = allocate_aligned((len(cells), -(-cells.shape[1] // WIDTH) * WIDTH))
    table[:], table[:, : cells.shape[1]] = np.inf, cells
    return table


@compile_inline
def _bound_cells(query: _Query, series: np.ndarray, scratch: _Scratch) -> np.float32:
    """Fill `scratch.cell_bounds`, and return their minimum.

    The squared distance to an interval is convex, so by Jensen's inequality the LB_Keogh of a segment is at least its
    length times the squared distance from its mean to the mean interval.
    """
    edges, cell_count = query.segment_edges, len(scratch.cell_bounds)
    for segment in range(len(scratch.segment_means)):
        total = np.float32(0)
        for index in range(edges[segment], edges[segment + 1]):
            total += series[np.uintp(index)]
        scratch.segment_means[segment] = total / np.float32(edges[segment + 1] - edges[segment])
    min_bound = broadcast_scalar(np.inf)
    for cell in range(0, cell_count, WIDTH):
        bound = broadcast_scalar(0)
        for segment in range(len(scratch.segment_means)):
            mean, offset = broadcast_scalar(scratch.segment_means[segment]), segment * cell_count + cell
            gap = compute_interval_gap(
                load_vector(query.lower_means, offset), load_vector(query.upper_means, offset), mean, mean
            )
            bound += gap * gap * broadcast_scalar(edges[segment + 1] - edges[segment])
        store_vector(scratch.cell_bounds, cell, bound)
        min_bound = select_min(min_bound, bound)
    return reduce_min(min_bound)


@compile_kernel
def _bound_rows(
    query: _Query, series: np.ndarray, rows: np.ndarray, scratch: _Scratch, bounds: np.ndarray, cancel_flag: np.ndarray
) -> None:
    for index, row in enumerate(rows):
        bounds[index] = np.inf if cancel_flag[0] else _bound_cells(query, series[row], scratch)


@compile_inline
def _bound_group(query: _Query, series: np.ndarray, offset: int, scratch: _Scratch) -> None:
    """Fill `scratch.suffix_bounds` with LB_Keogh: a path pairs each sample with a value inside the envelope."""
    bound = broadcast_scalar(0)
    for index in range(len(series) - 1, -1, -1):
        value = broadcast_scalar(series[index])
        gap = compute_interval_gap(
            load_vector(query.lower_envelope, offset + index),
            load_vector(query.upper_envelope, offset + index),
            value,
            value,
        )
        bound += gap * gap
        store_vector(scratch.suffix_bounds, index * WIDTH, bound)


@compile_inline
def _warp_group(query: _Query, series: np.ndarray, offset: int, scratch: _Scratch, max_cost: float) -> bool:
    """Add the cost of the optimal path of each shift to `scratch.lane_costs`.

    Return False, abandoning early, once prefix cost + suffix bound > `max_cost` in every lane.
    """
    window, length, table_row = query.window, len(series), scratch.table_row
    table_row[:] = np.inf
    store_vector(table_row, window * WIDTH, load_vector(scratch.lane_costs, 0))
    for index in range(length):
        value, first_column = broadcast_scalar(series[index]), max(0, window - index)
        diagonal = load_vector(table_row, first_column * WIDTH)
        left = row_min = broadcast_scalar(np.inf)
        for column in range(first_column, min(2 * window + 1, length + window - index)):
            above = load_vector(table_row, (column + 1) * WIDTH)
            difference = load_vector(query.tiled_series, offset + index + column - window) - value
            left = select_min(select_min(diagonal, above), left) + difference * difference
            store_vector(table_row, column * WIDTH, left)
            diagonal, row_min = above, select_min(row_min, left)
        if not row_min + load_vector(scratch.suffix_bounds, (index + 1) * WIDTH) <= broadcast_scalar(max_cost):
            return False
    store_vector(scratch.lane_costs, 0, load_vector(table_row, window * WIDTH))
    return True


@compile_inline
def _pop_best_group(cell_bounds: np.ndarray, groups_per_side: int) -> tuple[int, float]:
    """Return the group with the lowest bound and that bound, and set the bounds of its two cells to infinity."""
    best_cell = 0
    for cell in range(min(len(cell_bounds), 4 * groups_per_side)):
        best_cell = cell if cell_bounds[cell] < cell_bounds[best_cell] else best_cell
    bound = cell_bounds[best_cell]
    cell_bounds[best_cell] = cell_bounds[best_cell ^ 1] = np.inf
    return best_cell // 2, bound


@compile_inline
def _compute_max_cost(distance: float, length: int) -> float:
    """Return a cost above any that rounds to `distance`. It is finite, because disallowed shifts cost infinity."""
    return min((distance + 10 / DISTANCE_STEPS_PER_UNIT) ** 2 * length * _TOLERANCE_FACTOR, 1e30)


@compile_inline
def _compare_series(
    query: _Query,
    series: np.ndarray,
    pose: np.ndarray,
    limit: float,
    invariances: Invariances,
    scratch: _Scratch,
    cancel_flag: np.ndarray,
) -> Match:
    """Return the match of `query` with `series`. A distance above `limit` may be inexact."""
    length = len(series)
    max_cost, best = _compute_max_cost(limit, length), (np.inf, 0, 0, np.inf)
    _bound_cells(query, series, scratch)
    while not cancel_flag[0]:
        group, bound = _pop_best_group(scratch.cell_bounds, query.groups_per_side)
        if bound > max_cost:
            break
        side, first_shift = group // query.groups_per_side, group % query.groups_per_side * WIDTH
        offset = side * query.tiled_series.shape[1] + first_shift
        _bound_group(query, series, offset, scratch)
        if not load_vector(scratch.suffix_bounds, 0) <= broadcast_scalar(max_cost):
            continue
        for lane in range(WIDTH):
            is_allowed = is_rotation_allowed(invariances, query.pose, pose, -(first_shift + lane + side) / length, side)
            scratch.lane_costs[lane] = 0 if is_allowed else np.inf
        allowed_lanes = load_vector(scratch.lane_costs, 0) <= broadcast_scalar(0)
        if allowed_lanes and _warp_group(query, series, offset, scratch, max_cost):
            for lane in range(WIDTH):
                cost: float = np.float64(scratch.lane_costs[lane])
                candidate = (cost * (1 + side * MIRROR_PENALTY), side, -(first_shift + lane) % length, cost)
                best = candidate if candidate < best else best
            max_cost = min(max_cost, _compute_max_cost(np.sqrt(best[3] / length), length))
    _, side, shift, cost = best
    angle = compute_rotation_angle(query.pose, pose, (shift - side) / length, side)
    return round_distance(np.sqrt(cost / length)), angle, shift, side == 1


@compile_kernel
def _scan_rows(
    query: _Query,
    stored: Features,
    rows: np.ndarray,
    bounds: np.ndarray,
    limit: float,
    invariances: Invariances,
    scratch: _Scratch,
    hits: np.ndarray,
    cancel_flag: np.ndarray,
) -> int:
    """Compare `rows` in ascending order of `bounds`, until no bound is within the limit. Return the number of hits."""
    hit_count = 0
    for index, row in enumerate(rows):
        if bounds[index] > _compute_max_cost(limit, stored.series.shape[1]) or cancel_flag[0]:
            break
        match = _compare_series(query, stored.series[row], stored.pose[row], limit, invariances, scratch, cancel_flag)
        if match[0] <= limit and match[0] < np.inf:
            hit_count = push_hit(hits, hit_count, len(hits), 0, row, match)
            limit = hits[0]["distance"] if hit_count == len(hits) else limit
    sort_heap(hits, hit_count)
    return hit_count
