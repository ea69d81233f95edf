"""Registration of one outline onto a segment of another, by a trimmed iterative closest point (ICP) algorithm.

A registration is a similarity transform of the query and a contiguous segment of it. Let `residual` be the mean squared
distance from the segment to the other outline, `null_residual` its mean squared distance to its best-fitting circle or
line, and `coverage` the geometric mean of the fractions of the two perimeters that it spans. Then

    evidence = sqrt(coverage) * log(1 + null_residual / residual) / 2,    distance = exp(-evidence).

The evidence is a log-likelihood ratio of the other outline to that null model. It is low for a short segment, and for a
straight or circular one, however small its residual. Without the square root, an approximate fit of two whole outlines
would outrank the true segment that two fragments share.
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.metrics.partial.arcs import SAMPLE_COUNT
from shapedex_server.runtime.jit import compile_inline
from shapedex_server.runtime.simd import (
    WIDTH,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    reduce_sum,
    select_max,
    store_vector,
)

POINT_COUNT = SAMPLE_COUNT // 2  # the query is registered at every second sample
MIN_RESIDUAL = 1e-11  # the float32 rounding error of outlines with a root-mean-square radius of 1

# The tracing noise that is added to the residual of a partial match, in root-mean-square radii.
_NOISE_FLOOR = 0.003
_MIN_SEGMENT_POINTS = 12
_FIXED_ITERATION_COUNT = 2  # the segment remains the seed's arc until the transform has converged
_MAX_ITERATION_COUNT = 10
_MIN_IMPROVEMENT = 1.01  # of the evidence in one iteration
_MIN_RELATIVE_EVIDENCE = 0.7  # a registration below this fraction of its pair's best is abandoned
_DAMPING = 1e-3  # of the Gauss-Newton step: a straight or circular segment can slide along itself

# The rows of `Workspace.points`: each transformed query point, the fractional sample index of its projection, its
# squared error, the five columns of `Workspace.edges` at the projection, and the Jacobian of the errors by scale,
# rotation, x and y, followed by the negated errors. Errors are in the query's units.
_X, _Y, _POSITION, _SQUARED_ERROR, _EDGE, _JACOBIAN, _ROW_COUNT = 0, 1, 2, 3, 4, 9, 14
_ROW_SIZE = POINT_COUNT + WIDTH


class Registration(NamedTuple):
    """Query points `first` to `last`, times `factor` plus `offset`, lie on the candidate from `start` to `end`.

    `start` and `end` are fractional sample indices. All four indices are taken modulo the outline's length.
    """

    evidence: float
    factor: complex
    offset: complex
    first: int
    last: int
    start: float
    end: float


class QueryPoints(NamedTuple):
    """The points of a query, repeated twice so that every segment is contiguous, for each of its two sides.

    Attributes:
        coordinates: `(2 sides, 2, 256)` float32: the x, then the y.
        moments: `(2 sides, 257, 9)` float64 prefix sums of x, y, w = x² + y², xx, xy, yy, xw, yw and ww.
    """

    coordinates: np.ndarray
    moments: np.ndarray


class Workspace(NamedTuple):
    """One thread's scratch arrays."""

    edges: np.ndarray  # of the candidate: the x and y of each start and unit direction, and each length
    points: np.ndarray  # a column for each query point of the projected range
    system: np.ndarray  # the augmented matrix of the normal equations


def prepare_points(points: np.ndarray) -> QueryPoints:
    """Return the tables of the `(2 sides, 128)` complex64 `points` of a query."""
    x, y = np.tile(points.real, 2).astype(np.float64), np.tile(points.imag, 2).astype(np.float64)
    w = x * x + y * y
    moments = np.stack([x, y, w, x * x, x * y, y * y, x * w, y * w, w * w], axis=2)
    return QueryPoints(np.stack([x, y], axis=1, dtype="f4"), np.cumulative_sum(moments, axis=1, include_initial=True))


