"""Exact best-first nearest-neighbour search.

It relies on: box bound <= key cost <= cost of the distance between the shapes. Nodes are visited in the order of their
bounds, until the lowest exceeds the cost of the k-th best distance. Their rows enter a second heap, so that those
with the lowest key costs are compared first, and many others are pruned.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.distances.exact import Comparison, compare_rows, prefetch_row
from shapedex_server.forest import bounds
from shapedex_server.forest.build import Forest
from shapedex_server.forest.hits import (
    HIT,
    NO_FILTER,
    NO_ROWS,
    UNLIMITED,
    PairFilter,
    check_hit_count,
    concatenate_hits,
    is_before,
    is_pair_allowed,
    push_hit,
    sort_heap,
)
from shapedex_server.runtime.cancellation import NOT_CANCELLED
from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.runtime.simd import (
    WIDTH,
    Scalar,
    broadcast_scalar,
    find_lowest_bit,
    prefetch_cache_line,
    store_vector,
)

_INITIAL_CAPACITY = 4096
_COMPARISONS_PER_LEAF = 4  # enough to update the k-th best distance promptly, and to hide the prefetch of a leaf
_ROW_HEAP_SIZE = 256
_MAX_PREFETCHED_LINES = 64  # a whole leaf of the default size


class _SearchState(NamedTuple):
    k: int
    radius: float
    early_stop_distance: float
    max_leaf_count: int
    point: np.ndarray  # the query's key
    lane_costs: np.ndarray
    node_heap: np.ndarray  # the nodes that remain to be visited, as `_pack_entry` returns them
    row_heap: np.ndarray  # the rows that remain to be compared


def find_nearest(
    forest: Forest,
    keys: np.ndarray,
    k: int = UNLIMITED,
    radius: float = np.inf,
    *,
    query_rows: np.ndarray | None = None,
    comparison: Comparison | None = None,
    pair_filter: PairFilter = NO_FILTER,
    excluded_rows: np.ndarray = NO_ROWS,
    early_stop_distance: float = -1.0,
    max_leaf_count: int = UNLIMITED,
    cancel_flag: np.ndarray = NOT_CANCELLED,
) -> np.ndarray:
    """Return the nearest rows to each query as `HIT` records, ordered by query and then by distance.

    Args:
        forest: The rows to search.
        keys: `(count, dimensions)` float32 query keys.
        k: The maximum number of hits per query.
        radius: The maximum distance.
        query_rows: The int32 rows of `keys` to search for. By default, all.
        comparison: The shapes whose distances the keys bound from below, or None for the distances between keys.
        pair_filter: The pairs that may match.
        excluded_rows: int32, for each row of `keys` a row of `forest` that it must not match.
        early_stop_distance: A query ends early, with inexact hits, once it has `k` that are nearer than this.
        max_leaf_count: A query ends early, with inexact hits, once it has `k` and has scanned this many leaves.
        cancel_flag: `(1,)` bool. Once it is set, the call returns an incomplete result.
    """
    query_rows = np.arange(len(keys), dtype=np.int32) if query_rows is None else query_rows
    state = _SearchState(
        k,
        float(radius),
        float(early_stop_distance),
        max_leaf_count,
        point=np.zeros(forest.boxes.shape[2], np.float32),
        lane_costs=np.empty(WIDTH, np.float32),
        node_heap=np.empty(len(forest.boxes) + 1, np.int64),
        row_heap=np.empty(_ROW_HEAP_SIZE + WIDTH + 1, np.int64),
    )
    parts, capacity = [], min(k * len(query_rows), max(_INITIAL_CAPACITY, 16 * len(query_rows)))
    while True:
        hits = np.empty(capacity, HIT)
        query_count, hit_count = _search_queries(
            forest, keys, query_rows, comparison, pair_filter, excluded_rows, state, hits, cancel_flag
        )
        parts.append(hits[:hit_count])
        if query_count == len(query_rows):
            return concatenate_hits(parts) if len(parts) > 1 else parts[0]
        check_hit_count(sum(map(len, parts)))
        query_rows, capacity = query_rows[query_count:], capacity * 4


@compile_inline
def _pack_entry(cost: Scalar, index: int) -> np.int64:
    """Return a heap entry. The bits of non-negative floats have the order of their values."""
    return np.int64(np.float32(cost).view(np.int32)) << 32 | index


@compile_inline
def _get_cost(entry: np.int64) -> Scalar:
    return np.int32(entry >> 32).view(np.float32)


@compile_inline
def _push_entry(heap: np.ndarray, size: int, entry: np.int64) -> None:
    index = size
    while index and entry < heap[np.uintp((index - 1) >> 1)]:  # an unsigned index has no wraparound check
        parent = (index - 1) >> 1
        heap[np.uintp(index)], index = heap[np.uintp(parent)], parent
    heap[np.uintp(index)] = entry


@compile_inline
def _pop_entry(heap: np.ndarray, new_size: int) -> int:
    """Remove the first entry of a min-heap, and return its index."""
    first, index = heap[0], 0
    while 2 * index + 1 < new_size:
        child = 2 * index + 1 + (heap[np.uintp(2 * index + 2)] < heap[np.uintp(2 * index + 1)])
        heap[np.uintp(index)], index = heap[np.uintp(child)], child
    _push_entry(heap, index, heap[new_size])
    return first & 0xFFFFFFFF


@compile_inline
def _find_next_leaf(forest: Forest, state: _SearchState, node_count: int, max_cost: float) -> tuple[int, int]:
    """Return the next leaf whose bound is at most `max_cost`, or -1, and the new `node_count`. Prefetch its keys."""
    while node_count and _get_cost(state.node_heap[0]) <= max_cost:
        node_count -= 1
        node = _pop_entry(state.node_heap, node_count)
        while node >= 0 and forest.children[node, 0] >= 0:  # descend to the nearer child, and push the farther
            near, far = forest.children[node, 0], forest.children[node, 1]
            near_cost = bounds.bound_box_to_box(forest, near, state.point, 0, 0)
            far_cost = bounds.bound_box_to_box(forest, far, state.point, 0, 0)
            if far_cost < near_cost:
                near, far, near_cost, far_cost = far, near, far_cost, near_cost
            if far_cost <= max_cost:
                _push_entry(state.node_heap, node_count, _pack_entry(far_cost, far))
                node_count += 1
            node = near if near_cost <= max_cost else -1
        if node >= 0:
            first_block, dimension_count = forest.spans[node, 0], forest.keys.shape[1]
            for index in range(min((forest.spans[node, 1] - first_block) * dimension_count, _MAX_PREFETCHED_LINES)):
                prefetch_cache_line(forest.keys, (first_block * dimension_count + index) * WIDTH)
            for block in range(first_block, forest.spans[node, 1]):
                prefetch_cache_line(forest.rows, block * WIDTH)
            return node, node_count
    return -1, 0


@compile_inline
def _push_block(
    forest: Forest, block: int, comparison: Comparison | None, state: _SearchState, max_cost: float, row_count: int
) -> int:
    """Push and prefetch the rows of `block` whose key cost is at most `max_cost`. Return the new `row_count`."""
    costs = bounds.compute_block_costs(forest, block, state.point)
    lanes = costs <= broadcast_scalar(max_cost)
    store_vector(state.lane_costs, 0, costs)
    while lanes:
        lane = find_lowest_bit(lanes)
        lanes &= lanes - 1
        row = forest.rows[block * WIDTH + lane]
        prefetch_row(comparison, row)
        _push_entry(state.row_heap, row_count, _pack_entry(state.lane_costs[lane], row))
        row_count += 1
    return row_count


@compile_inline
def _search_query(
    forest: Forest,
    query: int,
    comparison: Comparison | None,
    pair_filter: PairFilter,
    excluded_row: int,
    state: _SearchState,
    hits: np.ndarray,
    cancel_flag: np.ndarray,
) -> int:
    """Fill the max-heap `hits` for the key `state.point`. Return its size, or -1 if `hits` is too short."""
    limit, max_cost = state.radius, bounds.compute_max_cost(forest.norm, state.radius)
    hit_count = row_count = block = end_block = leaf_count = leaf = 0
    node_count = len(forest.roots)
    for index in range(node_count):
        root = forest.roots[index]
        _push_entry(state.node_heap, index, _pack_entry(bounds.bound_box_to_box(forest, root, state.point, 0, 0), root))
    while leaf >= 0 and limit >= state.early_stop_distance and not cancel_flag[0]:
        quota = 0  # the number of rows to compare now
        if block < end_block:
            row_count = _push_block(forest, block, comparison, state, max_cost, row_count)
            block += 1
        else:
            if leaf_count >= state.max_leaf_count and hit_count == state.k:
                node_count = 0
            leaf, node_count = _find_next_leaf(forest, state, node_count, max_cost)
            block, end_block = (forest.spans[leaf, 0], forest.spans[leaf, 1]) if leaf >= 0 else (0, 0)
            quota = _COMPARISONS_PER_LEAF if leaf >= 0 and hit_count == state.k else row_count
            leaf_count += 1
        while row_count > _ROW_HEAP_SIZE or (row_count and quota > 0):
            cost = _get_cost(state.row_heap[0])
            if cost > max_cost or limit < state.early_stop_distance:
                row_count = 0
                break
            row_count, quota = row_count - 1, quota - 1
            row = _pop_entry(state.row_heap, row_count)
            if (
                row == excluded_row
                or not is_pair_allowed(pair_filter, query, row)
                or (hit_count == state.k and not is_before(0.0, query, row, hits[0]))  # k exact copies in lower rows
            ):
                continue
            if comparison is None:
                match = bounds.to_key_match(forest.norm, cost)
            else:
                match = compare_rows(comparison, query, row, limit)
            if match[0] <= limit and match[0] < np.inf:
                if hit_count == len(hits) < state.k:
                    return -1
                if hit_count == state.k - 1 and leaf >= 0:  # defer the other rows, now that there is a bound
                    quota = 0
                hit_count = push_hit(hits, hit_count, state.k, query, row, match)
                if hit_count == state.k:
                    limit = hits[0]["distance"]
                    max_cost = bounds.compute_max_cost(forest.norm, limit)
    return hit_count


@compile_kernel
def _search_queries(
    forest: Forest,
    keys: np.ndarray,
    queries: np.ndarray,
    comparison: Comparison | None,
    pair_filter: PairFilter,
    excluded_rows: np.ndarray,
    state: _SearchState,
    hits: np.ndarray,
    cancel_flag: np.ndarray,
) -> tuple[int, int]:
    """Search until `hits` is full. Return the number of completed queries, and the number of their hits."""
    total_count, point = 0, state.point
    for query_index, query in enumerate(queries):
        for dimension in range(min(keys.shape[1], len(point))):
            point[dimension] = keys[query, dimension]
        excluded_row, heap = excluded_rows[query] if len(excluded_rows) else -1, hits[total_count:]
        hit_count = _search_query(forest, query, comparison, pair_filter, excluded_row, state, heap, cancel_flag)
        if hit_count < 0:
            return query_index, total_count
        sort_heap(heap, hit_count)
        total_count += hit_count
    return len(queries), total_count
