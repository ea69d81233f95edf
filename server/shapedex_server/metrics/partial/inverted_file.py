"""An inverted file for approximate nearest-neighbour search among keys of 16 dimensions.

A two-level k-means tree assigns each key to a list, and a query scans only the lists with the nearest centroids. The
threshold forest is exact, but ten times slower among millions of arcs, and misses most neighbours if stopped early.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.forest.build import PADDING_KEY
from shapedex_server.metrics.partial.arcs import KEY_SIZE
from shapedex_server.runtime.jit import compile_kernel, to_readonly
from shapedex_server.runtime.simd import (
    WIDTH,
    allocate_aligned,
    broadcast_scalar,
    find_lowest_bit,
    load_vector,
    store_vector,
)

_MEAN_LIST_SIZE = 160
_TRAINING_KEYS_PER_CENTROID = 24
_TRAINING_ITERATION_COUNT = 5
_MIN_BEAM_WIDTH = 3  # first-level centroids whose children a query examines
_NO_MASK = np.empty(0, np.bool_)
_NO_TANGENTS = np.empty((0, 2, KEY_SIZE), np.float32)


class Neighbours(NamedTuple):
    """`(queries, k)` int32 `ids`, -1 where there are fewer than k, and their squared distances in ascending order."""

    ids: np.ndarray
    squared_distances: np.ndarray


class InvertedLists(NamedTuple):
    """Keys grouped into lists.

    Attributes:
        blocks: `(blocks, 16 dimensions, 16 slots)` float32.
        ids: `(blocks * 16,)` int32: the id in each slot, or -1.
        starts: The first block of each list, then the end.
    """

    blocks: np.ndarray
    ids: np.ndarray
    starts: np.ndarray


def group_keys(keys: np.ndarray, list_indices: np.ndarray, list_count: int, first_id: int = 0) -> InvertedLists:
    """Assign each of `(count, 16)` `keys` to the list at its entry of `list_indices`. Ids count from `first_id`."""
    starts = np.cumulative_sum(-(-np.bincount(list_indices, minlength=list_count) // WIDTH), include_initial=True)
    lists = InvertedLists(
        allocate_aligned((starts[-1], KEY_SIZE, WIDTH)), np.full(starts[-1] * WIDTH, -1, "i4"), starts
    )
    lists.blocks[:, 0] = PADDING_KEY
    _fill_lists(to_readonly(keys), list_indices.astype(np.int32), first_id, lists.blocks, lists.ids, starts * WIDTH)
    return lists


def search_lists(
    segments: list[InvertedLists],
    queries: np.ndarray,
    probes: np.ndarray,
    k: int,
    mask: np.ndarray = _NO_MASK,
    ids_per_entry: int = 1,
    tangents: np.ndarray = _NO_TANGENTS,
) -> Neighbours:
    """Return the nearest keys to each query in the lists that it probes.

    Args:
        segments: Sets of lists, which are searched together.
        queries: `(count, 16)` float32.
        probes: `(count, lists per query)` int32 list indices. Negative entries are ignored.
        k: The number of neighbours.
        mask: Bools that select the ids that may be returned. If it is empty, all may.
        ids_per_entry: The number of consecutive ids that each entry of `mask` covers.
        tangents: `(count, 2, 16)` float32, or empty. The squared dot products of a query's two tangents with its
            difference from a key are subtracted from their squared distance.
    """
    neighbours = Neighbours(np.full((len(queries), k), -1, np.int32), np.full((len(queries), k), 1e20, np.float32))
    queries, tangents, probes, mask = map(to_readonly, (queries, tangents, probes, mask))
    for lists in segments:
        _scan_lists(*lists, queries, tangents, probes, mask, ids_per_entry, *neighbours, np.empty(WIDTH, np.float32))
    return neighbours


class Quantizer:
    """A two-level k-means tree, with a leaf for each of `list_count` lists, trained on a sample of `(n, 16)` `keys`."""

    def __init__(self, keys: np.ndarray) -> None:
        branching = WIDTH * int(np.ceil(np.sqrt(len(keys) / _MEAN_LIST_SIZE) / WIDTH))
        self.list_count, self._levels, rng = branching**2, [], np.random.default_rng(0)
        for parent_count in (1, branching):
            sample_size = min(len(keys), _TRAINING_KEYS_PER_CENTROID * max(parent_count, WIDTH) * branching)
            sample = keys[rng.choice(len(keys), sample_size, replace=False)]
            self._levels.append(_train_level(sample, self.find_lists(sample, 1, 1), parent_count, branching))

    def find_lists(self, keys: np.ndarray, count: int, min_beam_width: int = _MIN_BEAM_WIDTH) -> np.ndarray:
        """Return `(len(keys), count)` int32: the lists whose centroids are nearest to each of `keys`, or -1."""
        probes = np.zeros((len(keys), 1), np.int32)
        for level, width in zip(self._levels, (max(min_beam_width, int(np.sqrt(count))), count), strict=False):
            probes = search_lists([level], keys, probes, width).ids
        return probes


def _train_level(sample: np.ndarray, parents: np.ndarray, parent_count: int, branching: int) -> InvertedLists:
    """Run Lloyd's algorithm on the keys of `sample` under each of the `(len(sample), 1)` `parents`, all at once."""
    centroid_count, order = parent_count * branching, np.argsort(parents[:, 0], kind="stable")
    centroid_parents, child_indices = np.divmod(np.arange(centroid_count), branching)
    # The sample is in random order, so a parent's first keys are random initial centroids. Duplicates remain empty.
    first_indices = np.searchsorted(parents[order, 0], np.arange(parent_count + 1))
    offsets = child_indices % np.maximum(np.diff(first_indices), 1)[centroid_parents]
    centroids = sample[order.take(first_indices[centroid_parents] + offsets, mode="clip")]
    for _ in range(_TRAINING_ITERATION_COUNT):
        labels = search_lists([group_keys(centroids, centroid_parents, parent_count)], sample, parents, 1).ids[:, 0]
        sums = np.column_stack([np.bincount(labels, column, centroid_count) for column in sample.T])
        sizes = np.bincount(labels, minlength=centroid_count)
        centroids[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return group_keys(centroids, centroid_parents, parent_count)


@compile_kernel
def _fill_lists(
    keys: np.ndarray, list_indices: np.ndarray, first_id: int, blocks: np.ndarray, ids: np.ndarray, slots: np.ndarray
) -> None:
    for index in range(len(keys)):
        slot = slots[list_indices[index]]
        ids[slot], slots[list_indices[index]] = first_id + index, slot + 1
        for dimension in range(KEY_SIZE):
            blocks[slot // WIDTH, dimension, slot % WIDTH] = keys[index, dimension]


@compile_kernel
def _scan_lists(
    blocks: np.ndarray,
    ids: np.ndarray,
    starts: np.ndarray,
    queries: np.ndarray,
    tangents: np.ndarray,
    probes: np.ndarray,
    mask: np.ndarray,
    ids_per_entry: int,
    best_ids: np.ndarray,
    best_costs: np.ndarray,
    lane_costs: np.ndarray,
) -> None:
    last = best_ids.shape[1] - 1
    for query in range(len(queries)):
        for probe in range(probes.shape[1]):
            list_index = probes[query, probe]
            for block in range(starts[list_index], starts[list_index + 1] if list_index >= 0 else 0):
                costs = first = second = broadcast_scalar(0)
                for dimension in range(KEY_SIZE):
                    values = load_vector(blocks, (block * KEY_SIZE + dimension) * WIDTH)
                    differences = values - broadcast_scalar(queries[query, dimension])
                    costs += differences * differences
                    if len(tangents):
                        first += differences * broadcast_scalar(tangents[query, 0, dimension])
                        second += differences * broadcast_scalar(tangents[query, 1, dimension])
                costs -= first * first + second * second
                lanes = costs <= broadcast_scalar(best_costs[query, last])
                store_vector(lane_costs, 0, costs)
                while lanes:
                    lane = find_lowest_bit(lanes)
                    lanes &= lanes - 1
                    cost, key_id, rank = lane_costs[lane], ids[block * WIDTH + lane], last
                    if cost < best_costs[query, last] and (not len(mask) or mask[key_id // ids_per_entry]):
                        while rank and cost < best_costs[query, rank - 1]:
                            best_costs[query, rank] = best_costs[query, rank - 1]
                            best_ids[query, rank] = best_ids[query, rank - 1]
                            rank -= 1
                        best_costs[query, rank], best_ids[query, rank] = cost, key_id
