"""The elastic distance: the minimum cost of a cyclic alignment of two shapes' point descriptors.

An alignment pairs the query's first point with every fourth point of the candidate (16 starts, one in each lane), runs
in either direction (`side` 1 is mirrored), and is within `_BAND` points of the diagonal. A pair of points costs its
squared difference, capped so that a missing or extra part costs only its length. All costs are integers that float32
represents exactly.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.distances.exact import ANY_ROTATION, DISTANCE_STEPS_PER_UNIT, Invariances, round_distance
from shapedex_server.distances.features import Features
from shapedex_server.forest.hits import HIT, push_hit, sort_heap
from shapedex_server.metrics.elastic.descriptors import (
    CHANNEL_COUNT,
    EVEN_CHANNEL_COUNT,
    PHASE_COUNT,
    POINT_COUNT,
    QUANTIZATION_SCALE,
    STORAGE_INDICES,
    ElasticDescriptors,
)
from shapedex_server.metrics.rotation import compute_rotation_angle, is_rotation_allowed
from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.runtime.simd import (
    CACHE_LINE_BYTES,
    WIDTH,
    Vector,
    allocate_aligned,
    broadcast_scalar,
    find_lowest_bit,
    load_vector,
    prefetch_cache_line,
    reduce_min,
    select_min,
    store_vector,
)

# Tuned together with the constants in `descriptors`.
_BAND = 8
_MAX_PAIR_COST = round(0.7 * QUANTIZATION_SCALE**2)
_WARP_PENALTY = round(0.2 * QUANTIZATION_SCALE**2)  # of a step that advances only one shape
_CLOSED_GAPS_FACTOR = 1.15  # on the cost between the outlines with closed gaps
_HIGHER_COST_WEIGHT = 0.1  # of the higher of the original and closed-gap costs, so that only an exact copy is at 0

_ABANDONING_INTERVAL = 8  # points between two checks of the lower bound
_COST_ROW_SIZE = 2 * POINT_COUNT  # each phase is stored twice, so that the costs of any 16 starts are contiguous
_TABLE_ROW_SIZE = (2 * _BAND + 2) * WIDTH
_DESCRIPTOR_SIZE = CHANNEL_COUNT * POINT_COUNT
_UNPACKED_SIZE = _DESCRIPTOR_SIZE + POINT_COUNT  # float32 channels, then each point's squared norm


class _Scratch(NamedTuple):
    query: np.ndarray  # its two unpacked descriptors
    candidate: np.ndarray  # one unpacked descriptor
    pair_costs: np.ndarray  # a double buffer of rows, each for both sides
    table_rows: np.ndarray  # one row of the dynamic programming table for each side
    start_costs: np.ndarray  # 0, or infinity for a disallowed start
    tiled_series: np.ndarray  # the query's series twice, then its reverse twice


def find_best_alignments(
    query: tuple[ElasticDescriptors, Features],
    stored: tuple[ElasticDescriptors, Features],
    rows: np.ndarray,
    k: int,
    radius: float,
    invariances: Invariances,
    cancel_flag: np.ndarray,
) -> np.ndarray:
    """Return the nearest rows to a query as `HIT` records, nearest first.

    Args:
        query: The descriptors and features of one shape.
        stored: The descriptors and features of the candidates.
        rows: The int32 rows of `stored` to align.
        k: The maximum number of hits.
        radius: The maximum distance.
        invariances: The allowed reflection and rotation.
        cancel_flag: `(1,)` bool. Once it is set, the call returns an incomplete result.
    """
    series = query[1].series[0]
    ends = np.cumsum([2 * _UNPACKED_SIZE, _UNPACKED_SIZE, 4 * _COST_ROW_SIZE, 2 * _TABLE_ROW_SIZE, 2 * WIDTH])
    tiled_series = np.concatenate([series, series, series[::-1], series[::-1]])
    scratch = _Scratch._make([*np.split(allocate_aligned((ends[-1],)), ends[:-1]), tiled_series])
    hits = np.zeros(min(k, len(rows)), HIT)
    return hits[: _scan_rows(*query, *stored, rows, float(radius), invariances, scratch, hits, cancel_flag)]


@compile_inline
def _unpack_descriptor(descriptor: np.ndarray, unpacked: np.ndarray) -> None:
    values = descriptor.reshape(-1)
    for index in range(_DESCRIPTOR_SIZE):
        unpacked[index] = values[index]
    for point in range(0, POINT_COUNT, WIDTH):
        squared_norms = broadcast_scalar(0)
        for channel in range(CHANNEL_COUNT):
            value = load_vector(unpacked, channel * POINT_COUNT + point)
            squared_norms += value * value
        store_vector(unpacked, _DESCRIPTOR_SIZE + point, squared_norms)


@compile_inline
def _compute_pair_costs(query: np.ndarray, candidate: np.ndarray, point: int, pair_costs: np.ndarray) -> None:
    """Write the cost of the query's `point` against each candidate point. Mirroring negates the odd channels."""
    index, row, max_cost = STORAGE_INDICES[point], point % 2 * 2 * _COST_ROW_SIZE, broadcast_scalar(_MAX_PAIR_COST)
    for phase in range(PHASE_COUNT):
        even = odd = broadcast_scalar(0)
        for channel in range(CHANNEL_COUNT):
            value = broadcast_scalar(query[channel * POINT_COUNT + index])
            if channel < EVEN_CHANNEL_COUNT:
                even += value * load_vector(candidate, channel * POINT_COUNT + phase * WIDTH)
            else:
                odd += value * load_vector(candidate, channel * POINT_COUNT + phase * WIDTH)
        candidate_norms = load_vector(candidate, _DESCRIPTOR_SIZE + phase * WIDTH)
        common = broadcast_scalar(query[_DESCRIPTOR_SIZE + index]) + candidate_norms - even - even
        for offset in range(row + 2 * phase * WIDTH, row + (2 * phase + 2) * WIDTH, WIDTH):
            store_vector(pair_costs, offset, select_min(common - odd - odd, max_cost))
            store_vector(pair_costs, offset + _COST_ROW_SIZE, select_min(common + odd + odd, max_cost))


