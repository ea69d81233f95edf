"""The rows of the partial metric, which include the matching segments of the two outlines."""

from typing import NamedTuple

import numpy as np

from shapedex.shape import Shape


class Segment(NamedTuple):
    """A part of a closed outline. Both fields are fractions of the perimeter."""

    start: float
    """The arc length from the outline's first vertex, in the order of its vertices."""
    length: float
    """A segment continues past the first vertex if `start + length` exceeds 1."""

    def extract_points(self, outline: np.ndarray) -> np.ndarray:
        """Return the segment of the `(m, 2)` `outline` as an open `(n, 2)` polyline."""
        vertices = np.asarray(outline, np.float64)
        vertices = np.vstack([vertices, vertices, vertices[:1]])  # Two periods, for a segment that wraps around.
        positions = np.cumulative_sum(np.hypot(*np.diff(vertices, axis=0).T), include_initial=True)
        start, end = np.array([self.start, self.start + self.length]) * positions[-1] / 2
        selected = np.r_[start, positions[(start < positions) & (positions < end)], end]
        return np.column_stack([np.interp(selected, positions, coordinates) for coordinates in vertices.T])


class PartialMatch(NamedTuple):
    """A `Match` under `metric="partial"`. Its angle, scale and offset map the query's segment onto the shape's."""

    shape: Shape
    distance: float
    angle: float | None
    mirrored: bool
    scale: float | None
    shift: int
    overlap: float
    """The fraction of the query's outline that fits the shape."""
    query_segment: Segment
    segment: Segment
    offset: tuple[float, float]
    """The translation `(x, y)` of the query, after it is reflected, rotated and scaled about `(0, 0)`."""

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Return `(n, 2)` `points` of the query in the shape's coordinates."""
        factor = (self.scale or 1) * np.exp(-1j * np.radians(self.angle or 0))
        mapped = np.asarray(points) @ (-1 if self.mirrored else 1, 1j) * factor
        return np.column_stack([mapped.real, mapped.imag]) + self.offset


class PartialPair(NamedTuple):
    """A `Pair` under `metric="partial"`. The fields are as in `PartialMatch`, with `a` as the query."""

    a: Shape
    b: Shape
    distance: float
    angle: float | None
    mirrored: bool
    scale: float | None
    shift: int
    overlap: float
    a_segment: Segment
    b_segment: Segment
    offset: tuple[float, float]
