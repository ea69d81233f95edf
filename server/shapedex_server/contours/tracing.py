"""Sub-pixel contours of a scalar field, with their hierarchy.

The contours are those of marching squares. They are found as in Suzuki and Abe (1985): scan the rows, follow each
contour from its first crossing, and derive its parent from the preceding crossing in that row. OpenCV's contours are
not sub-pixel, and scikit-image's have no hierarchy and are assembled in Python, segment by segment.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from shapedex_server.runtime.jit import compile_inline, compile_kernel, compile_strict_kernel

# The longest edge that one step of a pixel staircase produces is a pixel's diagonal.
_MAX_SQUARED_STEP_LENGTH = 2.001
_COLLINEARITY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ContourTree:
    """All contours of a field, in raster order of their first pixels, so a parent precedes its children."""

    points: np.ndarray
    """`(total, 2)` float64 `x, y` of all contours, concatenated. Pixel (0, 0) covers [0, 1] × [0, 1]."""

    offsets: np.ndarray
    """`(n + 1,)` index of each contour's first vertex in `points`."""

    parent: np.ndarray
    """`(n,)` index of the directly enclosing contour, or -1."""

    area: np.ndarray
    """`(n,)` enclosed area, negative for a hole."""

    perimeter: np.ndarray

    bounds: np.ndarray
    """`(n, 4)` left, top, right, bottom."""

    def __len__(self) -> int:
        return len(self.area)

    def __getitem__(self, index: int | np.integer) -> np.ndarray:
        return self.points[self.offsets[index] : self.offsets[index + 1]]


def trace_contours(field: np.ndarray, background: int = 0, foreground: int = 255) -> ContourTree:
    """Trace the level set halfway between two intensities.

    The foreground is 8-connected. Pixels outside the field count as background, so every contour is closed.

    Args:
        field: `(height, width)` uint8.
        background: The intensity of the background.
        foreground: The intensity of the foreground, higher or lower.
    """
    padded = cv2.copyMakeBorder(field, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=background)
    if foreground < background:
        padded, background, foreground = cv2.bitwise_not(padded), 255 - background, 255 - foreground
    level, stride = (background + foreground) // 2, padded.shape[1]
    is_inside = padded.ravel() > level
    (crossings,) = (is_inside[1:] != is_inside[:-1]).nonzero()
    row_offsets, max_count = crossings.searchsorted(np.arange(0, padded.size + 1, stride)), len(crossings) // 2
    points = np.empty((len(crossings) + np.count_nonzero(is_inside[stride:] != is_inside[:-stride]), 2))
    labels, offsets = np.zeros(len(crossings), np.int64), np.zeros(max_count + 1, np.int64)
    parent, measures = np.empty(max_count, np.int64), np.empty((max_count, 6))
    count = _follow_contours(padded, level, crossings, row_offsets, labels, points, offsets, parent, measures)
    area, perimeter, bounds = measures[:count, 0], measures[:count, 1], measures[:count, 2:]
    return ContourTree(points, offsets[: count + 1], parent[:count], area, perimeter, bounds)


def simplify_contour(contour: np.ndarray) -> np.ndarray:
    """Return an `(m, 2)` contour without its pixel staircases and collinear vertices.

    A staircase is up to 8% longer than the edge that it samples, depending on the edge's direction, which would make
    a series depend on its figure's rotation. The result does not depend on the contour's first vertex or winding.
    """
    for remove_vertices in _remove_collinear_vertices, _remove_steps, _remove_collinear_vertices:
        output = np.empty_like(contour)
        contour = output[: remove_vertices(contour, output)]
    return contour


