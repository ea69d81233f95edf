"""Detection and measurement of an image's scale bar.

A scale bar is a straight, solid bar of constant thickness that is darker or lighter than its surroundings. It may have
ticks, provided that both ends have one, or be divided into blocks inside a border.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from shapedex_server.readers.raster import Raster
from shapedex_server.runtime.geometry import Box

_MIN_LENGTH, _MIN_LENGTH_FRACTION = 20, 0.015  # In pixels, and of the image's longer side.
_MAX_LENGTH_FRACTION = 0.75  # Of the image's extent along the bar. A longer line is a rule or a frame.
_MIN_ASPECT_RATIO, _MIN_TICKED_ASPECT_RATIO = 4.5, 2.5  # Of the bar's shaft, and of its rectangle with any ticks.
_MIN_CONTRAST = 48  # In 8-bit intensity levels.
_THRESHOLD_FRACTIONS = (0.2, 0.5, 0.8)  # Of the image's intensity range.
_MAX_CHARACTER_SIZE, _MAX_CHARACTER_FRACTION = 48, 0.04
# A line this thin may be a stroke of a drawing, a leader line or debris. It must also be isolated, longer than a
# character and within `_MAX_SKEW` radians of an axis.
_MAX_LINE_THICKNESS, _MAX_SKEW = 3.5, 0.05
_MAX_COMPONENT_COUNT = 500  # At one threshold, the longest first. It bounds the time for a textured image.
_MARGIN, _CLEARANCE = 4, 12  # In pixels around a bar: for its measurement, and for the test of isolation.


class ScaleBar(NamedTuple):
    length: float  # In pixels: from end to end, or between the centres of the end ticks.
    thickness: float
    box: Box


def find_scale_bars(raster: Raster, outlines: Sequence[np.ndarray] = ()) -> list[ScaleBar]:
    """Return every component of `raster` that has the form of a scale bar, longest first.

    A thin line that is inside one of the figures' `(m, 2)` `outlines` is part of that figure.
    """
    image = raster.pixels if raster.pixels.ndim == 2 else cv2.cvtColor(raster.pixels, cv2.COLOR_RGB2GRAY)
    if raster.alpha is not None:
        image = (128 + (image - np.float32(128)) * (raster.alpha / np.float32(255))).astype(np.uint8)
    low, high = int(image.min()), int(image.max())
    bars: list[ScaleBar] = []
    for fraction in _THRESHOLD_FRACTIONS if high - low >= _MIN_CONTRAST else ():
        threshold = low + fraction * (high - low)
        bars += [*_iter_bars(255 - image, image <= threshold), *_iter_bars(image, image > threshold)]
    distinct: list[ScaleBar] = []
    for bar in sorted(bars, key=lambda bar: -bar.length):
        # A bar inside another is the same one, or one of its blocks, unless the outer one is a label that surrounds it.
        if not (outer_bars := [other for other in distinct if contains_box(other.box, bar.box)]):
            distinct.append(bar)
        elif bar.thickness < outer_bars[0].thickness / 2 and bar.length < outer_bars[0].length - 4 * _MARGIN:
            distinct[distinct.index(outer_bars[0])] = bar
    return [bar for bar in distinct if bar.thickness > _MAX_LINE_THICKNESS or not _is_in_figure(bar.box, outlines)]


def _is_in_figure(box: Box, outlines: Sequence[np.ndarray]) -> bool:
    centre = box[0] + box[2] / 2, box[1] + box[3] / 2
    return any(cv2.pointPolygonTest(outline.astype(np.float32), centre, True) > _MARGIN for outline in outlines)


def contains_box(outer: Box, inner: Box) -> bool:
    """Return whether the `(x, y, width, height)` `inner` is inside `outer`, to within a few pixels."""
    offsets, sizes = np.subtract(inner[:2], outer[:2]), np.subtract(outer[2:], inner[2:])
    return bool((offsets >= -_MARGIN).all() and (offsets <= sizes + _MARGIN).all())


def _iter_bars(image: np.ndarray, mask: np.ndarray) -> Iterator[ScaleBar]:
    """Yield the bars among the components of `mask`, in which `image` is lighter than outside."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    boxes, image_size = statistics[:, :4], np.array(image.shape[::-1])
    diagonals = np.hypot(*boxes[:, 2:].T)
    is_candidate = (
        (diagonals >= max(_MIN_LENGTH, _MIN_LENGTH_FRACTION * image_size.max()))
        & (boxes[:, :2] > 0).all(axis=1)
        & (boxes[:, :2] + boxes[:, 2:] < image_size).all(axis=1)
        & (boxes[:, 2:] <= _MAX_LENGTH_FRACTION * image_size).all(axis=1)
    )
    indices = np.flatnonzero(is_candidate[1:]) + 1
    for index in indices[np.argsort(-diagonals[indices])][:_MAX_COMPONENT_COUNT]:
        x, y, width, height = boxes[index].tolist()
        component = (labels[y : y + height, x : x + width] == index).view(np.uint8)
        outer, *holes = sorted(
            cv2.findContours(component, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y))[0],
            key=cv2.contourArea,
            reverse=True,
        )
        centre, sides, degrees = cv2.minAreaRect(outer)
        (breadth, length), angle = sorted(sides), np.radians(degrees + (90 if sides[0] < sides[1] else 0))
        if length + 1 < _MIN_TICKED_ASPECT_RATIO * (breadth + 1) or not all(_is_block(hole, breadth) for hole in holes):
            continue
        is_small = length < max(_MAX_CHARACTER_SIZE, _MAX_CHARACTER_FRACTION * image_size.max())
        if is_small and (_is_in_text(boxes, index) or _is_in_text(boxes[:, [1, 0, 3, 2]], index)):
            continue
        direction = np.array([np.cos(angle), np.sin(angle)])
        patch = _extract_patch(image, centre, direction, np.ceil([length, breadth]).astype(int) + 2 * _CLEARANCE + 1)
        inner = slice(_CLEARANCE - _MARGIN, _MARGIN - _CLEARANCE)
        background = np.median(patch[inner, inner][[0, -1]])
        contrast = np.quantile(image[y : y + height, x : x + width][component > 0], 0.75) - background
        if contrast < _MIN_CONTRAST:
            continue
        coverage = np.clip((patch - background) / contrast, 0, 1)
        if not (measurement := _measure_bar(coverage[inner, inner].copy(), bool(holes))):
            continue
        bar = ScaleBar(*measurement, (x, y, width, height))
        is_axis_aligned = abs(direction).min() < _MAX_SKEW
        if bar.thickness > _MAX_LINE_THICKNESS or (is_axis_aligned and not is_small and _is_isolated(coverage)):
            yield bar


