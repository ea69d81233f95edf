"""Stage 1 for photographs: estimate the color that each pixel would have without the figures.

The image is divided into square cells, which are wider than the gaps in a faint edge. The background is the region of
smooth cells that extends inwards from the border, and its color is interpolated under the figures.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from shapedex_server.segmentation.filters import (
    compute_color_distance,
    compute_depth,
    compute_local_range,
    dilate_image,
    erode_image,
    label_components,
    pad_mask,
    select_components,
)

_MAX_CELLS_PER_SIDE = 112
# A cell is this many pixels wide, or less if the short side would have fewer cells than the second number.
_MIN_CELL_SIZE, _MIN_CELLS_PER_SIDE = 4, 48
# A cell is smooth if its gradient is within twice that of the smoother border cells, clamped to these grey levels.
_SMOOTH_GRADIENT_RANGE = (4, 24)
# A cell is flat if the color range of the cells around it is within this multiple of its lower quartile, or of 3.
_FLATNESS_FACTOR = 1.7
# Two regions on the border are the same background if they differ by less than these grey levels, or this fraction of
# the figures' contrast: the corners around a tightly cropped figure are far apart.
_COLOR_TOLERANCE, _RELATIVE_COLOR_TOLERANCE = 12, 0.35
# Uneven illumination moves the background by up to these grey levels from the border's median color.
_MAX_ILLUMINATION_CHANGE = 64
# A gradual change of color that covers this fraction of the border is illumination, not a figure.
_MIN_ILLUMINATION_FRACTION = 0.05
# An image in which less than this fraction of both the border and the area is background is a scene.
_MIN_BACKGROUND_FRACTION = 0.15
# A level of chroma is about as visible as two of luma.
_CHANNEL_WEIGHTS = np.array([[1, 2, 2]], np.float32)


@dataclass(frozen=True)
class BackgroundModel:
    """A smooth estimate of an image without its figures."""

    planes: np.ndarray
    """`(channels, height, width)` uint8."""

    samples: tuple[np.ndarray, np.ndarray]
    """The rows and columns of one pixel in each background cell."""


def estimate_background(planes: np.ndarray, gradient: np.ndarray, domain: np.ndarray | None) -> BackgroundModel | None:
    """Return the background of an image, or None if it has no uniform one.

    Args:
        planes: `(channels, height, width)` uint8: luma, or luma and two chroma channels.
        gradient: `(height, width)` uint8 local range of the planes.
        domain: A boolean mask of the pixels to consider, whose boundary serves as the border. None is the whole image.
    """
    height, width = gradient.shape
    size = max(
        min(_MIN_CELL_SIZE, min(height, width) // _MIN_CELLS_PER_SIDE), max(height, width) // _MAX_CELLS_PER_SIDE, 1
    )
    padded = [cv2.copyMakeBorder(plane, 0, -height % size, 0, -width % size, cv2.BORDER_REPLICATE) for plane in planes]
    colors = cv2.merge(
        [cv2.resize(plane, None, fx=1 / size, fy=1 / size, interpolation=cv2.INTER_AREA) for plane in padded]
    )
    colors = np.atleast_3d(colors)
    roughness = _compute_cell_maxima(gradient, size)
    is_inside = np.ones(roughness.shape, bool) if domain is None else _compute_cell_maxima(~domain, size) == 0
    if not is_inside.any():
        return None
    depth = compute_depth(pad_mask(is_inside))[1:-1, 1:-1]
    is_border = is_inside & (depth <= 3)
    max_roughness = np.clip(2 * compute_quantile(roughness[is_border], 0.3), *_SMOOTH_GRADIENT_RANGE)
    is_smooth = is_inside & (roughness <= max_roughness)
    # The interior of a tightly cropped figure may be the largest smooth region, but has another color than the border.
    deviation = compute_color_distance(colors, np.sort(border := colors[depth == 1], axis=0)[len(border) // 2])
    is_candidate = select_components(is_smooth & (deviation <= _MAX_ILLUMINATION_CHANGE), is_border)
    is_candidate = is_candidate if is_candidate.any() else is_smooth
    if not is_smooth.any():
        return None
    # An edge that is too faint to show between pixels shows between cells. The opening closes gaps in such an edge.
    steps = _compute_color_norm(np.atleast_3d(compute_local_range(colors)))
    is_flat = steps <= _FLATNESS_FACTOR * max(compute_quantile(steps[is_candidate], 0.4), 3)
    is_core = dilate_image(erode_image(is_smooth & is_flat))
    is_core = is_core if 4 * np.count_nonzero(is_core & is_candidate) > np.count_nonzero(is_candidate) else is_smooth
    is_gradual = is_inside & (roughness <= 3 * max_roughness)
    is_background = _select_background(colors, is_core, is_candidate, is_gradual, depth)
    residuals = colors - _inpaint_cells(colors, is_background)
    # The background extends into its soft shadows and along the border, and then to all cells of the predicted color.
    distances = _compute_color_norm(residuals)
    is_shadow = is_smooth & (distances < -np.sqrt(2) * residuals[..., 0])
    is_margin = is_border & is_candidate
    tolerance = _compute_color_tolerance(distances[is_inside])
    seeds = is_background | (is_margin & (distances <= tolerance))
    is_background = select_components(seeds | is_shadow | is_margin | (is_core & (distances <= tolerance)), seeds)
    is_background |= is_smooth & (distances <= _COLOR_TOLERANCE / 2)
    if max(is_background[is_border].mean(), is_background[is_inside].mean()) < _MIN_BACKGROUND_FRACTION:
        return None
    cell_planes = cv2.split(cv2.convertScaleAbs(_inpaint_cells(colors, is_background)))
    full_planes = np.array([cv2.resize(plane, None, fx=size, fy=size)[:height, :width] for plane in cell_planes])
    rows, columns = np.nonzero(is_background)
    return BackgroundModel(full_planes, (rows * size, columns * size))


def compute_quantile(values: np.ndarray, fraction: float) -> float:
    """Return the lower `fraction` quantile of 1-D `values`. `np.quantile` has ten times the overhead."""
    index = int(fraction * (len(values) - 1))
    return float(np.partition(values, index)[index])


def _select_background(
    colors: np.ndarray, is_smooth: np.ndarray, is_candidate: np.ndarray, is_gradual: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """Select the smooth region that best matches the border, and the regions on the border that continue it.

    A region continues it if it has the same color, or if it is large and only a gradual edge separates them.
    """
    regions, region_count = label_components(is_smooth, 4)
    labels, weights = regions[is_smooth], is_candidate[is_smooth] / np.maximum(depth[is_smooth], 4) ** 2
    is_main = regions == np.bincount(labels, weights).argmax()
    border_labels = regions[(depth > 0) & (depth <= 4)]
    border_fractions = np.bincount(border_labels, border_labels > 0, region_count) / len(border_labels)
    if not border_fractions[np.arange(region_count) != regions[is_main][0]].any():
        return is_main
    residuals = _compute_color_norm(colors - _inpaint_cells(colors, is_main))
    tolerance = _compute_color_tolerance(residuals[depth > 0])
    is_same_color = np.bincount(labels, np.where(residuals[is_smooth] <= tolerance, 1, -1), region_count) > 0
    gradual_regions, _ = label_components(is_gradual, 4)
    is_reachable = gradual_regions == gradual_regions[is_main][0]
    is_illumination = (border_fractions > _MIN_ILLUMINATION_FRACTION).take(regions) & is_reachable
    return is_main | (is_same_color & (border_fractions > 0)).take(regions) | is_illumination


def _compute_color_tolerance(distances: np.ndarray) -> float:
    return max(_COLOR_TOLERANCE, _RELATIVE_COLOR_TOLERANCE * compute_quantile(distances, 0.5))


def _compute_color_norm(differences: np.ndarray) -> np.ndarray:
    return np.sqrt(
        cv2.transform(np.square(differences, dtype=np.float32), _CHANNEL_WEIGHTS[:, : differences.shape[-1]] ** 2)
    )


def _inpaint_cells(colors: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Smooth and fill `(rows, columns, channels)` colors by normalized convolution over a Gaussian pyramid."""
    weighted = cv2.merge([plane * is_known for plane in cv2.split(colors)] + [is_known.view(np.uint8)])
    pyramid = [cv2.boxFilter(weighted, cv2.CV_32F, (3, 3), borderType=cv2.BORDER_CONSTANT)]
    while max(pyramid[-1].shape[:2]) > 2:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    total = pyramid.pop()
    for level in reversed(pyramid):
        total = cv2.scaleAdd(cv2.pyrUp(total, dstsize=level.shape[1::-1]), 1 / 4, level)
    *sums, weights = cv2.split(total)
    return np.atleast_3d(cv2.merge([plane / weights for plane in sums]))


def _compute_cell_maxima(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.dilate(image.view(np.uint8), np.ones((size, size), np.uint8), anchor=(0, 0))[::size, ::size]