def allocate_workspace() -> Workspace:
    return Workspace(allocate_aligned((SAMPLE_COUNT, 5)), allocate_aligned((_ROW_COUNT, _ROW_SIZE)), np.empty((4, 5)))


@compile_inline
def compute_squared_norm(point: complex) -> float:
    return point.real * point.real + point.imag * point.imag


@compile_inline
def load_candidate(candidate: np.ndarray, edges: np.ndarray) -> None:
    """Fill `Workspace.edges` from the `(256,)` complex64 outline `candidate`."""
    for index in range(SAMPLE_COUNT):
        start, end = candidate[index], candidate[index + 1 & SAMPLE_COUNT - 1]
        x, y = end.real - start.real, end.imag - start.imag
        length = np.sqrt(x * x + y * y + np.float32(1e-20))
        edges[index, 0], edges[index, 1] = start.real, start.imag
        edges[index, 2], edges[index, 3], edges[index, 4] = x / length, y / length, length


@compile_inline
def compute_null_residual(moments: np.ndarray, first: int, last: int) -> tuple[float, complex]:
    """Return the mean squared distance of points `first` to `last` to a fitted circle or line, and their centroid.

    `moments` is one side of `QueryPoints.moments`.
    """
    start, weight = first & POINT_COUNT - 1, 1 / (last + 1 - first)
    a, b = moments[start], moments[start + last + 1 - first]
    x, y, w = (b[0] - a[0]) * weight, (b[1] - a[1]) * weight, (b[2] - a[2]) * weight
    xx, xy, yy = (b[3] - a[3]) * weight - x * x, (b[4] - a[4]) * weight - x * y, (b[5] - a[5]) * weight - y * y
    xw, yw, ww = (b[6] - a[6]) * weight - x * w, (b[7] - a[7]) * weight - y * w, (b[8] - a[8]) * weight - w * w
    line_error = (xx + yy - np.sqrt((xx - yy) * (xx - yy) + 4 * xy * xy)) / 2
    # Kåsa's fit: regress w on x and y. Near the circle, the error in w is the radial error times the diameter.
    determinant = max(xx * yy - xy * xy, 1e-30)
    x_slope, y_slope = (yy * xw - xy * yw) / determinant, (xx * yw - xy * xw) / determinant
    squared_diameter = 4 * (xx + yy) + compute_squared_norm(complex(x_slope - 2 * x, y_slope - 2 * y))
    circle_error = (ww - x_slope * xw - y_slope * yw) / max(squared_diameter, 1e-30)
    return max(min(line_error, circle_error), MIN_RESIDUAL), complex(x, y)


