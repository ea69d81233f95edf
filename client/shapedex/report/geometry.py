"""Aligns outlines and series, and formats them as SVG paths. A point is the complex number `x + iy`, with y down."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapedex.results.segments import PartialMatch
from shapedex.results.shapes import Match

TILE_SIZE = 1000  # The side of a figure's square and the width of a chart, in SVG units.

_CHART_HEIGHT = 200
_TILE_FILL_FRACTION = 0.86
_SAMPLE_COUNT = 256  # The default series length.
_MIN_CHART_RANGE = 0.4  # Prevents the noise in a disc's series from filling the chart.


class SimilarityTransform(NamedTuple):
    """The map `factor * z + offset`, applied to the conjugate of `z` if `is_mirrored`."""

    factor: complex
    offset: complex
    is_mirrored: bool = False

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.factor * (points.conj() if self.is_mirrored else points) + self.offset

    def compose(self, factor: complex, offset: complex) -> SimilarityTransform:
        """Return this transform followed by `factor * z + offset`."""
        return SimilarityTransform(self.factor * factor, self.offset * factor + offset, self.is_mirrored)

    def apply_inverse(self, points: np.ndarray) -> np.ndarray:
        original = (points - self.offset) / self.factor
        return original.conj() if self.is_mirrored else original


def to_complex(outline: np.ndarray) -> np.ndarray:
    return outline @ (1, 1j)


def compute_alignment(points: np.ndarray, match: Match | PartialMatch | None) -> SimilarityTransform:
    """Return the transform that centres `points`, scales them to mean radius 1 and inverts the pose of `match`."""
    arc_lengths = _compute_arc_lengths(points)
    positions = np.linspace(0, arc_lengths[-1], _SAMPLE_COUNT, endpoint=False)
    samples = np.interp(positions, arc_lengths, np.append(points, points[0]))
    centre = complex(samples.mean())
    factor = complex(1 / np.abs(samples - centre).mean())
    if match is not None and match.angle is not None:
        factor *= np.exp(1j * np.radians(match.angle))  # Clockwise, since y is down.
    return _build_transform(factor, centre, match is not None and match.angle is not None and match.mirrored)


def compute_partial_alignment(match: PartialMatch, reference: SimilarityTransform) -> SimilarityTransform:
    """Return the inverse of the transform of `match`, followed by the alignment of its `reference` shape."""
    factor, offset = complex(np.exp(1j * np.radians(match.angle or 0)) / (match.scale or 1)), complex(*match.offset)
    return _build_transform(factor, offset, match.mirrored).compose(reference.factor, reference.offset)


def _build_transform(factor: complex, origin: complex, is_mirrored: bool) -> SimilarityTransform:
    """Return the map `factor * (z - origin)`, followed by a horizontal reflection if `is_mirrored`."""
    if is_mirrored:
        return SimilarityTransform(-factor.conjugate(), (factor * origin).conjugate(), is_mirrored=True)
    return SimilarityTransform(factor, -factor * origin)


def fit_to_tile(outlines: Sequence[np.ndarray]) -> tuple[float, complex]:
    """Return the scale factor and the offset that centre all `outlines` in one tile."""
    points = np.concatenate(outlines)
    low, high = complex(points.real.min(), points.imag.min()), complex(points.real.max(), points.imag.max())
    factor = _TILE_FILL_FRACTION * TILE_SIZE / max((high - low).real, (high - low).imag)
    return factor, TILE_SIZE * (0.5 + 0.5j) - factor * (low + high) / 2


def align_series(series: np.ndarray, match: Match | PartialMatch | None) -> np.ndarray:
    """Return `series` with the shift and the reversal of `match` inverted."""
    return series if match is None else np.roll(series, -match.shift)[:: -1 if match.mirrored else 1]


def decimate_outline(points: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` of `points`, about evenly spaced in arc length."""
    if len(points) <= max_count:
        return points
    arc_lengths = _compute_arc_lengths(points)
    return points[np.unique((arc_lengths[:-1] * (max_count / arc_lengths[-1])).astype(int), return_index=True)[1]]


def format_outline_path(points: np.ndarray) -> str:
    return f"{format_path(points)}z"


def format_series_path(series: np.ndarray, min_value: float, max_value: float) -> str:
    samples = series[:: -(-len(series) // _SAMPLE_COUNT)]
    heights = 0.5 + (samples - (min_value + max_value) / 2) / max(max_value - min_value, _MIN_CHART_RANGE)
    return format_path(np.linspace(0, TILE_SIZE, len(samples)) + 1j * _CHART_HEIGHT * (1 - heights))


def _compute_arc_lengths(points: np.ndarray) -> np.ndarray:
    """Return the arc length at each vertex of a closed outline, followed by its perimeter."""
    return np.cumulative_sum(np.abs(np.roll(points, -1) - points), include_initial=True)


def format_path(points: np.ndarray) -> str:
    deltas = np.diff(np.column_stack([points.real, points.imag]).round().astype(int), axis=0, prepend=0)
    return "m" + " ".join(map(str, deltas.ravel().tolist()))
