"""Conversion of outlines and raw series to the normalized series that the index compares.

A polyline here is a complex128 array of vertices `x + iy` whose last vertex repeats its first.
"""

import math
from typing import NamedTuple

import numpy as np

from shapedex_proto.common.errors import InvalidInput, LimitExceeded
from shapedex_proto.common.formats import MAX_VERTICES
from shapedex_server.runtime.geometry import Box, compute_cross_product, compute_norm
from shapedex_server.runtime.jit import compile_inline, compile_kernel

MAX_COORDINATE = 1e15

# Radii that differ by less than this fraction are equal. It exceeds the rounding error of float32 coordinates.
_RADIUS_TOLERANCE = 1e-6
# A series is constant when its relative standard deviation is within the rounding error of its dtype.
_ROUNDING_ERROR_BY_DTYPE = {np.dtype("f4"): 1e-6, np.dtype("f8"): 1e-11}
# The mean edge length, over the bounding box's diagonal, above which the vertex order is checked. It is about 1/3 for
# shuffled vertices.
_MAX_UNCHECKED_EDGE_LENGTH = 0.1
_CHECKED_EDGE_COUNT = 200

_NOT_FINITE, _NOT_RADII, _OUT_OF_RANGE = 1, 2, 3
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-130, 1e150  # Beyond these, squares underflow or overflow in float64.


class ResampledContour(NamedTuple):
    """An outline sampled at equal steps of arc length."""

    points: np.ndarray
    """`(length,)` complex128 `x + iy` relative to the perimeter's centroid, clockwise on screen from the farthest."""
    box: Box
    area: float
    centroid: complex
    origin: float
    """The arc length from the first vertex to `points[0]` in the vertices' order, as a fraction of the perimeter."""
    is_reversed: bool
    """Whether `points` run against the vertices' order."""


class NotRadiiError(InvalidInput):
    """A series that is valid only in a collection with `normalize="zscore"`."""


def resample_outline(outline: np.ndarray, length: int) -> ResampledContour:
    """Resample an outline. The result does not depend on its first vertex, winding or vertex density.

    Args:
        outline: `(m, 2)` vertices `x, y` of a closed polygon.
        length: The number of samples.
    """
    if len(outline) > MAX_VERTICES:
        raise LimitExceeded(f"the outline has {len(outline):,} vertices; the limit is {MAX_VERTICES:,}")
    polyline = np.empty(len(outline) + 1, np.complex128)
    vertex_count, area, box = _build_polyline(np.array(outline, np.float64, order="C"), polyline)
    if vertex_count < 0:
        raise InvalidInput(f"the outline has a coordinate that is NaN, infinite or beyond {MAX_COORDINATE:g}")
    if vertex_count < 3:
        raise InvalidInput("the outline has fewer than three distinct points")
    polyline = polyline[vertex_count::-1].copy() if area < 0 else polyline[: vertex_count + 1]
    skipped_length = abs(polyline.item(0))  # A first vertex that repeats the last is not in `polyline`.
    arc_lengths = np.empty(len(polyline))
    perimeter, centroid, start = _center_polyline(polyline, arc_lengths)
    # The kernels for these two rare cases are separate, so that a first run does not compile them.
    if perimeter > _MAX_UNCHECKED_EDGE_LENGTH * vertex_count * math.hypot(box[2], box[3]) and _is_shuffled(polyline):
        raise InvalidInput("the outline crosses itself repeatedly, so its vertices are not in order along the boundary")
    if abs(area) <= 1e-12 * perimeter**2 or perimeter < _MIN_MAGNITUDE:
        raise InvalidInput("the outline encloses no area")
    if start < 0:
        start = _break_radius_tie(polyline, arc_lengths, length)
    start_length = arc_lengths.item(start)
    positions = np.arange(length, dtype=np.float64) * (perimeter / length) + start_length
    positions[positions.searchsorted(perimeter) :] -= perimeter
    points = np.interp(positions, arc_lengths, polyline)
    origin = (skipped_length + (start_length if area > 0 else -start_length)) / perimeter % 1
    return ResampledContour(points, box, abs(area), complex(outline[0][0], outline[0][1]) + centroid, origin, area < 0)


