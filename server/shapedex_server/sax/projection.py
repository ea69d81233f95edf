"""Random projection: candidate pairs whose SAX words are equal, at some rotation, outside a random mask.

This is section 4.2 of Xi, Keogh, Wei and Mafra-Neto (2007), with three changes that make each round linear.

- Every rotation of a word is masked and hashed, and the minimum hash is the shape's bucket (MinHash). Rotations of one
  word always collide, and other words collide in proportion to the masked rotations that they have in common.
- Real shapes have few distinct words, so buckets are large. The paper tests colliding pairs with MINDIST. Here they are
  tested with keys whose distance is a lower bound, and each bucket is sorted by a projection of the keys.
- In a dense cluster of near-copies, each shape is paired with only some of the others, and one hub with all.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from shapedex_server.runtime.jit import compile_kernel

DEFAULT_ROUNDS = 30

_CHUNK_SIZE = 1 << 16
# A shape's quota of collisions in a round is this total divided by the number of shapes, clamped to the range.
_COLLISIONS_PER_ROUND, _QUOTA_RANGE = 1 << 22, (8, 256)
_COMPARISONS_PER_COLLISION = 32
# A cluster of this size has half a million pairs. Its hub connects the members, so their own quota is small.
_LARGE_CLUSTER_SIZE, _LARGE_CLUSTER_QUOTA = 1000, 2
# The paper's stopping rule: the collision matrix must remain linear in size. This limit is in quotas per shape.
_MAX_STORED_QUOTAS = 4
_KEY_TOLERANCE = 1e-5  # float32 error of the keys
_POSITION_COUNT = 1 << 31

type _PairChunks = Iterator[tuple[np.ndarray, np.ndarray]]


class _SortedInput(NamedTuple):
    """One input's shapes in the order of `sort_keys`, which are `bucket << 32 | position along the projection`."""

    rows: np.ndarray
    sort_keys: np.ndarray
    keys: np.ndarray


class _Sweep(NamedTuple):
    """The parameters of one round's sweep."""

    positions_per_unit: float
    quota: int
    get_radius: Callable[[], float]