@compile_inline
def _update_cell(table: np.ndarray, offset: int, pair_costs: np.ndarray, row: int, column: int, left: Vector) -> Vector:
    """Update and return one cell of the table. A diagonal step counts its pair twice, so each path counts 128 pairs."""
    cost = load_vector(pair_costs, row + (column & PHASE_COUNT - 1) * 2 * WIDTH + (column >> 2))
    warp_cost = cost + broadcast_scalar(_WARP_PENALTY)
    diagonal, above = load_vector(table, offset), load_vector(table, offset + WIDTH)
    total = select_min(select_min(diagonal + cost + cost, above + warp_cost), left + warp_cost)
    store_vector(table, offset, total)
    return total


@compile_inline
def _align_descriptors(
    query: np.ndarray, descriptor: np.ndarray, max_mean_cost: float, scratch: _Scratch
) -> tuple[float, int, int]:
    """Return the mean cost, the side and the start of the best alignment of the unpacked `query` with `descriptor`.

    Costs are non-negative, so the minimum of a row of the table <= the total. If that exceeds `max_mean_cost`, the
    alignment is abandoned, and its cost is infinite.
    """
    table, costs, unit = scratch.table_rows, scratch.pair_costs, 2 * POINT_COUNT * QUANTIZATION_SCALE**2
    _unpack_descriptor(descriptor, scratch.candidate)
    table[:] = np.inf
    for side in range(2):
        store_vector(table, side * _TABLE_ROW_SIZE + _BAND * WIDTH, load_vector(scratch.start_costs, side * WIDTH))
    for point in range(-1, POINT_COUNT):
        if point + 1 < POINT_COUNT:  # one row in advance, to avoid store-forwarding stalls
            _compute_pair_costs(query, scratch.candidate, point + 1, costs)
        unmirrored = mirrored = broadcast_scalar(np.inf)
        row = point % 2 * 2 * _COST_ROW_SIZE
        for column in range(max(0, point - _BAND), min(POINT_COUNT, point + _BAND + 1) if point >= 0 else 0):
            offset = (column - point + _BAND) * WIDTH
            unmirrored = _update_cell(table, offset, costs, row, column, unmirrored)
            mirrored = _update_cell(
                table, _TABLE_ROW_SIZE + offset, costs, row + _COST_ROW_SIZE, -column & POINT_COUNT - 1, mirrored
            )
        if point % _ABANDONING_INTERVAL == _ABANDONING_INTERVAL // 2:
            lower_bounds = broadcast_scalar(np.inf)
            for offset in range(0, len(table), WIDTH):
                lower_bounds = select_min(lower_bounds, load_vector(table, offset))
            if reduce_min(lower_bounds) > max_mean_cost * unit:
                return np.inf, 0, 0
    side = int(reduce_min(mirrored) < reduce_min(unmirrored))
    totals = mirrored if side else unmirrored
    min_total = reduce_min(totals)
    return np.float64(min_total) / unit, side, find_lowest_bit(totals <= broadcast_scalar(min_total))


@compile_inline
def _restrict_starts(invariances: Invariances, a: np.ndarray, b: np.ndarray, start_costs: np.ndarray) -> None:
    """Disallow the starts that rotate pose `a` too far onto `b`. Starts are coarse, so the best one always remains."""
    for side in range(2):
        is_allowed = invariances.mirror or not side
        store_vector(start_costs, side * WIDTH, broadcast_scalar(0 if is_allowed else np.inf))
        if is_allowed and invariances.max_rotation < ANY_ROTATION:
            for start in range(WIDTH):
                start_costs[side * WIDTH + start] = abs(compute_rotation_angle(a, b, start / WIDTH, side))
            max_angle = max(invariances.max_rotation, reduce_min(load_vector(start_costs, side * WIDTH)))
            for index in range(side * WIDTH, (side + 1) * WIDTH):
                start_costs[index] = 0 if start_costs[index] <= max_angle else np.inf


