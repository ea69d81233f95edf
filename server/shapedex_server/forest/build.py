"""Construction of the threshold forest: leaves of nearby items, merged by average linkage down to similarity γ."""

from typing import NamedTuple

import numpy as np

from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.runtime.simd import WIDTH, allocate_aligned, prefetch_cache_line

LEAF_SIZE = 64
GAMMA = 0.5
DIMENSION_STEP = 4  # the scans are unrolled by this many dimensions, so keys are zero-padded to a multiple of it
PADDING_KEY = np.float32(1e15)  # of an unused slot: far from every key, and finite when squared

# Average linkage is quadratic, so it runs on batches of adjacent trees. The first size is for `leaf_size=1`.
_ITEM_BATCH_SIZE, _LEAF_BATCH_SIZE = 1024, 384
_SPLIT_SAMPLE_SIZE = 64


class Forest(NamedTuple):
    """Binary trees over rows of keys. Each node's box contains all keys under it, so searches are exact.

    Items are stored in blocks of 16 slots. Each node covers a contiguous range of blocks, and follows its children.

    Attributes:
        norm: 1 or 2, the norm of the distance between keys.
        keys: `(blocks, dimensions, 16)` float32.
        rows: `(blocks * 16,)` int32: the row in each slot, or -1.
        boxes: `(nodes, 2, dimensions rounded up to 16)` float32: the low and the high corner.
        children: `(nodes, 2)` int32; -1 for a leaf.
        spans: `(nodes, 2)` int32: the half-open range of blocks.
        heights: `(nodes,)` float32: the average distance at which the children merged; 0 for a leaf.
        roots: `(trees,)` int32.
    """

    norm: int
    keys: np.ndarray
    rows: np.ndarray
    boxes: np.ndarray
    children: np.ndarray
    spans: np.ndarray
    heights: np.ndarray
    roots: np.ndarray


def build_forest(
    keys: np.ndarray,
    norm: int = 2,
    leaf_size: int = LEAF_SIZE,
    gamma: float = GAMMA,
    rows: np.ndarray | None = None,
) -> Forest:
    """Build a forest. With `leaf_size=1` and up to 1,024 items, it is the UPGMA forest of Kinser's "Image signatures".

    Args:
        keys: `(count, dimensions)` numbers.
        norm: 1 or 2, the norm of the distance between keys.
        leaf_size: The maximum number of items in a leaf.
        gamma: Trees merge while 1 minus the average distance between their leaves is at least this.
        rows: The integer indices of the keys to include. By default, all.
    """
    keys = np.ascontiguousarray(keys, np.float32)
    order = np.arange(len(keys), dtype=np.int32) if rows is None else rows.astype(np.int32)
    leaf_starts, centroids = _split_into_leaves(keys, order, leaf_size)
    batch_size = _ITEM_BATCH_SIZE if leaf_size == 1 else _LEAF_BATCH_SIZE
    children, heights, roots = _link_leaves(centroids, norm, 1 - gamma, batch_size)
    block_count = int(_round_up(np.diff(leaf_starts), WIDTH).sum()) // WIDTH
    forest = Forest(
        norm,
        allocate_aligned((block_count, _round_up(keys.shape[1], DIMENSION_STEP), WIDTH)),
        np.full(block_count * WIDTH, -1, np.int32),
        allocate_aligned((len(children), 2, _round_up(keys.shape[1], WIDTH))),
        children,
        np.zeros_like(children),
        heights,
        roots,
    )
    _fill_nodes(forest, keys, order, leaf_starts)
    return forest


def list_leaves(forest: Forest) -> np.ndarray:
    """Return the leaf nodes of `forest` in block order, in which adjacent leaves have similar keys."""
    nodes = np.flatnonzero(forest.children[:, 0] < 0)
    return nodes[np.argsort(forest.spans[nodes, 0])]