@compile_inline
def _project_points(coordinates: np.ndarray, state: Registration, low: int, high: int, workspace: Workspace) -> None:
    """Project query points `low` to `high` onto the candidate, and fill the columns of `workspace.points` from 0.

    Each search starts at the position that `state` predicts by arc length, so the correspondence is monotonic.
    """
    (edges, table, _), count, x_start = workspace, high + 1 - low, low & POINT_COUNT - 1
    real, imag = broadcast_scalar(state.factor.real), broadcast_scalar(state.factor.imag)
    for slot in range(0, count, WIDTH):
        x, y = load_vector(coordinates, x_start + slot), load_vector(coordinates, 2 * POINT_COUNT + x_start + slot)
        store_vector(table, _X * _ROW_SIZE + slot, x * real - y * imag + broadcast_scalar(state.offset.real))
        store_vector(table, _Y * _ROW_SIZE + slot, x * imag + y * real + broadcast_scalar(state.offset.imag))
    stride, columns = (state.end - state.start) / (state.last - state.first), range(np.uintp(count))
    for column in range(count):
        table[_POSITION, column] = state.start + (low + column - state.first) * stride
    for _ in range(2):
        for column in columns:
            floor = np.floor(table[_POSITION, column])
            edge = np.int32(floor) & SAMPLE_COUNT - 1
            dx, dy = table[_X, column] - edges[edge, 0], table[_Y, column] - edges[edge, 1]
            step = (dx * edges[edge, 2] + dy * edges[edge, 3]) / edges[edge, 4]
            table[_POSITION, column] = floor + min(max(step, np.float32(-2)), np.float32(3))
    for column in columns:
        edge = np.int32(np.floor(table[_POSITION, column])) & SAMPLE_COUNT - 1
        for field in range(5):
            table[_EDGE + field, column] = edges[edge, field]
    inverse_scale, zero = broadcast_scalar(1 / np.sqrt(compute_squared_norm(state.factor))), broadcast_scalar(0)
    for slot in range(0, count, WIDTH):
        edge_offset, row = _EDGE * _ROW_SIZE + slot, _JACOBIAN * _ROW_SIZE + slot
        x = load_vector(table, _X * _ROW_SIZE + slot) - load_vector(table, edge_offset)
        y = load_vector(table, _Y * _ROW_SIZE + slot) - load_vector(table, edge_offset + _ROW_SIZE)
        cos = load_vector(table, edge_offset + 2 * _ROW_SIZE) * inverse_scale
        sin = load_vector(table, edge_offset + 3 * _ROW_SIZE) * inverse_scale
        half_edge = load_vector(table, edge_offset + 4 * _ROW_SIZE) * inverse_scale * broadcast_scalar(0.5)
        error = y * cos - x * sin
        overshoot = select_max(abs(x * cos + y * sin - half_edge) - broadcast_scalar(1.5) * half_edge, zero)
        store_vector(table, _SQUARED_ERROR * _ROW_SIZE + slot, error * error + overshoot * overshoot)
        cos, sin = real * cos + imag * sin, imag * cos - real * sin  # of the rotation from the query to the edge
        x, y = load_vector(coordinates, x_start + slot), load_vector(coordinates, 2 * POINT_COUNT + x_start + slot)
        store_vector(table, row, x * sin + y * cos - error)
        store_vector(table, row + _ROW_SIZE, x * cos - y * sin)
        store_vector(table, row + 2 * _ROW_SIZE, sin)
        store_vector(table, row + 3 * _ROW_SIZE, cos)
        store_vector(table, row + 4 * _ROW_SIZE, zero - error)


@compile_inline
def _compute_evidence(table: np.ndarray, first: int, last: int, null_residual: float) -> tuple[float, float]:
    """Return the evidence and the residual of columns `first` to `last` of `Workspace.points`."""
    count, total = last + 1 - first, np.float32(0)
    for column in range(np.uintp(first), np.uintp(last + 1)):
        total += table[_SQUARED_ERROR, column]
    span = table[_POSITION, last] - table[_POSITION, first]
    coverage = np.sqrt(count / POINT_COUNT * min(max(span, 0.0) * count / (count - 1) / SAMPLE_COUNT, 1.0))
    residual = total / count + (_NOISE_FLOOR * (1 - coverage)) ** 2
    evidence = np.inf if residual <= MIN_RESIDUAL else np.sqrt(coverage) * np.log(1 + null_residual / residual) / 2
    return evidence, residual


@compile_inline
def _select_segment(table: np.ndarray, max_squared_error: float) -> tuple[int, int]:
    """Return the range of columns that maximises the sum of `max_squared_error` - squared error (Kadane)."""
    first, last, best_total, start, total = 0, 0, -np.inf, 0, 0.0
    for column in range(POINT_COUNT):
        if total < 0:
            start, total = column, 0.0
        total += max_squared_error - table[_SQUARED_ERROR, column]
        if total > best_total:
            first, last, best_total = start, column, total
    return first, last


