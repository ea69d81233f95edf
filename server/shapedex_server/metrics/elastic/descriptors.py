"""Elastic descriptors: 16 channels of local geometry at each of 64 points along an outline.

A shape has the descriptor of its original outline and, if that has narrow gaps, a second one with the gaps closed. The
constants were tuned on half of the MPEG-7 classes, and validated on handwritten digits and leaves
(`benchmarks/accuracy.py`).
"""

from typing import NamedTuple

import numpy as np

from shapedex_server.contours.series import compute_arc_lengths, resample_polyline
from shapedex_server.metrics.elastic.gap_closing import close_gaps
from shapedex_server.runtime.geometry import compute_norm
from shapedex_server.runtime.jit import compile_inline, compile_kernel
from shapedex_server.runtime.simd import WIDTH

SAMPLE_COUNT = 256  # of the resampled outline from which descriptors are computed
POINT_COUNT = 64
CHANNEL_COUNT = 16
QUANTIZATION_SCALE = 127  # the int8 value of 1, which is the maximum norm of a point's channels

_EPSILON = 1e-200  # the samples of an outline that winds many times can all coincide
# Pairs of channels: the coordinates of the samples at plus and minus an offset, along the normal, then the tangent.
_SAMPLE_OFFSETS = np.array([6, 24, 40, 96, 24, 52])
_NORMAL_PAIR_COUNT = 4
_PAIRED_CHANNEL_COUNT = 2 * len(_SAMPLE_OFFSETS)
# The other channels: the area integral invariant at two radii, the distance to the centroid, and its derivative.
_SMALL_RADIUS, _LARGE_RADIUS = 0.25, 0.5
_CHANNEL_WEIGHTS = np.array([1.4, 1.4, 1, 1, 1, 1, 1, 1, 0.6, 0.6, 0.6, 0.6, 1.25, 1.25, 0.7, 0.7])
_CHANNEL_WEIGHTS /= np.linalg.norm(_CHANNEL_WEIGHTS)
_TANGENT_FILTER = np.array([0.65, 0.68, 0.38, 0.13])  # the derivative of a Gaussian with σ = 1.5, at offsets 1 to 4
_SUBTRACTED_MEAN_FRACTION = 0.8
_CHANNEL_REGULARIZER = 0.007  # limits the gain of a nearly constant channel
_POINT_REGULARIZER = 0.5  # limits the gain of a point whose channels have a small norm

# Each pair is stored as its sum and its difference. Mirroring then reverses the points and negates the odd channels.
_IS_ODD = np.r_[[False, True] * _NORMAL_PAIR_COUNT, [True, False] * 2, False, False, False, True]
_CHANNEL_ORDER = np.argsort(_IS_ODD, kind="stable")
EVEN_CHANNEL_COUNT = int((~_IS_ODD).sum())

# Point `i` has phase `i % 4`. The points of a phase are contiguous, so that 16 evenly spaced starts are one vector.
PHASE_COUNT = POINT_COUNT // WIDTH
STORAGE_INDICES = np.arange(POINT_COUNT) % PHASE_COUNT * WIDTH + np.arange(POINT_COUNT) // PHASE_COUNT


class ElasticDescriptors(NamedTuple):
    """The one or two descriptors of each of several shapes.

    Attributes:
        values: `(descriptors, 16, 64)` int8. The even channels are first, and points are at their `STORAGE_INDICES`.
        perimeters: `(descriptors,)` float32, relative to that of a circle with the same root-mean-square radius.
        rows: `(shapes, 2)` int32: each shape's original and closed-gap descriptor, which are equal if it has no gap.
    """

    values: np.ndarray
    perimeters: np.ndarray
    rows: np.ndarray

    def select_shape(self, index: int) -> ElasticDescriptors:
        """Return the descriptors of the shape at `index`."""
        first, end = self.rows[index, 0], self.rows[index, 1] + 1
        return ElasticDescriptors(self.values[first:end], self.perimeters[first:end], self.rows[index, None] - first)


def compute_descriptors(outlines: np.ndarray) -> ElasticDescriptors:
    """Return the descriptors of `(shapes, 256)` complex `outlines`, which are from `resample_outline`."""
    values = np.empty((2 * len(outlines), CHANNEL_COUNT, POINT_COUNT), np.int8)
    perimeters, rows = np.empty(len(values), np.float32), np.empty((len(outlines), 2), np.int32)
    count = _describe_outlines(np.array(outlines, np.complex128, order="C"), values, perimeters, rows)
    return ElasticDescriptors(values[:count], perimeters[:count], rows)


@compile_inline
def _standardize_contour(contour: np.ndarray, arc_lengths: np.ndarray) -> None:
    """Centre the closed `contour`, scale it to a root-mean-square radius of 1, and fill its `arc_lengths`."""
    centroid, mean_square = 0j, _EPSILON
    for index in range(SAMPLE_COUNT):
        centroid += contour[index] * (1 / SAMPLE_COUNT)
    for index in range(SAMPLE_COUNT):
        mean_square += compute_norm(contour[index] - centroid) ** 2 / SAMPLE_COUNT
    for index in range(SAMPLE_COUNT + 1):
        contour[index] = (contour[index] - centroid) * (1 / np.sqrt(mean_square))
    compute_arc_lengths(contour, arc_lengths)