@compile_kernel
def _follow_contours(
    field: np.ndarray,
    level: int,
    crossings: np.ndarray,
    row_offsets: np.ndarray,
    labels: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    parent: np.ndarray,
    measures: np.ndarray,
) -> int:
    """Fill the last five arrays, and return the number of contours.

    `field` has a border of background. It crosses `level` after each of the flat indices `crossings`, alternately
    entering and leaving the foreground. A label is 1 + the index of the contour through a crossing, negated for a hole.
    A row of `measures` is the area, the perimeter and the bounds.
    """
    (height, width), count, point_count = field.shape, 0, 0
    for start in range(len(crossings)):
        if labels[start]:
            continue
        is_hole, previous = start & 1, labels[start - 1] if start else 0
        parent[count] = abs(previous) - 1
        if previous and (previous < 0) == is_hole:
            parent[count] = parent[abs(previous) - 1]
        # Invariant: the foreground pixel (x, y) is right of the direction (dx, dy), and (x + dy, y - dx) is left.
        y, dx, dy = crossings[start] // width, 0, 2 * is_hole - 1
        x, area, perimeter = crossings[start] - y * width + 1 - is_hole, 0.0, 0.0
        left, top, right, bottom, last_x, last_y = np.inf, np.inf, 0.0, 0.0, 0.0, 0.0
        while True:
            inner = float(field[y, x])
            fraction = (inner - level - 0.5) / (inner - field[y - dx, x + dy])
            point_x = min(max(x - 0.5 + fraction * dy, 0.0), width - 2.0)
            point_y = min(max(y - 0.5 - fraction * dx, 0.0), height - 2.0)
            if point_count > offsets[count]:
                area += (last_x + point_x) * (point_y - last_y) / 2
                perimeter += np.sqrt((point_x - last_x) * (point_x - last_x) + (point_y - last_y) * (point_y - last_y))
            if dy:
                low, high = row_offsets[y], row_offsets[y + 1]
                while high - low > 1:
                    middle = (low + high) >> 1
                    low, high = (middle, high) if crossings[middle] < y * width + x + (dy > 0) else (low, middle)
                if labels[low]:
                    break
                labels[low] = (count + 1) * (1 - 2 * is_hole)
            points[point_count, 0], points[point_count, 1] = last_x, last_y = point_x, point_y
            left, top, right, bottom = min(left, last_x), min(top, last_y), max(right, last_x), max(bottom, last_y)
            point_count += 1
            if field[y + dy - dx, x + dx + dy] > level:
                x, y, dx, dy = x + dx + dy, y + dy - dx, dy, -dx
            elif field[y + dy, x + dx] > level:
                x, y = x + dx, y + dy
            else:
                dx, dy = -dy, dx
        for column, value in enumerate((area, perimeter, left, top, right, bottom)):
            measures[count, column] = value
        count += 1
        offsets[count] = point_count
    return count


@compile_inline
def _cross_adjacent_edges(contour: np.ndarray, index: int) -> float:
    """Return the cross product of the two edges at a vertex, for `index` from -1 to `len(contour) - 1`."""
    successor = index + 1 if index + 1 < len(contour) else 0
    x, y = contour[index, 0], contour[index, 1]
    dx, dy = x - contour[index - 1, 0], y - contour[index - 1, 1]
    return dx * (contour[successor, 1] - y) - dy * (contour[successor, 0] - x)


@compile_strict_kernel
def _remove_collinear_vertices(contour: np.ndarray, output: np.ndarray) -> int:
    count = 0
    for index in range(len(contour)):
        if abs(_cross_adjacent_edges(contour, index)) > _COLLINEARITY_TOLERANCE:
            output[count, 0], output[count, 1] = contour[index, 0], contour[index, 1]
            count += 1
    return count


@compile_inline
def _is_step(contour: np.ndarray, index: int) -> bool:
    """Return whether the edge that ends at vertex `index` is short, with one convex and one concave end."""
    dx, dy = contour[index, 0] - contour[index - 1, 0], contour[index, 1] - contour[index - 1, 1]
    is_short = dx * dx + dy * dy < _MAX_SQUARED_STEP_LENGTH
    return is_short and _cross_adjacent_edges(contour, index - 1) * _cross_adjacent_edges(contour, index) < 0


@compile_strict_kernel
def _remove_steps(contour: np.ndarray, output: np.ndarray) -> int:
    """Replace each step by its midpoint, through which the true edge passes."""
    count = 0
    for index in range(len(contour)):
        if _is_step(contour, index):
            output[count, 0] = (contour[index, 0] + contour[index - 1, 0]) / 2
            output[count, 1] = (contour[index, 1] + contour[index - 1, 1]) / 2
            count += 1
        elif not _is_step(contour, index + 1 if index + 1 < len(contour) else 0):
            output[count, 0], output[count, 1] = contour[index, 0], contour[index, 1]
            count += 1
    return count
