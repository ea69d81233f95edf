"""Stage 4: distinguish the figures of a page from its text, rules, scale bars and dust."""

import numpy as np

from shapedex_server.contours.components import Components
from shapedex_server.segmentation.text_detection import (
    MAX_TEXT_TO_FIGURE_RATIO,
    MAX_TEXT_TO_PAGE_RATIO,
    TextStyle,
    find_text,
    is_stroke,
)

# A rectangle with rough edges fills this fraction of its minimum-area rectangle; an irregular label, the second.
MIN_RECTANGULARITY, MIN_LABEL_RECTANGULARITY = 0.94, 0.9
# A component of fewer pixels across has no measurable outline.
_MIN_LENGTH = 3.0
# Dust is smaller than a fraction of the typical figure, and than a fraction of the page or a number of pixels.
_DUST_LIMITS = (1 / 7, 1 / 40, 8.0)
# The same limits for the width of an isolated line, such as a detached antenna.
_LINE_LIMITS = (1 / 14, 1 / 120, 6.0)
# The edge of the paper, or its shadow, is within this fraction of the page from the border.
_PAGE_MARGIN = 0.04
# The minimum aspect ratios of a scale bar, which is rectangular, and of a rule, which may have any shape.
_MIN_BAR_ASPECT, _MIN_RULE_ASPECT = 6, 40
# A rectangle is the main subject only if it is this many times as large as any other figure.
_RECTANGLE_PENALTY = 20


def classify_by_size(components: Components, min_size: float | None) -> np.ndarray:
    """Return, for each component, the reason that it is too small to trace, or "". `min_size` is in pixels."""
    reasons = np.full(len(components), "", object)
    reasons[components.is_pixel_line] = "line"
    reasons[components.length < _MIN_LENGTH] = "dust"
    reasons[components.length < (min_size or 0)] = "too small"
    return reasons


def classify_components(
    components: Components, page_shape: tuple[int, ...], min_size: float | None, text: TextStyle, is_bilevel: bool
) -> np.ndarray:
    """Return, for each component, the reason that it is not a figure, or "".

    Args:
        components: The components of a page.
        page_shape: The page's height and width.
        min_size: The minimum length of a figure in pixels, which replaces the rules for text and dust; or None.
        text: The style of any text that has been removed already.
        is_bilevel: Whether the page has two intensities only, and so no stains.
    """
    reasons = classify_by_size(components, min_size)
    indices = np.flatnonzero(reasons == "")
    if len(indices) > (0 if text.height else 1) and min_size is None:
        reasons[indices] = _classify_text_and_dust(components.select(indices), max(page_shape), text, is_bilevel)
        indices = np.flatnonzero(reasons == "")
    if len(indices) > 1:
        artifacts = _classify_page_artifacts(components.select(indices), page_shape)
        reasons[indices] = artifacts if (artifacts == "").any() else ""
    return reasons


def select_main_subject(components: Components, page_shape: tuple[int, ...], confidence: np.ndarray) -> int:
    """Return the index of the component that is large, central, of high `(n,)` `confidence`, and not a rectangle."""
    centers = (components.bounds[:, :2] + components.bounds[:, 2:]) / 2 / page_shape[::-1]
    scores = components.area * (1 - np.hypot(*(centers - 0.5).T)) * (confidence + 1 / 4)
    for index in np.flatnonzero(scores * _RECTANGLE_PENALTY > scores.max()):
        if components.compute_rectangularity(index) > MIN_LABEL_RECTANGULARITY:
            scores[index] /= _RECTANGLE_PENALTY
    return int(scores.argmax())


def _classify_text_and_dust(components: Components, page_size: int, text: TextStyle, is_bilevel: bool) -> np.ndarray:
    size, length = np.sqrt(components.area), components.length
    typical_size, (is_text, style) = components.compute_weighted_quantile(size), find_text(components, page_size)
    text, has_strokes = style if style.height else text, is_stroke(components, length)
    max_dust_size, max_line_width = (
        min(figure_ratio * typical_size, max(page_ratio * page_size, pixel_count))
        for figure_ratio, page_ratio, pixel_count in (_DUST_LIMITS, _LINE_LIMITS)
    )
    is_dust = size < max(max_dust_size, _MIN_LENGTH)
    if is_bilevel:
        is_dust &= has_strokes | (size < max(_DUST_LIMITS[1] / 2 * page_size, _DUST_LIMITS[2]))
    short_side = components.sides.min(axis=1)
    is_small = (short_side.clip(length / 2) < MAX_TEXT_TO_FIGURE_RATIO * typical_size) & (
        length < MAX_TEXT_TO_PAGE_RATIO * page_size
    )
    is_number = has_strokes & is_small & (length > _DUST_LIMITS[2])
    is_short_word = (components.sides[:, text.height_axis] < 2 * text.height) & (
        has_strokes | (components.mean_width < text.height)
    )
    is_compact = np.hypot(*components.sides.T) < 3 * size
    conditions = [
        is_text | is_number | (is_short_word & ~is_dust),
        is_dust & is_compact,
        is_dust | (components.mean_width < max_line_width),
    ]
    return np.select(conditions, ["text", "dust", "line"], "")


def _classify_page_artifacts(components: Components, page_shape: tuple[int, ...]) -> np.ndarray:
    reasons = np.full(len(components), "", object)
    aspect = (components.sides**2).sum(axis=1) / components.area
    # The limit rises with the median aspect ratio, so that a page of elongated figures retains them.
    is_elongated = aspect > max(_MIN_BAR_ASPECT, 2 * np.sort(aspect)[(len(aspect) - 1) // 2])
    typical_size = components.compute_weighted_quantile(np.sqrt(components.area))
    for index in np.flatnonzero(is_elongated):
        long_side, short_side = components.measure_rectangle(index)
        max_length = min(10 * short_side, components.length[~is_elongated].max())
        if short_side > typical_size / _MIN_BAR_ASPECT and long_side < max_length:
            continue
        if long_side**2 > _MIN_RULE_ASPECT * components.area[index]:
            reasons[index] = "line"
        elif long_side > _MIN_BAR_ASPECT * short_side and components.compute_rectangularity(index) > MIN_RECTANGULARITY:
            reasons[index] = "scale bar"
    margin, (left, top, right, bottom) = _PAGE_MARGIN * max(page_shape), components.bounds.T
    gaps = np.array([left, top, page_shape[1] - right, page_shape[0] - bottom])
    extent = np.min([right, bottom, page_shape[1] - left, page_shape[0] - top], axis=0)
    is_strip = (extent < margin) & (gaps.min(axis=0) < margin / 4) & (components.length > 1.5 * extent)
    is_corner = ((gaps < 1) & np.roll(gaps < 1, 1, axis=0)).any(axis=0)
    reasons[(is_strip | is_corner) & (extent < np.sqrt(components.area.max()) / 3)] = "page edge"
    return reasons
