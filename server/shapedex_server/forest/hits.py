"""The result records of searches and joins, and the max-heap that retains the best k.

Hits are ordered by distance, then by `a`, then by `b`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapedex_proto.common.errors import LimitExceeded
from shapedex_server.distances.exact import Match
from shapedex_server.runtime.jit import compile_inline

HIT = np.dtype(
    [("distance", "f8"), ("a", "i4"), ("b", "i4"), ("angle", "f4"), ("shift", "i2"), ("mirrored", "?")], align=True
)
"""Row `a` of the queries, or of a join's left input, matches row `b`. `angle` is NaN where it is undefined."""

UNLIMITED = 2**62  # the `k` of a query that has no limit
MAX_HITS = 20_000_000  # in one result: about half a gigabyte


class PairFilter(NamedTuple):
    """The pairs of rows that may match. An empty array excludes nothing.

    Attributes:
        left: A bool mask of the left rows of a join.
        right: A bool mask of the right rows.
        left_labels: An int32 label for each query or left row. Rows with equal labels never match.
        right_labels: An int32 label for each right row.
    """

    left: np.ndarray = np.empty(0, np.bool_)
    right: np.ndarray = np.empty(0, np.bool_)
    left_labels: np.ndarray = np.empty(0, np.int32)
    right_labels: np.ndarray = np.empty(0, np.int32)


NO_FILTER = PairFilter()
NO_ROWS = np.empty(0, np.int32)


@compile_inline
def is_pair_allowed(pair_filter: PairFilter, a: int, b: int) -> bool:
    """Return whether right row `b` passes the mask of `pair_filter`, and has a different label from left row `a`."""
    return (not len(pair_filter.right) or pair_filter.right[b]) and (
        not len(pair_filter.left_labels) or pair_filter.left_labels[a] != pair_filter.right_labels[b]
    )


def check_hit_count(hit_count: int) -> None:
    """Raise `LimitExceeded` if `hit_count` exceeds `MAX_HITS`."""
    if hit_count > MAX_HITS:
        raise LimitExceeded(f"the result has more than {MAX_HITS:,} matches: lower the threshold, or set `k`")


def sort_hits(parts: Sequence[np.ndarray], k: int = UNLIMITED) -> np.ndarray:
    """Return the first `k` hits, in order, of the `HIT` arrays `parts`."""
    hits = concatenate_hits(parts)
    distances = hits["distance"].copy()
    by_distance = np.argsort(distances)
    # Sorting packed integers is many times faster than a lexicographic sort by three keys.
    distance_ranks = np.empty(len(hits), np.int64)
    distance_ranks[by_distance] = np.cumsum(np.diff(distances[by_distance], prepend=0) != 0)
    by_rows = np.argsort(hits["a"].astype(np.int64) << 32 | hits["b"])
    return hits.take(by_rows[np.sort(distance_ranks[by_rows] << 32 | np.arange(len(hits)))[:k] & 0xFFFFFFFF])


def concatenate_hits(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate the `HIT` arrays `parts` as bytes, which NumPy copies many times faster than records."""
    return np.concatenate([np.empty(0, np.uint8), *(part.view(np.uint8) for part in parts)]).view(HIT)


@compile_inline
def is_before(distance: float, a: int, b: int, hit: np.void) -> bool:
    """Return whether `(distance, a, b)` is ordered before `hit`."""
    if distance != hit["distance"]:
        return distance < hit["distance"]
    return a < hit["a"] or (a == hit["a"] and b < hit["b"])


@compile_inline
def _sift_down(heap: np.ndarray, size: int, distance: float, a: int, b: int) -> int:
    """Vacate the root of a max-heap of `size` hits, and return the free index at which `(distance, a, b)` belongs."""
    index = 0
    while 2 * index + 1 < size:
        child, left = 2 * index + 1, heap[2 * index + 1]
        child += child + 1 < size and is_before(left["distance"], left["a"], left["b"], heap[child + 1])
        if not is_before(distance, a, b, heap[child]):
            break
        heap[index], index = heap[child], child
    return index


@compile_inline
def _write_hit(hit: np.void, a: int, b: int, match: Match) -> None:
    hit["a"], hit["b"] = a, b
    hit["distance"], hit["angle"], hit["shift"], hit["mirrored"] = match


@compile_inline
def push_hit(heap: np.ndarray, size: int, k: int, a: int, b: int, match: Match) -> int:
    """Add the `match` of rows `a` and `b` to a max-heap of `size` hits that retains the first `k`. Return its size."""
    if size == k:
        if is_before(match[0], a, b, heap[0]):
            _write_hit(heap[_sift_down(heap, size, match[0], a, b)], a, b, match)
        return size
    index = size
    while index and not is_before(match[0], a, b, heap[(index - 1) // 2]):
        heap[index], index = heap[(index - 1) // 2], (index - 1) // 2
    _write_hit(heap[index], a, b, match)
    return size + 1


@compile_inline
def sort_heap(heap: np.ndarray, size: int) -> None:
    """Sort a max-heap of `size` hits in place, in ascending order."""
    for last in range(size - 1, 0, -1):
        hit = heap[last]
        a, b, match = hit["a"], hit["b"], (hit["distance"], hit["angle"], hit["shift"], hit["mirrored"])
        heap[last] = heap[0]
        _write_hit(heap[_sift_down(heap, last, match[0], a, b)], a, b, match)