@compile_inline
def _solve_step(table: np.ndarray, first: int, last: int, system: np.ndarray) -> tuple[complex, complex]:
    """Return the Gauss-Newton update `point -> factor * point + offset` of columns `first` to `last`."""
    for row in range(_JACOBIAN, _ROW_COUNT):
        store_vector(table, row * _ROW_SIZE + last + 1, broadcast_scalar(0))
    for row in range(4):
        for column in range(row, 5):
            total = broadcast_scalar(0)
            for slot in range(_JACOBIAN * _ROW_SIZE + first, _JACOBIAN * _ROW_SIZE + last + 1, WIDTH):
                total += load_vector(table, row * _ROW_SIZE + slot) * load_vector(table, column * _ROW_SIZE + slot)
            system[row, column] = reduce_sum(total) + (_DAMPING * (last - first) if row == column else 0)
        for column in range(row):
            system[row, column] = system[column, row]
    for pivot in range(4):  # Gauss-Jordan elimination; the matrix is positive definite
        for row in range(4):
            multiple = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(5):
                system[row, column] -= multiple * system[pivot, column]
    factor = complex(1 + system[0, 4] / system[0, 0], system[1, 4] / system[1, 1])
    return factor, complex(system[2, 4] / system[2, 2], system[3, 4] / system[3, 3])


@compile_inline
def refine_registration(
    query: QueryPoints,
    side: int,
    seed: Registration,
    max_rotation: complex,
    best_pair_evidence: float,
    workspace: Workspace,
) -> Registration:
    """Return the best registration found by alternately optimising the segment and the transform.

    Args:
        query: Every second sample of the query, which has a root-mean-square radius of 1.
        side: 1 for the query's mirror image, or else 0.
        seed: The initial registration. Its evidence must be negative.
        max_rotation: `exp(iθ)`, for the largest allowed rotation θ in either direction.
        best_pair_evidence: The highest evidence of the other registrations of this pair.
        workspace: The scratch arrays, with the candidate from `load_candidate`.
    """
    best = state = seed
    table, moments = workspace.points, query.moments[side]
    null_residual, centroid = compute_null_residual(moments, seed.first, seed.last)
    for iteration in range(_MAX_ITERATION_COUNT):
        previous_evidence, factor, offset, first, last, start, end = state
        scale = np.sqrt(compute_squared_norm(factor))
        if factor.real < max_rotation.real * scale:  # rotate back about the segment's centroid
            allowed = scale * (max_rotation if factor.imag > 0 else max_rotation.conjugate())
            factor, offset = allowed, offset + (factor - allowed) * centroid
        is_fixed, low = iteration < _FIXED_ITERATION_COUNT, (first + last + 1 - POINT_COUNT) // 2
        low, high = (first, last) if is_fixed else (low, low + POINT_COUNT - 1)
        state = Registration(0.0, factor, offset, first, last, start, end)
        _project_points(query.coordinates[side], state, low, high, workspace)
        first, last = first - low, last - low  # as columns of `table`
        evidence, residual = _compute_evidence(table, first, last, null_residual)
        if not is_fixed:
            # A point is included if, to first order, it increases point count * log(1 + null_residual / residual).
            residual = max(residual, MIN_RESIDUAL)
            first, last = _select_segment(table, residual * (1 + np.log(1 + null_residual / residual)))
            if last - first < _MIN_SEGMENT_POINTS:
                break
            null_residual, centroid = compute_null_residual(moments, low + first, low + last)
            evidence = _compute_evidence(table, first, last, null_residual)[0]
        start, end = np.float64(table[_POSITION, first]), np.float64(table[_POSITION, last])
        if evidence > best.evidence:
            best = Registration(evidence, factor, offset, low + first, low + last, start, end)
        min_evidence = max(_MIN_IMPROVEMENT * previous_evidence, _MIN_RELATIVE_EVIDENCE * best_pair_evidence)
        if evidence == np.inf or (iteration > _FIXED_ITERATION_COUNT and not evidence > min_evidence):
            break
        step_factor, step_offset = _solve_step(table, first, last, workspace.system)
        factor, offset = factor * step_factor, offset + factor * step_offset
        state = Registration(evidence, factor, offset, low + first, low + last, start, end)
    return best
