"""Exact similarity joins. Pairs are pruned box against box, then point against box, then point against block.

Each stage relies on: box bound <= point-to-box bound <= key cost <= cost of the distance between the shapes.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.distances.exact import Comparison, compare_rows, prefetch_row
from shapedex_server.forest import bounds
from shapedex_server.forest.build import Forest
from shapedex_server.forest.hits import (
    HIT,
    PairFilter,
    check_hit_count,
    concatenate_hits,
    is_before,
    is_pair_allowed,
    push_hit,
)
from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.runtime.simd import WIDTH, broadcast_scalar, find_lowest_bit, store_vector

_INITIAL_CAPACITY = 1 << 14
_MAX_ROW = 2**31 - 1


class JoinInputs(NamedTuple):
    """The two forests of a join, and the filter on their pairs. A self-join returns each pair once, with `a < b`."""

    left: Forest
    right: Forest
    is_self_join: bool
    pair_filter: PairFilter


class _JoinState(NamedTuple):
    k: int
    upper_bound: np.ndarray
    parents: np.ndarray  # a union-find structure over the rows, or empty
    node_rows: np.ndarray  # for a right node whose rows are known to be connected, one of them; otherwise -1
    stack: np.ndarray  # right nodes that remain to be visited for the current left leaf
    point: np.ndarray
    lane_costs: np.ndarray


def make_upper_bound(radius: float) -> np.ndarray:
    """Return the `upper_bound` of `find_close_pairs` that admits every pair within `radius`."""
    return np.array([(radius, _MAX_ROW, _MAX_ROW, 0, 0, False)], HIT)


def find_close_pairs(
    inputs: JoinInputs,
    leaves: np.ndarray,
    comparison: Comparison | None,
    k: int,
    upper_bound: np.ndarray,
    cancel_flag: np.ndarray,
    parents: np.ndarray | None = None,
) -> np.ndarray:
    """Return the closest pairs as `HIT` records, in no order.

    Args:
        inputs: The forests to join.
        leaves: The leaf nodes of the left forest whose rows are joined.
        comparison: The shapes whose distances the keys bound from below, or None for the distances between keys.
        k: The maximum number of pairs.
        upper_bound: An array of one `HIT`. Only pairs that are ordered before it are returned.
        cancel_flag: `(1,)` bool. Once it is set, the call returns an incomplete result.
        parents: int32, for each row itself or a lower row of its connected component. If given, only pairs that
            connect two components are returned.
    """
    leaves = np.ascontiguousarray(leaves)  # a strided array would compile the kernel a second time
    state = _JoinState(
        k,
        upper_bound.copy(),
        parents=np.empty(0, np.int32) if parents is None else parents.copy(),
        node_rows=np.full(0 if parents is None else len(inputs.right.boxes), -1, np.int32),
        stack=np.empty(len(inputs.right.boxes), np.int32),
        point=np.empty(inputs.left.keys.shape[1], np.float32),
        lane_costs=np.empty(WIDTH, np.float32),
    )
    hits, hit_count, depth = np.empty(min(k, _INITIAL_CAPACITY), HIT), 0, 0
    while True:
        leaf_count, depth, hit_count = _join_leaves(
            inputs, leaves, depth, comparison, state, hits, hit_count, cancel_flag
        )
        if leaf_count == len(leaves):
            return hits[:hit_count]
        check_hit_count(hit_count)
        leaves = leaves[leaf_count:]
        hits = concatenate_hits([hits[:hit_count], np.empty(min(k, 2 * len(hits)) - hit_count, HIT)])


@compile_kernel
def merge_components(parents: np.ndarray, hits: np.ndarray) -> None:
    """Merge the components that `hits` connect in the int32 union-find structure `parents`. A root is a lowest row."""
    for hit in hits:
        _merge_rows(parents, hit["a"], hit["b"])


@compile_inline
def _merge_rows(parents: np.ndarray, a: int, b: int) -> None:
    a, b = _find_root(parents, a), _find_root(parents, b)
    parents[max(a, b)] = min(a, b)


@compile_inline
def _find_root(parents: np.ndarray, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@compile_inline
def _find_component(inputs: JoinInputs, node: int, state: _JoinState) -> int:
    """Return the root of the component that is known to contain all selected rows under the right `node`, or -1."""
    forest, mask, node_rows, parents = inputs.right, inputs.pair_filter.right, state.node_rows, state.parents
    if node_rows[node] < 0 and forest.children[node, 0] >= 0:
        a, b = node_rows[forest.children[node, 0]], node_rows[forest.children[node, 1]]
        if a >= 0 and b >= 0 and _find_root(parents, a) == _find_root(parents, b):
            node_rows[node] = a
    elif node_rows[node] < 0:
        root = -1
        for slot in range(forest.spans[node, 0] * WIDTH, forest.spans[node, 1] * WIDTH):
            row = forest.rows[slot]
            if row >= 0 and (not len(mask) or mask[row]):
                if root >= 0 and root != _find_root(parents, row):
                    return -1
                root = _find_root(parents, row)
        node_rows[node] = root
    return _find_root(parents, node_rows[node]) if node_rows[node] >= 0 else -1


@compile_inline
def _join_point(
    inputs: JoinInputs,
    slot: int,
    node: int,
    comparison: Comparison | None,
    state: _JoinState,
    hits: np.ndarray,
    hit_count: int,
) -> int:
    """Push the pairs between the left `slot` and the right leaf `node` onto `hits`. Return the new `hit_count`."""
    right, upper_bound, parents, left_block = inputs.right, state.upper_bound, state.parents, slot // WIDTH
    for dimension in range(len(state.point)):
        state.point[dimension] = inputs.left.keys[left_block, dimension, slot % WIDTH]
    max_cost = broadcast_scalar(bounds.compute_max_cost(right.norm, upper_bound[0]["distance"]))
    for block in range(max(right.spans[node, 0], left_block if inputs.is_self_join else 0), right.spans[node, 1]):
        costs = bounds.compute_block_costs(right, block, state.point)
        lanes = costs <= max_cost
        if inputs.is_self_join and block == left_block:
            lanes &= -2 << slot % WIDTH
        store_vector(state.lane_costs, 0, costs)
        prefetch_lanes = lanes
        while prefetch_lanes:
            prefetch_row(comparison, right.rows[block * WIDTH + find_lowest_bit(prefetch_lanes)])
            prefetch_lanes &= prefetch_lanes - 1
        while lanes:
            lane = find_lowest_bit(lanes)
            lanes &= lanes - 1
            a, b = inputs.left.rows[slot], right.rows[block * WIDTH + lane]
            if not is_pair_allowed(inputs.pair_filter, a, b):
                continue
            if inputs.is_self_join and b < a:
                a, b = b, a
            # The first test skips a pair when the best k are all exact copies in lower rows.
            if not is_before(0.0, a, b, upper_bound[0]) or (
                len(parents) and _find_root(parents, a) == _find_root(parents, b)
            ):
                continue
            match = (
                bounds.to_key_match(right.norm, state.lane_costs[lane])
                if comparison is None
                else compare_rows(comparison, a, b, upper_bound[0]["distance"])
            )
            if match[0] < np.inf and is_before(match[0], a, b, upper_bound[0]):
                hit_count = push_hit(hits, hit_count, state.k, a, b, match)
                if hit_count == state.k:
                    upper_bound[0] = hits[0]
                if len(parents):
                    _merge_rows(parents, a, b)
    return hit_count


@compile_kernel
def _join_leaves(
    inputs: JoinInputs,
    leaves: np.ndarray,
    depth: int,
    comparison: Comparison | None,
    state: _JoinState,
    hits: np.ndarray,
    hit_count: int,
    cancel_flag: np.ndarray,
) -> tuple[int, int, int]:
    """Join until `hits` may overflow. Return the number of completed leaves, and `depth` and `hit_count` to resume."""
    left, right, stack, left_mask = inputs.left, inputs.right, state.stack, inputs.pair_filter.left
    corner_size = left.boxes.shape[2]
    for leaf_index, leaf in enumerate(leaves):
        first_block, end_block = left.spans[leaf, 0], left.spans[leaf, 1]
        if not depth:
            for root in right.roots:
                stack[depth] = root
                depth += 1
        while depth and not cancel_flag[0]:
            depth -= 1
            node, max_cost = stack[depth], bounds.compute_max_cost(right.norm, state.upper_bound[0]["distance"])
            if (inputs.is_self_join and right.spans[node, 1] <= first_block) or max_cost < bounds.bound_box_to_box(
                right, node, left.boxes, 2 * leaf * corner_size, (2 * leaf + 1) * corner_size
            ):
                continue
            if len(state.parents) and inputs.is_self_join:  # in a dense cluster, this skips nearly all pairs
                component = _find_component(inputs, node, state)
                if component >= 0 and component == _find_component(inputs, leaf, state):
                    continue
            if right.children[node, 0] >= 0:
                stack[depth], stack[depth + 1] = right.children[node, 1], right.children[node, 0]
                depth += 2
                continue
            max_pair_count = (end_block - first_block) * (right.spans[node, 1] - right.spans[node, 0]) * WIDTH * WIDTH
            if len(hits) < min(state.k, hit_count + max_pair_count):
                return leaf_index, depth + 1, hit_count
            for block in range(first_block, end_block):
                lanes = bounds.bound_block_to_box(left, block, right, node) <= broadcast_scalar(max_cost)
                while lanes:
                    slot = block * WIDTH + find_lowest_bit(lanes)
                    lanes &= lanes - 1
                    if not len(left_mask) or left_mask[left.rows[slot]]:
                        hit_count = _join_point(inputs, slot, node, comparison, state, hits, hit_count)
    return len(leaves), 0, hit_count
