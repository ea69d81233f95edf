"""The connected components of a traced field, with their measurements."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from shapedex_server.contours.tracing import ContourTree

# A hole with less than this fraction of its component's area is a printing defect, and is not counted.
_MIN_HOLE_FRACTION = 0.001
# The perimeter of a straight line is twice its length; its pixel staircase adds up to 10%.
_MAX_LINE_PERIMETER_RATIO = 2.2


@dataclass(frozen=True)
class Components:
    """Connected components. Each array has one row per component."""

    contours: ContourTree

    contour_index: np.ndarray
    """The index in `contours` of the outer contour."""

    foreground_area: np.ndarray
    """The area without the holes."""

    stroke_width: np.ndarray
    """The mean width of the foreground: twice its area over the length of its outer and inner contours."""

    hole_count: np.ndarray

    def __len__(self) -> int:
        return len(self.contour_index)

    @cached_property
    def area(self) -> np.ndarray:
        """The area inside the outer contour."""
        return self.contours.area[self.contour_index]

    @cached_property
    def perimeter(self) -> np.ndarray:
        """The length of the outer contour."""
        return self.contours.perimeter[self.contour_index]

    @cached_property
    def bounds(self) -> np.ndarray:
        """`(n, 4)` left, top, right, bottom."""
        return self.contours.bounds[self.contour_index]

    @cached_property
    def sides(self) -> np.ndarray:
        """`(n, 2)` width and height."""
        return self.bounds[:, 2:] - self.bounds[:, :2]

    @cached_property
    def length(self) -> np.ndarray:
        """The longer of the width and the height."""
        return self.sides.max(axis=1)

    @cached_property
    def mean_width(self) -> np.ndarray:
        """The mean width with the holes filled."""
        return 2 * self.area / self.perimeter

    @cached_property
    def is_pixel_line(self) -> np.ndarray:
        """Whether the component is nearly straight and at most one pixel wide."""
        return (self.mean_width <= 1) & (self.perimeter < _MAX_LINE_PERIMETER_RATIO * np.hypot(*self.sides.T))

    def compute_weighted_quantile(self, values: np.ndarray, fraction: float = 0.5) -> float:
        """Return the `fraction` quantile of `(n,)` `values`, weighted by area so that dust does not affect it."""
        order = values.argsort()
        cumulative_area = self.area[order].cumsum()
        return float(values[order[cumulative_area.searchsorted(fraction * cumulative_area[-1])]])

    def get_outline(self, index: int | np.integer) -> np.ndarray:
        """Return the `(m, 2)` outer contour, as `x, y`, of the component at `index`."""
        return self.contours[self.contour_index[index]]

    def measure_rectangle(self, index: int | np.integer) -> tuple[float, float]:
        """Return the long and the short side of the minimum-area rectangle around the component at `index`."""
        sides = cv2.minAreaRect(self.get_outline(index).astype(np.float32))[1]
        return max(sides), min(sides)

    def compute_rectangularity(self, index: int | np.integer) -> float:
        """Return the fraction of its minimum-area rectangle that a component fills: π/4 for an ellipse."""
        long_side, short_side = self.measure_rectangle(index)
        return self.area[index] / max(long_side * short_side, 1)

    def select(self, selection: np.ndarray) -> Components:
        """Return the components at `selection`, an index array or a boolean mask."""
        columns = self.contour_index, self.foreground_area, self.stroke_width, self.hole_count
        return Components(self.contours, *(column[selection] for column in columns))


def find_components(contours: ContourTree, holes: np.ndarray | None = None) -> Components:
    """Return the outermost components of `contours`, and those directly inside the contours at the indices `holes`."""
    if len(contours) == 1:  # Most silhouettes.
        zero = np.zeros(1, int)
        return Components(contours, zero, contours.area, 2 * contours.area / contours.perimeter, zero)
    indices = np.flatnonzero(contours.parent < 0 if holes is None else np.isin(contours.parent, np.append(holes, -1)))
    holes = np.flatnonzero(contours.area < 0)
    owners, hole_areas = contours.parent[holes], -contours.area[holes]
    area = (contours.area - np.bincount(owners, hole_areas, len(contours)))[indices]
    perimeter = (contours.perimeter + np.bincount(owners, contours.perimeter[holes], len(contours)))[indices]
    hole_count = np.bincount(owners[hole_areas >= _MIN_HOLE_FRACTION * contours.area[owners]], minlength=len(contours))
    return Components(contours, indices, area, 2 * area / perimeter, hole_count[indices])
