"""Detection of text: small components of thin strokes that are close together in horizontal or vertical lines."""

from typing import NamedTuple

import numpy as np

from shapedex_server.contours.components import Components
from shapedex_server.segmentation.filters import label_components

# A letter's stroke is thinner than this fraction of its height, and fills less than the second fraction of its box.
_MAX_STROKE_WIDTH, _MAX_BOX_FILL = 0.3, 0.7
# Under the first height, in pixels, a component is dust. Under the second, letters blur into solid words.
_MIN_HEIGHT, _MAX_BLURRED_HEIGHT = 4.0, 14.0
# Text is lower than this fraction of the page. A title may be higher, but is under the second fraction of a figure.
MAX_TEXT_TO_PAGE_RATIO, MAX_TEXT_TO_FIGURE_RATIO = 1 / 30, 1 / 3
_MIN_LINE_COMPONENTS = 5
# The mean gap in a line, relative to its height. Only a title is spaced more widely than the second value.
_MAX_GAP, _MAX_BODY_TEXT_GAP = 0.6, 0.3
# The coefficient of variation of letters' areas is above the first value, and that of their heights below the second.
_MIN_AREA_VARIATION, _MAX_HEIGHT_VARIATION = 0.1, 0.45


class TextStyle(NamedTuple):
    """The direction and size of most of a page's text."""

    height_axis: int = 1
    """The column of `Components.sides` that is the height of a letter: 1 for horizontal lines, 0 for vertical ones."""
    height: float = 0.0
    """The median height of a letter in pixels, or 0 if there is no text."""


def is_stroke(components: Components, height: np.ndarray) -> np.ndarray:
    """Return which `components` consist of strokes as letters of `(n,)` `height` do: thin, and with few holes."""
    is_thin = components.stroke_width < _MAX_STROKE_WIDTH * height
    is_sparse = components.foreground_area < _MAX_BOX_FILL * components.sides.prod(axis=1)
    return is_thin & is_sparse & (height >= _MIN_HEIGHT) & (components.hole_count <= 3 * components.length / height)


def find_text(components: Components, page_size: int) -> tuple[np.ndarray, TextStyle]:
    """Return which `components` are letters or words, and their style. `page_size` is the page's longer side."""
    if len(components) < _MIN_LINE_COMPONENTS:
        return np.zeros(len(components), bool), TextStyle()
    is_text = np.array([_find_lines(components, page_size, axis) for axis in (0, 1)])
    axis = int(is_text[1].sum() >= is_text[0].sum())
    style = TextStyle(axis, float(np.median(components.sides[is_text[axis], axis]))) if is_text.any() else TextStyle()
    return is_text.any(axis=0), style


def _find_lines(components: Components, page_size: int, height_axis: int) -> np.ndarray:
    """Return which `components` form lines of text across `height_axis`."""
    height, width = components.sides[:, height_axis], components.sides[:, 1 - height_axis]
    has_strokes, result = is_stroke(components, height), np.zeros(len(components), bool)
    max_height = max(
        MAX_TEXT_TO_PAGE_RATIO * page_size, MAX_TEXT_TO_FIGURE_RATIO * min(components.length.max(), page_size / 4)
    )
    is_letter = (height >= _MIN_HEIGHT) & (height < max_height) & (width < 12 * height)
    is_letter &= has_strokes | (height < _MAX_BLURRED_HEIGHT)
    if is_letter.sum() < _MIN_LINE_COMPONENTS:
        return result
    letters, width, height = components.select(is_letter), width[is_letter], height[is_letter]
    lines, gaps = _group_lines(letters.bounds if height_axis else letters.bounds[:, [1, 0, 3, 2]])
    counts, diagonal = np.bincount(lines), np.hypot(width, height)

    def compute_mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(lines, values) / counts

    def compute_squared_variation(values: np.ndarray) -> np.ndarray:
        return compute_mean(values**2) / compute_mean(values) ** 2 - 1

    is_line = (counts >= _MIN_LINE_COMPONENTS) & (gaps < _MAX_GAP)
    is_line &= counts * compute_mean(width / height) > np.where(compute_mean(has_strokes[is_letter]) > 0.5, 2.5, 10)
    is_line &= compute_squared_variation(height) < _MAX_HEIGHT_VARIATION**2
    # A long row of equal components is a row of figures, and a row of straight strokes is hatching.
    is_line &= (counts < 8) | (compute_squared_variation(letters.area) > _MIN_AREA_VARIATION**2)
    is_straight = (letters.perimeter < 2.4 * diagonal) & (6 * letters.mean_width < diagonal) & (width < 2 * height)
    is_line &= compute_mean(is_straight) < 0.6
    if (is_text := is_line[lines]).any():
        # Widely spaced components of the page's typical size, which are too short for words, are a sheet of figures.
        gap, aspect, text_height = np.median(np.array([gaps[lines], width / height, height])[:, is_text], axis=1)
        is_typical = components.compute_weighted_quantile(components.sides[:, height_axis]) < 2 * text_height
        if not (gap > _MAX_BODY_TEXT_GAP and aspect < 1.3 and text_height > _MAX_BLURRED_HEIGHT and is_typical):
            result[is_letter] = is_text
    return result


def _group_lines(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Group `(n, 4)` boxes into horizontal lines. Return each box's line, and each line's mean gap over its height.

    Two boxes are linked if their middle halves overlap once each is widened by its height.
    """
    left, top, right, bottom = bounds.T
    height = bottom - top
    corners = np.c_[left - height / 2, top + height / 4, right + height / 2, bottom - height / 4]
    corners = np.rint((corners - np.tile(corners[:, :2].min(axis=0), 2)) * (2.01 / height.min())).astype(int)
    canvas = np.zeros(corners[:, :1:-1].max(axis=0), bool)
    for x0, y0, x1, y1 in corners.tolist():
        canvas[y0:y1, x0:x1] = True
    lines = label_components(canvas, 4)[0][corners[:, 1], corners[:, 0]] - 1
    starts, ends, counts = np.full(lines.max() + 1, np.inf), np.zeros(lines.max() + 1), np.bincount(lines)
    np.minimum.at(starts, lines, left)
    np.maximum.at(ends, lines, right)
    mean_gaps = (ends - starts - np.bincount(lines, right - left)) / np.maximum(counts - 1, 1)
    return lines, mean_gaps * counts / np.bincount(lines, height)
