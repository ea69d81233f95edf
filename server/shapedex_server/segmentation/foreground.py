"""Stage 2 for photographs: select the pixels that differ from the background and belong to figures.

This is hysteresis thresholding by region. Pixels of high contrast are foreground. A connected region of low contrast
joins them if it ends in an edge, as a nearly white wing does; stains, halos and soft shadows fade out instead.
"""

from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from shapedex_server.runtime.jit import compile_kernel
from shapedex_server.segmentation.background import compute_quantile, estimate_background
from shapedex_server.segmentation.filters import (
    compute_local_range,
    dilate_image,
    erode_image,
    fill_holes,
    label_components,
)

# An edge is at half the highest contrast within this many pixels.
EDGE_RADIUS = 3
# Chroma is weighted so that this many levels reach the threshold that the luma noise sets, within a range.
_MIN_CHROMA_STEP, _CHROMA_WEIGHT_RANGE = 3, (2.0, 5.0)
# The detection threshold is this multiple of the background's 0.9 quantile of contrast, and at least these grey levels.
_NOISE_FACTOR, _MIN_THRESHOLD = 2.2, 9.0
# Contrast is high above this fraction of the figures' typical contrast, or above this multiple of the threshold.
_HIGH_CONTRAST_FRACTION, _HIGH_CONTRAST_FACTOR = 0.35, 5
# A shadow retains at least this fraction of the light, and changes chroma by less than this fraction of the lost light.
_MIN_SHADOW_LIGHT, _MAX_SHADOW_TINT = 0.35, 0.5
# The gradient of a soft shadow is below this fraction of the figures' typical contrast.
_MAX_SHADOW_GRADIENT = 0.14
# A background darker than this shows glare around the figures instead of shadows.
_MAX_DARK_LUMA = 64
# A faint edge is a step of this multiple of the threshold; of the second multiple where it could be a shadow's.
_MIN_STEP, _MIN_SHADOW_STEP = 0.7, 1.8
# The ratio of a region's boundary with the background to its boundary with high contrast: in a concavity, and at most.
_CONCAVITY_RATIO, _MAX_PROTRUSION_RATIO = 0.4, 4


@dataclass(frozen=True)
class ContrastMaps:
    """The comparison of an image with its background. All arrays are `(height, width)`."""

    contrast: np.ndarray
    """uint8 color distance from the background, with soft shadows and glare set to 0."""

    field: np.ndarray
    """uint8 `contrast`, scaled so that edges are at 127.5."""

    gradient: np.ndarray
    """uint8 local range of the image."""

    is_shaded: np.ndarray
    """Whether the pixel has the color of the background in shadow."""

    is_edge: np.ndarray
    """Whether the pixel is near a step in contrast that exceeds the noise."""

    is_background: np.ndarray
    """Whether the pixel has the color of the background, within the error of its interpolation under a figure."""

    domain: np.ndarray
    """Whether the pixel was considered."""

    threshold: float
    """The lowest contrast that is not noise."""

    high_threshold: float
    """The lowest contrast that cannot be a stain."""

    has_color: bool


