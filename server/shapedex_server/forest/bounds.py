"""Lower bounds on the distances between points, blocks and bounding boxes of keys.

Each bound is a cost: the distance under the L1 norm, and the squared distance under the L2 norm.
"""

import numpy as np

from shapedex_server.forest.build import DIMENSION_STEP, PADDING_KEY, Forest
from shapedex_server.runtime.jit import compile_inline
from shapedex_server.runtime.simd import WIDTH, Scalar, Vector, broadcast_scalar, load_vector, reduce_sum, select_max

_KEY_TOLERANCE = 1e-5  # well above the float32 error of keys and of sums over them
_MAX_RADIUS = float(PADDING_KEY) / 2  # so that unused slots are beyond every radius


def compute_max_costs(norm: int, distances: np.ndarray | float) -> Scalar:
    """Return, as float32, the highest cost under `norm` between the keys of items that are within `distances`."""
    radii = np.minimum(distances * (1 + _KEY_TOLERANCE) + _KEY_TOLERANCE, _MAX_RADIUS)
    return np.float32(radii if norm == 1 else radii * radii)


compute_max_cost = compile_inline(compute_max_costs)


@compile_inline
def _compute_cost(norm: int, difference: Vector) -> Vector:
    return abs(difference) if norm == 1 else difference * difference


@compile_inline
def compute_interval_gap(low: Vector, high: Vector, other_low: Vector, other_high: Vector) -> Vector:
    """Return the largest gap with |x - y| >= gap for all x in [`low`, `high`] and y in [`other_low`, `other_high`]."""
    return select_max(select_max(low - other_high, other_low - high), broadcast_scalar(0))


@compile_inline
def bound_box_to_box(forest: Forest, node: int, corners: np.ndarray, low_offset: int, high_offset: int) -> Scalar:
    """Return a lower bound on the cost between the items under `node` and any point of another box.

    The box's corners are at the flat offsets `low_offset` and `high_offset` of `corners`. For a point they are equal.
    """
    boxes, size = forest.boxes, forest.boxes.shape[2]
    cost = broadcast_scalar(0)
    for index in range(0, size, WIDTH):
        gap = compute_interval_gap(
            load_vector(boxes, node * 2 * size + index),
            load_vector(boxes, (node * 2 + 1) * size + index),
            load_vector(corners, low_offset + index),
            load_vector(corners, high_offset + index),
        )
        cost += _compute_cost(forest.norm, gap)
    return reduce_sum(cost)


@compile_inline
def bound_block_to_box(forest: Forest, block: int, other: Forest, node: int) -> Vector:
    """Return a lower bound on the cost between each item of `block` and the items under `node` of `other`."""
    dimension_count, cost = forest.keys.shape[1], broadcast_scalar(0)
    for first_dimension in range(0, dimension_count, DIMENSION_STEP):
        partial_cost = broadcast_scalar(0)
        for step in range(DIMENSION_STEP):
            dimension = np.uintp(first_dimension + step)
            values = load_vector(forest.keys, (block * dimension_count + first_dimension + step) * WIDTH)
            low, high = other.boxes[node, 0, dimension], other.boxes[node, 1, dimension]
            gap = compute_interval_gap(broadcast_scalar(low), broadcast_scalar(high), values, values)
            partial_cost += _compute_cost(forest.norm, gap)
        cost += partial_cost
    return cost


@compile_inline
def compute_block_costs(forest: Forest, block: int, point: np.ndarray) -> Vector:
    """Return the cost between each item of `block` and the float32 key `point`."""
    dimension_count, cost = forest.keys.shape[1], broadcast_scalar(0)
    for first_dimension in range(0, dimension_count, DIMENSION_STEP):
        partial_cost = broadcast_scalar(0)
        for step in range(DIMENSION_STEP):
            values = load_vector(forest.keys, (block * dimension_count + first_dimension + step) * WIDTH)
            partial_cost += _compute_cost(
                forest.norm, values - broadcast_scalar(point[np.uintp(first_dimension + step)])
            )
        cost += partial_cost
    return cost


@compile_inline
def to_key_match(norm: int, cost: float) -> tuple[float, float, int, bool]:
    """Return the `(distance, angle, shift, mirrored)` of two items that are only keys, `cost` apart."""
    return np.float64(cost if norm == 1 else np.sqrt(cost)), np.float64(np.nan), 0, False