def iter_candidate_pairs(
    left: np.ndarray,
    right: np.ndarray | None = None,
    *,
    mirror: bool,
    rounds: int = DEFAULT_ROUNDS,
    seed: int = 0,
    left_keys: np.ndarray | None = None,
    right_keys: np.ndarray | None = None,
    get_radius: Callable[[], float] = lambda: math.inf,
    on_round_complete: Callable[[int], None] = lambda _: None,
) -> _PairChunks:
    """Yield chunks of candidate pairs as int64 rows `(a, b)`, each pair once, the most probable first.

    A chunk may be empty, so that the caller can stop at regular intervals.

    Args:
        left: `(count, word_length)` uint8 letters.
        right: The letters of the other input of a join. Without it, `a < b` are both rows of `left`.
        mirror: Whether a word also matches its reverse.
        rounds: The maximum number of masks.
        seed: The seed of the masks and hashes.
        left_keys: `(count, dimensions)` float32, whose Euclidean distance is a lower bound on the shapes' distance.
        right_keys: The keys of `right`.
        get_radius: Returns the maximum key distance of a pair. It is called before each chunk, and may decrease.
        on_round_complete: Called with the number of completed rounds.
    """
    inputs = [
        (
            np.array(letters, np.uint8, order="C"),
            np.asarray(np.zeros((len(letters), 1)) if keys is None else keys, "f4"),
        )
        for letters, keys in ((left, left_keys), (right, right_keys))
        if letters is not None
    ]
    counts = [len(letters) for letters, _ in inputs]
    if not all(counts):
        return
    rng, quota = np.random.default_rng(seed), int(np.clip(_COLLISIONS_PER_ROUND // sum(counts), *_QUOTA_RANGE))
    seen = np.array([np.iinfo(np.int64).max])  # the sparse collision matrix: sorted codes `a << 32 | b`, and a sentinel
    for round_index in range(rounds):
        weights = _draw_hash_weights(left.shape[1], round_index, rng)
        sorted_inputs, positions_per_unit = _sort_inputs(inputs, weights, mirror, rng)
        new_codes = []
        for a, b in _iter_collisions(
            sorted_inputs[0], sorted_inputs[-1], _Sweep(positions_per_unit, quota, get_radius)
        ):
            codes = np.sort(a << 32 | b)
            new_codes.append(codes[seen[np.searchsorted(seen, codes)] != codes])
            for chunk in np.array_split(new_codes[-1], len(new_codes[-1]) // _CHUNK_SIZE + 1):
                yield chunk >> 32, chunk & 0xFFFFFFFF
        codes = np.sort(np.concatenate(new_codes))
        seen = np.insert(seen, np.searchsorted(seen, codes), codes)
        on_round_complete(round_index + 1)
        if len(seen) - 1 > _MAX_STORED_QUOTAS * quota * sum(counts):
            return


def _draw_hash_weights(word_length: int, round_index: int, rng: np.random.Generator) -> np.ndarray:
    """Return a hash weight per column, zero where masked. The mask grows from 0 to half the columns in ten rounds."""
    weights = rng.integers(1, 1 << 32, word_length, np.uint32)
    weights[rng.choice(word_length, word_length * min(round_index, 10) // 20, replace=False)] = 0
    return weights


def _sort_inputs(
    inputs: list[tuple[np.ndarray, np.ndarray]], weights: np.ndarray, mirror: bool, rng: np.random.Generator
) -> tuple[list[_SortedInput], float]:
    """Sort each `(letters, keys)` by bucket, then by a random projection. Also return the positions per unit of it."""
    left_keys = inputs[0][1]
    sample = left_keys[rng.integers(len(left_keys), size=32)].astype(np.float64)
    # A random combination of centred keys tends to point in a direction of high variance.
    direction = rng.normal(size=len(sample)) @ (sample - sample.mean(0)) + 1e-9 * rng.normal(size=sample.shape[1])
    projections = [keys @ (direction / np.linalg.norm(direction)).astype(np.float32) for _, keys in inputs]
    low, high = min(float(each.min()) for each in projections), max(float(each.max()) for each in projections)
    positions_per_unit, sorted_inputs = _POSITION_COUNT / max(high - low, _KEY_TOLERANCE), []
    for (letters, keys), projection in zip(inputs, projections, strict=True):
        positions = ((projection.astype(np.float64) - low) * positions_per_unit).astype(np.int64)
        sort_keys = _compute_buckets(letters, weights, mirror) << 32 | positions
        shuffled = rng.permutation(len(sort_keys))  # so that exact copies have different neighbours in each round
        rows = shuffled[np.argsort(sort_keys[shuffled], kind="stable")]
        sorted_inputs.append(_SortedInput(rows, sort_keys[rows], keys[rows]))
    return sorted_inputs, positions_per_unit


def _iter_collisions(left: _SortedInput, right: _SortedInput, sweep: _Sweep) -> _PairChunks:
    """Yield one round's colliding rows, each pair once: each shape is compared with its successors in its bucket."""
    if left is right:
        for a, b in _iter_sweep_chunks(left, left, np.arange(1, len(left.rows) + 1), sweep):
            yield np.minimum(a, b), np.maximum(a, b)
        return
    yield from _iter_sweep_chunks(left, right, np.searchsorted(right.sort_keys, left.sort_keys, "left"), sweep)
    for b, a in _iter_sweep_chunks(right, left, np.searchsorted(left.sort_keys, right.sort_keys, "right"), sweep):
        yield a, b


def _iter_sweep_chunks(
    queries: _SortedInput, candidates: _SortedInput, starts: np.ndarray, sweep: _Sweep
) -> _PairChunks:
    pairs, state = np.empty((_CHUNK_SIZE + len(candidates.rows), 2), np.int64), (0, 0, 0)
    while state[0] < len(queries.rows):
        radius = sweep.get_radius() * (1 + _KEY_TOLERANCE) + _KEY_TOLERANCE
        max_offset = int(min(radius * sweep.positions_per_unit, _POSITION_COUNT)) + 1
        pair_count, state = _collect_pairs(queries, candidates, starts, state, radius, max_offset, sweep.quota, pairs)
        yield pairs[:pair_count, 0], pairs[:pair_count, 1]


@compile_kernel
def _compute_buckets(letters: np.ndarray, weights: np.ndarray, mirror: bool) -> np.ndarray:
    """Return the minimum 31-bit hash of each word's masked rotations, and of its reverse's if `mirror`."""
    count, word_length = letters.shape
    # The word twice, then its reverse twice: each rotation is a slice. The slices that span both halves are ignored.
    tiled = np.empty(4 * word_length, np.uint32)
    hashes, buckets = np.empty(3 * word_length if mirror else word_length, np.uint32), np.empty(count, np.int64)
    for row in range(count):
        for index in range(word_length):
            tiled[index] = tiled[word_length + index] = letters[row, index]
            tiled[3 * word_length - 1 - index] = tiled[4 * word_length - 1 - index] = letters[row, index]
        hashes[:] = 0
        for column in range(word_length):
            weight, shifted = weights[column], tiled[column:]
            for start in range(len(hashes) if weight else 0):
                hashes[start] += weight * shifted[start]
        min_hash = np.int64(1 << 32)
        for start in range(len(hashes)):
            if not word_length <= start < 2 * word_length:
                min_hash = min(min_hash, np.int64(hashes[start]))
        buckets[row] = min_hash >> 1
    return buckets


@compile_kernel
def _collect_pairs(
    queries: _SortedInput,
    candidates: _SortedInput,
    starts: np.ndarray,
    state: tuple[int, int, int],
    radius: float,
    max_offset: int,
    max_quota: int,
    pairs: np.ndarray,
) -> tuple[int, tuple[int, int, int]]:
    """Write one chunk to `pairs`. Return the number of pairs, and the `state` from which to resume.

    Projected distance <= key distance, so no candidate beyond `max_offset` positions is within `radius`. A query that
    fills its quota is in a dense cluster. It continues as a hub if the previous hub's scan ended before its own
    started, so the scans of hubs never overlap.
    """
    (query, hub_end, hub_pair_count), pair_count = state, 0
    query_rows, query_sort_keys, query_keys = queries
    candidate_rows, candidate_sort_keys, candidate_keys = candidates
    while query < len(query_rows) and pair_count < _CHUNK_SIZE:
        max_sort_key = min(query_sort_keys[query] + max_offset, query_sort_keys[query] | 0xFFFFFFFF)
        candidate, first_pair = starts[query], pair_count
        quota = _LARGE_CLUSTER_QUOTA if candidate < hub_end and hub_pair_count >= _LARGE_CLUSTER_SIZE else max_quota
        end = min(candidate + _COMPARISONS_PER_COLLISION * quota, len(candidate_rows))
        while candidate < end and candidate_sort_keys[candidate] <= max_sort_key:
            squared_distance = np.float32(0)
            for dimension in range(query_keys.shape[1]):
                squared_distance += (query_keys[query, dimension] - candidate_keys[candidate, dimension]) ** 2
            if squared_distance <= radius * radius:
                pairs[pair_count, 0], pairs[pair_count, 1] = query_rows[query], candidate_rows[candidate]
                pair_count += 1
                if pair_count - first_pair == quota:
                    end = len(candidate_rows) if starts[query] >= hub_end else candidate
            candidate += 1
        if pair_count - first_pair > quota:
            hub_end, hub_pair_count = candidate, pair_count - first_pair
        query += 1
    return pair_count, (query, hub_end, hub_pair_count)