def _extract_patch(image: np.ndarray, centre: Sequence[float], direction: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return the rectangle of `size` around `centre`, rotated so that the unit vector `direction` is horizontal."""
    axes = np.column_stack([direction, direction[::-1] * (-1, 1)])
    matrix, flags = np.column_stack([axes, centre - axes @ (size - 1) / 2]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _is_isolated(coverage: np.ndarray) -> bool:
    """Return whether a line's patch is blank on one side and just beyond both ends, unlike a drawing's stroke."""
    is_blank, gap = coverage < 0.3, _CLEARANCE - 2
    ends = is_blank[gap:-gap, np.r_[gap - _MARGIN : gap, -gap : _MARGIN - gap]]
    return bool(ends.all() and (is_blank[:gap].all() or is_blank[-gap:].all()))


def _is_block(hole: np.ndarray, bar_breadth: float) -> bool:
    """Return whether `hole` is noise, or a rectangle that spans most of the bar's breadth."""
    area, sides = cv2.contourArea(hole), cv2.minAreaRect(hole)[1]
    return area <= 4 or (area >= 0.8 * sides[0] * sides[1] and max(sides) >= min(sides) >= 0.4 * bar_breadth)


def _is_in_text(boxes: np.ndarray, index: int) -> bool:
    """Return whether a component of about a character's size is beside `boxes[index]`, such as an l or a dash."""
    (x, y, width, height), size = boxes[index], boxes[index, 2:].max()
    lefts, tops, widths, heights = np.delete(boxes, [0, index], axis=0).T
    gaps = np.maximum(lefts - (x + width), x - (lefts + widths))
    is_level = (tops < y + height) & (tops + heights > y)
    return bool(
        (is_level & (gaps < 0.5 * size) & (heights > 0.45 * size) & (heights < 2 * size) & (widths < 3 * size)).any()
    )


def _measure_bar(coverage: np.ndarray, has_blocks: bool) -> tuple[float, float] | None:
    """Return the length and the thickness of the horizontal bar that fills `coverage` up to a margin, if it is one."""
    is_inside = coverage > 0.5
    if has_blocks:
        is_inside = np.logical_or.accumulate(is_inside) & np.logical_or.accumulate(is_inside[::-1])[::-1]
        coverage[cv2.erode(is_inside.view(np.uint8), np.ones((3, 3), np.uint8)) > 0] = 1
    # The shaft is the band of rows that are mostly covered. Ticks, and a label's characters, are outside it.
    if not len(shaft_rows := np.flatnonzero(is_inside[:, _MARGIN:-_MARGIN].mean(axis=1) > 0.75)):
        return None
    first_row, last_row = shaft_rows[0], shaft_rows[-1]
    profile = coverage[max(first_row - 1, 0) : last_row + 2].sum(axis=0)
    thickness = float(np.median(profile[_MARGIN:-_MARGIN]))
    columns = np.flatnonzero(profile > thickness / 2)
    first, last = columns[0], columns[-1]
    if first == 0 or last == len(profile) - 1 or last - first + 1 < _MIN_ASPECT_RATIO * thickness:
        return None
    # Square ends and straight sides distinguish a bar from a needle, a rod or a stem.
    rounding = max(2, round(0.1 * thickness))
    if (
        first > _MARGIN + 2
        or last < len(profile) - _MARGIN - 3
        or profile[first + rounding : last - rounding + 1].min() < 0.85 * thickness - 0.5
    ):
        return None
    excess = np.maximum(coverage.sum(axis=0) - thickness, 0)
    is_tick = excess > max(1.5, 0.25 * thickness)
    tick_edges = np.flatnonzero(np.diff(is_tick, prepend=False, append=False)).reshape(-1, 2)
    if not len(tick_edges):
        ends = profile[first - 1 : first + 2].sum() + profile[last - 1 : last + 2].sum()
        return last - first - 3 + min(float(ends) / thickness, 6), thickness
    is_at_ends = len(tick_edges) > 1 and tick_edges[0, 0] <= first + 2 and tick_edges[-1, 1] >= last - 1
    if not is_at_ends or np.diff(tick_edges).max() > min(0.1 * (last - first), 3 * thickness + 3):
        return None
    left, right = (
        np.average(np.arange(start - 1, stop + 1), weights=excess[start - 1 : stop + 1])
        for start, stop in tick_edges[[0, -1]].clip(1, len(excess) - 1)
    )
    return float(right - left), thickness