def compute_contrast_maps(pixels: np.ndarray, domain: np.ndarray | None) -> ContrastMaps | None:
    """Compare an image with its background. Return None if it has no uniform one.

    Args:
        pixels: `(height, width)` grey or `(height, width, 3)` RGB uint8.
        domain: A boolean mask of the pixels to consider. None is the whole image.
    """
    channels = [pixels] if pixels.ndim == 2 else cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb))
    planes = np.array([cv2.GaussianBlur(channel, (3, 3), 0, borderType=cv2.BORDER_REPLICATE) for channel in channels])
    gradient = reduce(np.maximum, map(compute_local_range, planes))
    interior = None if domain is None else erode_image(domain, EDGE_RADIUS)
    if (background := estimate_background(planes, gradient, interior)) is None:
        return None
    luma_noise = np.abs(planes[0][background.samples].astype(int) - background.planes[0][background.samples])
    chroma_weight = np.clip(_NOISE_FACTOR * compute_quantile(luma_noise, 0.9) / _MIN_CHROMA_STEP, *_CHROMA_WEIGHT_RANGE)
    contrast, is_shaded = np.empty_like(gradient), np.empty(gradient.shape, bool)
    _compare_colors(planes, background.planes, np.float32(chroma_weight), contrast, is_shaded)
    if domain is not None:  # On the domain's blurred boundary, contrast counts only where it continues from the inside.
        contrast = np.minimum(contrast * domain, dilate_image(contrast * interior, EDGE_RADIUS))
    threshold = max(_NOISE_FACTOR * compute_quantile(contrast[background.samples], 0.9), _MIN_THRESHOLD)
    sample = contrast[::3, ::3]
    typical_contrast = compute_quantile(np.append(sample[sample > threshold], np.uint8(min(threshold, 255))), 0.75)
    faint_limit = _HIGH_CONTRAST_FRACTION * typical_contrast
    is_glare = (
        (background.planes[0] < _MAX_DARK_LUMA) & (planes[0] > background.planes[0]) & (contrast < int(faint_limit))
    )
    is_lighting = is_shaded | is_glare
    peak = dilate_image(contrast, EDGE_RADIUS)
    step = peak - erode_image(contrast, EDGE_RADIUS)
    # A faint line has a low gradient too, but one that is close to its own contrast and to the step across it.
    is_soft = gradient < cv2.min(
        np.maximum(contrast - contrast // 3, step // 2), (int(_MAX_SHADOW_GRADIENT * typical_contrast + 1),)
    )
    is_edge = (step > int(_MIN_SHADOW_STEP * threshold)) | (~is_lighting & (step > int(_MIN_STEP * threshold)))
    is_background = contrast <= int(1.5 * threshold)
    contrast *= ~(is_lighting & is_soft)
    field = cv2.divide(contrast, cv2.max(peak, (int(2 * threshold),)), scale=255)
    high_threshold = max(min(faint_limit, _HIGH_CONTRAST_FACTOR * threshold), threshold)
    domain = np.ones_like(is_background) if domain is None else domain
    return ContrastMaps(
        contrast,
        field,
        gradient,
        is_shaded,
        is_edge,
        is_background,
        domain,
        threshold,
        high_threshold,
        pixels.ndim == 3,
    )


def select_foreground(maps: ContrastMaps, is_excluded: np.ndarray) -> np.ndarray:
    """Return the boolean mask of the pixels of figures, outside the boolean mask `is_excluded`."""
    contrast, field = maps.contrast * ~is_excluded, maps.field * ~is_excluded
    is_changed, is_high = contrast > int(maps.threshold), contrast > int(maps.high_threshold)
    is_above_edge = field > 127
    changed_area, high_area = fill_holes(is_changed), dilate_image(fill_holes(is_high), EDGE_RADIUS)
    wide_area = dilate_image(erode_image(changed_area, EDGE_RADIUS + 1, 0), EDGE_RADIUS + 1)
    is_faint = wide_area & ~high_area
    regions, region_count = label_components(is_faint)
    indices = np.flatnonzero(is_faint)
    labels = regions.take(indices)

    def count_pixels(mask: np.ndarray) -> np.ndarray:
        return np.bincount(labels[mask.take(indices)], minlength=region_count)

    def paint_regions(is_selected: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(is_faint)
        mask.put(indices, is_selected[labels])
        return mask

    is_border = ~erode_image(maps.domain, border_value=0)
    is_boundary = ~erode_image(wide_area | high_area, 1, 0) | is_border
    exposed_length, contact_length = count_pixels(is_boundary), count_pixels(dilate_image(high_area))
    is_wide = count_pixels(erode_image(is_changed & is_faint, EDGE_RADIUS + 1)) > 0
    has_edge = 2 * count_pixels(is_boundary & maps.is_edge) >= exposed_length
    is_line = maps.is_edge & maps.is_shaded
    is_closed = (
        is_wide & has_edge & ((exposed_length <= _MAX_PROTRUSION_RATIO * contact_length) | (contact_length == 0))
    )
    is_closed |= 2 * count_pixels(is_boundary & is_line) >= exposed_length
    is_concavity = exposed_length <= _CONCAVITY_RATIO * contact_length
    is_accepted = is_concavity | (is_closed & (4 * count_pixels(is_border) <= exposed_length))
    is_stain = dilate_image(paint_regions(~is_accepted), EDGE_RADIUS) & ~is_high
    is_stain |= ~(dilate_image(wide_area) | high_area | is_line)
    is_faint_part = dilate_image(paint_regions(is_accepted & is_wide), EDGE_RADIUS + 1)
    # Low contrast beside high contrast is below the edge level, which marks a boundary only near the figure's outside.
    is_interior = erode_image(fill_holes(is_changed & (field > 50)), EDGE_RADIUS - 1)
    # The closing bridges the line between a dark and a light pattern, on which the contrast passes through 0.
    is_interior |= erode_image(dilate_image(~maps.is_background & is_changed), EDGE_RADIUS + 2)
    faint_area = is_faint_part & (is_above_edge | erode_image(changed_area, EDGE_RADIUS - 1))
    return ((is_above_edge | is_interior) & ~is_stain) | faint_area


@compile_kernel
def _compare_colors(
    planes: np.ndarray, background: np.ndarray, chroma_weight: np.float32, contrast: np.ndarray, is_shaded: np.ndarray
) -> None:
    """Write each pixel's uint8 distance from the background, and whether it could be the background in shadow."""
    weight, neutral = chroma_weight if len(planes) > 1 else np.float32(0), np.float32(128)
    red, blue = len(planes) // 2, len(planes) - 1
    for y in range(planes.shape[1]):
        for x in range(planes.shape[2]):
            luma, background_luma = np.float32(planes[0, y, x]), np.float32(background[0, y, x])
            u, background_u = np.float32(planes[red, y, x]) - neutral, np.float32(background[red, y, x]) - neutral
            v, background_v = np.float32(planes[blue, y, x]) - neutral, np.float32(background[blue, y, x]) - neutral
            loss, light = background_luma - luma, luma / max(background_luma, np.float32(1))
            chroma = (
                weight * weight * ((u - background_u) * (u - background_u) + (v - background_v) * (v - background_v))
            )
            tint_u, tint_v = u - light * background_u, v - light * background_v
            tint = min(weight * weight, np.float32(4)) * (tint_u * tint_u + tint_v * tint_v)
            contrast[y, x] = np.int32(min(np.sqrt(loss * loss + chroma) + np.float32(0.5), np.float32(255)))
            is_shaded[y, x] = (
                (loss > 0)
                & (light > np.float32(_MIN_SHADOW_LIGHT))
                & (tint < np.float32(_MAX_SHADOW_TINT**2) * loss * loss)
            )