def list_rows_under(forest: Forest, node: int) -> np.ndarray:
    """Return the int32 rows under `node` of `forest`."""
    rows = forest.rows[forest.spans[node, 0] * WIDTH : forest.spans[node, 1] * WIDTH]
    return rows[rows >= 0]


def offset_indices(forest: Forest, base: Forest) -> Forest:
    """Return `forest` with node and block indices that follow those of `base`, ready to be appended to it."""
    return forest._replace(
        children=np.where(forest.children < 0, -1, forest.children + len(base.children)),
        spans=forest.spans + len(base.keys),
        roots=forest.roots + len(base.children),
    )


def _round_up[Count: (int, np.ndarray)](count: Count, step: int) -> Count:
    return -(-count // step) * step


@compile_inline
def _choose_split(keys: np.ndarray, rows: np.ndarray) -> tuple[int, float]:
    """Return the dimension in which a sample of `rows` has the highest variance, and the sample's mean in it."""
    sample = rows[:: max(1, len(rows) // _SPLIT_SAMPLE_SIZE)]
    best_dimension, pivot, max_variance = 0, 0.0, -1.0
    for dimension in range(keys.shape[1]):
        total = square_sum = 0.0
        for row in sample:
            value = np.float64(keys[row, dimension])
            total += value
            square_sum += value * value
        variance = square_sum - total * total / len(sample)
        if variance > max_variance:
            best_dimension, pivot, max_variance = dimension, total / len(sample), variance
    return best_dimension, pivot


@compile_inline
def _partition_rows(keys: np.ndarray, rows: np.ndarray, scratch: np.ndarray) -> int:
    """Partition `rows` stably and in place around a pivot, and return the size of the first part."""
    dimension, pivot = _choose_split(keys, rows)
    below_count = above_count = 0
    for row in rows:
        rows[below_count] = scratch[above_count] = row
        is_below = keys[row, dimension] < pivot
        below_count += is_below
        above_count += 1 - is_below
    for index in range(above_count):
        rows[below_count + index] = scratch[index]
    return below_count if below_count and above_count else len(rows) // 2


@compile_kernel
def _split_into_leaves(keys: np.ndarray, order: np.ndarray, leaf_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Partition `order` recursively and in place. Return the start of each leaf (then the end), and its centroid."""
    starts, scratch = np.zeros(len(order) + 1, np.int64), np.empty_like(order)
    pending_ends, leaf_count = [len(order)], 0  # a stack: the ends of the ranges that remain to be split
    while len(order) and pending_ends:
        start, end = starts[leaf_count], pending_ends[-1]
        if end - start > leaf_size:
            pending_ends.append(start + _partition_rows(keys, order[start:end], scratch))
        else:
            leaf_count += 1
            starts[leaf_count] = pending_ends.pop()
    centroids = np.zeros((leaf_count, keys.shape[1]))
    for leaf in range(leaf_count):
        for row in order[starts[leaf] : starts[leaf + 1]]:
            for dimension in range(keys.shape[1]):
                centroids[leaf, dimension] += keys[row, dimension] / (starts[leaf + 1] - starts[leaf])
    return starts[: leaf_count + 1], centroids


def _link_leaves(
    centroids: np.ndarray, norm: int, max_distance: float, batch_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge leaves by average linkage up to `max_distance`. Return the children, heights and roots of `Forest`."""
    from scipy.cluster.hierarchy import linkage

    node_count = leaf_count = len(centroids)
    children, heights = np.full((2 * leaf_count, 2), -1, np.int32), np.zeros(2 * leaf_count, np.float32)
    roots, root_centroids = np.arange(leaf_count), centroids
    while len(roots) > 1:
        batches, batch_roots = np.array_split(np.arange(len(roots)), -(-len(roots) // batch_size)), []
        for batch in batches:
            merges = linkage(root_centroids[batch], "average", "cityblock" if norm == 1 else "euclidean")
            merges = merges[merges[:, 2] <= max_distance]
            parents = np.arange(node_count, node_count + len(merges))
            nodes = np.r_[roots[batch], parents]
            children[parents], heights[parents] = nodes[merges[:, :2].astype(int)], merges[:, 2]
            batch_roots.append(np.setdiff1d(nodes, children[parents]))
            node_count += len(parents)
        previous_root_count, roots = len(roots), np.concatenate(batch_roots)
        if len(batches) == 1 or len(roots) > previous_root_count // 2:
            break
        root_centroids = _compute_root_centroids(centroids, children[:node_count], roots)
    return children[:node_count], heights[:node_count], roots.astype(np.int32)


def _compute_root_centroids(leaf_centroids: np.ndarray, children: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Return the mean of the leaf centroids under each of `roots`."""
    from scipy.sparse import csr_array

    leaf_count, ancestors = len(leaf_centroids), np.arange(len(children))
    ancestors[children[leaf_count:]] = ancestors[leaf_count:, None].copy()
    for _ in range(len(children).bit_length()):  # pointer jumping
        ancestors = ancestors[ancestors]
    membership = csr_array((np.ones(leaf_count), (ancestors[:leaf_count], np.arange(leaf_count))))[roots]
    return membership @ leaf_centroids / membership.sum(axis=1)[:, None]


@compile_inline
def _assign_spans(forest: Forest, leaf_starts: np.ndarray) -> None:
    """Assign each node its range of blocks: compute the sizes bottom-up, then the offsets top-down."""
    spans, children = forest.spans, forest.children
    for node in range(len(children)):
        if children[node, 0] < 0:
            spans[node, 1] = (leaf_starts[node + 1] - leaf_starts[node] + WIDTH - 1) // WIDTH
        else:
            spans[node, 1] = spans[children[node, 0], 1] + spans[children[node, 1], 1]
    block_count = 0
    for root in forest.roots:
        spans[root, 0] = block_count
        block_count += spans[root, 1]
    for node in range(len(children) - 1, -1, -1):
        left, right = children[node, 0], children[node, 1]
        if left >= 0:
            spans[left, 0] = spans[node, 0]
            spans[right, 0] = spans[node, 0] + spans[left, 1]
        spans[node, 1] += spans[node, 0]


@compile_kernel
def _fill_nodes(forest: Forest, keys: np.ndarray, order: np.ndarray, leaf_starts: np.ndarray) -> None:
    """Copy `keys` into their blocks, and compute each node's bounding box."""
    _assign_spans(forest, leaf_starts)
    boxes, blocks, slot_rows, dimension_count = forest.boxes, forest.keys, forest.rows, keys.shape[1]
    for node in range(len(boxes)):
        left, right = forest.children[node, 0], forest.children[node, 1]
        for dimension in range(dimension_count):
            boxes[node, 0, dimension] = (
                np.inf if left < 0 else min(boxes[left, 0, dimension], boxes[right, 0, dimension])
            )
            boxes[node, 1, dimension] = (
                -np.inf if left < 0 else max(boxes[left, 1, dimension], boxes[right, 1, dimension])
            )
        if left >= 0:
            continue
        blocks[forest.spans[node, 1] - 1, 0] = PADDING_KEY
        for row in order[leaf_starts[node + 1] : leaf_starts[min(node + 2, len(leaf_starts) - 1)]]:
            prefetch_cache_line(keys, row * dimension_count)
        for slot, row in enumerate(order[leaf_starts[node] : leaf_starts[node + 1]], forest.spans[node, 0] * WIDTH):
            slot_rows[slot] = row
            for dimension in range(dimension_count):
                value = blocks[slot // WIDTH, dimension, slot % WIDTH] = keys[row, dimension]
                boxes[node, 0, dimension] = min(boxes[node, 0, dimension], value)
                boxes[node, 1, dimension] = max(boxes[node, 1, dimension], value)
