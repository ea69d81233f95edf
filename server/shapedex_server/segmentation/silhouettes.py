"""Bilevel images, which are traced without alteration, thin parts included."""

import cv2
import numpy as np

from shapedex_server.contours.components import Components
from shapedex_server.contours.tracing import ContourTree, trace_contours
from shapedex_server.segmentation.filters import compute_color_distance, compute_local_range

# An intensity within this fraction of the range from either end is that end plus JPEG noise.
_INTENSITY_TOLERANCE = 0.05
# Intermediate intensities may only blur the edges, over at most this many pixels.
_MAX_EDGE_WIDTH = 5
# They cover at most this multiple of the area of either level, except in an image no larger than an icon.
_MAX_EDGE_AREA_RATIO, _MAX_ICON_SIZE = 2.5, 64
# A level is connected if one component has this fraction of its area.
_MIN_CONNECTED_FRACTION = 0.9
# The strokes of a line drawing are thinner than this fraction of the figure; of the second, if under 4 pixels wide.
_MAX_STROKE_RATIO, _MAX_FINE_STROKE_RATIO = 0.012, 0.03
# The side, in pixels, of the sample from which the levels are first estimated.
_SAMPLE_SIZE = 64
# The illumination is estimated in this many blocks along the image, each of which must contain the lighter level.
_ILLUMINATION_BLOCK_COUNT = 12
# Two levels explain this fraction of the variance of a dense sheet, and 0.75 of that of a uniform distribution.
_MIN_EXPLAINED_VARIANCE = 0.88


def is_nearly_bilevel(pixels: np.ndarray) -> bool:
    """Return False if a sample of grey or RGB uint8 `pixels` shows that they cannot be bilevel."""
    step = max(min(pixels.shape[:2]) // _SAMPLE_SIZE, 1)
    sample = _convert_to_field(np.ascontiguousarray(pixels[::step, ::step]))
    low_count, edge_count, high_count = _count_levels(sample)
    # Thin strokes have wide edges for their area; large regions of both levels do not.
    is_bilevel = edge_count <= 2 * _MAX_EDGE_AREA_RATIO * min(low_count, high_count) or edge_count < 0.05 * sample.size
    return is_bilevel or max(pixels.shape[:2]) <= _MAX_ICON_SIZE


def trace_bilevel_image(pixels: np.ndarray) -> ContourTree | None:
    """Trace grey or RGB uint8 `pixels` if they have two flat levels, of either polarity. Otherwise return None."""
    field = _convert_to_field(pixels)
    low_count, edge_count, high_count = _count_levels(field)
    if edge_count > _MAX_EDGE_AREA_RATIO * min(low_count, high_count) and max(field.shape) > _MAX_ICON_SIZE:
        return None
    low, high = int(field.min()), int(field.max())
    if edge_count:  # A flat patch close to the background's level is a figure that tracing would miss.
        distance, margin = compute_color_distance(field, field[0, 0]), _INTENSITY_TOLERANCE * (high - low)
        is_flat = compute_local_range(field, _MAX_EDGE_WIDTH) < margin
        if (is_flat & (distance > int(2 * margin)) & (distance < (high - low) // 2)).any():
            return None
    contours = trace_either_polarity(field, low, high)
    return contours if edge_count <= _MAX_EDGE_WIDTH * contours.perimeter.sum() else None


def trace_dense_sheet(pixels: np.ndarray) -> ContourTree | None:
    """Trace grey or RGB uint8 `pixels` if they have two levels after flat-field correction. Otherwise return None."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    size = max(grey.shape) // _ILLUMINATION_BLOCK_COUNT + 1
    peaks = cv2.dilate(cv2.blur(grey, (3, 3)), np.ones((size, size), np.uint8))
    corrected = cv2.divide(grey, cv2.blur(peaks, (size, size)), scale=255)
    sample = corrected[::3, ::3]
    if not (is_bright := sample > sample.mean()).any():
        return None
    low, high = sample[~is_bright].mean(), sample[is_bright].mean()
    is_bimodal = is_bright.var() * (high - low) ** 2 >= _MIN_EXPLAINED_VARIANCE * sample.var()
    return trace_either_polarity(corrected, int(low), int(high) + 1 if high < 255 else 255) if is_bimodal else None


def trace_either_polarity(field: np.ndarray, low: int, high: int) -> ContourTree:
    """Trace the figures of a `(height, width)` uint8 `field`, whether they have the intensity `low` or `high`.

    The background is the level that covers most of the border. A tightly cropped figure may cover more of it, but is
    then the connected level, while the background is divided among the corners.
    """
    sides = [side > (low + high) // 2 for side in (field[0], field[-1], field[:, 0], field[:, -1])]
    high_counts = [np.count_nonzero(side) for side in sides]
    background, foreground = (high, low) if sum(high_counts) > sum(field.shape) else (low, high)
    contours = trace_contours(field, background, foreground)
    has_mixed_sides = all(0 < count < len(side) for count, side in zip(high_counts, sides, strict=True))
    if has_mixed_sides and not _is_connected(contours):
        is_on_border = np.abs(contours.bounds - (0, 0, *field.shape[::-1])) < 1
        corner_count = (is_on_border & np.roll(is_on_border, 1, axis=1)).any(axis=0).sum()
        if corner_count >= 3 and _is_connected(inverse := trace_contours(field, foreground, background)):
            return inverse
    return contours


def is_line_drawing(components: Components) -> bool:
    """Return whether any large one of `components` consists of thin strokes, whose gaps need closing."""
    length, stroke_width = components.length, components.stroke_width
    is_thin = stroke_width < length * np.where(stroke_width < 4, _MAX_FINE_STROKE_RATIO, _MAX_STROKE_RATIO)
    return bool(is_thin.any() and (is_thin & ~components.is_pixel_line & (length > length.max() / 4)).any())


def _is_connected(contours: ContourTree) -> bool:
    return contours.area.max() >= _MIN_CONNECTED_FRACTION * contours.area[contours.parent < 0].sum()


def _convert_to_field(pixels: np.ndarray) -> np.ndarray:
    """Return grey `pixels`, or the Chebyshev distance of each RGB pixel from the first."""
    return pixels if pixels.ndim == 2 else compute_color_distance(pixels, pixels[0, 0])


def _count_levels(field: np.ndarray) -> tuple[int, int, int]:
    """Return the numbers of pixels at the lowest level, at intermediate levels and at the highest level."""
    low, high = int(field.min()), int(field.max())
    margin = int(_INTENSITY_TOLERANCE * (high - low))
    low_count, high_count = np.count_nonzero(field <= low + margin), np.count_nonzero(field >= high - margin)
    return int(low_count), max(field.size - int(low_count + high_count), 0), int(high_count)
