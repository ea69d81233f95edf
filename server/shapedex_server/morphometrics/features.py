"""Outline features for classification, invariant to position, size, rotation, reflection and the first vertex."""

from collections.abc import Sequence

import numpy as np
import scipy

from shapedex_server.contours.series import resample_outline

_SAMPLE_COUNT = 1024  # Resolves the serration of a leaf's margin.
_FINE_SPANS, _COARSE_SPANS = (2, 4, 8, 16), (32, 64, 128, 256)  # Samples from the middle of an arc to each end.
_QUANTILE_INDICES = (np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98]) * _SAMPLE_COUNT).astype(int)
_BAND_EDGES = np.geomspace(8, 400, 13).astype(int)
_SLAB_COUNT = 12


def compute_outline_features(outlines: Sequence[np.ndarray]) -> np.ndarray:
    """Return a row of float32 features for each of `outlines`, which are `(m, 2)` polygons `x, y`."""
    points = np.array([resample_outline(outline, _SAMPLE_COUNT).points for outline in outlines])
    points -= points.mean(axis=1, keepdims=True)
    points = (points / points.std(axis=1, keepdims=True)).astype(np.complex64)
    edges = np.roll(points, -1, axis=1) - points
    perimeters, radii = abs(edges).sum(axis=1, keepdims=True), abs(points)
    magnitudes, edge_power = abs(scipy.fft.fft(points, norm="forward")), abs(scipy.fft.fft(edges / perimeters)) ** 2
    columns = [
        *(_describe_arcs(points, perimeters, span) for span in (*_FINE_SPANS, *_COARSE_SPANS)),
        magnitudes[:, np.r_[1:9, -8:0]],
        np.sqrt(np.add.reduceat(edge_power + np.roll(edge_power[:, ::-1], 1, axis=1), _BAND_EDGES, axis=1)[:, :-1]),
        abs(scipy.fft.rfft(radii, norm="forward"))[:, 1:13],
        np.sort(radii)[:, np.r_[0, _QUANTILE_INDICES, -1]],
        perimeters,
        _describe_width(points),
    ]
    return np.hstack(columns, dtype=np.float32)


def _describe_arcs(points: np.ndarray, perimeters: np.ndarray, span: int) -> np.ndarray:
    """Summarise, around the outline, the height of an arc over its chord: a curvature at the scale of `span`."""
    starts, ends = np.roll(points, span, axis=1), np.roll(points, -span, axis=1)
    chords, half_arc = ends - starts, perimeters * (span / _SAMPLE_COUNT)
    chord_lengths = abs(chords) + 1e-9
    heights = ((points - (starts + ends) / 2) * chords.conj()).imag / (chord_lengths * half_arc)
    shortening = 1 - chord_lengths / (2 * half_arc)
    if span in _FINE_SPANS:  # The spectrum of the envelope describes the distribution of fine detail along the outline.
        envelope = abs(scipy.fft.rfft(abs(heights), norm="forward"))
        harmonics = envelope[:, 1:4] / (envelope[:, :1] + 1e-3)
    else:
        harmonics = abs(scipy.fft.rfft(heights, norm="forward"))[:, 1:7]
    moments = [heights.std(axis=1), abs(heights).mean(axis=1), np.maximum(heights, 0).mean(axis=1)]
    quantiles = np.sort(heights)[:, _QUANTILE_INDICES]
    return np.column_stack([quantiles, harmonics, *moments, shortening.mean(axis=1), shortening.max(axis=1)])


def _describe_width(points: np.ndarray) -> np.ndarray:
    """Return the area, the elongation and the fraction of the area in each slab along the major axis."""
    second_moments = (points**2).mean(axis=1, keepdims=True)
    points = points * np.exp(-0.5j * np.angle(second_moments))
    x, y = points.real, points.imag
    next_x, next_y, length = np.roll(x, -1, axis=1), np.roll(y, -1, axis=1), np.ptp(x, axis=1, keepdims=True)
    slabs = ((x + next_x) / 2 - x.min(axis=1, keepdims=True)) * (_SLAB_COUNT / length)
    bins = np.minimum(slabs.astype(int), _SLAB_COUNT - 1) + _SLAB_COUNT * np.arange(len(points))[:, None]
    areas = np.bincount(bins.ravel(), ((x - next_x) * (y + next_y) / 2).ravel(), _SLAB_COUNT * len(points))
    areas = areas.reshape(-1, _SLAB_COUNT)
    total_areas = abs(areas.sum(axis=1, keepdims=True)) + 1e-9
    profile = areas / total_areas
    is_reversed = profile @ np.linspace(-1, 1, _SLAB_COUNT) > 0  # The end with more area is first.
    profile[is_reversed] = profile[is_reversed, ::-1]
    return np.column_stack([total_areas, abs(second_moments), np.ptp(y, axis=1, keepdims=True) / length, profile])