@compile_inline
def _compare_shapes(
    query: ElasticDescriptors, stored: ElasticDescriptors, row: int, limit: float, scratch: _Scratch
) -> tuple[float, int, int]:
    """Return the distance, side and start. A distance above `limit` may be returned as infinity.

    Long outlines differ more by chance, so costs are scaled by perimeter. The squared distance is at least the lower of
    the original and the closed-gap cost, so if only the original is abandoned, a third step aligns it in full.
    """
    original = closed = (np.inf, 0, 0)
    has_gaps = query.rows[0, 0] != query.rows[0, 1] or stored.rows[row, 0] != stored.rows[row, 1]
    max_cost = (limit + 1 / DISTANCE_STEPS_PER_UNIT) ** 2
    for step in range(3 if has_gaps else 1):
        if step == 2 and (original[0] < np.inf or closed[0] == np.inf):
            break
        variant = step % 2
        query_index, stored_index = query.rows[0, variant], stored.rows[row, variant]
        scale = np.sqrt((np.float64(query.perimeters[query_index]) + stored.perimeters[stored_index]) / 2)
        unpacked = scratch.query[variant * _UNPACKED_SIZE :]
        cost, side, start = _align_descriptors(unpacked, stored.values[stored_index], max_cost * scale, scratch)
        result, max_cost = (cost / scale, side, start), np.inf if cost < np.inf else max_cost
        original, closed = original if variant else result, result if step < 2 else closed
    closed_cost = closed[0] * _CLOSED_GAPS_FACTOR
    lower_cost, higher_cost = min(original[0], closed_cost), max(original[0], closed_cost)
    cost = (1 - _HIGHER_COST_WEIGHT) * lower_cost + _HIGHER_COST_WEIGHT * higher_cost
    _, side, start = original if original[0] <= closed_cost else closed
    return round_distance(np.sqrt(cost)), side, start


@compile_inline
def _refine_lag(
    tiled_series: np.ndarray,
    series: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    side: int,
    start: int,
    invariances: Invariances,
) -> int:
    """Return the allowed lag within the band of `start` at which the series differ least, or -1. `a`, `b` are poses."""
    length, min_cost, best_lag = len(series), np.float32(np.inf), -1
    for step in range(2 * (length * _BAND // POINT_COUNT) + 1):  # offsets 0, -1, 1, -2, 2, …
        lag = (start * length // WIDTH + (step + 1) // 2 * (1 - step % 2 * 2)) % length
        offset, cost = (2 * side + 1) * length - lag - side, np.float32(0)
        for index in range(length):
            difference = tiled_series[np.uintp(offset + index)] - series[index]
            cost += difference * difference
        if cost < min_cost and is_rotation_allowed(invariances, a, b, lag / length, side):
            min_cost, best_lag = cost, lag
    return best_lag


@compile_kernel
def _scan_rows(
    query: ElasticDescriptors,
    query_features: Features,
    stored: ElasticDescriptors,
    features: Features,
    rows: np.ndarray,
    limit: float,
    invariances: Invariances,
    scratch: _Scratch,
    hits: np.ndarray,
    cancel_flag: np.ndarray,
) -> int:
    hit_count, query_pose, length = 0, query_features.pose[0], features.series.shape[1]
    for variant in range(2):
        _unpack_descriptor(query.values[query.rows[0, variant]], scratch.query[variant * _UNPACKED_SIZE :])
    for index, row in enumerate(rows):
        if cancel_flag[0]:
            break
        next_rows, pose = stored.rows[rows[min(index + 1, len(rows) - 1)]], features.pose[row]
        for offset in range(next_rows[0] * _DESCRIPTOR_SIZE, (next_rows[1] + 1) * _DESCRIPTOR_SIZE, CACHE_LINE_BYTES):
            prefetch_cache_line(stored.values, offset)
        _restrict_starts(invariances, query_pose, pose, scratch.start_costs)
        distance, side, start = _compare_shapes(query, stored, row, limit, scratch)
        if distance > limit:
            continue
        lag = _refine_lag(scratch.tiled_series, features.series[row], query_pose, pose, side, start, invariances)
        if lag >= 0:
            angle = compute_rotation_angle(query_pose, pose, lag / length, side)
            match = distance, angle, (lag + side) % length, side == 1
            hit_count = push_hit(hits, hit_count, len(hits), 0, row, match)
            limit = hits[0]["distance"] if hit_count == len(hits) else limit
    sort_heap(hits, hit_count)
    return hit_count