def normalize_series(
    raw_series: np.ndarray, length: int, zscore: bool, first_index: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Resample and normalize closed series.

    Args:
        raw_series: `(count, any length)` numbers.
        length: The length of each output series.
        zscore: Whether to divide by the standard deviation instead of the mean.
        first_index: The index by which error messages refer to the first row.

    Returns:
        `(count, length)` float32 series, and `(count,)` mean radii, which are NaN where the values cannot be radii.
    """
    series, radii = np.empty((len(raw_series), length), np.float32), np.empty(len(raw_series))
    rounding_error = _ROUNDING_ERROR_BY_DTYPE.get(raw_series.dtype, 0.0)
    raw_series = raw_series.astype(np.float64, order="C")
    row, error_code = _normalize_rows(raw_series, zscore, rounding_error, np.empty(length), series, radii)
    if error_code == _NOT_FINITE:
        raise InvalidInput(f"series {first_index + row} has a value that is NaN or infinite")
    if error_code == _OUT_OF_RANGE:
        raise InvalidInput(
            f"series {first_index + row} must have a magnitude from {_MIN_MAGNITUDE} to {_MAX_MAGNITUDE}: rescale it"
        )
    if error_code == _NOT_RADII:
        raise NotRadiiError(
            f"series {first_index + row} has negative values or no positive mean, so it is no series of radii: "
            'z-scored series need a collection with normalize="zscore", and a stored shape is passed as it is'
        )
    return series, radii


@compile_inline
def compute_arc_lengths(polyline: np.ndarray, arc_lengths: np.ndarray) -> None:
    """Write the arc length up to each vertex of `polyline` to `arc_lengths`, a float64 array at least as long."""
    arc_lengths[0] = 0.0
    for index in range(1, len(polyline)):
        arc_lengths[index] = arc_lengths[index - 1] + compute_norm(polyline[index] - polyline[index - 1])


@compile_inline
def resample_polyline(polyline: np.ndarray, arc_lengths: np.ndarray, start: float, samples: np.ndarray) -> None:
    """Sample a closed polyline at equal steps of arc length. Only kernels can call this.

    Args:
        polyline: `(m + 1,)` complex128 vertices.
        arc_lengths: The output of `compute_arc_lengths`.
        start: The arc length of the first sample.
        samples: `(length,)` complex128 output.
    """
    perimeter = arc_lengths[len(polyline) - 1]
    for index in range(len(samples)):
        samples[index] = _interpolate_point(polyline, arc_lengths, start + perimeter * index / len(samples))


@compile_inline
def _interpolate_point(polyline: np.ndarray, arc_lengths: np.ndarray, arc_length: float) -> complex:
    low, high = 0, len(polyline) - 1
    arc_length %= arc_lengths[high]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if arc_lengths[middle] <= arc_length else (low, middle)
    fraction = (arc_length - arc_lengths[low]) / max(arc_lengths[high] - arc_lengths[low], 1e-300)
    return polyline[low] + (polyline[high] - polyline[low]) * fraction


@compile_kernel
def _normalize_rows(
    raw_series: np.ndarray,
    zscore: bool,
    rounding_error: float,
    resampled: np.ndarray,
    series: np.ndarray,
    radii: np.ndarray,
) -> tuple[int, int]:
    """Fill `series` and `radii`. Return the first invalid row and its error code, or an error code of 0."""
    raw_length, length = raw_series.shape[1], series.shape[1]
    for row in range(len(raw_series)):
        values, absolute_sum, negative_count = raw_series[row], 0.0, 0
        for index in range(raw_length):
            absolute_sum += abs(values[index])
            negative_count += values[index] < 0
        if not absolute_sum < np.inf:
            return row, _NOT_FINITE
        if absolute_sum and not _MIN_MAGNITUDE < absolute_sum < _MAX_MAGNITUDE:
            return row, _OUT_OF_RANGE
        if raw_length != length:
            for index in range(length):
                left, remainder = divmod(index * raw_length, length)
                resampled[index] = values[left] + (values[(left + 1) % raw_length] - values[left]) * remainder / length
            values = resampled
        mean = squared_sum = 0.0
        for index in range(length):
            mean += values[index]
        mean /= length
        for index in range(length):
            squared_sum += (values[index] - mean) ** 2
        deviation = np.sqrt(squared_sum / length)
        radii[row] = mean if mean > 0 and not negative_count else np.nan
        if not zscore and np.isnan(radii[row]):
            return row, _NOT_RADII
        scale = 0.0 if deviation <= rounding_error * absolute_sum / raw_length else 1 / (deviation if zscore else mean)
        for index in range(length):
            series[row, index] = (values[index] - mean) * scale
    return 0, 0


@compile_kernel
def _is_shuffled(polyline: np.ndarray) -> bool:
    """Return whether the first edges of `polyline` intersect at least once for every four edges."""
    edge_count, intersection_count = min(len(polyline) - 1, _CHECKED_EDGE_COUNT), 0
    for i in range(edge_count):
        for j in range(i + 2, edge_count):
            a, b, c, d = polyline[i], polyline[i + 1], polyline[j], polyline[j + 1]
            intersection_count += (
                compute_cross_product(b - a, c - a) * compute_cross_product(b - a, d - a) < 0
                and compute_cross_product(d - c, a - c) * compute_cross_product(d - c, b - c) < 0
            )
    return 4 * intersection_count >= edge_count


@compile_kernel
def _break_radius_tie(polyline: np.ndarray, arc_lengths: np.ndarray, length: int) -> int:
    """Return the index of the vertex farthest from the origin, breaking ties by geometry alone.

    Ties are broken first by the sum of the radii at equal steps in both directions, which is invariant to mirroring,
    and then by the radii ahead. Any remaining tie is a symmetry of the figure: the leftmost, then topmost, vertex wins.
    """
    vertex_count = len(polyline) - 1
    scores = np.empty(vertex_count)
    for index in range(vertex_count):
        scores[index] = compute_norm(polyline[index])
    tolerance = _RADIUS_TOLERANCE * scores.max()
    # A vertex inside a straight edge is never a local maximum, so vertex density does not affect the candidates.
    candidates, candidate_count = np.empty(vertex_count, np.int64), 0
    for index in range(vertex_count):
        candidates[candidate_count] = index
        max_adjacent_score = max(scores[index - 1], scores[(index + 1) % vertex_count])
        candidate_count += scores[index] >= max_adjacent_score - tolerance / 1000
    for step in range(2 * length + 2):
        candidates = candidates[:candidate_count]
        max_score, candidate_count, offset = -np.inf, 0, arc_lengths[-1] * (step % length) / length
        for vertex in candidates:
            if step < 2 * length:
                scores[vertex] = compute_norm(_interpolate_point(polyline, arc_lengths, arc_lengths[vertex] + offset))
            else:
                scores[vertex] = -polyline[vertex].imag if step % 2 else -polyline[vertex].real
            if step < length:
                scores[vertex] += compute_norm(_interpolate_point(polyline, arc_lengths, arc_lengths[vertex] - offset))
            max_score = max(max_score, float(scores[vertex]))
        for vertex in candidates:
            candidates[candidate_count] = vertex
            candidate_count += int(scores[vertex] >= max_score - tolerance)
        if candidate_count == 1:
            break
    return candidates[0]


@compile_kernel
def _build_polyline(outline: np.ndarray, polyline: np.ndarray) -> tuple[int, float, Box]:
    """Fill `polyline` with the vertices of `outline`, relative to the first and without repetitions.

    Return their number, or -1 for an invalid coordinate, the signed area and the bounding box.
    """
    vertex_count, area, last_x, last_y = 0, 0.0, 0.0, 0.0
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for index in range(len(outline)):
        x, y = outline[index, 0], outline[index, 1]
        if not (abs(x) < MAX_COORDINATE and abs(y) < MAX_COORDINATE):
            vertex_count = -1
            break
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        if x != outline[index - 1, 0] or y != outline[index - 1, 1]:
            x, y = x - outline[0, 0], y - outline[0, 1]
            area, last_x, last_y = area + (last_x * y - last_y * x) / 2, x, y
            polyline[vertex_count] = complex(x, y)
            vertex_count += 1
    polyline[vertex_count] = polyline[0]
    return vertex_count, area, (left, top, right - left, bottom - top)


@compile_kernel
def _center_polyline(polyline: np.ndarray, arc_lengths: np.ndarray) -> tuple[float, complex, int]:
    """Fill `arc_lengths`, and subtract the perimeter's centroid from `polyline`.

    Return the perimeter, that centroid, and the index of the farthest vertex, or -1 if several are equally far.
    """
    compute_arc_lengths(polyline, arc_lengths)
    perimeter, x, y = arc_lengths[len(polyline) - 1], 0.0, 0.0
    for index in range(1, len(polyline)):
        weight = compute_norm(polyline[index] - polyline[index - 1]) / (2 * perimeter)
        x += weight * (polyline[index].real + polyline[index - 1].real)
        y += weight * (polyline[index].imag + polyline[index - 1].imag)
    farthest, max_radius, second_radius = 0, 0.0, 0.0
    for index in range(len(polyline) - 1):
        polyline[index] -= complex(x, y)
        radius = compute_norm(polyline[index])
        second_radius = max(second_radius, min(radius, max_radius))
        if radius > max_radius:
            farthest, max_radius = index, radius
    polyline[-1] = polyline[0]
    return perimeter, complex(x, y), farthest if second_radius < (1 - _RADIUS_TOLERANCE) * max_radius else -1
