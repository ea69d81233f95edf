"""Exact search by a linear scan, for row counts at which a forest saves less time than its compilation takes.

It relies on: key cost <= cost of the distance between the shapes.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.distances.exact import Comparison, compare_rows
from shapedex_server.forest.bounds import compute_max_cost
from shapedex_server.forest.hits import (
    HIT,
    NO_FILTER,
    NO_ROWS,
    PairFilter,
    concatenate_hits,
    is_before,
    is_pair_allowed,
    push_hit,
    sort_heap,
)
from shapedex_server.runtime.cancellation import NOT_CANCELLED
from shapedex_server.runtime.jit import compile_kernel
from shapedex_server.runtime.simd import WIDTH, load_vector, reduce_sum


class _Candidates(NamedTuple):
    """Left row `queries[i]` is compared with the right `rows[starts[i]:stops[i]]`."""

    queries: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    pair_filter: PairFilter = NO_FILTER
    excluded_rows: np.ndarray = NO_ROWS
    is_join: bool = False


def scan_rows(
    comparison: Comparison,
    query_rows: np.ndarray,
    rows: np.ndarray,
    k: int,
    radius: float,
    *,
    is_join: bool = False,
    is_self_join: bool = False,
    pair_filter: PairFilter = NO_FILTER,
    excluded_rows: np.ndarray = NO_ROWS,
    early_stop_distance: float = -1.0,
    cancel_flag: np.ndarray = NOT_CANCELLED,
) -> np.ndarray:
    """Return what `find_nearest`, which describes the other arguments, returns for a forest over the int32 `rows`.

    With `is_join`, hits that cannot be among the `k` nearest of all queries together may be omitted.
    With `is_self_join`, `rows` must be ascending, and a query matches only the rows after its own.
    """
    stops = np.full(len(query_rows), len(rows))
    starts = rows.searchsorted(query_rows, "right") if is_self_join else np.zeros_like(stops)
    candidates = _Candidates(query_rows, rows, starts, stops, pair_filter, excluded_rows, is_join)
    hits, hit_counts = np.empty(len(query_rows) * min(k, len(rows)), HIT), np.empty_like(stops)
    hit_count = _scan_candidates(
        comparison, candidates, k, float(radius), float(early_stop_distance), hits, hit_counts, cancel_flag
    )
    return hits if hit_count == len(hits) else concatenate_hits([hits[:hit_count]])  # frees the rest


def measure_hits(comparison: Comparison, hits: np.ndarray, limit: float = np.inf) -> None:
    """Fill in the distance, angle, shift and mirroring of each hit.

    Args:
        comparison: The shapes that the hits refer to.
        hits: `HIT` records with `a` and `b` set.
        limit: Distances above this are reported as infinite.
    """
    starts, matches, hit_counts = np.arange(len(hits)), np.empty(len(hits), HIT), np.empty(len(hits), np.int64)
    candidates = _Candidates(hits["a"].copy(), hits["b"].copy(), starts, starts + 1)
    hit_count = _scan_candidates(comparison, candidates, 1, float(limit), -1.0, matches, hit_counts, NOT_CANCELLED)
    hits["distance"], hits["angle"] = np.inf, np.nan
    hits[hit_counts > 0] = matches[:hit_count]


@compile_kernel
def _scan_candidates(
    comparison: Comparison,
    candidates: _Candidates,
    k: int,
    radius: float,
    early_stop_distance: float,
    hits: np.ndarray,
    hit_counts: np.ndarray,
    cancel_flag: np.ndarray,
) -> int:
    """Write the sorted `hits` of each query after those of the previous one, and their number. Return the total."""
    total_count = 0
    for query_index in range(len(hit_counts)):
        query, heap, hit_count, limit = candidates.queries[query_index], hits[total_count:], 0, radius
        excluded_row = candidates.excluded_rows[query] if len(candidates.excluded_rows) else -1
        key, max_cost = load_vector(comparison.left.keys, query * WIDTH), compute_max_cost(2, radius)
        for index in range(candidates.starts[query_index], candidates.stops[query_index]):
            row = candidates.rows[index]
            difference = key - load_vector(comparison.right.keys, row * WIDTH)
            if (
                reduce_sum(difference * difference) > max_cost
                or row == excluded_row
                or not is_pair_allowed(candidates.pair_filter, query, row)
                or (hit_count == k and not is_before(0.0, query, row, heap[0]))  # k exact copies in lower rows
            ):
                continue
            if limit < early_stop_distance or cancel_flag[0]:
                break
            match = compare_rows(comparison, query, row, limit)
            if match[0] < np.inf:
                hit_count = push_hit(heap, hit_count, k, query, row, match)
                if hit_count == k:
                    limit = heap[0]["distance"]
                    max_cost = compute_max_cost(2, limit)
        sort_heap(heap, hit_count)
        hit_counts[query_index] = hit_count
        total_count += hit_count
        radius = limit if candidates.is_join else radius
    return total_count
