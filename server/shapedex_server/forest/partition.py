"""Partitioning of keys for distributed queries. Each partition is one large leaf of a forest."""

import numpy as np

from shapedex_server.forest.bounds import bound_block_to_box, compute_max_costs
from shapedex_server.forest.build import Forest, build_forest, list_leaves, list_rows_under, offset_indices
from shapedex_server.runtime.jit import compile_kernel
from shapedex_server.runtime.simd import WIDTH, store_vector


class Partitions:
    """Keys split by axis-aligned planes. Costs are squared Euclidean distances.

    Args:
        keys: `(count, dimensions)` float32.
        rows: The integer indices of the keys to include.
        size: The maximum number of rows in a partition.
    """

    def __init__(self, keys: np.ndarray, rows: np.ndarray, size: int) -> None:
        self._forest = build_forest(keys, leaf_size=size, rows=np.sort(rows))
        self._nodes = list_leaves(self._forest)
        self._boxes = self._forest.boxes[self._nodes]

    def __len__(self) -> int:
        return len(self._nodes)

    def get_rows(self, index: int) -> np.ndarray:
        """Return the rows of partition `index`: int32, ascending."""
        return list_rows_under(self._forest, self._nodes[index])

    def compute_box_costs(self, other: Partitions, other_index: int) -> np.ndarray:
        """Return a lower bound on the cost between each partition and partition `other_index` of `other`."""
        low, high = other._boxes[other_index]
        return np.square(np.maximum(self._boxes[:, 0] - high, low - self._boxes[:, 1]).clip(min=0)).sum(axis=1)

    def compute_row_costs(self, index: int, other: Partitions, other_index: int) -> np.ndarray:
        """Return a lower bound on the cost between each row of partition `index` and `other_index` of `other`."""
        first_block, end_block = self._forest.spans[self._nodes[index]].tolist()
        costs = np.empty((end_block - first_block) * WIDTH, np.float32)
        _bound_slots_to_box(self._forest, first_block, other._forest, int(other._nodes[other_index]), costs)
        return costs[self._forest.rows[first_block * WIDTH : end_block * WIDTH] >= 0]


def compute_cost_limits(distances: np.ndarray | float) -> np.ndarray:
    """Return, as a float32 array, the highest cost between the keys of shapes that are within each of `distances`."""
    return compute_max_costs(2, np.array(distances, np.float64, ndmin=1))


def concatenate_forests(first: Forest, second: Forest) -> Forest:
    """Return one forest with the blocks, nodes and trees of `first`, then those of `second`."""
    return Forest(first.norm, *map(np.concatenate, zip(first[1:], offset_indices(second, first)[1:], strict=True)))


@compile_kernel
def _bound_slots_to_box(forest: Forest, first_block: int, other: Forest, node: int, costs: np.ndarray) -> None:
    for block in range(len(costs) // WIDTH):
        store_vector(costs, block * WIDTH, bound_block_to_box(forest, first_block + block, other, node))