@compile_inline
def _compute_area_invariants(edges: np.ndarray, point: complex) -> tuple[np.float32, np.float32]:
    """Return the shape's interior, blurred at two radii, at `point`. By Green's theorem each is a sum over `edges`."""
    small_sum = large_sum = np.float32(0)
    for index in range(SAMPLE_COUNT):
        x, y = edges[0, index] - np.float32(point.real), edges[1, index] - np.float32(point.imag)
        cross_product, squared_distance = x * edges[3, index] - y * edges[2, index], x * x + y * y
        small_sum += cross_product / (squared_distance + np.float32(_SMALL_RADIUS**2))
        large_sum += cross_product / (squared_distance + np.float32(_LARGE_RADIUS**2))
    return small_sum / (2 * np.pi), large_sum / (2 * np.pi)


@compile_inline
def _compute_channels(contour: np.ndarray, edges: np.ndarray, channels: np.ndarray) -> None:
    for index in range(SAMPLE_COUNT):
        origin, edge = contour[index], (contour[index + 1] - contour[(index - 1) % SAMPLE_COUNT]) * 0.5
        edges[0, index], edges[1, index] = origin.real, origin.imag
        edges[2, index], edges[3, index] = edge.real, edge.imag
    for point in range(POINT_COUNT):
        index, tangent = point * (SAMPLE_COUNT // POINT_COUNT), 0j
        for offset, weight in enumerate(_TANGENT_FILTER, 1):
            tangent += (contour[(index + offset) % SAMPLE_COUNT] - contour[(index - offset) % SAMPLE_COUNT]) * weight
        origin, rotation = contour[index], tangent.conjugate() * (1 / (compute_norm(tangent) + 1e-9))
        for channel in range(_PAIRED_CHANNEL_COUNT):
            offset = _SAMPLE_OFFSETS[channel // 2] * (1 - channel % 2 * 2)
            chord = (contour[(index + offset) % SAMPLE_COUNT] - origin) * rotation
            channels[channel, point] = chord.imag if channel < 2 * _NORMAL_PAIR_COUNT else chord.real
        channels[-4, point], channels[-3, point] = _compute_area_invariants(edges, origin)
        channels[-2, point], channels[-1, point] = compute_norm(origin), (origin * rotation).real


@compile_inline
def _normalize_channels(channels: np.ndarray, descriptor: np.ndarray) -> None:
    """Normalise each channel over the points, then each point over the channels, for robustness to stretching."""
    for channel in range(CHANNEL_COUNT):
        mean = mean_square = 0.0
        for point in range(POINT_COUNT):
            mean += channels[channel, point] / POINT_COUNT
        for point in range(POINT_COUNT):
            channels[channel, point] -= _SUBTRACTED_MEAN_FRACTION * mean
            mean_square += channels[channel, point] ** 2 / POINT_COUNT
        for point in range(POINT_COUNT):
            channels[channel, point] *= _CHANNEL_WEIGHTS[channel] / (np.sqrt(mean_square) + _CHANNEL_REGULARIZER)
    for point in range(POINT_COUNT):
        for channel in range(0, _PAIRED_CHANNEL_COUNT, 2):
            forward, backward = channels[channel, point] * np.sqrt(0.5), channels[channel + 1, point] * np.sqrt(0.5)
            channels[channel, point], channels[channel + 1, point] = forward + backward, forward - backward
        squared_norm = _POINT_REGULARIZER**2
        for channel in range(CHANNEL_COUNT):
            squared_norm += channels[channel, point] ** 2
        for channel in range(CHANNEL_COUNT):
            value = channels[_CHANNEL_ORDER[channel], point] * (QUANTIZATION_SCALE / np.sqrt(squared_norm))
            descriptor[channel, STORAGE_INDICES[point]] = np.rint(value)


@compile_kernel
def _describe_outlines(outlines: np.ndarray, values: np.ndarray, perimeters: np.ndarray, rows: np.ndarray) -> int:
    """Fill the arrays of `ElasticDescriptors`, and return the number of descriptors."""
    contours, arc_lengths = np.empty((2, SAMPLE_COUNT + 1), np.complex128), np.empty(SAMPLE_COUNT + 1)
    table, vertices = np.empty((3, SAMPLE_COUNT + 1)), np.empty((3, SAMPLE_COUNT + 1 + WIDTH), np.float32)
    edges, channels, count = np.empty((4, SAMPLE_COUNT), np.float32), np.empty((CHANNEL_COUNT, POINT_COUNT)), 0
    for row in range(len(outlines)):
        for index in range(SAMPLE_COUNT + 1):
            contours[0, index] = outlines[row, index % SAMPLE_COUNT]
        for variant in range(2):
            if variant:
                if not close_gaps(contours[0], arc_lengths, table, vertices):
                    break
                compute_arc_lengths(contours[0], arc_lengths)
                resample_polyline(contours[0], arc_lengths, 0.0, contours[1, :SAMPLE_COUNT])
                contours[1, SAMPLE_COUNT] = contours[1, 0]
            _standardize_contour(contours[variant], arc_lengths)
            rows[row, 0], rows[row, 1] = count - variant, count
            perimeters[count] = max(arc_lengths[SAMPLE_COUNT] / (2 * np.pi), 1)
            _compute_channels(contours[variant], edges, channels)
            _normalize_channels(channels, values[count])
            count += 1
    return count
