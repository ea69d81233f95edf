"""Size measurements of outlines, in the units of their coordinates."""

from collections.abc import Sequence

import numpy as np

from shapedex_server.runtime.geometry import compute_cross_product, compute_norm
from shapedex_server.runtime.jit import compile_inline, compile_kernel

_FIELDS = ("length", "breadth", "perimeter", "hull_area", "hull_perimeter")
MEASUREMENTS = np.dtype([(name, "<f8") for name in _FIELDS])
"""`length` is the maximum Feret diameter, and `breadth` the extent perpendicular to it."""


def measure_outlines(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """Measure closed polygons.

    Args:
        outlines: `(m, 2)` float64 vertices `x, y` for each polygon. An empty array denotes a series with no outline.

    Returns:
        `(len(outlines),)` `MEASUREMENTS` records, NaN for an empty outline.
    """
    points, offsets = concatenate_outlines(outlines)
    values = np.full((len(outlines), len(_FIELDS)), np.nan)
    capacity = max(map(len, outlines), default=0) + 2
    polygon, hull, edge_ends = np.empty((3, capacity), np.complex128)
    _measure_outlines(points, offsets, polygon, hull, edge_ends, np.empty((capacity, 2), np.int64), values)
    return values.view(MEASUREMENTS)[:, 0]


def concatenate_outlines(outlines: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices of all `outlines` as complex128 `x + iy`, and the `len(outlines) + 1` offsets into them."""
    points = np.concatenate([np.empty((0, 2)), *outlines]).ravel().view(np.complex128)
    return points, np.cumsum([0, *map(len, outlines)], dtype=np.int64)


@compile_inline
def _partition_outside(points: np.ndarray, start: int, stop: int, origin: complex, end: complex) -> int:
    """Move those of `points[start:stop]` that are outside the edge from `origin` to `end` to the front."""
    for index in range(start, stop):
        point = points[index]
        if compute_cross_product(point - origin, end - origin) > 0 and point != end:
            points[index], points[start] = points[start], point
            start += 1
    return start


@compile_inline
def _find_convex_hull(
    points: np.ndarray, count: int, hull: np.ndarray, edge_ends: np.ndarray, ranges: np.ndarray
) -> int:
    """Write the hull of `points[:count]`, which are reordered, to `hull` by Quickhull. Return its vertex count.

    `edge_ends` and `ranges` are a stack of edges, each with the range of the points that are outside it.
    """
    left = right = points[0]
    for index in range(count):
        point = points[index]
        left = point if point.real < left.real or (point.real == left.real and point.imag < left.imag) else left
        right = point if point.real > right.real or (point.real == right.real and point.imag > right.imag) else right
    hull[0], edge_ends[0], ranges[0, 0], ranges[0, 1] = left, left, 0, count
    vertex_count, depth, apex = 1, 0, right
    while depth >= 0:
        origin, end, start, stop = hull[vertex_count - 1], edge_ends[depth], ranges[depth, 0], ranges[depth, 1]
        if start == stop:
            hull[vertex_count] = end
            vertex_count, depth = vertex_count + 1, depth - 1
            continue
        max_height = -np.inf
        for index in range(start, stop if origin != end else start):
            height = compute_cross_product(points[index] - origin, end - origin)
            if height > max_height:
                apex, max_height = points[index], height
        middle = _partition_outside(points, start, stop, origin, apex)
        ranges[depth, 0], ranges[depth, 1] = middle, _partition_outside(points, middle, stop, apex, end)
        depth += 1
        edge_ends[depth], ranges[depth, 0], ranges[depth, 1] = apex, start, middle
    return vertex_count - 1


@compile_inline
def _find_diameter(hull: np.ndarray, vertex_count: int) -> complex:
    """Return the longest chord of a closed convex polygon, by rotating calipers."""
    diameter, opposite = 0j, 1
    for index in range(vertex_count):
        edge = hull[index + 1] - hull[index]
        for _ in range(vertex_count):
            if compute_cross_product(edge, hull[opposite + 1] - hull[opposite]) <= 0:
                break
            opposite = (opposite + 1) % vertex_count
        for corner in range(4):  # Both ends of both edges, which may be parallel.
            chord = hull[opposite + corner % 2] - hull[index + corner // 2]
            diameter = chord if compute_norm(chord) > compute_norm(diameter) else diameter
    return diameter


@compile_inline
def _compute_perimeter(points: np.ndarray, count: int) -> float:
    perimeter = compute_norm(points[0] - points[count - 1])
    for index in range(1, count):
        perimeter += compute_norm(points[index] - points[index - 1])
    return perimeter


@compile_kernel
def _measure_outlines(
    points: np.ndarray,
    offsets: np.ndarray,
    polygon: np.ndarray,
    hull: np.ndarray,
    edge_ends: np.ndarray,
    ranges: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fill `values`. The four arrays before it are work space: allocation in a kernel is slow to compile."""
    for row in range(len(values)):
        first, count = offsets[row], offsets[row + 1] - offsets[row]
        if count == 0:
            continue
        for index in range(count):
            polygon[index] = points[first + index] - points[first]
        values[row, 2] = _compute_perimeter(polygon, count)
        vertex_count = _find_convex_hull(polygon, count, hull, edge_ends, ranges)
        diameter = _find_diameter(hull, vertex_count)
        length, low, high, hull_area = compute_norm(diameter), np.inf, -np.inf, 0.0
        for index in range(vertex_count):
            height = compute_cross_product(diameter, hull[index]) / length
            low, high = min(low, height), max(high, height)
            hull_area += compute_cross_product(hull[index], hull[index + 1]) / 2
        values[row, 0], values[row, 1] = length, high - low
        values[row, 3], values[row, 4] = hull_area, _compute_perimeter(hull, vertex_count)
